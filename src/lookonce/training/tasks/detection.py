"""Detection of boxes, rotated boxes, instance masks or keypoints with a `DetectorNetwork`."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from lookonce.datasets.polygons import get_row_corners, rasterize_polygons
from lookonce.geometry.affine import Affine, letterbox_image
from lookonce.geometry.arrays import FloatArray, ImageArray
from lookonce.geometry.boxes import box_area, clip_boxes, make_boxes, points_to_boxes, xyxy_to_cxcywh
from lookonce.geometry.masks import Mask
from lookonce.structures.found import Found
from lookonce.training.augmentation import RandomAffineCrop, is_flip_safe, is_flipped, jitter_colors
from lookonce.training.data import TrainingData, get_trainable_mask
from lookonce.training.image_cache import ImageCache
from lookonce.training.networks.base import to_float_images
from lookonce.training.networks.detector import DetectorNetwork, DetectorOutputs
from lookonce.training.networks.pretrained import COCO_MODEL, IMAGENET_MODEL, build_backbone, load_yolox_weights
from lookonce.training.tasks.base import TaskOptions, TrainingTask, stack_to_tensor
from lookonce.training.tasks.detection_loss import compute_detection_loss
from lookonce.training.tasks.detection_targets import DetectionTargets, build_detection_targets
from lookonce.training.tasks.label_statistics import (
    has_keypoint_derived_boxes,
    select_crop_size,
    select_input_size,
    select_max_rotation,
)
from lookonce.visualization.annotator import annotate_image

_MAX_CACHED_ANNOTATIONS = 2000
_MAX_CACHED_MASK_BYTES = 600_000_000
#: The input size and the augmentation are derived from at most this many images.
_MAX_STATISTICS_IMAGES = 500
#: The probability that a crop is centered near an object. Objects of rare classes are chosen more often.
_OBJECT_FOCUS_PROBABILITY = 0.7
#: An object with a smaller fraction of its area inside the crop is ignored: neither a target nor background. Truncated
#: objects are then learned only at the image's own edges, as they were labeled. Few crops contain a large object
#: entirely, so its threshold is lower.
_MIN_VISIBLE_FRACTION = 0.8
_MIN_VISIBLE_FRACTION_IF_LARGE = 0.35
#: An object is large if its longer side is at least this fraction of the crop size.
_LARGE_OBJECT_FRACTION = 0.6
_MIN_BOX_AREA = 4
#: The minimum sides of a box that is derived from keypoints: as a fraction of its longer side, and in pixels.
_MIN_KEYPOINT_BOX_ASPECT_RATIO = 0.3
_MIN_KEYPOINT_BOX_SIZE = 16
_PRETRAINED_PREFIXES = {COCO_MODEL: ("backbone.", "heads."), IMAGENET_MODEL: ("backbone.stages.",)}


class DetectionSample(NamedTuple):
    """An (S, S, 3) RGB crop, its annotations, and (M, 4) boxes in which no prediction is a false positive."""

    image: ImageArray
    annotations: Found
    ignore_boxes: FloatArray


class DetectionBatch(NamedTuple):
    """(N, S, S, 3) uint8 crops and their targets."""

    images: Tensor
    targets: DetectionTargets


class DetectionTask(TrainingTask[DetectionSample, DetectionBatch]):
    """The tasks "detect", "oriented", "segment" and "points"."""

    learning_rate = 4e-3
    default_batch_size = 8
    primary_metric = "AP"
    default_threshold = 0.25

    def __init__(self, data: TrainingData, options: TaskOptions) -> None:
        super().__init__(data, options)
        cache_size = _MAX_CACHED_ANNOTATIONS
        if data.task == "segment":
            cache_size = min(cache_size, _MAX_CACHED_MASK_BYTES // data.median_image_size**2)
        self._get_annotations = lru_cache(maxsize=cache_size)(self._load_annotations)
        self._class_counts = Counter(
            name for sample in data.train_samples for name in sample.annotations.names.tolist()
        )

        labeled_indices = [index for index, sample in enumerate(data.train_samples) if len(sample.annotations)]
        subset_indices = labeled_indices[:: len(labeled_indices) // _MAX_STATISTICS_IMAGES + 1]
        annotations = [self._load_annotations(index, with_masks=False)[0] for index in subset_indices]
        self._derives_boxes = data.task == "points" and all(map(has_keypoint_derived_boxes, annotations))
        self.input_size = options.input_size or select_input_size(annotations, data.task, data.median_image_size)
        self._images = ImageCache(data.train_samples, lambda image: letterbox_image(image, self.input_size)[0])
        self._crop = RandomAffineCrop(
            select_crop_size(annotations, self.input_size),
            max_aspect_ratio=1.0 if data.task == "oriented" else 1.1,
            max_rotation_degrees=select_max_rotation(annotations, data.task),
            flip=is_flip_safe(data.classes, data.skeleton),
        )

        initial_weights = options.initial_weights
        detector = DetectorNetwork(
            build_backbone(initial_weights), data.task, len(data.classes), len(data.skeleton or ())
        )
        if initial_weights.path and initial_weights.name == COCO_MODEL:
            load_yolox_weights(initial_weights.path, detector.backbone, list(detector.heads), data.classes)
        self.network = detector
        self.pretrained_prefixes = _PRETRAINED_PREFIXES.get(initial_weights.name, ())
        self.class_parameter_names = tuple(name for name in detector.state_dict() if ".class_logits." in name)

    def load_sample(self, index: int, rng: np.random.Generator) -> DetectionSample:
        image = self._images.get_image(index)
        annotations, ignore_boxes = self._get_annotations(index)
        image_size = np.array(image.shape[1::-1], float)
        resize_scale = image_size / (annotations.width, annotations.height)
        focus_point = None
        if len(annotations) and rng.random() < _OBJECT_FOCUS_PROBABILITY:
            weights = np.array([self._class_counts[name] for name in annotations.names.tolist()]) ** -0.5
            object_index = rng.choice(len(annotations), p=weights / weights.sum())
            focus_point = xyxy_to_cxcywh(annotations.boxes)[object_index, :2] * resize_scale
        crop_to_resized = self._crop.sample_transform_in_image(rng, image_size, focus_point)
        crop = jitter_colors(rng, self._crop.warp_array(image, crop_to_resized))
        crop_to_original = Affine(crop_to_resized.matrix / resize_scale[:, None])
        return DetectionSample(crop, *self._transform_annotations(annotations, ignore_boxes, crop_to_original))

    def collate(self, samples: Sequence[DetectionSample]) -> DetectionBatch:
        targets = build_detection_targets(
            [sample.annotations for sample in samples],
            [sample.ignore_boxes for sample in samples],
            self.data.class_indices,
            self.data.task,
        )
        return DetectionBatch(stack_to_tensor([sample.image for sample in samples]), targets)

    def compute_loss(self, batch: DetectionBatch) -> Tensor:
        outputs: DetectorOutputs = self.network(to_float_images(batch.images.to(self.device)))
        # The loss is hundreds of small sequential operations, for which a CPU is faster than a GPU.
        return compute_detection_loss(outputs.to_cpu(), batch.targets, self.data.task)

    def draw_sample(self, sample: DetectionSample) -> ImageArray:
        return annotate_image(sample.image, sample.annotations)

    def _load_annotations(self, index: int, *, with_masks: bool = True) -> tuple[Found, FloatArray]:
        """Return the trainable annotations of a sample, with only the columns of the task, and its ignore boxes."""
        sample = self.data.train_samples[index]
        is_known_class = np.isin(sample.annotations.names, self.data.classes)
        is_trainable = get_trainable_mask(sample)
        annotations = sample.annotations[is_known_class & is_trainable]
        columns: dict[str, Any] = {
            "names": annotations.names,
            "scores": np.full(len(annotations), np.nan),
            "boxes": clip_boxes(annotations.boxes, annotations.width, annotations.height),
        }
        if self.data.task == "oriented":
            columns["corners"] = [get_row_corners(row) for row in annotations]
        elif self.data.task == "segment" and with_masks:
            columns["masks"] = [row.mask for row in rasterize_polygons(annotations)]
        elif self.data.skeleton:
            keypoints = np.full((len(annotations), len(self.data.skeleton), 2), np.nan)
            if annotations.points is not None:  # a label file may have only the first keypoints of the skeleton
                keypoint_count = min(keypoints.shape[1], annotations.points.shape[1])
                keypoints[:, :keypoint_count] = annotations.points[:, :keypoint_count]
            columns["points"] = keypoints
            columns["skeletons"] = dict.fromkeys(self.data.classes, self.data.skeleton)
        is_mot_ignored = sample.annotations.readings.get("consider", 1) == 0
        ignore_boxes = sample.annotations.boxes[(is_known_class | is_mot_ignored) & ~is_trainable]
        return Found(width=annotations.width, height=annotations.height, **columns), ignore_boxes

    def _transform_annotations(
        self, annotations: Found, ignore_boxes: FloatArray, crop_to_image: Affine
    ) -> tuple[Found, FloatArray]:
        """Map annotations and ignore boxes into a crop. Objects that it truncates too much become ignore boxes."""
        crop_size = self._crop.crop_size
        image_to_crop = crop_to_image.inverse()
        columns: dict[str, Any] = {}
        full_boxes = _transform_boxes(annotations.boxes, image_to_crop)
        if annotations.corners is not None:
            columns["corners"] = image_to_crop.transform_points(annotations.corners)
            full_boxes = points_to_boxes(columns["corners"])
        if annotations.points is not None and self.data.skeleton:
            keypoint_order = self.data.skeleton.flip_indices if is_flipped(crop_to_image) else slice(None)
            columns["points"] = image_to_crop.transform_points(annotations.points[:, keypoint_order])
            if self._derives_boxes:
                full_boxes = _derive_boxes_from_keypoints(columns["points"])

        boxes = clip_boxes(full_boxes, crop_size, crop_size)
        visible_fractions = box_area(boxes) / np.maximum(box_area(full_boxes), 1e-9)
        is_small = (full_boxes[:, 2:] - full_boxes[:, :2]).max(axis=1) < _LARGE_OBJECT_FRACTION * crop_size
        min_fractions = np.where(is_small, _MIN_VISIBLE_FRACTION, _MIN_VISIBLE_FRACTION_IF_LARGE)
        is_target = (visible_fractions > min_fractions) & (box_area(boxes) > _MIN_BOX_AREA)
        if annotations.masks is not None:
            columns["masks"] = [
                self._warp_mask(mask, crop_to_image) if keep else None
                for mask, keep in zip(annotations.masks, is_target, strict=True)
            ]
        transformed = annotations.replace(width=crop_size, height=crop_size, boxes=boxes, **columns)
        truncated_boxes = boxes[~is_target & (visible_fractions > 0)]
        return transformed[is_target], np.concatenate([truncated_boxes, _transform_boxes(ignore_boxes, image_to_crop)])

    def _warp_mask(self, mask: Mask | None, crop_to_image: Affine) -> Mask | None:
        if mask is None or not mask.crop.size:
            return None
        crop_to_mask = Affine(crop_to_image.matrix - [[0, 0, mask.left], [0, 0, mask.top]])
        return Mask.from_array(self._crop.warp_array(mask.crop.view(np.uint8), crop_to_mask, nearest=True))


def _transform_boxes(boxes: FloatArray, transform: Affine) -> FloatArray:
    """Return the bounds of the transformed inscribed ellipses, which a rotation inflates less than the corners'."""
    cxcywh = xyxy_to_cxcywh(boxes)
    sizes = np.sqrt(cxcywh[:, 2:] ** 2 @ (transform.matrix[:, :2] ** 2).T)
    return make_boxes(transform.transform_points(cxcywh[:, :2]), sizes)


def _derive_boxes_from_keypoints(keypoints: FloatArray) -> FloatArray:
    """Return boxes around (N, K, 2) keypoints that have a minimum width even if the keypoints are collinear."""
    top_left = np.fmin.reduce(keypoints, axis=1)
    bottom_right = np.fmax.reduce(keypoints, axis=1)
    extents = bottom_right - top_left
    min_sizes = np.maximum(_MIN_KEYPOINT_BOX_ASPECT_RATIO * extents.max(axis=1, keepdims=True), _MIN_KEYPOINT_BOX_SIZE)
    return np.nan_to_num(make_boxes((top_left + bottom_right) / 2, np.maximum(extents, min_sizes)))
