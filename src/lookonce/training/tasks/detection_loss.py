"""The loss of a `DetectorNetwork`.

As in YOLOX's SimOTA, every object is matched to the few cells near its center that already predict it best. Those cells
regress its box, and their classification target is their IoU, as in the quality focal loss (Li et al. 2020). All other
cells are background.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lookonce.geometry.arrays import FloatArray
from lookonce.models.grids import STRIDES
from lookonce.models.trained.grid_detector import FEATURE_MAP_STRIDE
from lookonce.training.networks.detector import (
    QUADRUPLE_ANGLE_WEIGHT,
    DetectorOutputs,
    compute_elongation,
    decode_keypoints,
)
from lookonce.training.tasks.detection_targets import DetectionTargets

#: (9, 2) offsets of a 3x3 neighborhood.
_NEIGHBOR_OFFSETS = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2))
#: An object gets as many cells as the sum of its best IoUs, over this many candidates, and at least the minimum.
_DYNAMIC_K_CANDIDATES = 10
_MIN_CELLS_PER_OBJECT = 3
_MIN_QUALITY_TARGET = 0.1
_IOU_LOSS_WEIGHT = 2
_MASK_LOSS_WEIGHT = 2
#: The mask loss is expensive, so it uses a random subset of at most this many matches per batch.
_MAX_MASK_MATCHES = 96
_KEYPOINT_LOSS_WEIGHT = 4
_VISIBILITY_LOSS_WEIGHT = 0.5
_OFFSET_LOSS_WEIGHT = 2
#: The standard deviation of a keypoint's Gaussian target, in heatmap cells.
_HEATMAP_SIGMA = 1.0


class _CellMatches(NamedTuple):
    """P pairs of an object and a cell that is trained to predict it, as three (P,) index tensors."""

    object_indices: Tensor
    image_indices: Tensor
    cell_indices: Tensor


def compute_detection_loss(outputs: DetectorOutputs, targets: DetectionTargets, task: str) -> Tensor:
    """Return the scalar loss of a batch on the CPU. It is non-finite if the outputs are."""
    with torch.autocast("cpu", enabled=False):
        scores = outputs.compute_scores().clamp(1e-6, 1 - 1e-6)
        output_sum = scores.sum() + outputs.log_sizes.sum()
        if not output_sum.isfinite():
            return output_sum  # the trainer skips the step
        matches = _match_cells(outputs, scores, targets, task)
        ious, regression_errors = _compare_boxes(outputs, targets, matches.object_indices, matches.cell_indices, task)

        qualities = ious.detach().nan_to_num().clamp(_MIN_QUALITY_TARGET, 1)
        target_scores = torch.zeros_like(scores)
        target_scores[matches.image_indices, matches.cell_indices, targets.labels[matches.object_indices]] = qualities
        is_supervised = ~_find_ignored_cells(outputs.cells, targets.ignore_boxes)
        is_supervised[matches.image_indices, matches.cell_indices] = True
        cross_entropy = functional.binary_cross_entropy(scores, target_scores, reduction="none")
        focal_losses = cross_entropy * (scores - target_scores).square()
        classification_loss = (focal_losses * is_supervised[..., None]).sum()
        box_loss = ((_IOU_LOSS_WEIGHT * (1 - ious) + regression_errors) * qualities).sum()
        loss = (classification_loss + box_loss) / qualities.sum().clamp(min=len(scores))

        has_matches = len(matches.object_indices) > 0
        if task == "segment" and has_matches:
            loss = loss + _MASK_LOSS_WEIGHT * _compute_mask_loss(outputs, targets, matches)
        elif task == "points":
            loss = loss + _compute_heatmap_loss(outputs, targets, is_supervised)
            if has_matches:
                loss = loss + _compute_keypoint_loss(outputs, targets, matches)
        return loss


@torch.no_grad()
def _match_cells(outputs: DetectorOutputs, scores: Tensor, targets: DetectionTargets, task: str) -> _CellMatches:
    """Match every object to more cells the better they fit it. A cell is matched to at most one object."""
    candidates = _find_candidate_cells(targets.encoded_boxes[:, :2], targets.crop_size)
    all_objects = torch.arange(len(candidates))[:, None]
    ious, regression_errors = _compare_boxes(outputs, targets, all_objects, candidates, task)
    class_scores = scores[targets.image_indices[:, None], candidates, targets.labels[:, None]]
    match_scores = (ious + 0.05 * (-regression_errors).exp()) ** 4 * class_scores**0.3

    cell_counts = ious.topk(_DYNAMIC_K_CANDIDATES).values.sum(1, keepdim=True).round().clamp(min=_MIN_CELLS_PER_OBJECT)
    object_indices, ranks = (torch.arange(candidates.shape[1]) < cell_counts).nonzero().T
    columns = match_scores.argsort(dim=1, descending=True, stable=True)[object_indices, ranks]
    # A contested cell goes to an object that ranks it first, and otherwise to the one with the highest IoU.
    priorities = ious[object_indices, columns] + (ranks == 0)
    order = priorities.argsort(descending=True, stable=True)
    cell_indices = candidates[object_indices, columns][order]
    object_indices = object_indices[order]
    image_indices = targets.image_indices[object_indices]
    cell_keys = image_indices * len(outputs.cells) + cell_indices
    winners = torch.tensor(np.unique(cell_keys.numpy(), return_index=True)[1])
    return _CellMatches(object_indices[winners], image_indices[winners], cell_indices[winners])


def _find_candidate_cells(centers: Tensor, crop_size: int) -> Tensor:
    """Return (M, 27) indices of the 3x3 cells around every center on every grid. At an edge, some repeat."""
    level_candidates = []
    level_offset = 0
    for stride in STRIDES:
        grid_size = crop_size // stride
        cells = ((centers / stride).floor().long()[:, None] + _NEIGHBOR_OFFSETS).clamp(0, grid_size - 1)
        level_candidates.append(level_offset + cells[..., 1] * grid_size + cells[..., 0])
        level_offset += grid_size**2
    return torch.cat(level_candidates, 1)


def _find_ignored_cells(cells: Tensor, ignore_boxes: Sequence[FloatArray]) -> Tensor:
    """Return (N, C) booleans: whether the center of a cell is inside one of its crop's ignore boxes."""
    centers = (cells[:, :2] + cells[:, 2:] / 2).numpy()
    is_ignored = []
    for boxes in ignore_boxes:
        is_inside = ((centers > boxes[:, None, :2]) & (centers < boxes[:, None, 2:])).all(axis=2)
        is_ignored.append(is_inside.any(axis=0))
    return torch.tensor(np.array(is_ignored))


def _compare_boxes(
    outputs: DetectorOutputs, targets: DetectionTargets, object_indices: Tensor, cell_indices: Tensor, task: str
) -> tuple[Tensor, Tensor]:
    """Return the IoU, or its counterpart for rotated boxes, and the regression error of pairs of objects and cells."""
    image_indices = targets.image_indices[object_indices]
    centers = outputs.centers[image_indices, cell_indices]
    log_sizes = outputs.log_sizes[image_indices, cell_indices]
    encoded_targets = targets.encoded_boxes[object_indices]
    if task == "oriented":
        angle_outputs = outputs.task_outputs[image_indices, cell_indices]
        return _compare_rotated_boxes(centers, log_sizes, angle_outputs, encoded_targets)
    return _compare_aligned_boxes(centers, log_sizes, encoded_targets)


def _compare_aligned_boxes(centers: Tensor, log_sizes: Tensor, encoded_targets: Tensor) -> tuple[Tensor, Tensor]:
    target_log_sizes = encoded_targets[..., 2:]
    sizes = log_sizes.exp()
    target_sizes = target_log_sizes.exp()
    distances = (centers - encoded_targets[..., :2]).abs()
    overlaps = torch.minimum((sizes + target_sizes) / 2 - distances, torch.minimum(sizes, target_sizes))
    intersections = overlaps.clamp(min=0).prod(-1)
    errors = (distances / target_sizes + (log_sizes - target_log_sizes).abs() / 2).mean(-1)
    return intersections / (sizes.prod(-1) + target_sizes.prod(-1) - intersections), errors


def _compare_rotated_boxes(
    centers: Tensor, log_sizes: Tensor, angle_outputs: Tensor, encoded_targets: Tensor
) -> tuple[Tensor, Tensor]:
    """ProbIoU: one minus the Hellinger distance between the Gaussians of two boxes (Llerena et al. 2021)."""
    target_log_size = encoded_targets[..., 2]
    target_elongation = encoded_targets[..., 3:5]
    log_size = log_sizes.mean(-1)
    elongation = compute_elongation(log_sizes, angle_outputs)
    offsets = centers - encoded_targets[..., :2]

    covariance_sum = _compute_covariance(log_size, elongation) + _compute_covariance(target_log_size, target_elongation)
    xx, yy, xy = (covariance_sum / 2).unbind(-1)
    determinant = (xx * yy - xy * xy).clamp(min=1e-6)
    dx, dy = offsets.unbind(-1)
    mahalanobis_term = (yy * dx * dx + xx * dy * dy - 2 * xy * dx * dy) / (8 * determinant)
    bhattacharyya = mahalanobis_term + 0.5 * (determinant.log() + math.log(144)) - log_size - target_log_size

    errors = (elongation - target_elongation).abs().mean(-1) + (log_size - target_log_size).abs()
    errors = errors + offsets.abs().mean(-1) / target_log_size.exp()
    errors = errors + QUADRUPLE_ANGLE_WEIGHT * (angle_outputs[..., 1:] - encoded_targets[..., 5:]).abs().mean(-1)
    hellinger = (1 - (-bhattacharyya.clamp(min=0)).exp() + 1e-6).sqrt()
    return 1 - hellinger, errors / 2


def _compute_covariance(log_size: Tensor, elongation: Tensor) -> Tensor:
    """Return (..., 3): xx, yy and xy of the covariance of a uniform distribution over a rotated box."""
    log_aspect_ratio = (elongation.square().sum(-1) + 1e-8).sqrt().clamp(max=5)
    cos_term, sin_term = (elongation * (log_aspect_ratio.sinh() / log_aspect_ratio)[..., None]).unbind(-1)
    terms = [log_aspect_ratio.cosh() + cos_term, log_aspect_ratio.cosh() - cos_term, sin_term]
    return torch.stack(terms, -1) * ((2 * log_size).exp() / 12)[..., None]


def _rasterize_boxes(boxes: Tensor, map_size: int) -> Tensor:
    """Return (M, map_size, map_size) booleans: the cells of a dense map that every box overlaps."""
    edges = torch.arange(map_size) * FEATURE_MAP_STRIDE
    in_columns = (edges + FEATURE_MAP_STRIDE > boxes[:, 0, None]) & (edges < boxes[:, 2, None])
    in_rows = (edges + FEATURE_MAP_STRIDE > boxes[:, 1, None]) & (edges < boxes[:, 3, None])
    return in_rows[:, :, None] & in_columns[:, None]


def _compute_mask_loss(outputs: DetectorOutputs, targets: DetectionTargets, matches: _CellMatches) -> Tensor:
    """Return cross-entropy plus Dice loss of the masks inside their ground-truth boxes."""
    prototypes = outputs.dense_maps
    assert prototypes is not None
    batch_size, _, map_size, _ = prototypes.shape
    has_mask = [targets.masks[index] is not None for index in matches.object_indices.tolist()]
    selected = [index for index in torch.randperm(len(has_mask)).tolist() if has_mask[index]][:_MAX_MASK_MATCHES]
    if not selected:
        return torch.zeros(())
    object_indices, image_indices, cell_indices = (indices[selected] for indices in matches)

    resized_masks = {
        index: cv2.resize(np.asarray(targets.masks[index], np.float32), (map_size,) * 2, interpolation=cv2.INTER_AREA)
        for index in set(object_indices.tolist())
    }
    target_masks = torch.tensor(np.array([resized_masks[index] for index in object_indices.tolist()]))
    is_in_box = _rasterize_boxes(targets.boxes[object_indices], map_size)
    # One product with the prototypes of all images is faster than gathering the prototypes of every match.
    image_selectors = functional.one_hot(image_indices, batch_size)[..., None]
    coefficients = outputs.task_outputs[image_indices, cell_indices][:, None] * image_selectors
    logits = (coefficients.flatten(1) @ prototypes.flatten(0, 1).flatten(1)).view(-1, map_size, map_size)
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, target_masks, reduction="none") * is_in_box
    probabilities = logits.sigmoid() * is_in_box
    intersections = (probabilities * target_masks).sum((1, 2))
    dice_losses = 1 - (2 * intersections + 1) / ((probabilities + target_masks).sum((1, 2)) + 1)
    return (cross_entropy.sum((1, 2)) / is_in_box.sum((1, 2)).clamp(min=1) + dice_losses).mean()


def _compute_keypoint_loss(outputs: DetectorOutputs, targets: DetectionTargets, matches: _CellMatches) -> Tensor:
    """Return the L1 error of the regressed keypoints, relative to the box size, plus their visibility loss."""
    assert targets.keypoints is not None
    cells = (matches.image_indices, matches.cell_indices)
    keypoints, visibility_logits = decode_keypoints(
        outputs.centers[cells], outputs.log_sizes[cells], outputs.task_outputs[cells]
    )
    target_keypoints = targets.keypoints[matches.object_indices]
    boxes = targets.boxes[matches.object_indices]
    is_labeled = target_keypoints[..., 0].isfinite()
    box_lengths = (boxes[:, 2:] - boxes[:, :2]).amax(1)[:, None]
    errors = (keypoints - target_keypoints.nan_to_num()).abs().sum(-1) / box_lengths * is_labeled
    visibility_losses = functional.binary_cross_entropy_with_logits(
        visibility_logits, is_labeled.float(), reduction="none"
    )
    regression_loss = _KEYPOINT_LOSS_WEIGHT * errors.sum() / is_labeled.sum().clamp(min=1)
    return regression_loss + _VISIBILITY_LOSS_WEIGHT * (visibility_losses * is_labeled.any(1, keepdim=True)).mean()


def _compute_heatmap_loss(outputs: DetectorOutputs, targets: DetectionTargets, is_supervised: Tensor) -> Tensor:
    """Return CenterNet's focal loss on the keypoint heatmaps, plus the L1 error of the offsets around every peak."""
    assert outputs.dense_maps is not None and targets.keypoints is not None
    batch_size, _, map_size, _ = outputs.dense_maps.shape
    keypoint_count = targets.keypoints.shape[1]
    logits = outputs.dense_maps[:, :keypoint_count]
    offset_maps = torch.unflatten(outputs.dense_maps[:, keypoint_count:], 1, (keypoint_count, 2))

    is_in_crop = ((targets.keypoints >= 0) & (targets.keypoints < map_size * FEATURE_MAP_STRIDE)).all(-1)
    object_indices, keypoint_indices = is_in_crop.nonzero().T
    image_indices = targets.image_indices[object_indices]
    peaks = targets.keypoints[object_indices, keypoint_indices] / FEATURE_MAP_STRIDE
    map_indices = image_indices * keypoint_count + keypoint_indices
    target_heatmaps = _render_heatmaps(peaks, map_indices, batch_size * keypoint_count, map_size).view_as(logits)
    weights = _build_heatmap_weights(targets, is_supervised, map_size).maximum(target_heatmaps)
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, target_heatmaps, reduction="none")
    heatmap_loss = (cross_entropy * (logits.sigmoid() - target_heatmaps).square() * weights).sum()

    neighbors = (peaks.long()[:, None] + _NEIGHBOR_OFFSETS).clamp(0, map_size - 1)  # (peak_count, 9, 2)
    offsets = offset_maps[image_indices[:, None], keypoint_indices[:, None], :, neighbors[..., 1], neighbors[..., 0]]
    target_offsets = peaks[:, None] - neighbors - 0.5
    offset_loss = (offsets - target_offsets).abs().mean((1, 2)).sum()
    return (heatmap_loss + offset_loss * _OFFSET_LOSS_WEIGHT) / max(len(peaks), batch_size)


def _render_heatmaps(peaks: Tensor, map_indices: Tensor, map_count: int, map_size: int) -> Tensor:
    """Return (map_count, map_size ** 2): for every map, the maximum of the Gaussians around its (x, y) `peaks`."""
    cell_centers = torch.arange(map_size) + 0.5
    x_exponents = -0.5 * ((cell_centers - peaks[:, 0, None]) / _HEATMAP_SIGMA).square()
    y_exponents = -0.5 * ((cell_centers - peaks[:, 1, None]) / _HEATMAP_SIGMA).square()
    gaussians = (y_exponents[:, :, None] + x_exponents[:, None]).exp().flatten(1)
    heatmaps = torch.zeros(map_count, map_size * map_size)
    return heatmaps.scatter_reduce_(0, map_indices[:, None].expand_as(gaussians), gaussians, "amax")


def _build_heatmap_weights(targets: DetectionTargets, is_supervised: Tensor, map_size: int) -> Tensor:
    """Return (N, K, map_size, map_size): 0 in ignore boxes and in the box of an unlabeled keypoint, else 1."""
    assert targets.keypoints is not None
    scale_factor = STRIDES[0] // FEATURE_MAP_STRIDE
    grid_size = map_size // scale_factor
    weights = is_supervised[:, : grid_size**2].view(-1, 1, grid_size, grid_size).float()
    weights = functional.interpolate(weights, scale_factor=float(scale_factor))
    weights = weights.repeat(1, targets.keypoints.shape[1], 1, 1)
    for object_index, is_in_box in enumerate(_rasterize_boxes(targets.boxes, map_size)):
        is_unlabeled = targets.keypoints[object_index, :, 0].isnan()
        weights[targets.image_indices[object_index], is_unlabeled] *= ~is_in_box
    return weights
