"""Writes small datasets for the tests of `lookonce.datasets`."""

import json

import cv2
import numpy as np
from PIL import Image

from lookonce.datasets.loader import load_dataset

YOLO_BOX_ROW = "0 .5 .5 .2 .2"
_YOLO_STEMS = ("train/train1", "train/train2", "val/val1", "val/val2")
#: Four images in two splits, with one cat each.
YOLO_DATASET_FILES = {
    "pets.yaml": "names: [cat, dog]",
    **{f"images/{stem}.jpg": (40, 30) for stem in _YOLO_STEMS},
    **{f"labels/{stem}.txt": YOLO_BOX_ROW for stem in _YOLO_STEMS},
}


def write_files(root, contents_by_name):
    """Write files below `root`, and return `root`.

    A (width, height) tuple becomes a black image, an array an image, and a dict or list JSON. Text and bytes are
    written unchanged.
    """
    for name, content in contents_by_name.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        match content:
            case tuple():
                Image.new("RGB", content).save(path)
            case np.ndarray():
                Image.fromarray(content).save(path)
            case dict() | list():
                path.write_text(json.dumps(content))
            case str():
                path.write_bytes(content.encode())
            case _:
                path.write_bytes(content)
    return root


def create_dataset(root, contents_by_name):
    """Write files with `write_files`, and load `root` as a dataset."""
    return load_dataset(write_files(root, contents_by_name))


def make_voc_xml(box=(1, 1, 10, 10), size=(10, 10), class_name="cat"):
    """Return a VOC document with one object. The coordinates are on lines 3 to 6."""
    tags = ("xmin", "ymin", "xmax", "ymax")
    coordinates = "".join(f"<{tag}>{value}</{tag}>\n" for tag, value in zip(tags, box, strict=True))
    return (
        f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
        f"<object><name>{class_name}</name><bndbox>\n{coordinates}</bndbox></object></annotation>"
    )


def make_coco_document(annotations, class_names=("cat",), size=(40, 30)):
    """Return a COCO document for the image "a.jpg". Annotations default to the first category."""
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}],
        "categories": [{"id": class_id, "name": name} for class_id, name in enumerate(class_names, start=1)],
        "annotations": [
            {"id": index, "image_id": 1, "category_id": 1, **annotation} for index, annotation in enumerate(annotations)
        ],
    }


def make_smooth_image(seed):
    """Return a random 96x72 RGB image that is smooth enough to survive resizing and JPEG compression."""
    return cv2.resize(np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8), (96, 72))
