"""Semantic segmentation with a U-Net."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lookonce.geometry.affine import letterbox_image
from lookonce.geometry.arrays import Array, FloatArray, ImageArray
from lookonce.geometry.masks import Mask
from lookonce.models.postprocessing import get_mask_box
from lookonce.training.augmentation import RandomAffineCrop, is_flip_safe, jitter_colors
from lookonce.training.data import TrainingData
from lookonce.training.image_cache import ImageCache
from lookonce.training.networks.base import to_float_images
from lookonce.training.networks.layers import upsample_2x
from lookonce.training.networks.pretrained import COCO_MODEL, IMAGENET_MODEL, build_backbone, load_yolox_weights
from lookonce.training.networks.unet import SegmentationUNet
from lookonce.training.previews import draw_ground_truth
from lookonce.training.tasks.base import TaskOptions, TrainingTask, stack_to_tensor

_INPUT_SIZE_RANGE = (128, 512)
_MAX_CROP_SIZE = 224
#: The probability that a crop is centered on a uniformly chosen class, which oversamples rare classes.
_CLASS_FOCUS_PROBABILITY = 0.5
_FOCUS_SEARCH_STRIDE = 4
_IOU_LOSS_WEIGHT = 2
_PRETRAINED_PREFIXES = {COCO_MODEL: ("backbone.",), IMAGENET_MODEL: ("backbone.stages.",)}


class SegmentationSample(NamedTuple):
    """An (S, S, 3) RGB crop and its (S, S) mask, which is 0 for void and otherwise the class index plus 1."""

    image: ImageArray
    mask: Array


class SegmentationBatch(NamedTuple):
    """(N, S, S, 3) uint8 crops and their (N, S / 2, S / 2) class indices, which are -1 for void."""

    images: Tensor
    targets: Tensor


class SemanticSegmentationTask(TrainingTask[SegmentationSample, SegmentationBatch]):
    """The task "semantic"."""

    learning_rate = 4e-3
    default_batch_size = 8
    class_parameter_names = ("decoder.head.1.weight", "decoder.head.1.bias")
    primary_metric = "mIoU"

    def __init__(self, data: TrainingData, options: TaskOptions) -> None:
        super().__init__(data, options)
        self.input_size = options.input_size or int(
            np.clip(round(data.median_image_size / 32) * 32, *_INPUT_SIZE_RANGE)
        )
        self._images = ImageCache(data.train_samples, lambda image: letterbox_image(image, self.input_size)[0])
        self._crop = RandomAffineCrop(
            min(self.input_size, _MAX_CROP_SIZE), max_scale=1.4, max_rotation_degrees=5, flip=is_flip_safe(data.classes)
        )
        # Maps the dataset's class indices to mask values. The last entry is for the dataset's void index, -1.
        mask_values = [data.class_indices.get(name, -1) + 1 for name in data.dataset.classes]
        self._label_map = np.array([*mask_values, 0], np.uint16)

        initial_weights = options.initial_weights
        backbone = build_backbone(initial_weights)
        if initial_weights.path and initial_weights.name == COCO_MODEL:
            load_yolox_weights(initial_weights.path, backbone)
        self.network = SegmentationUNet(backbone, len(data.classes))
        self.pretrained_prefixes = _PRETRAINED_PREFIXES.get(initial_weights.name, ())

    def load_sample(self, index: int, rng: np.random.Generator) -> SegmentationSample:
        image = self._images.get_image(index)
        mask = self._images.get_semantic_mask(index, self._label_map)
        focus_point = _sample_class_point(rng, mask) if rng.random() < _CLASS_FOCUS_PROBABILITY else None
        transform = self._crop.sample_transform_in_image(rng, np.array(image.shape[1::-1]), focus_point)
        crop = jitter_colors(rng, self._crop.warp_array(image, transform))
        return SegmentationSample(crop, self._crop.warp_array(mask, transform, nearest=True))

    def collate(self, samples: Sequence[SegmentationSample]) -> SegmentationBatch:
        images = stack_to_tensor([sample.image for sample in samples])
        targets = stack_to_tensor([sample.mask[::2, ::2].astype(np.int64) for sample in samples]) - 1
        return SegmentationBatch(images, targets)

    def compute_loss(self, batch: SegmentationBatch) -> Tensor:
        """Return cross-entropy plus a soft IoU loss, which weights small classes as mIoU does."""
        logits = upsample_2x(self.network(to_float_images(batch.images.to(self.device))).float(), "bilinear")
        class_count = logits.shape[1]
        targets = batch.targets.to(self.device).flatten()
        is_labeled = targets >= 0
        targets = targets.clamp(min=0)
        log_probabilities = logits.permute(0, 2, 3, 1).reshape(-1, class_count).log_softmax(1)
        target_log_probabilities = log_probabilities.gather(1, targets[:, None])[:, 0]
        with torch.autocast(self.device.type, enabled=False):
            zeros = log_probabilities.new_zeros(class_count)
            target_areas = zeros.index_add(0, targets, is_labeled.float())
            intersections = zeros.index_add(0, targets, target_log_probabilities.exp() * is_labeled)
            predicted_areas = is_labeled.float() @ log_probabilities.exp()
            ious = intersections / (target_areas + predicted_areas - intersections + 1e-6)
        is_present = target_areas > 0
        iou_loss = ((1 - ious) * is_present).sum() / is_present.sum().clamp(min=1)
        log_likelihood = (target_log_probabilities * is_labeled).sum() / is_labeled.sum().clamp(min=1)
        return iou_loss * _IOU_LOSS_WEIGHT - log_likelihood

    def draw_sample(self, sample: SegmentationSample) -> ImageArray:
        mask_values = [value for value in np.unique(sample.mask).tolist() if value]
        masks = [Mask.from_array(sample.mask == value) for value in mask_values]
        names = [self.data.classes[value - 1] for value in mask_values]
        return draw_ground_truth(sample.image, names, boxes=list(map(get_mask_box, masks)), masks=masks)


def _sample_class_point(rng: np.random.Generator, mask: Array) -> FloatArray | None:
    """Return the x and y of a random pixel of a random class in `mask`, or None if it is entirely void."""
    subsampled_mask = mask[::_FOCUS_SEARCH_STRIDE, ::_FOCUS_SEARCH_STRIDE]
    if not subsampled_mask.any():
        return None
    present_values = np.flatnonzero(np.bincount(subsampled_mask.ravel())[1:]) + 1
    coordinates = np.argwhere(subsampled_mask == rng.choice(present_values))
    return rng.choice(coordinates)[::-1] * float(_FOCUS_SEARCH_STRIDE)
