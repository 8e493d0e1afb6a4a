"""Devices, mixed precision, seeding and process settings for PyTorch, for training and generation."""

import ctypes
import platform
from contextlib import AbstractContextManager

import torch

from lookonce.backends.devices import CPU, get_gpu_index, parse_device
from lookonce.errors import UsageError
from lookonce.system.resources import get_cpu_count

# The parameters of glibc's `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
#: The first CUDA compute capability with native bfloat16.
_AMPERE = (8, 0)


def get_torch_device(name: object) -> torch.device:
    """Return the device called `name`.

    Raises:
        UsageError: `name` is not a device name, or that GPU does not exist.
    """
    device = parse_device(name)
    if device == CPU:
        return torch.device(device)
    gpu_count = torch.cuda.device_count()
    if get_gpu_index(device) >= gpu_count:
        reason = f"torch detects {gpu_count} NVIDIA GPU(s)" if torch.version.cuda else "this build of torch has no CUDA"
        raise UsageError(f"There is no device {name}: {reason}.")
    return torch.device(device)


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulated bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= _AMPERE
    return bool(torch.cpu._is_avx512_bf16_supported())


def autocast_bfloat16(device: torch.device) -> torch.autocast:
    """Return a context that autocasts to bfloat16 if `device` supports it."""
    return torch.autocast(device.type, torch.bfloat16, enabled=supports_bfloat16(device))


def fork_rng(device: torch.device) -> AbstractContextManager[None]:
    """Return a context that restores the random state of the CPU and of `device` on exit."""
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])


def seed_device(device: torch.device, seed: int) -> None:
    """Seed the default generators of the CPU and of `device`."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def configure_torch_process() -> None:
    """Set the thread count, denormal handling and allocator thresholds of this process for training."""
    torch.set_num_threads(get_cpu_count())
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # glibc would unmap each large tensor and fault its pages in again, which takes a sixth of a training step.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
