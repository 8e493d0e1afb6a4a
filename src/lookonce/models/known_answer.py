"""The known-answer check: a model must find the objects of the sample image, pasted at several scales.

It guards against wrong weights in files that the project has never run, and uses only a model's public calls. A false
failure would take a default model from every user, so each limit is far from the score of the weakest correct model.
Increment `CHECK_RESULT_VERSION` in the registry when a limit or an image changes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from lookonce.geometry.arrays import FloatArray
from lookonce.geometry.boxes import box_iou, points_to_boxes
from lookonce.structures.found import Found

MIN_RECALL = 0.7
#: Counts confident detections only, since a detector without NMS gives many duplicates at low scores.
MAX_DETECTIONS_PER_PERSON = 3
MIN_MEDIAN_SCORE = 0.4
#: Masks that fill their prompt boxes score 0.70.
MIN_MEDIAN_MASK_IOU = 0.75

_SAMPLE_PATH = Path(__file__).parents[1] / "sample.jpg"
_SAMPLE_SIZE = 512
_BACKGROUND_COLOR = (114, 114, 114)

_SCORE_THRESHOLD = 0.25
_CONFIDENT_SCORE = 0.5
_MIN_BOX_IOU = 0.4
#: The astronaut in the sample image, without and with the helmet that she holds. Correct detectors give either box.
_PERSON_BOXES = ((20, 15, 365, 512), (20, 15, 512, 512))
_MOSAIC_SIZE = 640


@dataclass(frozen=True)
class _MosaicSpec:
    #: The sizes of the tiles in each row, in pixels.
    rows: Sequence[Sequence[int]]
    saturation: float = 1.0
    #: In pixels of the sample image.
    blur_radius: float = 0.0


# A detector with damaged weights often still finds a large, sharp person, so most tiles are small, blurred or gray.
# Darkened tiles are unsuitable: EfficientDet-Lite0, whose weights are correct, misses them.
_MOSAIC_SPECS = (
    _MosaicSpec([[368, 240], [240, 192, 160]]),
    _MosaicSpec([[160] * 3] * 3),
    _MosaicSpec([[128] * 4] * 4),
    _MosaicSpec([[160] * 3] * 3, blur_radius=6),
    _MosaicSpec([[192] * 3] * 3, blur_radius=8),
    _MosaicSpec([[176] * 3] * 3, saturation=0),
)

#: The canvas is not square and the image is off-center, so that a wrong scale or padding moves the masks.
_CANVAS_SIZE = (768, 576)
_CANVAS_OFFSET = (200, 40)
#: Polygons (x, y, x, y, ...) in the sample image, simplified from the masks of SAM ViT-B.
# fmt: off
_OBJECT_POLYGONS = {
    "person": (
        259, 23, 237, 16, 208, 21, 160, 54, 156, 99, 182, 133, 184, 152, 158, 151, 129, 169, 116, 205, 65, 248, 48, 277,
        28, 340, 20, 396, 26, 478, 41, 511, 275, 511, 274, 447, 296, 391, 330, 360, 359, 348, 355, 308, 338, 260,
        303, 236, 287, 202, 255, 175, 267, 137, 294, 110, 300, 91, 291, 48,
    ),
    "head": (
        228, 16, 195, 27, 158, 56, 155, 95, 182, 133, 188, 180, 241, 189, 252, 184, 267, 137, 294, 110, 300, 80,
        283, 37, 250, 19,
    ),
    "helmet": (
        298, 394, 278, 453, 282, 511, 508, 511, 511, 487, 496, 453, 488, 404, 450, 358, 417, 345, 379, 346, 329, 365,
    ),
    "shuttle": (
        422, 0, 405, 4, 396, 51, 388, 43, 384, 48, 378, 181, 354, 215, 357, 227, 380, 230, 367, 270, 372, 285, 389, 290,
        464, 278, 453, 270, 452, 63, 445, 41, 436, 50, 434, 24,
    ),
    "badge": (165, 349, 140, 364, 134, 390, 150, 416, 171, 422, 199, 407, 206, 379, 192, 356),
}
# fmt: on


@dataclass(frozen=True)
class DetectorCheckResult:
    """How well a detector finds the people in the mosaics."""

    person_count: int
    #: The people that have a matching detection.
    matched_count: int
    #: The detections with a high score, matched or not.
    confident_count: int
    #: The median score of the best detection of each matched person.
    median_score: float

    @property
    def failure_reason(self) -> str | None:
        """The first limit that is missed, or None."""
        if self.matched_count < MIN_RECALL * self.person_count:
            return (
                f"it detected {self.matched_count} of the {self.person_count} people in the test images, "
                f"expected at least {MIN_RECALL:.0%}"
            )
        if self.median_score < MIN_MEDIAN_SCORE:
            return (
                f"its median score for the people in the test images is {self.median_score:.2f}, "
                f"expected at least {MIN_MEDIAN_SCORE}"
            )
        if self.confident_count > MAX_DETECTIONS_PER_PERSON * self.person_count:
            return f"it detected {self.confident_count} people in test images that show {self.person_count}"
        return None


def check_known_answer(model: Any, task: str) -> str | None:
    """Run the known-answer check.

    Args:
        model: A loaded model.
        task: "objects" for a detector of COCO's classes, or "masks" for a promptable segmenter.

    Returns:
        The reason why the model fails, or None if it passes.

    Raises:
        ValueError: There is no check for `task`.
    """
    if task == "objects":
        return measure_detector(model).failure_reason
    if task != "masks":
        raise ValueError(f"task must be 'objects' or 'masks', got {task!r}.")
    mask_iou = measure_segmenter(model)
    if mask_iou < MIN_MEDIAN_MASK_IOU:
        return (
            f"its masks of the test image have a median IoU of {mask_iou:.2f}, expected at least {MIN_MEDIAN_MASK_IOU}"
        )
    return None


def measure_detector(model: Callable[..., Found]) -> DetectorCheckResult:
    """Run a detector of COCO's classes on the mosaics, and match its detections of people with the true boxes."""
    image = _read_sample()
    person_count = 0
    confident_count = 0
    matched_scores = []
    for mosaic_spec in _MOSAIC_SPECS:
        mosaic, true_boxes = _build_mosaic(image, mosaic_spec)
        detections = model(mosaic, threshold=_SCORE_THRESHOLD, only="person")
        person_count += len(true_boxes)
        confident_count += int(np.count_nonzero(detections.scores >= _CONFIDENT_SCORE))
        for accepted_boxes in true_boxes:
            is_match = (box_iou(accepted_boxes, detections.boxes) >= _MIN_BOX_IOU).any(axis=0)
            if is_match.any():
                matched_scores.append(detections.scores[is_match].max())
    median_score = float(np.median(matched_scores)) if matched_scores else 0.0
    return DetectorCheckResult(person_count, len(matched_scores), confident_count, median_score)


def measure_segmenter(model: Any) -> float:
    """Prompt a segmenter with the box of each object in the sample image, and return the median IoU of its masks."""
    canvas = Image.new("RGB", _CANVAS_SIZE, _BACKGROUND_COLOR)
    canvas.paste(_read_sample(), _CANVAS_OFFSET)
    encoded_image = model.encode(canvas)
    mask_ious = []
    for coordinates in _OBJECT_POLYGONS.values():
        polygon = np.array(coordinates, np.float64).reshape(-1, 2) + _CANVAS_OFFSET
        true_mask_image = Image.new("1", _CANVAS_SIZE)
        ImageDraw.Draw(true_mask_image).polygon(polygon.ravel().tolist(), fill=1)
        true_mask = np.asarray(true_mask_image)
        result = encoded_image.outline(points_to_boxes(polygon).tolist())
        mask = np.asarray(result[0].mask) if len(result) else np.zeros_like(true_mask)
        mask_ious.append(np.count_nonzero(mask & true_mask) / np.count_nonzero(mask | true_mask))
    return float(np.median(mask_ious))


def _read_sample() -> Image.Image:
    with Image.open(_SAMPLE_PATH) as image:
        return image.convert("RGB")


def _build_mosaic(image: Image.Image, spec: _MosaicSpec) -> tuple[Image.Image, list[FloatArray]]:
    """Return the mosaic, and the (2, 4) accepted boxes of the person in each tile. Every second tile is flipped."""
    image = ImageEnhance.Color(image).enhance(spec.saturation)
    image = image.filter(ImageFilter.GaussianBlur(spec.blur_radius))
    mosaic = Image.new("RGB", (_MOSAIC_SIZE, _MOSAIC_SIZE), _BACKGROUND_COLOR)
    true_boxes: list[FloatArray] = []
    gap = min((_MOSAIC_SIZE - sum(tile_sizes)) // (len(tile_sizes) + 1) for tile_sizes in spec.rows)
    top = gap
    for tile_sizes in spec.rows:
        left = gap
        for size in tile_sizes:
            tile = image.resize((size, size), Image.Resampling.LANCZOS)
            boxes = np.array(_PERSON_BOXES) * (size / _SAMPLE_SIZE)
            if len(true_boxes) % 2:
                tile = ImageOps.mirror(tile)
                boxes[:, [0, 2]] = size - boxes[:, [2, 0]]
            mosaic.paste(tile, (left, top))
            true_boxes.append(boxes + np.array([left, top, left, top]))
            left += size + gap
        top += max(tile_sizes) + gap
    return mosaic, true_boxes
