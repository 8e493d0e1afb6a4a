"""A class-conditional generative adversarial network."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lookonce.geometry.arrays import ImageArray
from lookonce.models.trained.metadata import ModelMetadata
from lookonce.training.data import TrainingData
from lookonce.training.networks.gan import NOISE_SIZE, Gan
from lookonce.training.tasks.base import TaskOptions
from lookonce.training.tasks.classification import LabeledBatch, LabeledImage
from lookonce.training.tasks.generative import shift_randomly
from lookonce.training.tasks.sample_quality import SamplingTask

#: The weight of the auxiliary classifier in the generator's loss. More gives clearer classes and less variety.
_CLASS_LOSS_WEIGHT = 0.2
_GENERATOR_LEARNING_RATE_MULTIPLIER = 0.5
#: The discriminator's augmentation: a shift, and for a small dataset a brightness change and a square cutout.
_MIN_SHIFT_FRACTION = 0.08
_BRIGHTNESS_RANGE = 0.4
_CUTOUT_RADIUS = 0.2


class GanTask(SamplingTask):
    """The task "gan". A sample is a pair of images of one class, stacked vertically.

    Both networks are updated in every step. The gradient of either loss reaches only that network's parameters, so
    one optimizer minimizes their sum.
    """

    network: Gan
    learning_rate = 2e-3
    beta1 = 0.0
    max_default_size = 64
    max_validation_samples = 500
    class_parameter_names = (
        "generator.class_embedding.weight",
        "discriminator.conditional_head.weight",
        "discriminator.conditional_head.bias",
        "discriminator.class_head.weight",
        "discriminator.class_head.bias",
    )

    def __init__(self, data: TrainingData, options: TaskOptions) -> None:
        super().__init__(data, options)
        class_count = self.get_class_row_count(len(data.classes))
        self.network = Gan(self.image_shape, class_count)
        self.default_batch_size = 16 if self.input_size <= 32 else 8
        self._indices_by_label = [np.flatnonzero(np.equal(self.labels, label)) for label in range(class_count)]

    def get_class_row_count(self, class_count: int) -> int:
        return max(class_count, 1)

    def get_learning_rate_multiplier(self, parameter_name: str) -> float:
        return _GENERATOR_LEARNING_RATE_MULTIPLIER if parameter_name.startswith("generator.") else 1.0

    def build_metadata(self, name: str) -> ModelMetadata:
        return replace(super().build_metadata(name), code_size=NOISE_SIZE)

    def load_sample(self, index: int, rng: np.random.Generator) -> LabeledImage:
        label = self.labels[index]
        class_members = self._indices_by_label[label]
        offset = rng.integers(1, max(len(class_members), 2))
        partner_index = int(class_members[(np.searchsorted(class_members, index) + offset) % len(class_members)])
        pair = np.concatenate([self.train_images.get_image(index), self.train_images.get_image(partner_index)])
        return LabeledImage(pair, label)

    def collate(self, samples: Sequence[LabeledImage]) -> LabeledBatch:
        """Return the two images of every sample consecutively."""
        return super().collate([LabeledImage(image, label) for pair, label in samples for image in np.split(pair, 2)])

    def draw_sample(self, sample: LabeledImage) -> ImageArray:
        return sample.image[: self.image_shape[1]]

    def compute_loss(self, batch: LabeledBatch) -> Tensor:
        """Return the sum of the non-saturating losses of the discriminator and the generator."""
        discriminator = self.network.discriminator
        real_images = batch.inputs.to(self.device)
        labels = batch.labels.to(self.device)
        count = len(real_images)
        fake_images = self.network.generator(torch.randn(count, NOISE_SIZE, device=self.device), labels)
        images = self._augment_pairs(torch.cat([real_images, fake_images]))

        real_logits, class_logits = discriminator(images.detach(), labels.repeat(2))
        real_loss = functional.softplus(-real_logits[:count]).mean()
        fake_loss = functional.softplus(real_logits[count:]).mean()
        discriminator_loss = real_loss + fake_loss + functional.cross_entropy(class_logits[:count], labels)

        frozen_parameters = {name: parameter.detach() for name, parameter in discriminator.named_parameters()}
        real_logits, class_logits = torch.func.functional_call(
            discriminator, frozen_parameters, (images[count:], labels)
        )
        adversarial_loss = functional.softplus(-real_logits).mean()
        class_loss = functional.cross_entropy(class_logits, labels)
        return discriminator_loss + adversarial_loss + _CLASS_LOSS_WEIGHT * class_loss

    def _augment_pairs(self, images: Tensor) -> Tensor:
        """Augment real and fake pairs alike, so that the discriminator cannot memorize them (Zhao et al. 2020)."""
        _, height, width = self.image_shape
        pairs = images.reshape(len(images) // 2, -1, height, width)
        pairs = shift_randomly(pairs, _MIN_SHIFT_FRACTION + self.max_shift)
        if self.max_shift:
            brightness, cutout_y, cutout_x = torch.rand(3, len(pairs), 1, 1, 1, device=self.device)
            ys = torch.linspace(0, 1, height, device=self.device)
            xs = torch.linspace(0, 1, width, device=self.device)
            is_cut_out = ((ys[:, None] - cutout_y).abs() < _CUTOUT_RADIUS) & ((xs - cutout_x).abs() < _CUTOUT_RADIUS)
            pairs = (pairs + (brightness - 0.5) * _BRIGHTNESS_RANGE) * ~is_cut_out
        return pairs.reshape(images.shape).contiguous(memory_format=torch.channels_last)
