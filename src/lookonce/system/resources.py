"""The CPUs and memory that this process may use, including cgroup limits.

This module imports nothing heavy, so that thread limits can be set before the numerical libraries load.
"""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from lookonce.errors import UsageError

#: Lists the cgroups of this process, one `id:controllers:path` per line. In cgroup v2, `controllers` is empty.
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")

_MAX_CPU_COUNT = 4096
#: Each is read once, by a library that would otherwise start a thread for every visible CPU.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "OPENCV_FOR_THREADS_NUM")


def get_cpu_count() -> int:
    """Return the number of CPUs to use: `LOOKONCE_CORES`, or else the CPU affinity capped by the cgroup quota.

    Raises:
        UsageError: `LOOKONCE_CORES` is not an integer in range.
    """
    if raw_value := os.environ.get("LOOKONCE_CORES", "").strip():
        if not (raw_value.isdecimal() and 1 <= int(raw_value) <= _MAX_CPU_COUNT):
            raise UsageError(f"LOOKONCE_CORES must be an integer from 1 to {_MAX_CPU_COUNT}, got {raw_value!r}.")
        return int(raw_value)
    cpu_limit = min(_get_visible_cpu_count(), get_cpu_quota())
    return max(1, math.floor(cpu_limit + 0.5))


def limit_library_threads() -> None:
    """Limit OpenCV, BLAS and OpenMP to `get_cpu_count()` threads, unless the user has set their variables.

    It has an effect only before those libraries are imported.
    """
    cpu_count = get_cpu_count()
    if cpu_count < _get_visible_cpu_count():
        for name in _THREAD_VARIABLES:
            os.environ.setdefault(name, str(cpu_count))


def make_cpu_limit_environment(cpu_count: int) -> dict[str, str]:
    """Return the environment variables that limit a child process to `cpu_count` CPUs."""
    return dict.fromkeys(("LOOKONCE_CORES", *_THREAD_VARIABLES), str(cpu_count))


@cache
def get_cpu_quota() -> float:
    """Return the strictest cgroup CPU quota in CPUs, as `docker run --cpus` sets it, or infinity if there is none."""
    limits = _read_cgroup_values("cpu", v1_files=["cpu.cfs_quota_us", "cpu.cfs_period_us"], v2_files=["cpu.max"])
    return min((quota / period for quota, period in limits if quota > 0), default=math.inf)


def get_memory_limit() -> float:
    """Return the physical memory in bytes, capped by the cgroup limit. On Windows, which has neither, infinity."""
    if not hasattr(os, "sysconf"):
        return math.inf
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical_bytes, _get_cgroup_memory_limit())


def get_available_memory() -> int:
    """Return how many more bytes this process can allocate, counting free swap and the cgroup limit.

    It needs `psutil`, which the `generate` extra installs.
    """
    import psutil

    memory_info = psutil.Process().memory_info()
    private_bytes = memory_info.rss - getattr(memory_info, "shared", 0)  # file-backed pages can be evicted
    system_bytes = psutil.virtual_memory().available + psutil.swap_memory().free
    cgroup_bytes = _get_cgroup_memory_limit() - private_bytes
    return max(0, int(min(system_bytes, cgroup_bytes)))


def _get_visible_cpu_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _get_cgroup_memory_limit() -> float:
    limits = _read_cgroup_values("memory", v1_files=["memory.limit_in_bytes"], v2_files=["memory.max"])
    return min((limit for (limit,) in limits), default=math.inf)


def _read_cgroup_values(controller: str, *, v1_files: Sequence[str], v2_files: Sequence[str]) -> Iterator[list[int]]:
    """Yield the integers in the named files, for this process's cgroup and each ancestor that sets them."""
    if not CGROUP_MEMBERSHIP_PATH.is_file():
        return
    for line in CGROUP_MEMBERSHIP_PATH.read_text().splitlines():
        _, controllers, raw_path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        file_names = v1_files if controllers else v2_files
        cgroup_path = Path(raw_path.lstrip("/"))
        for ancestor in (cgroup_path, *cgroup_path.parents):
            directory = CGROUP_ROOT / controllers / ancestor
            with suppress(OSError, ValueError):  # the file is missing, or holds "max"
                yield [int(token) for name in file_names for token in (directory / name).read_text().split()]
