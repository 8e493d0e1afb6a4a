"""The dataset formats that the loader detects and the converter writes."""

from lookonce.datasets.formats.base import DatasetFormat
from lookonce.datasets.formats.class_directories import ClassDirectoriesFormat
from lookonce.datasets.formats.coco import CocoFormat
from lookonce.datasets.formats.coco_results import CocoResultsFormat
from lookonce.datasets.formats.cvat import CvatFormat
from lookonce.datasets.formats.deeplabcut import DeepLabCutFormat
from lookonce.datasets.formats.detections import DetectionsFormat
from lookonce.datasets.formats.dlib import DlibFormat
from lookonce.datasets.formats.dota import DotaFormat
from lookonce.datasets.formats.labelme import LabelMeFormat
from lookonce.datasets.formats.masks import SemanticMasksFormat
from lookonce.datasets.formats.mnist import MnistFormat
from lookonce.datasets.formats.mot import MotFormat
from lookonce.datasets.formats.results import ResultsFormat
from lookonce.datasets.formats.visdrone import VisDroneFormat
from lookonce.datasets.formats.voc import VocFormat
from lookonce.datasets.formats.yolo import YoloFormat

#: The formats by name. Among formats with the same `file_type`, the first one that is detected is read.
DATASET_FORMATS: dict[str, DatasetFormat] = {
    dataset_format.name: dataset_format
    for dataset_format in (
        CocoFormat(),
        LabelMeFormat(),
        CocoResultsFormat(),
        VocFormat(),
        CvatFormat(),
        DlibFormat(),
        YoloFormat(),
        MotFormat(),
        DotaFormat(),
        VisDroneFormat(),
        DetectionsFormat(),
        DeepLabCutFormat(),
        MnistFormat(),
        ResultsFormat(),
        SemanticMasksFormat(),
        ClassDirectoriesFormat(),
    )
}
WRITABLE_FORMATS: dict[str, DatasetFormat] = {
    name: dataset_format for name, dataset_format in DATASET_FORMATS.items() if dataset_format.is_writable
}
