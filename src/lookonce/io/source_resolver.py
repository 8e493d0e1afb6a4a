"""Locating the files that saved results were computed from, and verifying their fingerprints."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from pathlib import Path

from lookonce.errors import SourceError, UsageError
from lookonce.io.fingerprint import compute_fingerprint
from lookonce.media.sources import VIDEO_SUFFIXES, Source, list_sources
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.system.filesystem import expand_user_path

#: How `format_path` writes a byte that is not UTF-8.
_ESCAPED_BYTE_PATTERN = re.compile(r"\\x([89a-f][0-9a-f])")
#: Python's "surrogateescape" handler represents such a byte as this code point plus its value.
_SURROGATE_ESCAPE_BASE = 0xDC00


class SourceChangedError(SourceError):
    """A source differs from the file that the results describe, so anything rendered from it is discarded."""

    def __init__(self, path: Path | None, reason: str) -> None:
        super().__init__(
            f"{path} has changed since these results were saved, or is another file: {reason}. "
            "Pass the original with --source, or run `lookonce find` again."
        )
        self.path = path


def is_from_mot(frame: Frame, result: Found) -> bool:
    """Return whether a result was read from MOT text, which stores neither timestamps nor the frame count."""
    has_video_source = result.width and Path(frame.source).suffix.lower() in VIDEO_SUFFIXES
    return frame.time is not None and result.model is None and frame.fingerprint is None and not has_video_source


class SourceResolver:
    """Maps saved frames to their source files, and caches each lookup.

    Args:
        results_path: The results file. Sources are searched relative to the working directory and to its ancestors.
        source_override: A file or directory that is searched instead.

    Raises:
        SourceError: `source_override` does not exist.
    """

    def __init__(self, results_path: Path | None = None, source_override: str | PathLike[str] | None = None) -> None:
        self._results_ancestors = list(results_path.absolute().parents) if results_path else []
        self._override_path = None if source_override is None else expand_user_path(source_override)
        if self._override_path and not self._override_path.exists():
            raise SourceError(f"{self._override_path}: there is no such file or directory")
        self._cache: dict[object, Source | SourceError] = {}

    def resolve_source(self, frame: Frame, result: Found) -> Source:
        """Return the image or video file that contains `frame`.

        Raises:
            SourceError: The file cannot be found, or has changed.
            UsageError: `source_override` is one file for several sources, or an image for a video.
        """
        override_path = self._override_path
        # The override takes precedence over any images that are next to a MOT file.
        overrides_mot = override_path is not None and is_from_mot(frame, result)
        if overrides_mot and self._override_images:
            if frame.index >= len(self._override_images):
                raise SourceChangedError(override_path, f"it has only {len(self._override_images):,} images")
            return self._override_images[frame.index]

        cache_key = (frame.source, overrides_mot or frame.path, frame.fingerprint)
        if cache_key not in self._cache:
            if self._cache and override_path and override_path.is_file():
                raise UsageError(
                    f"These results describe several files, so --source must be their directory, got {override_path}."
                )
            self._cache[cache_key] = self._find_source(frame)
        source = self._cache[cache_key]
        if isinstance(source, SourceError):
            raise source
        if frame.index and not source.is_video and source.path == override_path:
            raise UsageError(f"These results describe a video, but --source {override_path} is a single image.")
        return source

    @cached_property
    def _override_images(self) -> list[Source]:
        if not self._override_path or not self._override_path.is_dir():
            return []
        return [source for source in list_sources(self._override_path) if source.source_type == "image"]

    def _find_source(self, frame: Frame) -> Source | SourceError:
        if frame.live and not self._override_path:
            return SourceError(f"{frame.source} was live, so its frames are not available. `find -o` can record them.")
        candidate_paths = dict.fromkeys(self._iterate_candidate_paths(frame))
        existing_paths = [path for path in candidate_paths if os.path.isfile(path)]  # noqa: PTH113
        for path in existing_paths:
            if frame.fingerprint is None or frame.fingerprint == compute_fingerprint(path):
                return _create_source(frame, path)
        if existing_paths:
            return SourceChangedError(existing_paths[0], "its content differs")
        saved_name = frame.path or frame.source
        if self._override_path:
            return SourceError(f"{saved_name} is not in {self._override_path}")
        return SourceError(f"The source {saved_name} cannot be found. Pass its file or directory with --source.")

    def _iterate_candidate_paths(self, frame: Frame) -> Iterator[Path]:
        if self._override_path and not self._override_path.is_dir():
            yield self._override_path
            return
        saved_path = _unescape_path(frame.path or frame.source)
        first_part_index = 1 if saved_path.anchor else 0
        # For a/b/c.jpg these are a/b/c.jpg, b/c.jpg and c.jpg.
        subpaths = [Path(*saved_path.parts[start:]) for start in range(first_part_index, len(saved_path.parts))]
        if self._override_path:
            yield from (self._override_path / subpath for subpath in subpaths)
            return
        # A saved path is relative to where the command ran, which is usually here or an ancestor of the results file.
        yield from (directory / saved_path for directory in (Path(), *self._results_ancestors))
        if frame.fingerprint:  # A wrong guess will be detected.
            for directory in (*self._results_ancestors[:1], Path()):
                yield from (directory / subpath for subpath in subpaths)


def _unescape_path(saved_path: str) -> Path:
    return Path(_ESCAPED_BYTE_PATTERN.sub(lambda match: chr(_SURROGATE_ESCAPE_BASE + int(match[1], 16)), saved_path))


def _create_source(frame: Frame, path: Path) -> Source:
    """Return the source for `path`, with the root directory that `frame.source` is relative to, if there is one."""
    source_type = next(list_sources(path.absolute())).source_type
    source_name = Path(frame.source)
    depth = len(source_name.parts)
    is_in_directory = frame.path and not source_name.anchor and path.parts[-depth:] == source_name.parts
    return Source(source_type, frame.source, path, path.parents[depth - 1] if is_in_directory else None)
