"""Unconditional pixel-space diffusion models from diffusers, such as DDPM."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, override

from lookonce.backends.devices import CPU
from lookonce.errors import UsageError
from lookonce.generation.base import GeneratedImage, GenerationSettings, ImageGenerator, SampleRequest
from lookonce.generation.checkpoints import DiffusersCheckpoint
from lookonce.generation.dependencies import silence_libraries
from lookonce.generation.memory import check_available_memory
from lookonce.generation.schedulers import DEFAULT_TRAIN_TIMESTEPS
from lookonce.generation.unet_graph import DEFAULT_UNET_CONFIG, is_config_supported, load_onnx_unet
from lookonce.system.concurrency import MAX_WORKERS, get_threads_per_worker, get_worker_count

if TYPE_CHECKING:
    import torch

    from lookonce.generation.sampler import Denoiser

DEFAULT_STEPS = 30
_DEFAULT_SCHEDULER = "dpm-karras"
_MAX_DEFAULT_DDIM_STEPS = 50
# A larger batch overflows the CPU cache, and a smaller one underuses the GPU.
_CPU_PIXELS_PER_BATCH = 4 * 32 * 32
_GPU_PIXELS_PER_BATCH = 64 * 32 * 32
#: Peak bytes for each parameter, including its Winograd transform.
_BYTES_PER_PARAMETER = 16
#: Peak bytes for each element of the first level's feature map.
_BYTES_PER_FEATURE = 120
_CLASS_CONDITIONING_KEYS = ("class_embed_type", "num_class_embeds")


class UnconditionalGenerator(ImageGenerator):
    """Samples a `UNet2DModel`: in ONNX Runtime on the CPU if `unet_graph` supports it, and otherwise in torch."""

    supported_settings = frozenset({"steps", "scheduler", "strip", "device"})

    def __init__(self, checkpoint: DiffusersCheckpoint) -> None:
        self.name = checkpoint.name
        self._checkpoint = checkpoint
        self._unet_config = DEFAULT_UNET_CONFIG | checkpoint.read_config("unet")
        self._scheduler_config = checkpoint.read_config("scheduler")
        self._image_shape = self._validate_unet_config()

    @override
    def prepare(self, settings: GenerationSettings, count: int) -> GenerationSettings:
        with silence_libraries("diffusers"):
            from lookonce.backends.pytorch import get_torch_device

            device = get_torch_device(settings.device)
            with self._checkpoint.translate_errors("read the scheduler"):
                scheduler_name = settings.scheduler or _choose_default_scheduler(self._scheduler_config)
                steps = settings.steps or _choose_default_steps(scheduler_name, self._scheduler_config)
                settings = replace(settings, scheduler=scheduler_name, steps=steps)
                self._create_scheduler(settings)  # Validates the steps before the weights are downloaded.
            use_onnx = self._can_use_onnx(settings.device)
            self.worker_count = get_worker_count(min(count, MAX_WORKERS)) if use_onnx else 1
            self.batch_size = self._choose_batch_size(count, settings.device)
            self._check_memory(settings.device)
            self._denoiser = self._load_onnx_denoiser() if use_onnx else self._load_torch_denoiser(device)
        self.name = self._checkpoint.compute_versioned_name()
        return settings

    @override
    def generate_batch(self, requests: Sequence[SampleRequest], settings: GenerationSettings) -> list[GeneratedImage]:
        from lookonce.generation.sampler import sample_images

        def run_step(images: torch.Tensor, timestep: torch.Tensor) -> torch.Tensor:
            self.on_step(len(images))
            return self._denoiser(images, timestep)

        scheduler = self._create_scheduler(settings)
        seeds = [request.seed for request in requests]
        with self._checkpoint.translate_errors("run the U-Net"):
            return sample_images(run_step, scheduler, seeds, self._image_shape, strip=settings.strip)

    def _validate_unet_config(self) -> tuple[int, int, int]:
        """Reject a U-Net that cannot be sampled, and return the images' (channels, height, width)."""
        config = self._unet_config
        is_unconditional = self._checkpoint.component_classes["unet"] == "UNet2DModel"
        if not is_unconditional or any(config.get(key) for key in _CLASS_CONDITIONING_KEYS):
            raise UsageError(f"The U-Net of {self.name} needs a class or a prompt, which its pipeline does not supply.")
        with self._checkpoint.translate_errors("read the U-Net configuration"):
            size = config["sample_size"]
            height, width = map(int, (size, size) if isinstance(size, int) else size)
            size_multiple = 2 ** (len(config["block_out_channels"]) - 1)
        in_channels = config["in_channels"]
        out_channels = config.get("out_channels", 3)
        if in_channels not in (1, 3):
            raise UsageError(f"{self.name} generates {in_channels} channels, which is neither grayscale nor RGB.")
        if out_channels not in (in_channels, 2 * in_channels):  # The second half is the predicted variance.
            raise UsageError(
                f"The U-Net of {self.name} has out_channels={out_channels}, which does not match "
                f"in_channels={in_channels}."
            )
        if height % size_multiple or width % size_multiple:
            raise UsageError(
                f"The U-Net of {self.name} needs a sample_size in multiples of {size_multiple}, got {width}x{height}."
            )
        return in_channels, height, width

    def _create_scheduler(self, settings: GenerationSettings) -> Any:
        from lookonce.generation.sampler import create_scheduler

        assert settings.steps is not None
        config = self._scheduler_config
        if settings.scheduler == _DEFAULT_SCHEDULER and config.get("clip_sample"):
            config = config | {"thresholding": True}  # DPM-Solver ignores `clip_sample`, and clips with this.
        return create_scheduler(settings.scheduler, config, settings.steps)

    def _can_use_onnx(self, device: str) -> bool:
        if device != CPU or not is_config_supported(self._unet_config):
            return False
        return len(self._checkpoint.fetch_weights("unet")) == 1  # The graph builder does not read shards.

    def _choose_batch_size(self, count: int, device: str) -> int:
        """Return the size of the largest batch that a worker will get."""
        _, height, width = self._image_shape
        if device != CPU:
            return max(1, _GPU_PIXELS_PER_BATCH // (height * width))
        max_batch_size = max(1, _CPU_PIXELS_PER_BATCH // (height * width))
        batches_per_worker = math.ceil(count / (self.worker_count * max_batch_size))
        return math.ceil(count / (self.worker_count * batches_per_worker))

    def _check_memory(self, device: str) -> None:
        _, height, width = self._image_shape
        channel_count = self._unet_config["block_out_channels"][0]
        feature_count = self.worker_count * self.batch_size * height * width * channel_count
        weight_bytes = _BYTES_PER_PARAMETER * self._checkpoint.count_parameters()
        required_bytes = weight_bytes + _BYTES_PER_FEATURE * feature_count
        check_available_memory(required_bytes, f"{self.name} at {width}x{height}", device)

    def _load_onnx_denoiser(self) -> Denoiser:
        import torch

        _, height, width = self._image_shape
        with self._checkpoint.translate_errors("read the U-Net"):
            (weights_path,) = self._checkpoint.fetch_weights("unet")
            unet = load_onnx_unet(
                weights_path,
                self._unet_config,
                height=height,
                width=width,
                batch_size=self.batch_size,
                thread_count=get_threads_per_worker(self.worker_count),
            )
        return lambda images, timestep: torch.from_numpy(unet(images.numpy(), float(timestep)))

    def _load_torch_denoiser(self, device: torch.device) -> Denoiser:
        import torch

        from lookonce.backends.pytorch import autocast_bfloat16

        unet = self._checkpoint.load_component("unet", torch_dtype=torch.float32).to(device)
        if device.type == CPU:
            return lambda images, timestep: unet(images, timestep).sample

        def run_on_gpu(images: torch.Tensor, timestep: torch.Tensor) -> torch.Tensor:
            # A GPU's rounding depends on the batch size, so every batch is padded to the same size.
            padded_images = torch.zeros(self.batch_size, *self._image_shape, device=device)
            padded_images[: len(images)] = images
            with autocast_bfloat16(device):
                return unet(padded_images, timestep).sample[: len(images)]

        return run_on_gpu


def _choose_default_scheduler(config: Mapping[str, Any]) -> str:
    """Return DPM-Solver with Karras sigmas for the standard noise schedule, and DDIM for any other.

    Karras sigmas need many training timesteps to choose from. If the last one is almost pure noise, as in a cosine
    schedule, they spend most of the steps near it.
    """
    is_linear = config.get("beta_schedule", "linear") in ("linear", "scaled_linear")
    has_custom_betas = config.get("trained_betas") or config.get("rescale_betas_zero_snr")
    has_default_timesteps = config.get("num_train_timesteps", DEFAULT_TRAIN_TIMESTEPS) == DEFAULT_TRAIN_TIMESTEPS
    return _DEFAULT_SCHEDULER if is_linear and has_default_timesteps and not has_custom_betas else "ddim"


def _choose_default_steps(scheduler_name: str, config: Mapping[str, Any]) -> int:
    train_timesteps: int = config.get("num_train_timesteps", DEFAULT_TRAIN_TIMESTEPS)
    if scheduler_name == "ddpm":
        return train_timesteps
    if scheduler_name == "ddim":
        # DDIM's stride is an integer, so other step counts would start well below the highest noise level.
        stride = math.ceil(train_timesteps / _MAX_DEFAULT_DDIM_STEPS)
        return train_timesteps // stride
    return min(train_timesteps, DEFAULT_STEPS)
