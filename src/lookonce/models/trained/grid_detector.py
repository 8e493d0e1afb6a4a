"""A trained detector: boxes, and optionally rotated boxes, masks or keypoints."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.backends.session import InferenceSession
from lookonce.geometry.affine import Affine, letterbox_image
from lookonce.geometry.arrays import Array, FloatArray, ImageSource, IntArray
from lookonce.geometry.boxes import box_area, box_iou, clip_boxes, expand_boxes, points_to_boxes, round_boxes_outward
from lookonce.geometry.masks import Mask
from lookonce.geometry.nms import batched_nms, rotated_nms
from lookonce.geometry.rotated_boxes import cxcywhr_to_corners
from lookonce.models.base import NetworkInput, NetworkPredictor
from lookonce.models.capabilities import Capabilities
from lookonce.models.grids import STRIDES
from lookonce.models.model_files import read_verified_network
from lookonce.models.options import InferenceOptions
from lookonce.models.postprocessing import compute_in_image_scores, get_keep_mask, upsample_mask
from lookonce.registry.specs import ModelSpec
from lookonce.structures.found import Found

if TYPE_CHECKING:
    from lookonce.models.tracing.box_ops import TracedDetections
    from lookonce.models.tracing.context import ExportContext
    from lookonce.models.tracing.tracer import TracedTensor

#: The stride of the mask prototypes and of the keypoint heat maps.
FEATURE_MAP_STRIDE = 4
#: Candidates that overlap a kept box by more than this IoU vote on its position.
BOX_VOTING_IOU = 0.7
#: Evaluation asks for every candidate. Those below this score are kept only up to a total of this many.
LOW_SCORE_THRESHOLD = 0.1
MAX_LOW_SCORE_CANDIDATES = 600
#: Boxes vote in blocks of this many, so that memory does not grow quadratically.
_VOTING_BLOCK_SIZE = 64
_MAX_MASK_LOGIT = 4
#: A lower heat map peak leaves a keypoint at its regressed position.
_MIN_PEAK_SCORE = 0.05
#: The margin around a box in which peaks are searched, and the standard deviation of their distance from the regressed
#: position, as fractions of the size of the box and of the search window.
_PEAK_SEARCH_MARGIN = 0.15
_PEAK_DISTANCE_SIGMA = 0.15
_EPSILON = 1e-12


class GridDetector(NetworkPredictor):
    """The network takes (1, height, width, 3) uint8 RGB, and outputs a box and class scores for each cell.

    For the task "segment" it also outputs mask coefficients and prototypes, and for "points" regressed keypoints, heat
    maps and offsets. For "oriented" a box is center, size and angle.
    """

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path], session: InferenceSession | None = None) -> None:
        super().__init__(spec, files, session or OnnxSession(read_verified_network(spec, files)))

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(
            supports_masks=spec.task == "segment",
            supports_gpu=True,
            supports_batching=True,
            supports_export=spec.task == "objects",
            accepts_lazy_images=True,
            exposes_candidates=spec.task != "segment",  # Each candidate would need a mask.
        )

    def preprocess(self, image: ImageSource, options: InferenceOptions) -> NetworkInput:
        padded, input_to_image = letterbox_image(image, options.size, multiple=STRIDES[-1])
        return NetworkInput((padded[None],), image.shape[1], image.shape[0], (input_to_image,))

    def postprocess(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Found:
        _, width, height, (input_to_image,) = network_input
        cell_boxes, cell_scores, *task_outputs = (output[0] for output in outputs)
        cells, scores, classes = self._select_candidates(cell_scores, options)
        input_boxes = cell_boxes[cells].astype(np.float64)
        columns: dict[str, Any] = {}
        if self.spec.task == "oriented":
            keep_indices = rotated_nms(input_boxes, scores, classes, options.iou or 0.0)
            columns["corners"] = input_to_image.transform_points(cxcywhr_to_corners(input_boxes[keep_indices]))
            boxes = points_to_boxes(columns["corners"])
        else:
            keep_indices = batched_nms(input_boxes, scores, classes, options.iou or 0.0)
            input_boxes = _vote_boxes(input_boxes, scores, classes, keep_indices)
            boxes = input_to_image.transform_boxes(input_boxes)
        columns["names"] = self.class_names[classes[keep_indices]]
        columns["scores"] = scores[keep_indices]
        columns["boxes"] = clip_boxes(boxes, width, height)

        if self.spec.task == "segment":
            coefficients = task_outputs[0][cells[keep_indices]]
            columns["masks"] = _decode_masks(input_boxes, coefficients, task_outputs[1], input_to_image, width, height)
        elif self.spec.task == "points":
            regressed = task_outputs[0][cells[keep_indices]].astype(np.float64)  # (rows, points, x y score)
            input_points = _refine_keypoints(input_boxes, regressed[..., :2], task_outputs[1], task_outputs[2])
            columns["points"] = input_to_image.transform_points(input_points)
            columns["point_scores"] = regressed[..., 2] * compute_in_image_scores(columns["points"], width, height)
        is_in_image = box_area(columns["boxes"]) > 0  # A box can lie entirely in the padding.
        return self.create_result(width, height, **{name: column[is_in_image] for name, column in columns.items()})

    def trace_decoder(self, context: ExportContext) -> TracedDetections:
        from lookonce.models.tracing.box_ops import TracedDetections, trace_box_iou
        from lookonce.models.tracing.resize_ops import trace_image_size, trace_letterbox
        from lookonce.models.tracing.tracer import concatenate_tensors

        padded, scales = trace_letterbox(context.image, context.tracer.add_constant(context.options.size))
        outputs = context.inline_network(self.files["network"], padded[None])
        cell_boxes, cell_scores = (output[0] for output in outputs.values())
        candidates = TracedDetections(cell_boxes, cell_scores.reduce("Max", 1), cell_scores.argmax())
        candidates = context.filter_detections(candidates, self.class_names)
        scores = concatenate_tensors([candidates.scores, candidates.scores.new_tensor([0])])  # It must not be empty.
        min_top_score = scores[scores.top_k_indices(scores.shape[0].minimum(MAX_LOW_SCORE_CANDIDATES))].reduce("Min")
        candidates = candidates.filter(candidates.scores >= min_top_score.minimum(LOW_SCORE_THRESHOLD))
        detections = candidates.apply_nms(context.options.iou, len(self.class_names))

        def append_voted_block(voted_boxes: TracedTensor) -> list[TracedTensor]:
            block = detections.take(voted_boxes.get_next_block_indices(_VOTING_BLOCK_SIZE, detections.row_count))
            overlaps = trace_box_iou(block.boxes, candidates.boxes) > BOX_VOTING_IOU
            is_voter = overlaps & block.classes[:, None].equal(candidates.classes)
            weights = is_voter.astype(np.float32) * (candidates.scores * candidates.scores)
            weighted_sums = weights @ candidates.boxes + block.boxes * _EPSILON
            return [concatenate_tensors([voted_boxes, weighted_sums / (weights.reduce("Sum", 1)[:, None] + _EPSILON)])]

        (boxes,) = context.tracer.add_while_loop(
            lambda voted_boxes: voted_boxes.shape[0] < detections.row_count,
            append_voted_block,
            cell_boxes.new_tensor(np.zeros((0, 4))),
        )
        return detections._replace(boxes=boxes).scale(scales).clip(trace_image_size(context.image))

    def _select_candidates(
        self, cell_scores: Array, options: InferenceOptions
    ) -> tuple[IntArray, FloatArray, IntArray]:
        """Return the indices of the cells whose top class passes the options, with its score and class index."""
        cells = np.unique(np.flatnonzero(cell_scores >= options.threshold) // cell_scores.shape[1])
        classes = cell_scores[cells].argmax(axis=1)
        scores = cell_scores[cells, classes].astype(np.float64)
        keep_mask = get_keep_mask(options, self.class_names[classes], scores)
        if np.count_nonzero(keep_mask) > MAX_LOW_SCORE_CANDIDATES:
            min_top_score = np.partition(scores[keep_mask], -MAX_LOW_SCORE_CANDIDATES)[-MAX_LOW_SCORE_CANDIDATES]
            keep_mask &= scores >= min(LOW_SCORE_THRESHOLD, float(min_top_score))
        return cells[keep_mask], scores[keep_mask], classes[keep_mask]


def _vote_boxes(boxes: FloatArray, scores: FloatArray, classes: IntArray, keep_indices: IntArray) -> FloatArray:
    """Average each kept box with the candidates that overlap it (Gidaris and Komodakis 2015)."""
    voted_boxes = boxes[keep_indices]
    for start in range(0, len(keep_indices), _VOTING_BLOCK_SIZE):
        block = keep_indices[start : start + _VOTING_BLOCK_SIZE]
        is_voter = (box_iou(boxes[block], boxes) > BOX_VOTING_IOU) & (classes[block, None] == classes)
        weights = is_voter * scores**2
        weights[np.arange(len(block)), block] += _EPSILON
        voted_boxes[start : start + _VOTING_BLOCK_SIZE] = weights @ boxes / weights.sum(axis=1, keepdims=True)
    return voted_boxes


def _decode_masks(
    boxes: FloatArray, coefficients: Array, prototypes: Array, input_to_image: Affine, width: int, height: int
) -> Array:
    """Each mask is a linear combination of the prototypes inside its box (Bolya et al. 2019)."""
    _, map_height, map_width = prototypes.shape
    scale = 1 / (input_to_image.matrix.diagonal() * FEATURE_MAP_STRIDE)
    map_boxes = round_boxes_outward(boxes / FEATURE_MAP_STRIDE, map_width, map_height)
    masks = np.empty(len(boxes), object)
    for index, (left, top, right, bottom) in enumerate(map_boxes.tolist()):
        box_logits = np.tensordot(coefficients[index], prototypes[:, top:bottom, left:right], 1)
        logits = np.full((map_height, map_width), -_MAX_MASK_LOGIT, np.float32)
        logits[top:bottom, left:right] = box_logits.clip(-_MAX_MASK_LOGIT, _MAX_MASK_LOGIT)
        mask = upsample_mask(logits, scale, width, height)
        masks[index] = mask or Mask.from_array(np.zeros((0, 0)), size=(width, height))
    return masks


def _refine_keypoints(boxes: FloatArray, regressed_points: FloatArray, heat_maps: Array, offsets: Array) -> FloatArray:
    """Move each keypoint to a nearby peak of its heat map, as CenterNet does (Zhou et al. 2019)."""
    point_count, map_height, map_width = heat_maps.shape
    offsets = offsets.reshape(point_count, 2, map_height, map_width)
    search_boxes = expand_boxes(boxes, _PEAK_SEARCH_MARGIN) / FEATURE_MAP_STRIDE + (-2, -2, 2, 2)
    windows = round_boxes_outward(search_boxes, map_width, map_height)
    points = regressed_points.copy()
    for index, (left, top, right, bottom) in enumerate(windows.tolist()):
        if right <= left or bottom <= top:
            continue
        centers = np.mgrid[top:bottom, left:right][::-1].reshape(2, -1) + 0.5  # (2, cells)
        heat = heat_maps[:, top:bottom, left:right].reshape(point_count, -1)  # (points, cells)
        cell_offsets = offsets[..., top:bottom, left:right].reshape(point_count, 2, -1)
        votes = (centers + cell_offsets) * FEATURE_MAP_STRIDE  # (points, 2, cells)
        sigma = _PEAK_DISTANCE_SIGMA * FEATURE_MAP_STRIDE * max(right - left, bottom - top)
        deviations = (centers * FEATURE_MAP_STRIDE - regressed_points[index, :, :, None]) / sigma
        peak_scores = heat * np.exp(-0.5 * np.square(deviations).sum(axis=1))
        peaks = peak_scores.argmax(axis=1)
        is_next_to_peak = np.abs(centers - centers.T[peaks, :, None]).max(axis=1) <= 1
        weights = heat**2 * is_next_to_peak + _EPSILON * peak_scores
        has_peak = peak_scores.max(axis=1) > _MIN_PEAK_SCORE
        weighted_sums = (votes[has_peak] * weights[has_peak, None]).sum(axis=2)
        points[index, has_peak] = weighted_sums / weights[has_peak].sum(axis=1, keepdims=True)
    return points
