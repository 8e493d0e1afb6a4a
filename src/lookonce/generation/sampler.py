"""The diffusion sampling loop, for a diffusers scheduler and any denoising network."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import diffusers
import numpy as np
import torch

from lookonce.errors import ModelError, UsageError
from lookonce.generation.base import MAX_STRIP_LENGTH, NON_FINITE_OUTPUT_MESSAGE, GeneratedImage, to_uint8_images
from lookonce.generation.schedulers import DEFAULT_TRAIN_TIMESTEPS, SCHEDULERS

#: Maps noisy images (batch, channels, height, width) and a scalar timestep to the prediction that the scheduler needs.
type Denoiser = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

#: The beta schedules that all of `SCHEDULERS` implement.
_COMMON_BETA_SCHEDULES = ("linear", "scaled_linear", "squaredcos_cap_v2")


def create_scheduler(name: str | None, config: Mapping[str, Any], steps: int) -> Any:
    """Create a diffusers scheduler with its timesteps set.

    Args:
        name: A key of `SCHEDULERS`, or None for the class that `config` names.
        config: The configuration of the scheduler that the network was trained with.
        steps: The number of denoising steps.

    Raises:
        UsageError: The scheduler cannot follow the training noise schedule in `steps` steps.
    """
    train_timesteps = config.get("num_train_timesteps", DEFAULT_TRAIN_TIMESTEPS)
    if steps > train_timesteps:
        raise UsageError(
            f"steps must be at most {train_timesteps}, the model's number of training timesteps, got {steps}."
        )
    if name:
        class_name, overrides = SCHEDULERS[name]
        overrides = overrides | _get_beta_overrides(name, config)
    else:
        class_name = config["_class_name"]
        overrides = {}
    scheduler = getattr(diffusers, class_name).from_config(dict(config), **overrides)
    scheduler.set_timesteps(steps)
    # A multistep solver divides by the difference between consecutive noise levels.
    if "Multistep" in class_name and not scheduler.sigmas.diff().all():
        raise UsageError(f"{steps} steps of {name or class_name} would visit one noise level twice. Use fewer steps.")
    return scheduler


@torch.inference_mode()
def sample_images(
    denoiser: Denoiser, scheduler: Any, seeds: Sequence[int], shape: Sequence[int], *, strip: bool = False
) -> list[GeneratedImage]:
    """Denoise one image for each seed.

    Everything but `denoiser` runs on the CPU in float32. The noise is the same that diffusers draws from
    `torch.Generator().manual_seed(seed)`.

    Args:
        denoiser: The network.
        scheduler: A result of `create_scheduler`. It is stateful, and cannot be used again.
        seeds: The seed of each image.
        shape: (channels, height, width).
        strip: Whether to return intermediate images too.

    Raises:
        ModelError: The result is not finite.
    """
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    noise = torch.stack([torch.randn(tuple(shape), generator=generator) for generator in generators])
    images = noise * scheduler.init_noise_sigma
    step_options = {"generator": generators} if "generator" in inspect.signature(scheduler.step).parameters else {}
    if hasattr(scheduler, "set_begin_index"):
        # Otherwise it skips a step if the first two timesteps round to the same value.
        scheduler.set_begin_index(0)
    # Some networks predict the variance in additional channels, which only DDPM uses.
    channel_count = None if isinstance(scheduler, diffusers.DDPMScheduler) else shape[0]
    strip_steps = _select_strip_steps(scheduler) if strip else set()

    snapshots = []
    for step, timestep in enumerate(scheduler.timesteps):
        model_input = scheduler.scale_model_input(images, timestep)
        if step in strip_steps:
            snapshots.append(to_uint8_images(model_input.numpy()))
        prediction = denoiser(model_input, timestep)[:, :channel_count].float().cpu()
        images = scheduler.step(prediction, timestep, images, **step_options).prev_sample
    if not images.isfinite().all():
        raise ModelError(NON_FINITE_OUTPUT_MESSAGE)
    snapshots.append(to_uint8_images(images.numpy()))
    return [GeneratedImage(history[-1], history if strip else ()) for history in zip(*snapshots, strict=True)]


def _get_beta_overrides(name: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the overrides that make the scheduler `name` follow the noise schedule in `config`."""
    training_class_name = config.get("_class_name")
    if not training_class_name:
        return {}
    training_class = getattr(diffusers, training_class_name)
    if "beta_schedule" not in inspect.signature(training_class).parameters:
        raise UsageError(
            f"The model was trained with the noise schedule of {training_class_name}, which {name} cannot follow."
        )
    if config.get("beta_schedule", "linear") in _COMMON_BETA_SCHEDULES:
        return {}
    return {"trained_betas": training_class.from_config(dict(config)).betas.tolist()}


def _select_strip_steps(scheduler: Any) -> set[int]:
    """Return the step counts after which a strip's images are taken, spaced evenly by noise level.

    With Karras sigmas, evenly spaced steps would show mostly pure noise.
    """
    # The angle is pi/2 for pure noise and 0 for the final image.
    signal_scales = scheduler.alphas_cumprod[scheduler.timesteps.long()].sqrt()
    angles = np.array([*signal_scales.acos().tolist(), 0.0])
    strip_length = min(MAX_STRIP_LENGTH, len(angles))
    target_angles = np.linspace(angles[0], 0, strip_length)
    nearest_steps = np.abs(angles[:, None] - target_angles).argmin(axis=0)
    # Make the steps strictly increasing and keep them in range.
    positions = np.arange(strip_length)
    offsets = np.maximum.accumulate(nearest_steps - positions).clip(0, len(angles) - strip_length)
    return set((offsets + positions).tolist())
