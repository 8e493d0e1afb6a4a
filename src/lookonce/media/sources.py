"""Expansion of paths, patterns, URLs, camera indices and in-memory images to a list of sources."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from lookonce.errors import SourceError, UsageError
from lookonce.media.images import IMAGE_SUFFIXES, ImageInput, InvalidArrayError, is_still_image, to_rgb_array
from lookonce.media.urls import get_url_suffix, is_url_like, redact_url
from lookonce.structures.frame import Frame
from lookonce.system.filesystem import expand_user_path, format_path

if TYPE_CHECKING:
    from lookonce.media.object_storage import StorageObject

type SourceInput = ImageInput | int | Iterable[ImageInput | int]
#: Only opening a "url" shows whether it is a file or a live stream.
type SourceType = Literal["image", "video", "in_memory", "remote_image", "camera", "url", "unreadable"]

VIDEO_SUFFIXES = frozenset(
    ".mp4 .m4v .mov .mkv .webm .avi .mpg .mpeg .m2v .ts .mts .m2ts .wmv .asf .flv .3gp .3g2 .ogv .mxf .vob .y4m .dv "  # noqa: SIM905
    ".h264 .264 .h265 .hevc .mjpeg .mjpg".split()
)

_MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
#: A GIF can be animated, and is then a video.
_STILL_IMAGE_SUFFIXES = IMAGE_SUFFIXES - {".gif"}
_IN_MEMORY_TYPES = (np.ndarray, Image.Image, Frame, bytes, bytearray)
_CAMERA_INDEX = re.compile("[0-9]{1,2}")
_URL_PREFIX = re.compile("[a-zA-Z][a-zA-Z0-9+]+://")
_WILDCARD = re.compile(r"[*?[]")
_DIGITS = re.compile("([0-9]+)")


@dataclass(frozen=True)
class Source:
    """One image, video, camera or stream.

    Attributes:
        source_type: How the source is read.
        name: Its name in results and messages. It contains no secret.
        path: The local file, if there is one.
        root_directory: The directory that the user named, if the file was found in one.
        value: The in-memory image, the camera index, the full URL, or the error message of an unreadable source.
        storage_object: The object, for an image or video on object storage.
    """

    source_type: SourceType
    name: str
    path: Path | None = None
    root_directory: Path | None = None
    value: ImageInput | int | None = field(default=None, repr=False)
    storage_object: StorageObject | None = None

    @property
    def is_video(self) -> bool:
        """Whether the source is a sequence of frames: a video file, a camera or a stream."""
        return self.source_type in ("video", "camera", "url")

    @property
    def is_live(self) -> bool:
        """Whether the source is known to be live. For an `http` or `ftp` URL, that is unknown until it is opened."""
        if self.source_type == "url":
            return not self.name.lower().startswith(("http", "ftp"))
        return self.source_type == "camera"


def list_sources(inputs: SourceInput | Iterable[Source]) -> Iterator[Source]:
    """Expand `inputs` lazily, in order.

    Args:
        inputs: A file, a directory, a glob pattern, a URL, a camera index, an in-memory image, or an iterable of those.

    Yields:
        The sources. The files of a directory or pattern are in natural order. An input that does not exist, or that
        matches nothing, gives one source of the type "unreadable".

    Raises:
        UsageError: An input has an unsupported type, or is an empty string.
    """
    is_single_input = isinstance(inputs, (str, PathLike, int, *_IN_MEMORY_TYPES))
    if not is_single_input and not isinstance(inputs, Iterable):
        raise _make_type_error(inputs)
    raw_inputs = cast("Iterable[object]", [inputs] if is_single_input else inputs)
    is_only_input = isinstance(raw_inputs, list | tuple) and len(raw_inputs) == 1
    ordinals_by_name: dict[str, dict[str, int]] = {}
    for index, raw_input in enumerate(raw_inputs):
        for source in _expand_input(raw_input, index, is_only_input):
            # An iterator can poll a snapshot URL forever, with a new query each time, so those are not remembered.
            is_polled = source.source_type == "remote_image" and isinstance(raw_inputs, Iterator)
            if source.source_type in ("url", "remote_image") and source is not raw_input and not is_polled:
                yield _make_name_unique(source, ordinals_by_name)
            else:
                yield source


def copy_in_memory_image(source: Source, color: str | None) -> Frame:
    """Return the image of an "in_memory" source as a frame that stays valid if the caller reuses its buffer.

    Args:
        source: The source.
        color: The channel order, which is used only if the source is an array.

    Raises:
        SourceError: This image is invalid. The message starts with the name of the source.
        UsageError: `color` is missing or invalid, which concerns every array, or a frame has no image.
    """
    image_input = cast("ImageInput", source.value)
    try:
        image = to_rgb_array(image_input, color if isinstance(image_input, np.ndarray) else None)
    except (InvalidArrayError, OSError) as error:  # Pillow raises OSError when it loads a damaged image lazily.
        raise SourceError(f"{source.name}: {error}") from error
    frame = image_input if isinstance(image_input, Frame) else Frame(source.name)
    return replace(frame, image=image.copy())


def natural_sort_key(name: object) -> tuple[list[int | str], str]:
    """Return a case-insensitive sort key that orders numbers by value, so that 2 comes before 10."""
    parts: list[Any] = _DIGITS.split(str(name).lower())
    parts[1::2] = map(int, parts[1::2])
    return parts, str(name)


def _expand_input(raw_input: object, index: int, is_only_input: bool) -> Iterable[Source]:
    if isinstance(raw_input, Source):
        return [raw_input]
    if isinstance(raw_input, _IN_MEMORY_TYPES):
        return [Source("in_memory", f"picture {index}", value=raw_input)]  # Saved results contain this name.
    if isinstance(raw_input, int) or (isinstance(raw_input, str) and _is_camera_index(raw_input)):
        return [Source("camera", f"camera {int(raw_input)}", value=int(raw_input))]
    if isinstance(raw_input, str) and _URL_PREFIX.match(raw_input):
        return _expand_url(raw_input)
    if isinstance(raw_input, str | PathLike):
        return _expand_path(os.fspath(raw_input), is_only_input)
    raise _make_type_error(raw_input)


def _is_camera_index(text: str) -> bool:
    return _CAMERA_INDEX.fullmatch(text) is not None and not Path(text).exists()


def _make_type_error(raw_input: object) -> UsageError:
    return UsageError(f"Expected a path, a URL, a camera index or an image, got {type(raw_input).__name__}.")


def _make_unreadable_source(name: str, cause: str | None) -> Source:
    return Source("unreadable", name, value=f"{name}: {cause}")


def _make_name_unique(source: Source, ordinals_by_name: dict[str, dict[str, int]]) -> Source:
    """Append `#2`, `#3` and so on to the names of URLs that differ only in their redacted parts."""
    ordinals = ordinals_by_name.setdefault(source.name, {})
    ordinal = ordinals.setdefault(str(source.value), len(ordinals) + 1)
    return source if ordinal == 1 else replace(source, name=f"{source.name}#{ordinal}")


def _expand_url(url: str) -> list[Source]:
    from lookonce.media.object_storage import is_storage_url  # fsspec is slow to import.

    if is_storage_url(url):
        return _expand_storage_url(url)
    scheme = url.partition("://")[0].lower()
    if scheme == "file":
        from urllib.request import url2pathname

        return [_make_file_source(Path(url2pathname(urlsplit(url).path)))]
    is_image = scheme in ("http", "https") and get_url_suffix(url) in _STILL_IMAGE_SUFFIXES
    return [Source("remote_image" if is_image else "url", redact_url(url), value=url)]


def _expand_storage_url(url: str) -> list[Source]:
    from lookonce.media.object_storage import list_storage_objects, redact_storage_url

    try:
        storage_objects, is_single_object = list_storage_objects(url)
    except SourceError as error:
        return [_make_unreadable_source(redact_storage_url(url), str(error))]
    sources = []
    for storage_object in sorted(storage_objects, key=_get_storage_sort_key):
        suffix = Path(storage_object.key).suffix.lower()
        is_hidden = "/." in f"/{storage_object.relative_path}"
        if is_single_object or (suffix in _MEDIA_SUFFIXES and not is_hidden):
            source_type: SourceType = "image" if suffix in _STILL_IMAGE_SUFFIXES else "video"
            sources.append(Source(source_type, storage_object.name, storage_object=storage_object))
    return sources or [_make_unreadable_source(redact_storage_url(url), "it contains no images or videos")]


def _get_storage_sort_key(storage_object: StorageObject) -> list[tuple[list[int | str], str]]:
    return [natural_sort_key(part) for part in storage_object.relative_path.split("/")]


def _expand_path(raw_path: str, is_only_input: bool) -> list[Source]:
    if not raw_path:
        raise UsageError("The source is an empty string.")
    path = expand_user_path(raw_path)
    if path.is_dir():
        sources = [_set_root_directory(source, path, is_only_input) for source in _walk_directory(path, set())]
        return sources or [_make_unreadable_source(format_path(path), "this directory contains no images or videos")]
    if path.exists():
        return [_make_file_source(path)]
    if is_url_like(raw_path):
        cause = "there is no such file. A URL must be a string that starts with SCHEME://."
        return [_make_unreadable_source(redact_url(raw_path), cause)]
    if _WILDCARD.search(raw_path):
        sources = list(_expand_pattern(str(path)))
        return sources or [_make_unreadable_source(format_path(path), "no image or video matches this pattern")]
    return [_make_unreadable_source(format_path(path), "there is no such file or directory")]


def _expand_pattern(pattern: str) -> Iterator[Source]:
    matches = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207
    for path in sorted(matches, key=natural_sort_key):
        if not path.is_dir():
            if path.suffix.lower() in _MEDIA_SUFFIXES:
                yield _make_file_source(path)
        elif "**" not in pattern:  # A recursive pattern has matched the files of the directory already.
            yield from _walk_directory(path, set())


def _walk_directory(directory: Path, ancestors: set[Path]) -> Iterator[Source]:
    resolved_directory = directory.resolve()
    if resolved_directory in ancestors:  # A symbolic link forms a cycle.
        return
    try:
        paths = sorted(directory.iterdir(), key=lambda path: natural_sort_key(path.name))
    except OSError as error:
        yield _make_unreadable_source(format_path(directory), error.strerror)
        return
    for path in paths:
        if path.name.startswith("."):  # For example the ._photo.jpg that macOS writes, which is not an image.
            continue
        if path.is_dir():
            yield from _walk_directory(path, ancestors | {resolved_directory})
        elif path.suffix.lower() in _MEDIA_SUFFIXES:
            yield _make_file_source(path)


def _make_file_source(path: Path) -> Source:
    suffix = path.suffix.lower()
    # A pipe can be read only once, so its content cannot be inspected.
    if suffix in VIDEO_SUFFIXES or (path.exists() and not path.is_file()):
        return Source("video", format_path(path), path)
    is_image = suffix in _STILL_IMAGE_SUFFIXES or is_still_image(path)
    return Source("image" if is_image else "video", format_path(path), path)


def _set_root_directory(source: Source, directory: Path, is_only_input: bool) -> Source:
    """Among several inputs, names keep their directory, so that a/1.jpg and b/1.jpg stay distinct."""
    name = format_path(source.path.relative_to(directory)) if is_only_input and source.path else source.name
    return Source(source.source_type, name, source.path, directory, source.value)
