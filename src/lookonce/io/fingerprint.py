"""A cheap checksum of a file's contents. Saved results store it, so the algorithm must never change."""

import zlib
from dataclasses import replace
from pathlib import Path

from lookonce.structures.frame import Frame

_MAX_CHUNK_COUNT = 64
_CHUNK_BYTES = 2**20
#: The fingerprint of a file of up to this size covers every byte.
MAX_FULLY_HASHED_BYTES = _MAX_CHUNK_COUNT * _CHUNK_BYTES


def compute_fingerprint(path: Path) -> str | None:
    """Return the size and CRC-32 of a file, as "SIZE-CRC".

    For a file of over 64 MiB, the CRC covers 64 chunks of 1 MiB, evenly spaced from its start to its end.

    Returns:
        The fingerprint, or None for a missing file or for a pipe, which can be read only once.
    """
    if not path.is_file():
        return None
    size = path.stat().st_size
    chunk_count = min(_MAX_CHUNK_COUNT, size // _CHUNK_BYTES + 1)
    checksum = 0
    with path.open("rb") as file:
        for index in range(chunk_count):
            contiguous_offset = index * _CHUNK_BYTES
            spaced_offset = index * (size - _CHUNK_BYTES) // (_MAX_CHUNK_COUNT - 1)
            file.seek(max(contiguous_offset, spaced_offset))
            checksum = zlib.crc32(file.read(_CHUNK_BYTES), checksum)
    return f"{size}-{checksum:08x}"


class FrameFingerprinter:
    """Adds the fingerprint of its file to each frame that has just been decoded. A video is hashed only once."""

    def __init__(self) -> None:
        self._last_path: str | None = None
        self._last_index = 0
        self._fingerprint: str | None = None

    def __call__(self, frame: Frame) -> Frame:
        """Return a copy of `frame` with a fingerprint, or `frame` itself if it has one or was not read from a file."""
        if not frame.path or frame.raw_image is None or frame.fingerprint is not None:
            return frame
        continues_video = frame.path == self._last_path and frame.index > self._last_index
        if not continues_video:
            self._fingerprint = compute_fingerprint(Path(frame.path))
        self._last_path = frame.path
        self._last_index = frame.index
        # Passing `raw_image` keeps `replace` from converting a lazy image to RGB.
        return replace(frame, image=frame.raw_image, fingerprint=self._fingerprint)  # type: ignore[arg-type]
