import numpy as np
from pycocotools.coco import COCO

from lookonce.datasets.loader import load_dataset
from lookonce.datasets.polygons import rasterize_polygons


def test_rasterized_masks_equal_pycocotools(shared_data):
    reference = COCO(shared_data / "coco-val2017/annotations/instances_val2017.json")
    for sample in load_dataset(shared_data / "coco-val2017").samples[::5]:
        rows = rasterize_polygons(sample.annotations)
        for row, annotation in zip(rows, reference.imgToAnns[sample.image_id], strict=True):
            assert np.array_equal(row.mask, reference.annToMask(annotation))
