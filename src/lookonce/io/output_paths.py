"""Validation of output paths, and the choice of a sink for each. No output may overwrite a source."""

import os
import re
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TextIO

from lookonce.errors import UsageError
from lookonce.io.coco import CocoWriter
from lookonce.io.csv import CsvWriter
from lookonce.io.jsonl import JsonlWriter
from lookonce.io.mot import SINGLE_SEQUENCE_MESSAGE, MotWriter
from lookonce.io.sinks import (
    IMAGE_FORMATS,
    VIDEO_FORMATS,
    DirectorySink,
    ImageSink,
    ParquetSink,
    Sink,
    TextSink,
    TextWriter,
    VideoSink,
    make_single_image_error,
    make_single_video_error,
)
from lookonce.media.sources import Source
from lookonce.structures.frame import Frame
from lookonce.system.filesystem import expand_user_path, get_file_id, relativize_to_common_directory

type OutputPath = str | PathLike[str]
type SinkFactory = Callable[[], Sink]

_TEXT_WRITERS: dict[str, Callable[[TextIO], TextWriter]] = {
    ".jsonl": JsonlWriter,
    ".csv": CsvWriter,
    ".json": CocoWriter,
    ".txt": MotWriter,
}
#: The formats that store results and no images.
DATA_SUFFIXES = (*_TEXT_WRITERS, ".parquet")
#: A scheme has at least two characters, so that a Windows drive letter is not one.
_URL_SCHEME_PATTERN = re.compile(r"[a-zA-Z][a-zA-Z0-9+]+://")
#: File systems limit a name to 255 bytes, and a suffix is appended.
_MAX_NAME_BYTES = 250


def plan_outputs(
    outputs: Sequence[OutputPath], sources: Sequence[Source], protected_paths: Iterable[Path] = ()
) -> list[SinkFactory]:
    """Validate `outputs` and return a function that opens the sink of each. Nothing is written.

    Args:
        outputs: File and directory paths. A file's suffix selects its format.
        sources: The sources of the run, as far as they are known in advance.
        protected_paths: Files other than `sources` that must not be overwritten.

    Raises:
        UsageError: An output has an unknown format, does not suit the sources, is repeated, or is an input.
    """
    readable_sources = [source for source in sources if source.source_type != "unreadable"]
    source_paths = [source.path for source in readable_sources if source.path]
    reservations = _PathReservations([*source_paths, *protected_paths])

    sink_factories: list[SinkFactory] = []
    for output in outputs:
        raw_path = os.fspath(output)
        if raw_path in ("", "-"):
            raise UsageError(f"An output needs a name, such as results.jsonl, got {raw_path!r}.")
        if scheme := _URL_SCHEME_PATTERN.match(raw_path):
            raise UsageError(f"Outputs are written to a disk, not to {scheme[0]}. Copy them there afterwards.")
        if is_directory_output(raw_path):
            sink_factories.append(_plan_directory(expand_user_path(raw_path), readable_sources, reservations))
        else:
            sink_factories.append(_plan_file(raw_path, readable_sources))
            reservations.reserve(expand_user_path(raw_path))
    return sink_factories


def check_output_path(path: Path, input_file_ids: Container[object]) -> None:
    """Raise a `UsageError` unless a file can be written at `path`.

    Args:
        path: The output path.
        input_file_ids: The `get_file_id` of each file that must not be overwritten.
    """
    if path.exists():
        if get_file_id(path) in input_file_ids:
            raise make_overwrite_error(path)
        if not path.is_file():
            raise UsageError(f"{path} already exists and is not a regular file.")
    for parent in path.parents:
        if parent.is_file():
            raise UsageError(f"{parent} is a file, not a directory.")


def is_directory_output(output: OutputPath) -> bool:
    """Return whether `output` ends with a separator, is an existing directory, or has no suffix."""
    path = expand_user_path(output)
    return os.fspath(output).endswith(("/", os.sep)) or path.is_dir() or not path.suffix


def is_rendered_output(output: OutputPath) -> bool:
    """Return whether `output` stores annotated images or video."""
    return is_directory_output(output) or Path(output).suffix.lower() not in DATA_SUFFIXES


def get_rendered_paths(outputs: Sequence[OutputPath], sources: Sequence[Source]) -> list[list[Path]]:
    """Return the paths of each source's annotated copies. Only files and storage objects have any."""
    paths_by_source: list[list[Path]] = [[] for _ in sources]
    for output in filter(is_rendered_output, outputs):
        output_path = expand_user_path(output)
        layout = _compute_directory_layout(output_path, sources) if is_directory_output(output) else None
        for source, rendered_paths in zip(sources, paths_by_source, strict=True):
            if source.path or source.storage_object:
                rendered_paths.append(layout[str(source.path or source.name)] if layout else output_path)
    return paths_by_source


def make_overwrite_error(path: Path | str) -> UsageError:
    """Return the error for an output that would replace the source `path`."""
    return UsageError(f"{path} is one of the sources, and lookonce never overwrites those. Use another output path.")


class _PathReservations:
    """The files that a run will write, each of which must be distinct from the others and from `input_paths`."""

    def __init__(self, input_paths: Iterable[Path]) -> None:
        self._input_file_ids = {get_file_id(path) for path in input_paths}
        self._reserved_paths: set[Path] = set()

    def reserve(self, path: Path) -> None:
        check_output_path(path, self._input_file_ids)
        resolved_path = path.resolve()
        if resolved_path in self._reserved_paths:
            raise UsageError(f"{path} would be written twice.")
        self._reserved_paths.add(resolved_path)


def _plan_file(raw_path: str, sources: Sequence[Source]) -> SinkFactory:
    path = expand_user_path(raw_path)
    suffix = path.suffix.lower()
    video_count = sum(source.is_video for source in sources)
    image_count = len(sources) - video_count

    if suffix == ".txt" and video_count and len(sources) > 1:
        raise UsageError(SINGLE_SEQUENCE_MESSAGE)
    if suffix == ".csv" and video_count and image_count:
        return partial(TextSink, path, partial(CsvWriter, has_mixed_sources=True))
    if suffix in _TEXT_WRITERS:
        return partial(TextSink, path, _TEXT_WRITERS[suffix])
    if suffix == ".parquet":
        from lookonce.io.parquet import ParquetWriter  # pyarrow is optional, and slow to import.

        return partial(ParquetSink, path, ParquetWriter)
    if suffix in IMAGE_FORMATS:
        if video_count or image_count > 1:
            raise make_single_image_error(path)
        return partial(ImageSink, path)
    if suffix in VIDEO_FORMATS:
        if image_count or video_count > 1:
            raise make_single_video_error(path)
        return partial(VideoSink, path)
    supported_suffixes = ", ".join([*DATA_SUFFIXES, *IMAGE_FORMATS, *VIDEO_FORMATS])
    raise UsageError(
        f"lookonce does not write {suffix} files. It writes {supported_suffixes}, or a directory ({raw_path}{os.sep})."
    )


def _plan_directory(directory: Path, sources: Sequence[Source], reservations: _PathReservations) -> SinkFactory:
    if directory.exists() and not directory.is_dir():
        raise UsageError(f"{directory} is a file, not a directory.")
    layout = _compute_directory_layout(directory, sources)
    for path in layout.values():
        reservations.reserve(path)

    def get_output_path(frame: Frame) -> Path:
        output_path = layout.get(frame.path or frame.source)
        if output_path is None:
            output_path = _make_unplanned_path(directory, frame)
            reservations.reserve(output_path)
        return output_path

    return partial(DirectorySink, get_output_path)


def _compute_directory_layout(directory: Path, sources: Sequence[Source]) -> dict[str, Path]:
    """Map each file's path, or storage object's name, to an output path that mirrors the tree of `sources`."""
    files = [(source.path, source) for source in sources if source.path]
    relative_paths = relativize_to_common_directory(
        [(path, source.root_directory or path.parent) for path, source in files]
    )
    layout = {
        str(path): _ensure_writable_suffix(directory / relative_path, is_video=source.is_video)
        for (path, source), relative_path in zip(files, relative_paths, strict=True)
    }

    storage_objects = [(source.storage_object, source) for source in sources if source.storage_object]
    root_prefixes = [stored.name.removesuffix(stored.relative_path) for stored, _ in storage_objects]
    common_prefix = os.path.commonprefix(root_prefixes).rpartition("/")[0]  # noqa: RUF071
    for stored, source in storage_objects:
        # An object key can contain any characters, and must not escape `directory`.
        key_parts = re.split(r"[/\\:]", stored.name.removeprefix(common_prefix))
        output_path = directory.joinpath(*(part.replace("..", "__") for part in key_parts))
        layout[source.name] = _ensure_writable_suffix(output_path, is_video=source.is_video)
    return layout


def _make_unplanned_path(directory: Path, frame: Frame) -> Path:
    """Return a path inside `directory` for a camera, a URL, or a file that was not known in advance."""
    if frame.path:
        source_path = Path(frame.source)
        parts = [part for part in source_path.parts if part not in ("..", source_path.anchor)]
    else:
        parts = [re.sub(r"[^\w.-]+", "-", frame.source).strip(".-") or "frame"]
    output_path = _ensure_writable_suffix(directory.joinpath(*parts), is_video=frame.time is not None)
    if frame.path and output_path.exists() and get_file_id(output_path) == get_file_id(frame.path):
        raise make_overwrite_error(output_path)
    return output_path


def _ensure_writable_suffix(path: Path, *, is_video: bool) -> Path:
    """Append a default suffix to one that cannot be written, so that a.heic and a.jpg get different names."""
    writable_suffixes = VIDEO_FORMATS if is_video else IMAGE_FORMATS
    if path.suffix.lower() in writable_suffixes:
        return path
    default_suffix = ".mp4" if is_video else ".jpg"
    truncated_name = os.fsdecode(os.fsencode(path.name)[-_MAX_NAME_BYTES:])
    return path.with_name(truncated_name + default_suffix)
