"""The ground truth of a detection batch as tensors."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from lookonce.geometry.arrays import FloatArray
from lookonce.geometry.boxes import xyxy_to_cxcywh
from lookonce.geometry.masks import Mask
from lookonce.structures.found import Found


class DetectionTargets(NamedTuple):
    """The M objects of a batch of N square crops, concatenated. Coordinates are crop pixels.

    Attributes:
        crop_size: The side of every crop.
        image_indices: (M,) the crop that every object is in.
        labels: (M,) class indices.
        boxes: (M, 4) x1, y1, x2, y2.
        encoded_boxes: The regression targets. (M, 4) center x, center y, log width and log height. For rotated boxes,
            (M, 7) center x, center y, mean log size, the two terms of `compute_elongation`, and the cosine and the
            sine of four times the angle.
        masks: For the task "segment", the mask of every object, or None if it has none.
        keypoints: For the task "points", (M, K, 2) keypoints, which are NaN if unlabeled.
        ignore_boxes: For each of the N crops, the boxes in which no prediction is a false positive.
    """

    crop_size: int
    image_indices: Tensor
    labels: Tensor
    boxes: Tensor
    encoded_boxes: Tensor
    masks: Sequence[Mask | None]
    keypoints: Tensor | None
    ignore_boxes: Sequence[FloatArray]


def build_detection_targets(
    annotations: Sequence[Found], ignore_boxes: Sequence[FloatArray], class_indices: Mapping[str, int], task: str
) -> DetectionTargets:
    """Concatenate and encode the `annotations` of the crops of one batch."""

    def concatenate_column(name: str) -> FloatArray:
        return np.concatenate([crop_annotations[name] for crop_annotations in annotations])

    object_counts = [len(crop_annotations) for crop_annotations in annotations]
    names = [name for crop_annotations in annotations for name in crop_annotations.names.tolist()]
    boxes = torch.tensor(concatenate_column("boxes"), dtype=torch.float32)
    encoded_boxes = _encode_rotated_boxes(concatenate_column("corners")) if task == "oriented" else _encode_boxes(boxes)
    masks = (
        [mask for crop_annotations in annotations for mask in crop_annotations["masks"]] if task == "segment" else []
    )
    return DetectionTargets(
        crop_size=annotations[0].width,
        image_indices=torch.tensor(np.repeat(np.arange(len(annotations)), object_counts), dtype=torch.long),
        labels=torch.tensor([class_indices[name] for name in names], dtype=torch.long),
        boxes=boxes,
        encoded_boxes=encoded_boxes,
        masks=masks,
        keypoints=torch.tensor(concatenate_column("points"), dtype=torch.float32) if task == "points" else None,
        ignore_boxes=ignore_boxes,
    )


def _encode_boxes(boxes: Tensor) -> Tensor:
    cxcywh = xyxy_to_cxcywh(boxes.numpy())
    return torch.tensor(np.hstack([cxcywh[:, :2], np.log(cxcywh[:, 2:].clip(min=1))]))


def _encode_rotated_boxes(corners: FloatArray) -> Tensor:
    rectangles = map(cv2.minAreaRect, corners.astype(np.float32))
    parameters = np.array([(*center, *size, degrees) for center, size, degrees in rectangles]).reshape(-1, 5)
    center_x, center_y, widths, heights, degrees = parameters.T
    log_widths = np.log(widths.clip(min=1))
    log_heights = np.log(heights.clip(min=1))
    log_aspect_ratios = log_widths - log_heights
    angles = np.radians(degrees)
    columns = (
        center_x,
        center_y,
        (log_widths + log_heights) / 2,
        log_aspect_ratios * np.cos(2 * angles),
        log_aspect_ratios * np.sin(2 * angles),
        np.cos(4 * angles),
        np.sin(4 * angles),
    )
    return torch.tensor(np.column_stack(columns), dtype=torch.float32)
