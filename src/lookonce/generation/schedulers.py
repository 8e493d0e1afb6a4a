"""The values of the `scheduler` option. This module does not import diffusers, so `--help` can list them."""

from typing import Any

#: Each scheduler's class name in diffusers, and its overrides of the model's scheduler configuration.
SCHEDULERS: dict[str, tuple[str, dict[str, Any]]] = {
    "ddpm": ("DDPMScheduler", {}),
    "ddim": ("DDIMScheduler", {}),
    "dpm": ("DPMSolverMultistepScheduler", {}),
    "dpm-karras": ("DPMSolverMultistepScheduler", {"use_karras_sigmas": True}),
    "dpm-sde": ("DPMSolverMultistepScheduler", {"algorithm_type": "sde-dpmsolver++"}),
    "unipc": ("UniPCMultistepScheduler", {}),
    "euler": ("EulerDiscreteScheduler", {}),
    "euler-a": ("EulerAncestralDiscreteScheduler", {}),
}
#: The default `num_train_timesteps` of every scheduler in diffusers.
DEFAULT_TRAIN_TIMESTEPS = 1000
