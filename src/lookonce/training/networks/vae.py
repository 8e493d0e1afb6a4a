"""A variational autoencoder that also scores anomalies and samples latent codes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from lookonce.models.trained.latent_code import LATENT_LIMIT
from lookonce.training.networks.base import ExportableNetwork, InputSpec
from lookonce.training.networks.encoder_decoder import ConvDecoder, ConvEncoder

#: The maximum number of k-means clusters that summarize the latent codes of the training images.
MAX_CLUSTER_COUNT = 256


class AnomalyStatistics(NamedTuple):
    """The evidence that N images are anomalous.

    Attributes:
        latents: (N, code_size) latent codes.
        log_errors: (N, 2) logarithms of the mean squared reconstruction error, and of the squared distance from the
            code to the nearest cluster center.
        error_maps: (N, H, W) local root mean square reconstruction errors.
    """

    latents: Tensor
    log_errors: Tensor
    error_maps: Tensor


class VariationalAutoencoder(ExportableNetwork):
    """An autoencoder for (N, *image_shape) images in [-1, 1].

    The buffers are not learned by gradient descent: `AutoencoderTask.calibrate` sets them.

    Attributes:
        cluster_centers: (MAX_CLUSTER_COUNT, code_size) centers of the training images' codes.
        cluster_cdf: The cumulative fraction of those codes in all clusters but the last.
        cluster_std: (code_size,) standard deviation of those codes around their centers.
        score_weights: (2,) weights of `AnomalyStatistics.log_errors`.
        score_threshold: The weighted sum at which the anomaly score is 0.5.
        heatmap_scale: The divisor that converts an error map to a heatmap.
    """

    cluster_centers: Tensor
    cluster_cdf: Tensor
    cluster_std: Tensor
    score_weights: Tensor
    score_threshold: Tensor
    heatmap_scale: Tensor

    def __init__(self, image_shape: Sequence[int], code_size: int) -> None:
        super().__init__()
        self._image_shape = image_shape
        self._code_size = code_size
        self._blur_size = 2 * (max(image_shape[1:]) // 24) + 1
        self.encoder = ConvEncoder(image_shape, batch_norm=True)
        self.decoder = ConvDecoder(code_size, image_shape)
        self.latent_projection = nn.Linear(self.encoder.feature_count, 2 * code_size)
        self.register_buffer("cluster_centers", torch.ones(MAX_CLUSTER_COUNT, code_size))
        self.register_buffer("cluster_cdf", torch.ones(MAX_CLUSTER_COUNT - 1))
        self.register_buffer("cluster_std", torch.ones(code_size))
        self.register_buffer("score_weights", torch.ones(2))
        self.register_buffer("score_threshold", torch.ones(()))
        self.register_buffer("heatmap_scale", torch.ones(()))

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N, code_size) means, bounded by `LATENT_LIMIT`, and log variances of the latent codes."""
        means, log_variances = self.latent_projection(self.encoder(images).flatten(1)).float().chunk(2, 1)
        return (means / LATENT_LIMIT).tanh() * LATENT_LIMIT, log_variances.clamp(-12, 4)

    def compute_anomaly_statistics(self, images: Tensor) -> AnomalyStatistics:
        """Encode and reconstruct `images`."""
        latents, _ = self.encode(images)
        squared_errors = (self.decoder(latents) - images).square().mean(1, keepdim=True)
        squared_distances = (latents[:, None] - self.cluster_centers).square().sum(2).amin(1)
        errors = torch.stack([squared_errors.mean((1, 2, 3)), squared_distances], 1)
        blurred_errors = functional.avg_pool2d(squared_errors, self._blur_size, stride=1, padding=self._blur_size // 2)
        return AnomalyStatistics(latents, (errors + 1e-6).log(), blurred_errors[:, 0].sqrt())

    def sample_latents(self, noise: Tensor) -> Tensor:
        """Map (N, 1 + code_size) standard normal noise to codes. The first column selects the cluster."""
        uniform = (1 + (noise[:, :1] / 2**0.5).erf()) / 2
        cluster_indices = (uniform > self.cluster_cdf).long().sum(1)
        return self.cluster_centers[cluster_indices] + noise[:, 1:] * self.cluster_std

    def get_input_specs(self) -> dict[str, InputSpec]:
        return {
            "images": InputSpec(torch.zeros(2, *self._image_shape), {0: "images"}),
            "codes": InputSpec(torch.zeros(2, self._code_size), {0: "codes"}),
            "noise": InputSpec(torch.zeros(2, 1 + self._code_size), {0: "noise"}),
        }

    def forward_inference(self, *inputs: Tensor) -> dict[str, Tensor]:
        images, latents, noise = inputs
        statistics = self.compute_anomaly_statistics(images)
        margins = statistics.log_errors @ self.score_weights - self.score_threshold
        return {
            # Unlike a sigmoid, the arctangent does not saturate, so the most anomalous images keep distinct scores.
            "unusualness": 0.5 + margins.atan() / math.pi,
            "heat": (statistics.error_maps / self.heatmap_scale - 0.3).clamp(0, 1),
            "encoded": statistics.latents,
            "decoded": self.decoder(latents),
            "drawn": self.sample_latents(noise),
        }
