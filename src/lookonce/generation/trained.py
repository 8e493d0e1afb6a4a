"""Generators for models from `lookonce train`. Only a diffusion model needs torch, for its scheduler."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, override

import numpy as np

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.errors import UsageError
from lookonce.generation.base import (
    GeneratedImage,
    GenerationSettings,
    ImageGenerator,
    SampleRequest,
    sample_normal_noise,
    to_uint8_images,
)
from lookonce.generation.dependencies import require_diffusers
from lookonce.geometry.arrays import Array
from lookonce.media.images import to_rgb_array
from lookonce.models.model_files import format_versioned_name, read_model_file, resolve_network_path
from lookonce.models.onnx_files import read_graph
from lookonce.models.trained.autoencoder import Autoencoder
from lookonce.models.trained.metadata import ModelMetadata
from lookonce.models.trained.metadata_reader import read_model_metadata
from lookonce.registry.specs import WeightsFile
from lookonce.system.filesystem import format_path

_PIXELS_PER_BATCH = 2**15
_DEFAULT_STEPS = 20
_DEFAULT_SCHEDULER = "dpm-sde"
#: A scale of 1 disables guidance. A higher one trades diversity for fidelity to the class.
_DEFAULT_GUIDANCE = 1.5


def load_trained_generator(path: Path) -> ImageGenerator:
    """Return the generator for a trained model's directory or ONNX file.

    Raises:
        UsageError: The model is not an autoencoder, a GAN or a diffusion model.
        ModelError: The file is unreadable or truncated.
    """
    network_path = resolve_network_path(path)
    content = read_model_file(network_path)
    if trained_model := read_model_metadata(network_path, content):
        metadata, weights = trained_model
        if metadata.task in _GENERATORS_BY_TASK:
            return _GENERATORS_BY_TASK[metadata.task](network_path, metadata, weights)
    else:
        # The metadata is at the end of the file, so a truncated file has none. Parsing the graph reports that.
        read_graph(network_path, content)
    raise UsageError(
        f"{format_path(path)} does not generate images: that requires a model trained with --task autoencoder, gan or "
        "diffusion. To run this model, use `lookonce find`."
    )


class _TrainedGenerator(ImageGenerator):
    def __init__(self, network_path: Path, metadata: ModelMetadata, weights: WeightsFile) -> None:
        self.name = format_versioned_name(weights, metadata.name)
        self.batch_size = max(1, _PIXELS_PER_BATCH // metadata.size**2)
        self._network_path = network_path
        self._metadata = metadata
        self._weights = weights


class _GanGenerator(_TrainedGenerator):
    def __init__(self, network_path: Path, metadata: ModelMetadata, weights: WeightsFile) -> None:
        super().__init__(network_path, metadata, weights)
        self.classes = metadata.classes
        self._session = OnnxSession(network_path)

    @override
    def generate_batch(self, requests: Sequence[SampleRequest], settings: GenerationSettings) -> list[GeneratedImage]:
        noise = sample_normal_noise([request.seed for request in requests], [self._metadata.code_size])
        return _wrap_images(self._session(noise, _get_labels(requests))[0])


class _DiffusionGenerator(_TrainedGenerator):
    def __init__(self, network_path: Path, metadata: ModelMetadata, weights: WeightsFile) -> None:
        super().__init__(network_path, metadata, weights)
        self.classes = metadata.classes
        self.supported_settings = frozenset({"steps", "scheduler", "strip"})
        if len(self.classes) > 1:
            self.supported_settings |= {"guidance"}
        self._session = OnnxSession(network_path)

    @override
    def prepare(self, settings: GenerationSettings, count: int) -> GenerationSettings:
        require_diffusers()
        settings = replace(
            settings, steps=settings.steps or _DEFAULT_STEPS, scheduler=settings.scheduler or _DEFAULT_SCHEDULER
        )
        if settings.guidance is None and "guidance" in self.supported_settings:
            settings = replace(settings, guidance=_DEFAULT_GUIDANCE)
        self._create_scheduler(settings)  # Validates the steps.
        return settings

    @override
    def generate_batch(self, requests: Sequence[SampleRequest], settings: GenerationSettings) -> list[GeneratedImage]:
        import torch

        from lookonce.generation.sampler import sample_images

        labels = _get_labels(requests)
        # The index after the last class is the unconditional label of classifier-free guidance.
        null_labels = np.full_like(labels, len(self.classes))
        guidance = 1.0 if settings.guidance is None else settings.guidance

        def predict_velocity(images: torch.Tensor, timestep: torch.Tensor) -> torch.Tensor:
            self.on_step(len(images))
            timesteps = np.full(len(images), float(timestep), np.float32)
            (velocity,) = self._session(images.numpy(), timesteps, labels)
            if guidance != 1:
                (unconditional_velocity,) = self._session(images.numpy(), timesteps, null_labels)
                velocity = unconditional_velocity + guidance * (velocity - unconditional_velocity)
            return torch.from_numpy(velocity)

        seeds = [request.seed for request in requests]
        scheduler = self._create_scheduler(settings)
        return sample_images(predict_velocity, scheduler, seeds, self._metadata.shape, strip=settings.strip)

    def _create_scheduler(self, settings: GenerationSettings) -> Any:
        from lookonce.generation.sampler import create_scheduler

        assert settings.steps is not None
        return create_scheduler(settings.scheduler, self._metadata.schedule, settings.steps)


class _AutoencoderGenerator(_TrainedGenerator):
    """Decodes random latent codes, reconstructs `image`, or interpolates `between` two images' codes."""

    supported_settings = frozenset({"image", "between"})

    @override
    def prepare(self, settings: GenerationSettings, count: int) -> GenerationSettings:
        if settings.image is not None and (settings.between or count > 1):
            raise UsageError(
                "An autoencoder has only one reconstruction of image, so it cannot be combined with count or between."
            )
        self._autoencoder = Autoencoder(*self._metadata.build_spec(self._network_path, self._weights))
        return settings

    @override
    def generate_batch(self, requests: Sequence[SampleRequest], settings: GenerationSettings) -> list[GeneratedImage]:
        autoencoder = self._autoencoder
        if settings.image is not None:
            reconstruction = autoencoder.denoise_image(to_rgb_array(settings.image, "rgb"))
            return [GeneratedImage(np.asarray(reconstruction))]
        if settings.between:
            start_code, end_code = (
                autoencoder.encoder(autoencoder.preprocess_image(image))[0] for image in settings.between
            )
            weights = np.array([[request.interpolation_weight] for request in requests], np.float32)
            codes = start_code + weights * (end_code - start_code)
        else:
            noise = sample_normal_noise([request.seed for request in requests], [1 + autoencoder.code_size])
            (codes,) = autoencoder.sampler(noise)
        return _wrap_images(autoencoder.decoder(codes)[0])


_GENERATORS_BY_TASK: dict[str, type[_TrainedGenerator]] = {
    "autoencoder": _AutoencoderGenerator,
    "gan": _GanGenerator,
    "diffusion": _DiffusionGenerator,
}


def _get_labels(requests: Sequence[SampleRequest]) -> Array:
    return np.array([request.label or 0 for request in requests], np.int64)


def _wrap_images(network_output: Array) -> list[GeneratedImage]:
    return [GeneratedImage(image) for image in to_uint8_images(network_output)]
