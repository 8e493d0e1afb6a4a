"""The frames of a stream, and the export of their results. Unless stated otherwise, methods run in a worker thread."""

import math
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from time import monotonic
from typing import IO, NamedTuple

from lookonce.inference.stream import Stream
from lookonce.inference.watch import watch
from lookonce.io.fingerprint import compute_fingerprint
from lookonce.io.jsonl import decode_result_line
from lookonce.io.output_paths import is_rendered_output
from lookonce.io.result_iterator import FrameResult
from lookonce.io.writers import OutputWriter
from lookonce.media.images import to_rgb_array
from lookonce.media.sources import Source
from lookonce.models.model import Model
from lookonce.server.images import decode_uploaded_image, encode_preview
from lookonce.server.streaming.uploads import Upload
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame

#: A recording stops growing at this size: about twenty minutes of a face mesh, or hours of boxes.
_MAX_RECORDING_BYTES = 1_000_000_000
#: The longer side of a preview, in pixels.
_IMAGE_PREVIEW_SIZE = 2560
_VIDEO_PREVIEW_SIZE = 1280


class FrameSource(ABC):
    """The frames of one connection, and the `Stream` that tracks objects across them.

    Attributes:
        current_frame: The most recently read frame.
    """

    def __init__(self) -> None:
        self.current_frame: Frame | None = None
        self._last_result: FrameResult | None = None
        self._stream: Stream | None = None

    @abstractmethod
    def read_next_frame(self) -> bool:
        """Set `current_frame` to the next frame. Return False, and change nothing, if there is none."""

    @abstractmethod
    def _iterate_export_results(self, model: Model, output_path: Path) -> Generator[FrameResult]:
        """Yield the results that belong in `output_path`."""

    def predict_frame(self, model: Model, frame: Frame) -> Found:
        """Run `model` on `frame`. Track ids continue from the previous frame if the model's options allow it."""
        if frame.time is None:
            result = model(frame)
        else:
            if self._stream is None or not self._stream.set_model(model):
                self._reset_tracking()
                self._stream = Stream(model)
            result = self._stream(frame)
        self._last_result = (frame, result)
        return result

    def export_results(self, model: Model, output_path: Path) -> Generator[int]:
        """Write results to `output_path`, and yield the frame count after each frame.

        A truncated video raises a `SourceError`, and still leaves a file with its readable frames.
        """
        results = self._iterate_export_results(model, output_path)
        with OutputWriter([output_path], []) as writer, closing(results):
            for frame_count, (frame, result) in enumerate(results, start=1):
                writer.write(frame, result)
                yield frame_count

    def _reset_tracking(self) -> None:
        self._stream = None


class _PendingFrame(NamedTuple):
    message_index: int
    time: float
    content: bytes


class ClientFrameSource(FrameSource):
    """Frames that the client sends. The client does not wait for results, so only the newest frame is kept.

    Args:
        name: The `source` of the results.
        record: Whether to keep the result lines for export.

    Attributes:
        frame_index: The index of the last frame that was taken for decoding.
        recorded_count: The number of recorded result lines.
    """

    def __init__(self, name: str, *, record: bool) -> None:
        super().__init__()
        self.frame_index = -1
        self.recorded_count = 0
        self._name = name
        self._start_time = monotonic()
        self._pending_frames: deque[_PendingFrame] = deque(maxlen=1)
        self._received_count = 0
        self._dropped_count = 0
        self._last_time = -math.inf
        self._recording: IO[bytes] | None = TemporaryFile() if record else None  # noqa: SIM115

    def push_frame(self, content: bytes, time: float | None) -> None:
        """Replace the pending frame, from the event loop. `time` is in seconds, and defaults to the arrival time."""
        if time is None:
            time = round(monotonic() - self._start_time, 6)
        self._pending_frames.append(_PendingFrame(self._received_count, time, content))
        self._received_count += 1

    def read_next_frame(self) -> bool:
        if not self._pending_frames:
            return False
        index, time, content = self._pending_frames.pop()
        # If decoding fails, the count carries over to the next result.
        self._dropped_count += index - self.frame_index - 1
        self.frame_index = index
        image = decode_uploaded_image(content, f"frame {index}")
        if time < self._last_time:
            self._reset_tracking()
        self.current_frame = Frame(self._name, index, time, image, live=True, dropped=self._dropped_count)
        self._dropped_count = 0
        self._last_time = time
        return True

    def record_line(self, result_line: str) -> None:
        """Append a result line to the recording, if there is one and it is not full."""
        if self._recording and self._recording.tell() < _MAX_RECORDING_BYTES:
            self._recording.write(result_line.encode() + b"\n")
            self.recorded_count += 1

    def _reset_tracking(self) -> None:
        """Also clear the recording, in which one track id must not refer to two objects."""
        super()._reset_tracking()
        self.recorded_count = 0
        if self._recording:
            self._recording.seek(0)
            self._recording.truncate()

    def _iterate_export_results(self, model: Model, output_path: Path) -> Generator[FrameResult]:
        """Yield the last frame for a rendered output, and otherwise the recording, which has no images."""
        if is_rendered_output(output_path):
            if self._last_result:
                yield self._last_result
        elif self._recording:
            try:
                self._recording.seek(0)
                for line in self._recording:
                    yield decode_result_line(line.decode())
            finally:
                self._recording.seek(0, os.SEEK_END)


class UploadFrameSource(FrameSource):
    """An uploaded image, or every frame of an uploaded video. Each frame is read when the client requests it."""

    def __init__(self, upload: Upload) -> None:
        super().__init__()
        self.upload = upload
        self._frames = upload.iterate_frames()

    def read_next_frame(self) -> bool:
        frame = next(self._frames, None)
        if frame is None:
            return False
        self.current_frame = frame
        return True

    def read_next_preview(self) -> bytes | None:
        """Read the next frame, and return it as a JPEG. Return None at the end."""
        if not self.read_next_frame() or self.current_frame is None:
            return None
        max_size = _VIDEO_PREVIEW_SIZE if self.upload.is_video else _IMAGE_PREVIEW_SIZE
        return encode_preview(to_rgb_array(self.current_frame), max_size)

    def _iterate_export_results(self, model: Model, output_path: Path) -> Generator[FrameResult]:
        """Process the file from its start, as `lookonce find` does, regardless of the playback position."""
        upload = self.upload
        fingerprint = compute_fingerprint(upload.path)
        is_rendered = is_rendered_output(output_path)
        results: Iterator[FrameResult]
        if upload.is_video:
            results = watch([Source("video", upload.name, upload.path)], model)
        else:
            results = ((frame, model(frame)) for frame in upload.iterate_frames())
        with upload.hide_temp_path():
            for frame, result in results:
                # A rendered video copies its audio from the path. Saved results must not refer to a temporary file.
                if not is_rendered:
                    frame = replace(frame, path=None, fingerprint=fingerprint)
                yield frame, result
