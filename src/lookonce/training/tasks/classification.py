"""Image classification, by fine-tuning a timm model or by training a small network from random weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lookonce.errors import UsageError
from lookonce.geometry.arrays import ImageArray
from lookonce.models.preprocessing import resize_and_center_crop
from lookonce.models.trained.metadata import CLASSIFIER_PREPROCESS
from lookonce.training.augmentation import RandomAffineCrop, jitter_colors
from lookonce.training.data import TrainingData
from lookonce.training.image_cache import ImageCache
from lookonce.training.networks.base import to_float_images
from lookonce.training.networks.classifiers import PretrainedClassifier, SmallClassifier
from lookonce.training.networks.pretrained import SCRATCH, create_timm_model
from lookonce.training.previews import draw_ground_truth, enlarge_images
from lookonce.training.tasks.base import TaskOptions, TrainingTask, stack_to_tensor

LABEL_SMOOTHING = 0.05

#: A dataset with fewer training images leaves time for a larger input, and overfits a backbone easily.
_SMALL_DATASET_SIZE = 1000
_SMALL_DATASET_MAX_INPUT_SIZE = 288
_MIN_PRETRAINED_INPUT_SIZE = 128
_MAX_UPSAMPLING_FACTOR = 1.6
_SCRATCH_INPUT_SIZE_RANGE = (8, 64)
#: The linear probe uses about this many images.
_PROBE_IMAGE_COUNT = 400
_PROBE_BATCH_SIZE = 16
_PROBE_LOGIT_SCALE = 6
#: If the probe's leave-one-out accuracy on a small dataset is higher, the learning rate is divided by the factor.
_SUFFICIENT_PROBE_ACCURACY = 0.88
_SUFFICIENT_PROBE_RATE_DIVISOR = 15
_PREVIEW_SIZE = 224


class LabeledImage(NamedTuple):
    """An (H, W, 3) RGB image and its class index."""

    image: ImageArray
    label: int


class LabeledBatch(NamedTuple):
    """N network inputs and their (N,) class indices."""

    inputs: Tensor
    labels: Tensor


class ClassificationTask(TrainingTask[LabeledImage, LabeledBatch]):
    """The task "classify"."""

    class_parameter_names = ("classifier.weight", "classifier.bias")
    primary_metric = "accuracy"
    default_threshold = 0.01

    def __init__(self, data: TrainingData, options: TaskOptions) -> None:
        super().__init__(data, options)
        if options.initial_weights.name == SCRATCH:
            default_size = int(np.clip(compute_median_square_size(data), *_SCRATCH_INPUT_SIZE_RANGE))
            self.input_size = options.input_size or default_size
            self.network = SmallClassifier(self.input_size, len(data.classes))
            self.default_batch_size = 64
            self.learning_rate = 6e-3
        else:
            timm_model = create_timm_model(options.initial_weights)
            self.input_size = self._select_pretrained_input_size(timm_model.pretrained_cfg)
            self.network = PretrainedClassifier(timm_model, self.input_size, len(data.classes))
            self.default_batch_size = 16
            self.learning_rate = 4e-4
        self._images = ImageCache(
            data.train_samples, lambda image: resize_and_center_crop(image, self.input_size, CLASSIFIER_PREPROCESS)
        )
        self._labels = [data.class_indices[sample.annotations.names[0]] for sample in data.train_samples]
        # No flip: it would change the class of letters, digits and arrows, whose names need not reveal that.
        self._crop = RandomAffineCrop(self.input_size, max_scale=1.2, max_aspect_ratio=1.15, max_rotation_degrees=12)

    def initialize_from_data(self) -> None:
        """Fit the classifier as a linear probe. A random one would distort the backbone (Kumar et al. 2022)."""
        network = self.network
        if not isinstance(network, PretrainedClassifier):
            return
        class_count = len(self.data.classes)
        labels = np.array(self._labels)
        order = np.random.default_rng(0).permutation(len(labels))
        images_per_class = max(_PROBE_IMAGE_COUNT // class_count, 1)
        indices = np.concatenate([order[labels[order] == label][:images_per_class] for label in range(class_count)])
        with torch.no_grad():
            feature_batches = []
            for batch_indices in np.array_split(indices, len(indices) // _PROBE_BATCH_SIZE + 1):
                images = stack_to_tensor([self._images.get_image(index) for index in batch_indices.tolist()])
                feature_batches.append(network.extract_features(to_float_images(images.to(self.device))))
            features = torch.cat(feature_batches).double()
            weight, bias, accuracy = _fit_linear_probe(features, torch.tensor(labels[indices]), class_count)
            network.classifier.weight.copy_(weight)
            network.classifier.bias.copy_(bias)
        if accuracy > _SUFFICIENT_PROBE_ACCURACY and self.sample_count < _SMALL_DATASET_SIZE:
            self.learning_rate /= _SUFFICIENT_PROBE_RATE_DIVISOR

    def load_sample(self, index: int, rng: np.random.Generator) -> LabeledImage:
        center = self.input_size * rng.uniform(0.42, 0.58, 2)
        transform = self._crop.sample_transform(rng, center)
        crop = self._crop.warp_array(self._images.get_image(index), transform, replicate_border=True)
        return LabeledImage(jitter_colors(rng, crop), self._labels[index])

    def collate(self, samples: Sequence[LabeledImage]) -> LabeledBatch:
        images = stack_to_tensor([sample.image for sample in samples])
        return LabeledBatch(images, torch.tensor([sample.label for sample in samples]))

    def compute_loss(self, batch: LabeledBatch) -> Tensor:
        logits = self.network(to_float_images(batch.inputs.to(self.device)))
        return functional.cross_entropy(logits, batch.labels.to(self.device), label_smoothing=LABEL_SMOOTHING)

    def draw_sample(self, sample: LabeledImage) -> ImageArray:
        image = enlarge_images(sample.image, _PREVIEW_SIZE)
        height, width = image.shape[:2]
        return draw_ground_truth(image, [self.data.classes[sample.label]], boxes=[(0, 0, width, height)])

    def _select_pretrained_input_size(self, pretrained_config: dict[str, Any]) -> int:
        requested_size = self.options.input_size
        pretrained_size: int = pretrained_config["input_size"][-1]
        if pretrained_config.get("fixed_input_size"):
            if requested_size not in (None, pretrained_size):
                raise UsageError(
                    f"size must be {pretrained_size} for {self.options.initial_weights.name}, which has a fixed input "
                    f"size, got {requested_size}."
                )
            return pretrained_size
        if requested_size:
            return requested_size
        max_size = pretrained_size
        if self.sample_count < _SMALL_DATASET_SIZE:
            max_size = max(pretrained_size, _SMALL_DATASET_MAX_INPUT_SIZE)
        upsampled_size = compute_median_square_size(self.data) * _MAX_UPSAMPLING_FACTOR // 32 * 32
        return int(np.clip(upsampled_size, _MIN_PRETRAINED_INPUT_SIZE, max_size))


def compute_median_square_size(data: TrainingData) -> float:
    """Return the median side, in pixels, of squares with the areas of the training images."""
    areas = [sample.annotations.width * sample.annotations.height for sample in data.train_samples]
    return float(np.median(np.sqrt(areas)))


def _fit_linear_probe(features: Tensor, labels: Tensor, class_count: int) -> tuple[Tensor, Tensor, float]:
    """Solve ridge regression from (N, D) `features` to one-hot `labels`, in the dual form, which is fast for small N.

    Returns:
        The (class_count, D) weight, the bias, and the leave-one-out accuracy.
    """
    feature_mean = features.mean(0)
    centered_features = features - feature_mean
    targets = functional.one_hot(labels, class_count).double()
    targets -= targets.mean(0)
    kernel = centered_features @ centered_features.T
    regularization = kernel.diagonal().mean() * 0.5 + 1e-6
    inverse = torch.linalg.inv(kernel + torch.eye(len(labels)) * regularization)
    weight = _PROBE_LOGIT_SCALE * centered_features.T @ inverse @ targets
    leave_one_out_predictions = targets - inverse @ targets / inverse.diagonal()[:, None]
    accuracy = (leave_one_out_predictions.argmax(1) == targets.argmax(1)).double().mean().item()
    return weight.T, -feature_mean @ weight, accuracy
