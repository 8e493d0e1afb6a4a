"""A denoising variational autoencoder."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lookonce.generation.base import sample_normal_noise
from lookonce.geometry.arrays import Array, ImageArray
from lookonce.models.factory import get_model
from lookonce.models.model import Model
from lookonce.models.trained.autoencoder import Autoencoder
from lookonce.models.trained.image_tensors import images_to_tensor, tensor_to_images
from lookonce.models.trained.metadata import ModelMetadata
from lookonce.training.data import TrainingData
from lookonce.training.image_cache import ImageCache
from lookonce.training.networks.vae import MAX_CLUSTER_COUNT, VariationalAutoencoder
from lookonce.training.previews import GRID_COLUMNS, Preview, make_preview_grid
from lookonce.training.tasks.base import TaskOptions
from lookonce.training.tasks.classification import LabeledBatch
from lookonce.training.tasks.generative import GenerativeEvaluation, GenerativeTask, shift_randomly
from lookonce.visualization.heatmap import draw_heatmap

#: The standard deviation of the input noise, for images in [-1, 1]: the maximum in training, and that in validation.
_MAX_TRAINING_NOISE = 1.0
_VALIDATION_NOISE = 0.4
#: The weight of one nat of KL divergence against the summed squared error. More gives smoother codes and more blur.
_KL_WEIGHT = 0.2
_LOSS_SCALE = 10

_MAX_CLUSTERED_IMAGES = 4000
_IMAGES_PER_CLUSTER = 6
_KMEANS_ITERATIONS = 8
_MAX_CALIBRATION_IMAGES = 1000
#: The fraction of the validation images that the calibrated model classifies as normal.
_NORMAL_QUANTILE = 0.95

_MAX_VALIDATION_PIXELS = 2**22
_VALIDATION_BATCH_SIZE = 16
_MAX_MEAN_IMAGE_SAMPLES = 200
_MAX_ANOMALY_PREVIEW_CANDIDATES = 200
_METRIC_TOLERANCE = 0.01


class AutoencoderTask(GenerativeTask):
    """The task "autoencoder"."""

    network: VariationalAutoencoder
    learning_rate = 3e-3
    primary_metric = "explained"
    max_default_size = 64
    center_crop = False

    def __init__(self, data: TrainingData, options: TaskOptions) -> None:
        super().__init__(data, options)
        self._code_size = options.code_size or 8 * math.ceil(math.sqrt(math.prod(self.image_shape)) / 8)
        self.network = VariationalAutoencoder(self.image_shape, self._code_size)
        if self.input_size <= 32:
            self.default_batch_size = 64
        elif self.input_size <= 64:
            self.default_batch_size = 32
        else:
            self.default_batch_size = 16

    def build_metadata(self, name: str) -> ModelMetadata:
        return replace(super().build_metadata(name), code_size=self._code_size)

    def compute_loss(self, batch: LabeledBatch) -> Tensor:
        """Return the reconstruction error plus the KL divergence. Half of the inputs get noise."""
        images = shift_randomly(batch.inputs.to(self.device), self.max_shift)
        noise_stds = (torch.rand_like(images[:, :1, :1, :1]) * 2 - 1).clamp(min=0) * _MAX_TRAINING_NOISE
        means, log_variances = self.network.encode((images + torch.randn_like(images) * noise_stds).clamp(-1, 1))
        reconstructions = self.network.decoder(means + torch.randn_like(means) * (log_variances / 2).exp())
        kl_divergence = (means.square() + log_variances.exp() - log_variances - 1).sum(1).mean() / 2
        reconstruction_loss = functional.mse_loss(reconstructions, images)
        return _LOSS_SCALE * (reconstruction_loss + _KL_WEIGHT * kl_divergence / math.prod(self.image_shape))

    @torch.no_grad()
    def calibrate(self) -> None:
        """Cluster the codes of the training images, then scale the anomaly score to the validation images."""
        network = self.network.eval()
        train_batches = self._iterate_batches(self.train_images, _MAX_CLUSTERED_IMAGES)
        latents = torch.cat([network.encode(images)[0] for images in train_batches]).cpu()
        cluster_count = min(MAX_CLUSTER_COUNT, math.ceil(len(latents) / _IMAGES_PER_CLUSTER))
        centers, assignments = _run_kmeans(latents, cluster_count)
        network.cluster_centers.copy_(centers[torch.arange(MAX_CLUSTER_COUNT) % cluster_count])
        network.cluster_cdf.copy_(assignments.bincount(minlength=MAX_CLUSTER_COUNT).cumsum(0)[:-1] / len(latents))
        network.cluster_std.copy_((latents - centers[assignments]).square().mean(0).sqrt())

        validation_batches = self._iterate_batches(self.validation_images, _MAX_CALIBRATION_IMAGES)
        statistics = [network.compute_anomaly_statistics(images) for images in validation_batches]
        log_errors = torch.cat([batch.log_errors for batch in statistics])
        peak_errors = torch.cat([batch.error_maps.amax((1, 2)) for batch in statistics])
        # The code distance has twice the weight: it also detects a simple anomalous image, which is reconstructed well.
        relative_weights = log_errors.new_tensor([1 / 3, 2 / 3])
        network.score_weights.copy_(relative_weights / log_errors.std(0, correction=0).clamp(min=0.2))
        raw_scores = log_errors @ network.score_weights
        network.score_threshold.copy_(raw_scores.quantile(_NORMAL_QUANTILE, interpolation="higher") + 1e-3)
        network.heatmap_scale.copy_(peak_errors.median().clamp(min=0.01) * 1.5)

    def evaluate_model_file(self, model_path: Path, max_images: int) -> GenerativeEvaluation:
        model = get_model(model_path)
        autoencoder = model.predictor
        assert isinstance(autoencoder, Autoencoder)
        max_count = min(max_images, _MAX_VALIDATION_PIXELS // self.input_size**2)
        images = self._load_subset_array(self.validation_images, max_count)
        noise = sample_normal_noise(range(len(images)), self.image_shape)
        noisy_images = (images + noise * _VALIDATION_NOISE).clip(-1, 1)
        latents = _run_in_batches(autoencoder.encoder, images)
        reconstructions = _run_in_batches(autoencoder.decoder, latents)
        denoised_images = _run_in_batches(autoencoder.decoder, _run_in_batches(autoencoder.encoder, noisy_images))
        mean_image = self._load_subset_array(self.train_images, _MAX_MEAN_IMAGE_SAMPLES).mean(0)

        def compute_mse(estimates: Array) -> float:
            return float(np.square(estimates - images).mean())

        # Errors are root mean squares, as a fraction of the range from black to white, which is 2.
        metrics: dict[str, float | None] = {
            "explained": max(0.0, 1 - compute_mse(reconstructions) / max(compute_mse(mean_image), 1e-9)),
            "error": compute_mse(reconstructions) ** 0.5 / 2,
            "noisy_error": compute_mse(noisy_images) ** 0.5 / 2,
            "denoised_error": compute_mse(denoised_images) ** 0.5 / 2,
        }

        def make_decoded_grid(codes: Array) -> ImageArray:
            return make_preview_grid(tensor_to_images(_run_in_batches(autoencoder.decoder, codes)))

        (sampled_latents,) = autoencoder.sampler(sample_normal_noise(range(3 * GRID_COLUMNS), [1 + self._code_size]))
        fractions = np.linspace(0, 1, GRID_COLUMNS, dtype=np.float32)[:, None]
        interpolated_latents = latents[0] + fractions * (latents[-1] - latents[0])
        rows = [
            tensor_to_images(row[:GRID_COLUMNS]) for row in (images, reconstructions, noisy_images, denoised_images)
        ]
        previews = [
            Preview(
                "Samples",
                "Decoded from random codes near those of the training images.",
                make_decoded_grid(sampled_latents),
            ),
            Preview(
                "Reconstructions",
                "Validation images, their reconstructions, the same images with noise, and the denoised images.",
                make_preview_grid(*rows),
            ),
            Preview(
                "Interpolation", "Equal steps between the codes of two images.", make_decoded_grid(interpolated_latents)
            ),
            Preview(
                "Highest anomaly scores",
                "Validation images above their heatmaps.",
                _make_anomaly_grid(model, tensor_to_images(images[:_MAX_ANOMALY_PREVIEW_CANDIDATES])),
            ),
        ]
        return GenerativeEvaluation(metrics, len(images), _METRIC_TOLERANCE, previews)

    def _load_subset_array(self, cache: ImageCache, max_count: int) -> Array:
        images, _ = self.load_image_subset(cache, max_count)
        return images_to_tensor(images, self.image_shape[0])

    def _iterate_batches(self, cache: ImageCache, max_count: int) -> Iterator[Tensor]:
        images, _ = self.load_image_subset(cache, max_count)
        for batch in batched(images, self.batch_size, strict=False):
            yield torch.from_numpy(images_to_tensor(batch, self.image_shape[0])).to(self.device)


def _run_in_batches(session: Callable[[Array], Sequence[Array]], inputs: Array) -> Array:
    """Return the first output of `session` for all `inputs`."""
    batches = np.array_split(inputs, len(inputs) // _VALIDATION_BATCH_SIZE + 1)
    return np.concatenate([session(batch)[0] for batch in batches])


def _run_kmeans(vectors: Tensor, cluster_count: int) -> tuple[Tensor, Tensor]:
    """Return the cluster centers, which start at the first `vectors`, and the cluster index of every vector."""
    centers = vectors[:cluster_count]
    for _ in range(_KMEANS_ITERATIONS):
        assignments = torch.cdist(vectors, centers).argmin(1)
        member_counts = assignments.bincount(minlength=cluster_count)[:, None]
        member_sums = torch.zeros_like(centers).index_add(0, assignments, vectors)
        centers = torch.where(member_counts > 0, member_sums / member_counts, centers)
    return centers, assignments


def _make_anomaly_grid(model: Model, images: ImageArray) -> ImageArray:
    """Return a grid of the `images` with the highest anomaly scores, above copies with their heatmaps."""
    predictions = [model(image, color="rgb")[0] for image in images]
    ranking = sorted(range(len(images)), key=lambda index: -predictions[index].score)[:GRID_COLUMNS]
    overlays = []
    for index in ranking:
        overlay = images[index].copy()
        draw_heatmap(overlay, predictions[index]["heat"])
        overlays.append(overlay)
    return make_preview_grid(images[ranking], overlays)
