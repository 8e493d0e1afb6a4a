"""Classification of hand or body landmarks."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lookonce.datasets.images import iterate_sample_images
from lookonce.errors import SourceError
from lookonce.evaluation.names import join_names
from lookonce.geometry.arrays import Array, ImageArray
from lookonce.geometry.boxes import box_area, points_to_boxes
from lookonce.inference.watch import watch
from lookonce.models.factory import get_model
from lookonce.models.model import Model
from lookonce.models.trained.gestures import build_point_features
from lookonce.models.trained.metadata import LANDMARK_MODEL_BY_TASK, ModelMetadata
from lookonce.training.augmentation import RandomAffineCrop, is_flip_safe, is_flipped
from lookonce.training.data import TrainingData
from lookonce.training.networks.classifiers import LandmarkClassifier
from lookonce.training.previews import draw_ground_truth
from lookonce.training.tasks.base import TaskOptions, TrainingTask, stack_to_tensor
from lookonce.training.tasks.classification import LABEL_SMOOTHING, LabeledBatch

_PREVIEW_SIZE = 224
_PREVIEW_GRAY_LEVEL = 60
#: The standard deviation of the noise on a landmark, as a fraction of that of the instance's landmarks.
_LANDMARK_NOISE = 0.04
#: The feature columns with x and y in pixels, and those with x and y in meters.
_XY_COLUMNS = (slice(0, 2), slice(2, 4))

logger = logging.getLogger("lookonce")


class LandmarkSample(NamedTuple):
    """The (K, 6) output of `build_point_features` for one instance, and its class index."""

    features: Array
    label: int


class GestureTask(TrainingTask[LandmarkSample, LabeledBatch]):
    """The tasks "gesture" and "posture". The landmark model runs once on every training image, in the constructor.

    Raises:
        SourceError: The landmark model finds no instance in any image of some class.
    """

    learning_rate = 3e-3
    default_batch_size = 32
    class_parameter_names = ("classifier.weight", "classifier.bias")
    primary_metric = "accuracy"
    default_threshold = 0.3

    def __init__(self, data: TrainingData, options: TaskOptions) -> None:
        super().__init__(data, options)
        landmark_model = get_model(LANDMARK_MODEL_BY_TASK[data.task])
        assert landmark_model.spec.skeleton
        self.input_size = landmark_model.spec.input_size
        self._skeleton = landmark_model.spec.skeleton
        self._samples = _predict_landmarks(landmark_model, data)
        self._crop = RandomAffineCrop(
            _PREVIEW_SIZE,
            max_scale=1.0,
            max_aspect_ratio=1.2,
            max_rotation_degrees=25,
            flip=is_flip_safe(data.classes),
        )
        self.network = LandmarkClassifier(len(self._skeleton), len(data.classes))

    @property
    def sample_count(self) -> int:
        return len(self._samples)

    def build_metadata(self, name: str) -> ModelMetadata:
        return replace(super().build_metadata(name), skeleton=self._skeleton)

    def load_sample(self, index: int, rng: np.random.Generator) -> LandmarkSample:
        transform = self._crop.sample_transform(rng, np.zeros(2))
        features, label = self._samples[index]
        features = features[self._skeleton.flip_indices] if is_flipped(transform) else features.copy()
        for columns in _XY_COLUMNS:
            noise_std = _LANDMARK_NOISE * features[:, columns].std(axis=0).max()
            noise = rng.normal(0, noise_std, (len(features), 2))
            features[:, columns] = features[:, columns] @ transform.matrix[:, :2] + noise
        return LandmarkSample(features, label)

    def collate(self, samples: Sequence[LandmarkSample]) -> LabeledBatch:
        features = stack_to_tensor([sample.features for sample in samples])
        return LabeledBatch(features, torch.tensor([sample.label for sample in samples]))

    def compute_loss(self, batch: LabeledBatch) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            logits = self.network(batch.inputs.to(self.device))
            return functional.cross_entropy(logits, batch.labels.to(self.device), label_smoothing=LABEL_SMOOTHING)

    def draw_sample(self, sample: LandmarkSample) -> ImageArray:
        offsets = sample.features[None, :, :2] - sample.features[:, :2].min(axis=0)
        points = _PREVIEW_SIZE * (0.15 + 0.7 * offsets / offsets.max())
        name = self.data.classes[sample.label]
        canvas = np.full((_PREVIEW_SIZE, _PREVIEW_SIZE, 3), _PREVIEW_GRAY_LEVEL, np.uint8)
        skeletons = {name: self._skeleton}
        return draw_ground_truth(canvas, [name], boxes=points_to_boxes(points), points=points, skeletons=skeletons)


def _predict_landmarks(model: Model, data: TrainingData) -> list[LandmarkSample]:
    """Return the landmarks of the largest instance in every training image that has one."""
    landmark_samples = []
    skipped_names = []
    images = (image for image in iterate_sample_images(data.train_samples) if not isinstance(image, SourceError))
    with closing(watch(images, model, color="rgb")) as results:
        for sample, (_, instances) in zip(data.train_samples, results, strict=True):
            if not len(instances):
                skipped_names.append(sample.name)
                continue
            features = build_point_features(instances)[box_area(instances.boxes).argmax()]
            landmark_samples.append(LandmarkSample(features, data.class_indices[sample.annotations.names[0]]))
    instance_name = model.classes[0]
    missing_classes = set(data.classes) - {data.classes[sample.label] for sample in landmark_samples}
    if missing_classes:
        raise SourceError(
            f"No {instance_name} was found in any training image of {join_names(sorted(missing_classes))}."
        )
    if skipped_names:
        logger.warning(
            "No %s was found in these images, so they are excluded: %s", instance_name, join_names(skipped_names)
        )
    return landmark_samples
