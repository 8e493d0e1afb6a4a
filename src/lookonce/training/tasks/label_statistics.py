"""A detector's input size and augmentation, derived from the annotations of a subset of the training images."""

import logging
from collections.abc import Sequence

import numpy as np

from lookonce.geometry.arrays import FloatArray
from lookonce.geometry.boxes import box_area, clip_boxes, xyxy_to_cxcywh
from lookonce.geometry.rotated_boxes import rotated_box_area
from lookonce.structures.found import Found

#: In input pixels: the target size of the smallest class's median object, and the target length with keypoints.
_TARGET_OBJECT_SIZE = 26
_TARGET_KEYPOINT_INSTANCE_LENGTH = 120
#: In input pixels: smaller objects are not resolved, and longer ones exceed the receptive field.
_MIN_OBJECT_SIZE = 8
_MAX_OBJECT_LENGTH = 560
_MIN_INPUT_SIZE = 320
_MAX_INPUT_SIZE = 1536
_CROP_SIZE_RANGE = (192, 352)
_MIN_CROP_SIZE = 64
_SIZE_MULTIPLE = 32
#: Instances whose orientations agree less than this, on a scale from 0 to 1, are assumed to be seen from above.
_MIN_ORIENTATION_AGREEMENT = 0.5

logger = logging.getLogger("lookonce")


def select_input_size(annotations: Sequence[Found], task: str, image_size: int) -> int:
    """Return the smallest, and therefore fastest, input size at which the objects are large enough.

    Args:
        annotations: The annotations of several images.
        task: The training task.
        image_size: The median longer side of the images, in pixels.
    """
    relative_lengths = _compute_relative_lengths(annotations)
    if task == "points":
        relative_sizes = relative_lengths
        target_size = _TARGET_KEYPOINT_INSTANCE_LENGTH
    else:
        relative_sizes = _compute_relative_square_sizes(annotations)
        target_size = _TARGET_OBJECT_SIZE
    smallest_class_size = float(np.quantile(_compute_class_medians(annotations, relative_sizes), 0.1, method="lower"))
    preferred_size = target_size / max(smallest_class_size, 1e-3)
    upper_bound = min(image_size, _MAX_OBJECT_LENGTH / _compute_largest_class_length(annotations))
    lower_bound = min(_MIN_INPUT_SIZE, _round_up(2 * image_size))
    rounded_size = round(min(preferred_size, upper_bound) / _SIZE_MULTIPLE) * _SIZE_MULTIPLE
    input_size = int(np.clip(rounded_size, lower_bound, _MAX_INPUT_SIZE))
    if smallest_class_size * input_size < _MIN_OBJECT_SIZE < smallest_class_size * image_size:
        logger.warning(
            "At size %d, the objects of some classes are about %.0f pixels wide. Train on image tiles to detect them.",
            input_size,
            smallest_class_size * input_size,
        )
    return input_size


def select_crop_size(annotations: Sequence[Found], input_size: int) -> int:
    """Return a crop size that is small, for speed, but contains most objects and the median object of every class."""
    relative_lengths = _compute_relative_lengths(annotations)
    size_for_most_objects = 1.5 * input_size * np.quantile(relative_lengths, 0.9) if len(relative_lengths) else 0
    size_for_largest_class = input_size * _compute_largest_class_length(annotations)
    crop_size = max(float(np.clip(size_for_most_objects, *_CROP_SIZE_RANGE)), size_for_largest_class)
    return min(_round_up(crop_size), max(input_size, _MIN_CROP_SIZE))


def select_max_rotation(annotations: Sequence[Found], task: str) -> float:
    """Return the maximum rotation of the augmentation in degrees: 180 for objects that are seen from above."""
    if task != "points":
        return 180.0 if task == "oriented" else 0.0
    keypoints = np.concatenate([image_annotations["points"] for image_annotations in annotations]) @ (1, 1j)
    labeled_counts = np.maximum(np.isfinite(keypoints).sum(1, keepdims=True), 1)
    offsets = keypoints - np.nansum(keypoints, 1, keepdims=True) / labeled_counts
    total_length = np.nansum(np.abs(offsets)) + 1e-9
    # Summed over the instances, the offsets of a keypoint cancel out if the instances face in all directions.
    agreement = np.abs(np.nansum(offsets, axis=0)).sum() / total_length
    return 180.0 if agreement < _MIN_ORIENTATION_AGREEMENT and total_length > 1 else 20.0


def has_keypoint_derived_boxes(annotations: Found) -> bool:
    """Return whether the boxes are the extents of the keypoints, which means that they were not labeled."""
    keypoints = annotations["points"]
    extents = np.hstack([np.fmin.reduce(keypoints, axis=1), np.fmax.reduce(keypoints, axis=1)])
    return bool(np.allclose(clip_boxes(extents, annotations.width, annotations.height), annotations.boxes, atol=1))


def _round_up(size: float) -> int:
    return int(np.ceil(size / _SIZE_MULTIPLE)) * _SIZE_MULTIPLE


def _compute_relative_lengths(annotations: Sequence[Found]) -> FloatArray:
    """Return the longer side of every box, as a fraction of the longer side of its image."""
    return np.concatenate(
        [xyxy_to_cxcywh(labels.boxes)[:, 2:].max(axis=1) / max(labels.width, labels.height) for labels in annotations]
    )


def _compute_relative_square_sizes(annotations: Sequence[Found]) -> FloatArray:
    """Return the square root of the area of every box, as a fraction of the longer side of its image."""
    sizes = []
    for labels in annotations:
        areas = box_area(labels.boxes) if labels.corners is None else rotated_box_area(labels.corners)
        sizes.append(np.sqrt(areas) / max(labels.width, labels.height))
    return np.concatenate(sizes)


def _compute_class_medians(annotations: Sequence[Found], relative_sizes: FloatArray) -> list[float]:
    names = np.concatenate([labels.names for labels in annotations])
    return [float(np.median(relative_sizes[names == name])) for name in np.unique(names)] or [0.1]


def _compute_largest_class_length(annotations: Sequence[Found]) -> float:
    return max(*_compute_class_medians(annotations, _compute_relative_lengths(annotations)), 1e-3)
