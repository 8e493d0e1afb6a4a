"""The check that a generation job fits in memory."""

from lookonce.backends.devices import CPU
from lookonce.errors import UsageError
from lookonce.system.resources import get_available_memory

_BYTES_PER_GB = 1e9


def check_available_memory(required_bytes: float, job_description: str, device: str) -> None:
    """Raise `UsageError` if `device` has less than `required_bytes` of free memory."""
    if device == CPU:
        memory_name = "memory"
        available_bytes = get_available_memory()
    else:
        memory_name = "GPU memory"
        available_bytes = _get_available_gpu_memory(device)
    if required_bytes > available_bytes:
        raise UsageError(
            f"{job_description} needs about {required_bytes / _BYTES_PER_GB:,.1f} GB of {memory_name}, "
            f"but only {available_bytes / _BYTES_PER_GB:,.1f} GB are free."
        )


def _get_available_gpu_memory(device: str) -> int:
    import torch

    free_bytes, _ = torch.cuda.mem_get_info(device)
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return free_bytes + cached_bytes
