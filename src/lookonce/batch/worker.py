"""The code that runs in a worker, whether that is a pool process or a Ray actor.

A worker holds no state that the job depends on, so it may be killed at any time.
"""

import logging
import os
import platform
import re
import tempfile
import time
import traceback
import warnings
import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Self

from lookonce.batch.events import (
    ChunkRendered,
    FramePredicted,
    SourceFinished,
    SourceUnavailable,
    WarningLogged,
    WorkerEvent,
)
from lookonce.batch.model_transfer import SerializedModel, deserialize_model, get_code_checksum
from lookonce.batch.signatures import FileSignature, get_file_signature
from lookonce.batch.tasks import SourceTask
from lookonce.errors import LookonceError, SourceError, UsageError
from lookonce.inference.watch import predict_sources
from lookonce.io.fingerprint import FrameFingerprinter
from lookonce.io.packed import pack_result
from lookonce.io.render import render_result
from lookonce.io.result_iterator import FrameResult
from lookonce.io.sinks import ImageSink, VideoSink
from lookonce.media.sources import Source
from lookonce.models.model import Model

#: The size of a file chunk, and the approximate limit of one `read_events` call.
CHUNK_BYTES = 4 * 2**20
_MAX_READ_SECONDS = 1.0
_IDENTITY_PREFIX_BYTES = 65_536
_MAX_SUFFIX_LENGTH = 16


class WorkerLostError(Exception):
    """A worker died, was stopped, or could not be started."""


@dataclass(frozen=True)
class WorkerConfig:
    """What all workers of a job have in common."""

    #: The driver's `get_code_checksum()`.
    code_checksum: str
    model: SerializedModel
    frame_stride: int
    has_videos: bool


@dataclass(frozen=True)
class FileIdentity:
    """Equal in two processes only if `path` leads both to the same file, as on a shared disk."""

    path: str
    signature: FileSignature
    prefix_checksum: int

    @classmethod
    def from_path(cls, path: Path) -> Self | None:
        """Return None if `path` is not a readable regular file."""
        signature = get_file_signature(path)
        if signature is None:
            return None
        try:
            with path.open("rb") as file:
                return cls(str(path.absolute()), signature, zlib.crc32(file.read(_IDENTITY_PREFIX_BYTES)))
        except OSError:
            return None


@dataclass(frozen=True)
class WorkItem:
    """A task, and the identity of its file as the driver sees it."""

    task: SourceTask
    file_identity: FileIdentity | None


def process_sources(
    model: Model,
    tasks: Sequence[SourceTask],
    local_sources: Mapping[int, Source],
    frame_stride: int,
    temp_directory: Path,
) -> Generator[WorkerEvent]:
    """Run `model` on the sources of `tasks`.

    Args:
        model: The model to run.
        tasks: One video or several images.
        local_sources: Each task's source as this machine can open it, by task index. Other tasks are unavailable.
        frame_stride: Process every `frame_stride`-th frame of a video.
        temp_directory: Holds rendered files until they have been yielded.

    Yields:
        For each task, either `SourceUnavailable`, or its `FramePredicted` events, its `ChunkRendered` events and
        `SourceFinished`.
    """
    available_tasks = []
    for task in tasks:
        if task.index in local_sources:
            available_tasks.append(task)
        else:
            yield SourceUnavailable(task.index)
    sources = [local_sources[task.index] for task in available_tasks]
    with closing(predict_sources(sources, model, frame_stride)) as predictions_by_source:
        for task, predictions in zip(available_tasks, predictions_by_source, strict=True):
            yield from _generate_source_events(task, predictions, temp_directory)


def read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield the contents of `file` in chunks of `CHUNK_BYTES`, and then an empty chunk that marks the end."""
    while chunk := file.read(CHUNK_BYTES):
        yield chunk
    yield b""


class BatchWorker:
    """Holds a model, and runs `process_sources` on one batch at a time. This is also the Ray actor class.

    Call `load_model`. Then, for each batch, call `open_batch`, optionally `write_source_chunk`, and `read_events`
    until the batch is finished. The worker only advances inside `read_events`, which bounds its memory.

    It takes over the `lookonce` logger of its process.
    """

    def __init__(self) -> None:
        self._model: Model | None = None
        self._frame_stride = 1
        self._batch_resources = ExitStack()
        self._events: Iterator[WorkerEvent] | None = None
        self._temp_directory = Path()
        self._tasks: dict[int, SourceTask] = {}
        self._local_sources: dict[int, Source] = {}
        self._inaccessible_storage_urls: set[str] = set()
        self._log_records: SimpleQueue[logging.LogRecord] = SimpleQueue()
        logger = logging.getLogger("lookonce")
        logger.handlers = [QueueHandler(self._log_records)]
        logger.propagate = False

    def load_model(self, config: WorkerConfig) -> None:
        """Load and warm up the model, unless that has been done.

        Raises:
            UsageError: This machine has a different build of lookonce than the driver.
        """
        if self._model is not None:
            return
        if config.code_checksum != get_code_checksum():
            raise UsageError(
                f"The worker {platform.node()} has lookonce build {get_code_checksum()}, but this machine has "
                f"{config.code_checksum}. Install the same build on every node."
            )
        warnings.filterwarnings("ignore", module="PIL")
        with self._translate_errors():
            model = deserialize_model(config.model)
            model.prepare()
            if config.has_videos:
                import lookonce.media.video_sources  # noqa: F401  # PyAV is slow to import.
        self._model = model
        self._frame_stride = config.frame_stride

    def open_batch(self, items: Sequence[WorkItem], cpu_count: int) -> list[int]:
        """Begin a batch that may use `cpu_count` CPUs. Returns the indices of the tasks that it cannot open."""
        if self._model is None:
            raise WorkerLostError("The worker was restarted.")
        self.close_batch()
        os.environ["LOOKONCE_CORES"] = str(cpu_count)
        with self._translate_errors():
            temp_directory = self._batch_resources.enter_context(tempfile.TemporaryDirectory(prefix="lookonce-"))
            self._temp_directory = Path(temp_directory)
            self._tasks = {item.task.index: item.task for item in items}
            self._local_sources = {}
            for item in items:
                if source := self._find_local_source(item):
                    self._local_sources[item.task.index] = source
        # The generator starts in `read_events`, so it also sees the sources that `write_source_chunk` adds.
        tasks = list(self._tasks.values())
        events = process_sources(self._model, tasks, self._local_sources, self._frame_stride, self._temp_directory)
        self._events = self._batch_resources.enter_context(closing(events))
        return [index for index in self._tasks if index not in self._local_sources]

    def write_source_chunk(self, task_index: int, chunk: bytes) -> None:
        """Append to a temporary copy of a source. The empty chunk completes the copy, and makes it available."""
        if self._events is None:
            raise WorkerLostError("The worker was restarted.")
        source = self._tasks[task_index].source
        suffix = Path(source.path or source.name).suffix[:_MAX_SUFFIX_LENGTH]
        path = self._temp_directory / f"{task_index}{suffix}"
        with self._translate_errors(), path.open("ab") as file:
            file.write(chunk)
        if not chunk:
            self._local_sources[task_index] = _relocate_source(source, path)

    def read_events(self) -> tuple[list[WorkerEvent], bool]:
        """Work for about a second or `CHUNK_BYTES` of output. Returns the events, and whether the batch is finished."""
        if self._events is None:
            raise WorkerLostError("The worker was restarted.")
        events: list[WorkerEvent] = []
        byte_count = 0
        deadline = time.monotonic() + _MAX_READ_SECONDS
        with self._translate_errors():
            for event in self._events:
                if isinstance(event, FramePredicted | ChunkRendered):
                    byte_count += len(event.data)
                elif isinstance(event, SourceFinished) and event.failure:
                    event = replace(event, failure=self._restore_driver_paths(event.failure))
                events.append(event)
                if byte_count > CHUNK_BYTES or time.monotonic() > deadline:
                    break
            else:
                self.close_batch()
        while not self._log_records.empty():
            events.append(WarningLogged(self._restore_driver_paths(self._log_records.get().getMessage())))
        return events, self._events is None

    def close_batch(self) -> None:
        """Stop the open batch, if there is one, and remove its temporary files."""
        self._events = None
        self._batch_resources.close()

    def _find_local_source(self, item: WorkItem) -> Source | None:
        source = item.task.source
        storage_object = source.storage_object
        if storage_object and storage_object.url not in self._inaccessible_storage_urls:
            with suppress(LookonceError):
                if storage_object.is_unchanged():
                    return source
            self._inaccessible_storage_urls.add(storage_object.url)  # A request that fails may be slow.
        elif item.file_identity:
            path = Path(item.file_identity.path)
            if FileIdentity.from_path(path) == item.file_identity:
                return _relocate_source(source, path)
        return None

    def _restore_driver_paths(self, message: str) -> str:
        """Replace this machine's paths in `message` with those that the user knows."""
        driver_paths = {}
        for index, source in self._local_sources.items():
            task = self._tasks[index]
            if source.path:
                driver_paths[str(source.path)] = str(task.source.path)
            temp_paths = _get_rendered_temp_paths(task, self._temp_directory)
            driver_paths.update(zip(map(str, temp_paths), map(str, task.rendered_paths), strict=True))
        if not driver_paths:
            return message
        pattern = "|".join(map(re.escape, sorted(driver_paths, key=len, reverse=True)))
        return re.sub(pattern, lambda match: driver_paths[match[0]], message)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Raise only errors that can be pickled, and whose messages make sense on the driver."""
        try:
            yield
        except LookonceError as error:
            error.args = tuple(self._restore_driver_paths(arg) if isinstance(arg, str) else arg for arg in error.args)
            raise
        except OSError as error:
            raise OSError(f"On the worker {platform.node()}: {error}") from None
        except Exception:
            raise RuntimeError(f"On the worker {platform.node()}:\n{traceback.format_exc()}") from None


def _generate_source_events(
    task: SourceTask, predictions: Iterable[FrameResult | SourceError], temp_directory: Path
) -> Iterator[WorkerEvent]:
    add_fingerprint = FrameFingerprinter()
    fingerprint = None
    failure = None
    temp_paths = _get_rendered_temp_paths(task, temp_directory)
    sink_class = VideoSink if task.source.is_video else ImageSink
    sinks = [sink_class(path) for path in temp_paths]
    try:
        for prediction in predictions:
            if isinstance(prediction, SourceError):
                failure = str(prediction)
                continue
            frame, result = prediction
            frame = add_fingerprint(frame)
            fingerprint = frame.fingerprint
            render = cache(partial(render_result, frame, result))
            for sink in sinks:
                sink.write(frame, result, render)
            yield FramePredicted(task.index, pack_result(replace(frame, image=None, path=task.source_path), result))
        for sink in sinks:
            sink.finish(is_complete=True)
    finally:
        for sink in sinks:
            sink.discard()
    for file_index, path in enumerate(temp_paths):
        if path.exists():
            with path.open("rb") as file:
                for chunk in read_chunks(file):
                    yield ChunkRendered(task.index, file_index, chunk)
    yield SourceFinished(task.index, fingerprint, failure)


def _get_rendered_temp_paths(task: SourceTask, temp_directory: Path) -> list[Path]:
    return [
        temp_directory / f"rendered-{task.index}-{file_index}{path.suffix}"
        for file_index, path in enumerate(task.rendered_paths)
    ]


def _relocate_source(source: Source, path: Path) -> Source:
    """Return a source that is read from `path`, with the same name and type as `source`."""
    if source.storage_object:
        return replace(source, storage_object=replace(source.storage_object, url="file://", key=str(path)))
    return replace(source, path=path)
