"""The events that a worker sends to the driver. The events of one source are consecutive and in order."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class FramePredicted:
    """The result of one image or video frame."""

    task_index: int
    #: As returned by `pack_result`.
    data: bytes


@dataclass(frozen=True, slots=True)
class ChunkRendered:
    """The next bytes of the file for `SourceTask.rendered_paths[file_index]`."""

    task_index: int
    file_index: int
    data: bytes


@dataclass(frozen=True, slots=True)
class SourceFinished:
    """The last event of a source that the worker read."""

    task_index: int
    fingerprint: str | None
    #: The error message, if the source could not be read to its end.
    failure: str | None


@dataclass(frozen=True, slots=True)
class SourceUnavailable:
    """The only event of a source that the worker cannot open. The driver reads that source itself."""

    task_index: int


@dataclass(frozen=True, slots=True)
class WarningLogged:
    """A message from the worker's `lookonce` logger."""

    message: str


type WorkerEvent = FramePredicted | ChunkRendered | SourceFinished | SourceUnavailable | WarningLogged
