"""`lookonce.find`, and the meaning of its `cluster` argument."""

import os
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from lookonce.backends.devices import CPU
from lookonce.batch.job import BatchJob, ExecutorFactory, create_process_executor
from lookonce.errors import SourceError, UsageError
from lookonce.inference.watch import check_color
from lookonce.io.output_paths import OutputPath
from lookonce.io.result_iterator import report_failures
from lookonce.media.sources import SourceInput, list_sources
from lookonce.models.factory import get_model
from lookonce.models.model import Model
from lookonce.models.options import OptionOverrides

if TYPE_CHECKING:
    from lookonce.batch.executor import BatchExecutor


def find(
    source: SourceInput,
    model: str | PathLike[str] | Model,
    *outputs: OutputPath,
    every: int = 1,
    color: str | None = None,
    cluster: str | None = None,
    resume: bool = False,
    on_error: Callable[[SourceError], object] | None = None,
    **options: Unpack[OptionOverrides],
) -> None:
    """Run a model on sources and write the results, using all CPUs, as `lookonce find` does.

    The outputs are the same as those of `save(watch(source, model), *outputs)`.

    Args:
        source: A file, directory, glob pattern, URL, PIL image or (height, width, 3) uint8 array, or a list of them.
        model: A model, its name or its path.
        *outputs: The files and directories to write. The suffix of each selects its format.
        every: Process every `every`-th frame of a video.
        color: The channel order of the sources that are arrays: "rgb" or "bgr".
        cluster: "local" for a process pool on this machine, or a running Ray cluster: "auto", "HOST:PORT" or
            "ray://HOST:PORT". By default, only a large job uses the process pool.
        resume: Continue the same call after it was interrupted.
        on_error: Called with the error of each source that cannot be read to its end. Other sources are processed
            either way.
        **options: Inference options, as for `load`.

    Raises:
        SourceError: Some sources failed and `on_error` is None. The outputs hold the results of the others.
        UsageError: An argument is invalid.
        LookonceError: The cluster cannot be reached, or no worker can be started on it.
    """
    if not outputs or not all(isinstance(output, str | PathLike) for output in outputs):
        raise UsageError('Pass each output as a separate argument: find("clips/", "objects", "found.parquet")')
    sources = list(list_sources(source))
    check_color(color, sources)
    executor_factory = create_executor_factory(cluster)
    job = BatchJob(sources, outputs, frame_stride=every, color=color, resume=resume, executor_factory=executor_factory)
    with job.run(get_model(model, **options), on_error) as results:
        for _ in results:
            pass
    if on_error is None:
        list(report_failures((failure for failure in job.failures), None))


def create_executor_factory(cluster: str | None) -> ExecutorFactory | None:
    """Check `cluster` now, and return a function that connects to it when the job has work for it.

    Args:
        cluster: As for `find`.

    Raises:
        UsageError: `cluster` is malformed, or needs a package that is not installed.
        LookonceError: Nothing listens at the address.
    """
    if cluster is None:
        return None
    address = str(cluster).strip()
    if address.lower() == "auto":
        # Resolved here because `ray.init("auto")` starts a cluster if this variable is "local".
        address = os.environ.get("RAY_ADDRESS") or "auto"
    is_local = address.lower() == "local"
    if not is_local:
        from lookonce.batch.ray_connection import check_ray_address

        check_ray_address(address)

    def create_executor(device: str, temp_root: Path | None) -> BatchExecutor:
        if device not in (CPU, "cuda:0"):
            raise UsageError(f"--cluster assigns a GPU to each worker, so --device must be cuda, got {device}.")
        if is_local:
            return create_process_executor(device, temp_root)
        from lookonce.batch.ray_executor import RayExecutor

        return RayExecutor(address, device)

    return create_executor
