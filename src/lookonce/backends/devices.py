"""Device names."""

import re

from lookonce.errors import UsageError

CPU = "cpu"
#: The number of images in one forward pass on a GPU.
GPU_BATCH_SIZE = 8


def parse_device(name: object) -> str:
    """Return "cpu" or "cuda:N" for a device name. Each backend checks whether that GPU exists.

    Raises:
        UsageError: `name` is not "cpu", "cuda" or "cuda:N".
    """
    normalized_name = str(name).strip().lower()
    if normalized_name == CPU:
        return CPU
    match = re.fullmatch(r"cuda(?::(\d{1,3}))?", normalized_name)
    if not match:
        raise UsageError(f"device must be cpu, cuda, or cuda:N for one of several GPUs, got {name!r}.")
    return f"cuda:{int(match[1] or 0)}"


def get_gpu_index(device: str) -> int:
    """Return N for the device "cuda:N"."""
    return int(device.partition(":")[2])
