"""Small synthetic datasets of drawn shapes, with exact labels."""

import json
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

COLORS = {"disc": (220, 60, 50), "bar": (60, 90, 230), "wedge": (240, 220, 60)}
#: Vertices as complex numbers, for a shape of unit size that points along the x axis.
_UNIT_POLYGONS = {
    "disc": 0.7 * np.exp(2j * np.pi * np.arange(16) / 16),
    "bar": np.array([1 + 0.35j, -1 + 0.35j, -1 - 0.35j, 1 - 0.35j]),
    "wedge": np.array([1, -0.8 + 0.5j, -0.8 - 0.5j]),
}
_UNIT_KEYPOINTS = np.array([1, -0.8 + 0j])


class Shape(NamedTuple):
    """A drawn shape: its class, its (N, 2) polygon, and the (2, 2) keypoints "nose" and "tail"."""

    name: str
    polygon: np.ndarray
    keypoints: np.ndarray


def draw_shapes(rng, names, width=128, height=96):
    """Return an RGB image with one shape per name, each in its own column, and the list of those shapes."""
    image = rng.integers(90, 130, (height, width, 3), np.uint8)
    shapes = []
    for name, column in zip(names, rng.permutation(len(names)), strict=True):
        center = (column + rng.uniform(0.45, 0.55)) * width / len(names) + 1j * rng.uniform(28, height - 28)
        rotation_and_scale = np.exp(1j * rng.uniform(0, 2 * np.pi)) * rng.uniform(18, 25)
        polygon = (center + rotation_and_scale * _UNIT_POLYGONS[name]).view(float).reshape(-1, 2)
        keypoints = (center + rotation_and_scale * _UNIT_KEYPOINTS).view(float).reshape(-1, 2)
        cv2.fillPoly(image, [np.round((polygon - 0.5) * 16).astype(np.int32)], COLORS[name], shift=4)
        shapes.append(Shape(name, polygon, keypoints))
    return image, shapes


def write_coco_dataset(directory, names=("disc", "bar"), ids=(3, 7), count=24, seed=0, keypoints=False):
    """Write boxes, polygons and optionally keypoints. The categories include one without annotations."""
    rng = np.random.default_rng(seed)
    directory.mkdir(parents=True)
    images = []
    annotations = []
    for image_id in range(count):
        image, shapes = draw_shapes(rng, names)
        Image.fromarray(image).save(directory / f"{image_id}.png")
        images.append({"id": image_id, "file_name": f"{image_id}.png", "width": 128, "height": 96})
        for shape in shapes:
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": ids[names.index(shape.name)],
                "bbox": [*shape.polygon.min(axis=0), *np.ptp(shape.polygon, axis=0)],
                "segmentation": [shape.polygon.ravel().tolist()],
            }
            if keypoints:
                annotation["keypoints"] = np.c_[shape.keypoints, [2, 2]].ravel().tolist()
            annotations.append(annotation)
    skeleton = {"keypoints": ["nose", "tail"], "skeleton": [[1, 2]]} if keypoints else {}
    categories = [{"id": category_id, "name": name, **skeleton} for category_id, name in zip(ids, names, strict=False)]
    categories.append({"id": 9, "name": "never labeled"})
    document = {"images": images, "annotations": annotations, "categories": categories}
    (directory / "labels.json").write_text(json.dumps(document))
    return directory


def write_keypoint_dataset(directory, seed=0):
    """Write a COCO dataset of wedges with two keypoints."""
    return write_coco_dataset(directory, ("wedge",), seed=seed, keypoints=True)


def write_dota_dataset(directory, count=24, seed=0):
    """Write two rotated bars per image."""
    rng = np.random.default_rng(seed)
    (directory / "images").mkdir(parents=True)
    (directory / "labelTxt").mkdir()
    for index in range(count):
        image, shapes = draw_shapes(rng, ("bar", "bar"))
        Image.fromarray(image).save(directory / f"images/{index}.png")
        lines = [" ".join([*map(str, shape.polygon.ravel().round(2)), shape.name, "0"]) for shape in shapes]
        (directory / f"labelTxt/{index}.txt").write_text("\n".join(lines))
    return directory


def write_semantic_dataset(directory, count=24, seed=0):
    """Write index masks in which 0 is the background, 3 a disc and 7 a bar. The top rows are void."""
    rng = np.random.default_rng(seed)
    (directory / "images").mkdir(parents=True)
    (directory / "masks").mkdir()
    for index in range(count):
        image, _ = draw_shapes(rng, ("disc", "bar"))
        mask = np.zeros(image.shape[:2], np.uint8)
        mask[(image == COLORS["disc"]).all(axis=2)] = 3
        mask[(image == COLORS["bar"]).all(axis=2)] = 7
        mask[:3] = 255
        Image.fromarray(image).save(directory / f"images/{index}.png")
        Image.fromarray(mask).save(directory / f"masks/{index}.png")
    return directory


def write_classification_dataset(directory, names=("disc", "bar"), count=12, seed=0, size=32):
    """Write one directory of `count` square images per class."""
    rng = np.random.default_rng(seed)
    for name in names:
        (directory / name).mkdir(parents=True)
        for index in range(count):
            image, _ = draw_shapes(rng, [name], 64, 64)
            Image.fromarray(image).resize((size, size)).save(directory / name / f"{index}.png")
    return directory


def write_noise_yolo_dataset(directory, label_texts, size=(128, 96)):
    """Write one noise image per label file in `label_texts`. The names have no frame numbers, so they form no clip."""
    rng = np.random.default_rng(0)
    (directory / "images").mkdir(parents=True)
    (directory / "labels").mkdir()
    for index, text in enumerate(label_texts):
        stem = "x" * index + "a"
        Image.fromarray(rng.integers(0, 255, (24, 32, 3), np.uint8)).resize(size).save(directory / f"images/{stem}.png")
        (directory / f"labels/{stem}.txt").write_text(text)
    return directory


def write_half_bright_dataset(directory, names=("left", "right"), count=24, size=(8, 8), color=False):
    """Write images with one half at a random bright level: the left half for the class "left", else the right."""
    rng = np.random.default_rng(0)
    width, height = size
    for name in names:
        (directory / name).mkdir(parents=True)
        for index in range(count):
            array = rng.integers(0, 20, (height, width), np.uint8)
            array[:, : width // 2] = rng.integers(140, 256)
            image = Image.fromarray(array if name == "left" else array[:, ::-1])
            if color:
                image = Image.merge("RGB", [image, image, Image.new("L", size)])
            image.save(directory / name / f"{index}.png")
    return directory


def find_bright_half(image):
    """Return "left" or "right" if that half of `image` is clearly brighter, else None."""
    left, right = np.array_split(np.asarray(image, float), 2, axis=1)
    if abs(left.mean() - right.mean()) <= 60:
        return None
    return "left" if left.mean() > right.mean() else "right"


def make_left_bright_image(level=200, width=8, height=8):
    """Return a gray image whose left half has `level` and whose right half is dark."""
    image = np.full((height, width), 10, np.uint8)
    image[:, : width // 2] = level
    return image
