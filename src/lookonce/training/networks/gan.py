"""The generator and the discriminator of a class-conditional GAN, for images in [-1, 1]."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lookonce.training.networks.base import ExportableNetwork, InputSpec
from lookonce.training.networks.encoder_decoder import ConvDecoder, ConvEncoder

NOISE_SIZE = 32
_CLASS_EMBEDDING_SIZE = 16
_DIVERSITY_WEIGHT = 4


class GanGenerator(nn.Module):
    """Maps (N, NOISE_SIZE) noise and (N,) class indices to (N, *image_shape) images."""

    def __init__(self, image_shape: Sequence[int], class_count: int) -> None:
        super().__init__()
        self.class_embedding = nn.Embedding(class_count, _CLASS_EMBEDDING_SIZE)
        self.decoder = ConvDecoder(NOISE_SIZE + _CLASS_EMBEDDING_SIZE, image_shape)

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        return self.decoder(torch.cat([noise, self.class_embedding(labels)], 1))


class GanDiscriminator(nn.Module):
    """A projection discriminator (Miyato and Koyama 2018) with an auxiliary classifier.

    It receives consecutive pairs of images of one class and measures how much they differ, which exposes mode collapse.
    """

    def __init__(self, image_shape: Sequence[int], class_count: int) -> None:
        super().__init__()
        self.encoder = ConvEncoder(image_shape, batch_norm=False)
        self.unconditional_head = nn.Linear(self.encoder.feature_count, 1)
        self.diversity_head = nn.Linear(self.encoder.out_channels, 1)
        self.conditional_head = nn.Linear(self.encoder.feature_count, class_count)
        self.class_head = nn.Linear(self.encoder.feature_count, class_count)

    def forward(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N, 1) logits that `images` are real images of `labels`, and (N, class_count) class logits."""
        cell_features = self.encoder(images)
        features = cell_features.flatten(1)
        pair_differences = (cell_features[::2] - cell_features[1::2]).abs().mean(1)
        unconditional_logits = self.unconditional_head(features).float()
        real_logits = unconditional_logits + self.conditional_head(features).gather(1, labels[:, None])
        real_logits = real_logits + _DIVERSITY_WEIGHT * self.diversity_head(pair_differences).repeat_interleave(2, 0)
        return real_logits, self.class_head(features).float()


class Gan(ExportableNetwork):
    """Both networks of a GAN. Only the generator is exported."""

    def __init__(self, image_shape: Sequence[int], class_count: int) -> None:
        super().__init__()
        self.generator = GanGenerator(image_shape, class_count)
        self.discriminator = GanDiscriminator(image_shape, class_count)

    def get_input_specs(self) -> dict[str, InputSpec]:
        return {
            "noise": InputSpec(torch.zeros(2, NOISE_SIZE), {0: "noise"}),
            "classes": InputSpec(torch.zeros(2, dtype=torch.int64), {0: "classes"}),
        }

    def forward_inference(self, *inputs: Tensor) -> dict[str, Tensor]:
        return {"images": self.generator(*inputs)}
