"""The registry of model families."""

import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path

from lookonce.backends.session import InferenceSession
from lookonce.models.base import Predictor
from lookonce.registry.specs import ModelSpec

#: The `Predictor` subclass for each `ModelSpec.family`. Only the one in use is imported, and with it only one runtime.
FAMILIES = {
    "blazeface": "lookonce.models.detection.blaze:BlazeFace",
    "classifier": "lookonce.models.classification:Classifier",
    "detr": "lookonce.models.detection.detr:Detr",
    "dfine": "lookonce.models.detection.detr:Dfine",
    "efficientdet": "lookonce.models.detection.efficientdet:EfficientDet",
    "exported": "lookonce.models.importers.exported_detector:ExportedDetector",
    "hands": "lookonce.models.landmarks.hands:HandPredictor",
    "mesh-v1": "lookonce.models.landmarks.face_mesh:MeshV1",
    "mesh-v2": "lookonce.models.landmarks.face_mesh:MeshV2",
    "mesh-v2-alone": "lookonce.models.importers.plain_mesh:PlainMesh",
    "mobile-sam": "lookonce.models.segmentation.sam:MobileSam",
    "outlines": "lookonce.models.segmentation.detector_sam:DetectorSam",
    "people": "lookonce.models.landmarks.holistic:HolisticPredictor",
    "pose": "lookonce.models.landmarks.pose:PosePredictor",
    "sam": "lookonce.models.segmentation.sam:Sam",
    "selfie": "lookonce.models.segmentation.selfie:SelfieSegmenter",
    "suppressed-ssd": "lookonce.models.detection.efficientdet:SsdWithNms",
    "trained-autoencoder": "lookonce.models.trained.autoencoder:Autoencoder",
    "trained-gestures": "lookonce.models.trained.gestures:GestureClassifier",
    "trained-grid": "lookonce.models.trained.grid_detector:GridDetector",
    "trained-postures": "lookonce.models.trained.gestures:PostureClassifier",
    "trained-unet": "lookonce.models.trained.unet:UnetSegmenter",
    "yolo": "lookonce.models.importers.yolo:Yolo",
    "yolo-classifier": "lookonce.models.importers.yolo_classifier:YoloClassifier",
    "yolo-finished": "lookonce.models.importers.yolo:EndToEndYolo",
    "yolox": "lookonce.models.detection.yolox:Yolox",
    "yunet": "lookonce.models.detection.yunet:Yunet",
}


def get_predictor_class(spec: ModelSpec) -> type[Predictor]:
    """Import and return the predictor class of `spec.family`."""
    predictor_class: type[Predictor] = pkgutil.resolve_name(FAMILIES[spec.family])
    return predictor_class


def create_predictor(spec: ModelSpec, files: Mapping[str, Path], session: InferenceSession | None = None) -> Predictor:
    """Return the predictor for `spec`, on the CPU.

    Args:
        spec: The model's spec.
        files: The path of each of `spec.weights`.
        session: A session that replaces the file "network". Classifiers, and trained detectors, U-Nets and pose
            classifiers accept one.
    """
    constructor: Callable[..., Predictor] = get_predictor_class(spec)
    return constructor(spec, files) if session is None else constructor(spec, files, session)


def create_component[Component: Predictor](
    spec: ModelSpec, files: Mapping[str, Path], role: str, expected_class: Callable[..., Component]
) -> Component:
    """Return the predictor for `spec.parts[role]`, whose files are those named "ROLE/NAME" in `files`.

    Raises:
        TypeError: The component is not an instance of `expected_class`, which may be abstract.
    """
    component_spec = spec.parts[role]
    component = create_predictor(component_spec, {name: files[f"{role}/{name}"] for name in component_spec.weights})
    if not isinstance(component, expected_class):  # type: ignore[arg-type]
        raise TypeError(f"The {role} of {spec.name} must be a {expected_class}, got {type(component)}.")
    return component  # type: ignore[return-value]
