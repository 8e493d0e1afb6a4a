"""Destinations for results. Each writes to a temporary file, which replaces the output only when it is readable."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Protocol, TextIO

from PIL import Image

from lookonce.errors import UsageError
from lookonce.geometry.arrays import ImageArray
from lookonce.io.fingerprint import FrameFingerprinter
from lookonce.media.images import encode_jpeg
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.system.filesystem import make_temp_path, replace_file, save_pil_image

if TYPE_CHECKING:
    from lookonce.io.parquet import ParquetWriter
    from lookonce.media.video_writer import VideoWriter

#: Pillow's format name and save options, by suffix.
IMAGE_FORMATS: dict[str, tuple[str, dict[str, int]]] = {
    ".jpg": ("JPEG", {"quality": 92}),
    ".jpeg": ("JPEG", {"quality": 92}),
    ".png": ("PNG", {"compress_level": 1}),
    ".webp": ("WEBP", {"quality": 90, "method": 2}),
    ".avif": ("AVIF", {"quality": 80, "speed": 9}),
    ".tif": ("TIFF", {}),
    ".tiff": ("TIFF", {}),
    ".bmp": ("BMP", {}),
}
#: FFmpeg's container name, by suffix.
VIDEO_FORMATS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}

#: Returns the annotated image of the current frame. Sinks that store no images never call it.
type RenderCallback = Callable[[], ImageArray]

logger = logging.getLogger("lookonce")


class Sink(Protocol):
    """One output of a run.

    Attributes:
        partial_path: The file that an interrupted run wrote in order to preserve an existing output, if any.
    """

    partial_path: Path | None

    def write(self, frame: Frame, result: Found, render: RenderCallback) -> None:
        """Append one frame."""

    def finish(self, *, is_complete: bool) -> None:
        """Commit what was written. If `is_complete` is False, an existing output is not replaced."""

    def discard(self) -> None:
        """Delete whatever has not been committed."""


class TextWriter(Protocol):
    """The serializer of one text format."""

    def write(self, frame: Frame, result: Found, /) -> None: ...

    def finish(self) -> None: ...


class FileSink(ABC):
    """A `Sink` for a single file.

    Attributes:
        path: The output path.
        temp_path: The file that is written until `finish`.

    Raises:
        OSError: `path` is not writable. This is detected on construction, before any work is done.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.partial_path: Path | None = None
        self._frame_count = 0
        try:
            self.temp_path = make_temp_path(path)
            self.temp_path.touch()
        except OSError as error:  # Its message names the temporary file, which means nothing to the user.
            raise OSError(error.errno, error.strerror, str(path)) from error

    def write(self, frame: Frame, result: Found, render: RenderCallback) -> None:
        self._write_frame(frame, result, render)
        self._frame_count += 1

    def finish(self, *, is_complete: bool) -> None:
        if not self._frame_count:  # A run that read nothing must not replace an existing output.
            self.discard()
            return
        self._close(flush=True)
        if not is_complete and self.path.exists():
            self.partial_path = _find_unused_partial_path(self.path)
            logger.warning("%s is unchanged. The output of this incomplete run is in %s.", self.path, self.partial_path)
        replace_file(self.temp_path, self.partial_path or self.path)

    def discard(self) -> None:
        if self.temp_path.exists():
            with suppress(OSError):  # For example, the full disk that caused the discard.
                self._close(flush=False)
            self.temp_path.unlink()

    @abstractmethod
    def _write_frame(self, frame: Frame, result: Found, render: RenderCallback) -> None: ...

    @abstractmethod
    def _close(self, *, flush: bool) -> None:
        """Close the temporary file. With `flush`, first write whatever makes it valid."""


class TextSink(FileSink):
    """A UTF-8 text file in the format of the writer that `create_writer` returns."""

    def __init__(self, path: Path, create_writer: Callable[[TextIO], TextWriter]) -> None:
        super().__init__(path)
        self._file = self.temp_path.open("w", encoding="utf-8", newline="")
        self.writer = create_writer(self._file)

    def _write_frame(self, frame: Frame, result: Found, render: RenderCallback) -> None:
        self.writer.write(frame, result)

    def _close(self, *, flush: bool) -> None:
        if flush:
            self.writer.finish()
        self._file.close()


class ParquetSink(FileSink):
    """A Parquet file. The caller passes `create_writer`, so that a missing pyarrow fails before any file is opened."""

    def __init__(self, path: Path, create_writer: Callable[[BinaryIO], ParquetWriter]) -> None:
        super().__init__(path)
        self._file = self.temp_path.open("wb")
        self._writer = create_writer(self._file)
        self._add_fingerprint = FrameFingerprinter()

    def _write_frame(self, frame: Frame, result: Found, render: RenderCallback) -> None:
        self._writer.write(self._add_fingerprint(frame), result)

    def _close(self, *, flush: bool) -> None:
        if self._file.closed:  # A previous call failed, for example on a full disk.
            return
        with self._file, closing(self._writer):
            if flush:
                self._writer.flush()


class ImageSink(FileSink):
    """The annotated copy of one image."""

    def _write_frame(self, frame: Frame, result: Found, render: RenderCallback) -> None:
        if self._frame_count:
            raise make_single_image_error(self.path)
        write_image_file(render(), self.temp_path, self.path)

    def _close(self, *, flush: bool) -> None:
        """Do nothing, since `_write_frame` writes and closes the file."""


class VideoSink(FileSink):
    """The annotated copy of one video."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._writer: VideoWriter | None = None
        self._source_name: str | None = None

    def _write_frame(self, frame: Frame, result: Found, render: RenderCallback) -> None:
        from lookonce.media.video_writer import VideoWriter  # PyAV is slow to import.

        if frame.time is None or self._source_name not in (None, frame.source):
            raise make_single_video_error(self.path)
        if self._writer is None:
            container_format = VIDEO_FORMATS[self.path.suffix.lower()]
            self._writer = VideoWriter(self.temp_path, container_format, frame, result.width, result.height)
        self._writer.write_frame(render(), frame)
        self._source_name = frame.source

    def _close(self, *, flush: bool) -> None:
        if self._writer is None:
            return
        if flush:
            self._writer.finish()
        else:
            self._writer.close()


class DirectorySink:
    """A `Sink` that writes an annotated copy of each image and video to the path that `get_output_path` returns."""

    def __init__(self, get_output_path: Callable[[Frame], Path]) -> None:
        self.partial_path: Path | None = None
        self._get_output_path = get_output_path
        self._video_sink: VideoSink | None = None
        self._previous_frame: Frame | None = None

    def write(self, frame: Frame, result: Found, render: RenderCallback) -> None:
        if not self._continues_video(frame):
            self.finish(is_complete=True)
            if frame.time is not None:
                self._video_sink = VideoSink(self._get_output_path(frame))
        self._previous_frame = frame
        if self._video_sink:
            self._video_sink.write(frame, result, render)
            return
        image_sink = ImageSink(self._get_output_path(frame))
        try:
            image_sink.write(frame, result, render)
        finally:
            image_sink.finish(is_complete=True)

    def finish(self, *, is_complete: bool) -> None:
        if self._video_sink:
            self._video_sink.finish(is_complete=is_complete)
            self.partial_path = self._video_sink.partial_path
            self._video_sink = None

    def discard(self) -> None:
        if self._video_sink:
            self._video_sink.discard()

    def _continues_video(self, frame: Frame) -> bool:
        previous_frame = self._previous_frame
        if self._video_sink is None or previous_frame is None:
            return False
        return previous_frame.source == frame.source and previous_frame.index < frame.index


def write_image_file(image: ImageArray, temp_path: Path, output_path: Path) -> None:
    """Write a (height, width, 3) uint8 RGB `image` to `temp_path`, in the format of the suffix of `output_path`.

    Raises:
        UsageError: The format cannot store an image of this size.
    """
    image_format, save_options = IMAGE_FORMATS[output_path.suffix.lower()]
    try:
        if image_format == "JPEG":
            temp_path.write_bytes(encode_jpeg(image, **save_options))
        else:
            save_pil_image(Image.fromarray(image), temp_path, image_format, **save_options)
    except ValueError as error:  # WebP is limited to 16,383 pixels on each side.
        raise UsageError(f"{output_path} cannot hold this image ({error}). Use .png.") from error


def make_single_image_error(path: Path) -> UsageError:
    """Return the error for sending several images or a video to the image file `path`."""
    return UsageError(
        f"{path} holds one image. For several images or a video, use a directory (-o out{os.sep}) or an .mp4."
    )


def make_single_video_error(path: Path) -> UsageError:
    """Return the error for sending images or several videos to the video file `path`."""
    return UsageError(f"{path} holds one video. For images or several videos, use a directory (-o out{os.sep}).")


def _find_unused_partial_path(path: Path) -> Path:
    candidates = (path.with_stem(f"{path.stem}.partial{number or ''}") for number in count())
    return next(candidate for candidate in candidates if not candidate.exists())
