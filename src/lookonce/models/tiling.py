"""Tiled inference: a predictor runs on the full image and on overlapping windows of it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lookonce.backends.session import InferenceSession
from lookonce.geometry.arrays import FloatArray, ImageArray, ImageSource, IntArray
from lookonce.geometry.boxes import (
    box_area,
    box_contains,
    clip_boxes,
    enclose_boxes,
    expand_boxes,
    find_overlapping_pairs,
    intersect_boxes,
)
from lookonce.geometry.masks import Mask
from lookonce.models.base import Predictor
from lookonce.models.option_validation import MIN_TILE_SIZE
from lookonce.models.options import InferenceOptions
from lookonce.models.postprocessing import get_mask_box
from lookonce.models.preprocessing import materialize_image
from lookonce.models.window_merge import WindowMerger
from lookonce.models.windows import center_window, generate_windows, get_pyramid_sizes, predict_in_windows
from lookonce.registry.specs import ModelSpec
from lookonce.structures.concatenation import concatenate_results
from lookonce.structures.found import Found

#: The fraction of their size that adjacent windows share, and the size ratio of successive pyramid levels.
_OVERLAP = 0.25
_PYRAMID_FACTOR = 3
_CLASSIFIER_OVERLAP = 0.5
_CLASSIFIER_PYRAMID_FACTOR = 2
#: A classifier's window is suppressed by a better one that covers this fraction of the smaller of the two.
_CLASSIFIER_SUPPRESSION_FRACTION = 0.2
#: An object that is still truncated by a window centered on it gets a larger window, up to this many times.
_RECENTERING_ROUNDS = 2
#: A window shows an object completely if it includes this margin, as a fraction of the object's size.
_CONTEXT_MARGIN = 0.15
#: Published networks are trained on photos of about this size.
_TYPICAL_IMAGE_SIZE = 640


class TiledPredictor(Predictor):
    """Runs `predictor` on the windows that `options.tile` specifies, and merges the results.

    The merge follows from the predictor's `output_type`. A classifier becomes a sliding-window detector.
    """

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor.spec, predictor.files)
        self.predictor = predictor
        self._crop_predictor = predictor.get_crop_predictor()
        self._is_classifier = predictor.capabilities.output_type == "class_scores"
        self.capabilities = replace(
            predictor.capabilities,
            output_type="instances" if self._is_classifier else predictor.capabilities.output_type,
            video_pipeline="detection",
            supports_batching=False,  # The windows of each image form the batches.
            supports_export=False,
            accepts_lazy_images=False,
            exposes_candidates=False,
        )

    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        return self.predictor.get_sessions(options)

    def predict_batch(self, images: Sequence[ImageSource], options: InferenceOptions) -> list[Found]:
        predict = self._classify_windows if self._is_classifier else self._detect_in_windows
        return [self.predictor.postprocess_tiled(predict(materialize_image(image), options)) for image in images]

    def to_device(self, device: str) -> TiledPredictor:
        return TiledPredictor(self.predictor.to_device(device))

    def _predict_windows(self, image: ImageArray, windows: IntArray, options: InferenceOptions) -> list[Found]:
        predict_batch = partial(self._crop_predictor.predict_batch, options=options)
        return predict_in_windows(predict_batch, image, windows, self.predictor.get_batch_size(options))

    def _classify_windows(self, image: ImageArray, options: InferenceOptions) -> Found:
        height, width = image.shape[:2]
        sizes = options.tile or get_pyramid_sizes(options.size, max(width, height), _CLASSIFIER_PYRAMID_FACTOR)
        results = self._predict_windows(image, generate_windows(width, height, sizes, _CLASSIFIER_OVERLAP), options)
        return _suppress_overlapping_windows(concatenate_results([result[:1] for result in results]))

    def _detect_in_windows(self, image: ImageArray, options: InferenceOptions) -> Found:
        height, width = image.shape[:2]
        *smaller_sizes, largest_size = options.tile or [get_default_tile_size(self.spec, options)]
        sizes = [*smaller_sizes, *get_pyramid_sizes(largest_size, max(width, height), _PYRAMID_FACTOR)]
        grid_windows = generate_windows(width, height, sizes, _OVERLAP)
        results = self._predict_windows(image, grid_windows, options)
        if len(results) == 1:
            return results[0]
        if self.capabilities.output_type == "semantic":
            return _merge_semantic_masks(concatenate_results(results))

        merger = WindowMerger(results, grid_windows)
        extra_windows = grid_windows[:0]
        for _ in range(_RECENTERING_ROUNDS):
            object_boxes = [enclose_boxes(merger.boxes[indices]) for indices in merger.fragment_groups]
            new_windows = _create_centered_windows(object_boxes, extra_windows, sizes[0], width, height)
            new_windows = new_windows[: len(grid_windows) - len(extra_windows)]  # At most twice the work in total.
            if not len(new_windows):
                break
            results += self._predict_windows(image, new_windows, options)
            extra_windows = np.vstack([extra_windows, new_windows])
            merger = WindowMerger(results, np.vstack([grid_windows, extra_windows]))

        # A fragment from a single window that a centered window did not confirm is usually a false positive.
        fragment_groups = [
            indices
            for indices in merger.fragment_groups
            if len(indices) > 1 or not _is_covered(merger.boxes[indices[0]], extra_windows, width, height)
        ]
        return merger.merge(fragment_groups, options.iou)


def get_default_tile_size(spec: ModelSpec, options: InferenceOptions) -> int:
    """Return the window size in pixels at which objects have about the scale that they had in training."""
    if spec.training_image_size:
        return max(MIN_TILE_SIZE, spec.training_image_size * options.size // spec.input_size)
    # A network with a small input sees too little detail of a typical photo.
    return max(options.size, min(_TYPICAL_IMAGE_SIZE, 2 * options.size))


def _create_centered_windows(
    boxes: Sequence[FloatArray], existing_windows: IntArray, min_size: int, width: int, height: int
) -> IntArray:
    """Return a window around each of `boxes` that no other window of a similar size shows completely."""
    windows = existing_windows
    for box in boxes:
        size = max(min_size, 1.5 * float((box[2:] - box[:2]).max()))
        is_small_enough = (windows[:, 2:] - windows[:, :2]).max(axis=1) < 2 * size
        if not _is_covered(box, windows[is_small_enough], width, height):
            windows = np.vstack([windows, center_window(box, size, width, height)])
    return windows[len(existing_windows) :]


def _is_covered(box: FloatArray, windows: IntArray, width: int, height: int) -> bool:
    padded_box = clip_boxes(expand_boxes(box[None], _CONTEXT_MARGIN), width, height)
    return bool(box_contains(windows, padded_box).any())


def _suppress_overlapping_windows(result: Found) -> Found:
    """Return the classified windows that no higher-scoring window of their class overlaps."""
    result = result[np.lexsort((box_area(result.boxes), -result.scores))]
    first, second = find_overlapping_pairs(result.boxes)
    smaller_areas = np.minimum(box_area(result.boxes[first]), box_area(result.boxes[second]))
    shared_areas = box_area(intersect_boxes(result.boxes[first], result.boxes[second]))
    conflicts = (first < second) & (result.names[first] == result.names[second])
    conflicts &= shared_areas > _CLASSIFIER_SUPPRESSION_FRACTION * smaller_areas
    keep_mask = np.ones(len(result), bool)
    for better, worse in sorted(zip(first[conflicts].tolist(), second[conflicts].tolist(), strict=True)):
        keep_mask[worse] &= not keep_mask[better]
    return result[keep_mask]


def _merge_semantic_masks(result: Found) -> Found:
    """Return one row for each class. A pixel takes the class of the last row, whose window is the smallest."""
    labels = {name: label for label, name in enumerate(result.counts(), start=1)}
    label_map = np.zeros((result.height, result.width), np.min_scalar_type(len(labels)))
    for row in result:
        if row.mask:
            label_map[row.mask.window][row.mask.crop] = labels[row.name]
    masks = [Mask.from_array(label_map == label) for label in labels.values()]

    class_indices = [np.flatnonzero(result.names == name) for name in labels]
    best_indices = np.array([indices[result.scores[indices].argmax()] for indices in class_indices], np.intp)
    merged = result[best_indices].replace(boxes=[get_mask_box(mask) for mask in masks], masks=masks)
    return merged[np.array([index for index in np.argsort(-merged.scores) if masks[index].crop.size], np.intp)]
