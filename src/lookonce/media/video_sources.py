"""The common entry point for video files, storage objects, cameras and URLs."""

from collections.abc import Generator

import av

from lookonce.errors import SourceError
from lookonce.media.live import read_camera
from lookonce.media.sources import Source
from lookonce.media.video_reader import decode_frames, read_video
from lookonce.structures.frame import Frame

#: A playlist on object storage must not make FFmpeg open local files or URLs.
_NO_PROTOCOLS = {"protocol_whitelist": "none"}


def open_video_source(source: Source, frame_stride: int) -> tuple[Generator[Frame], bool]:
    """Open any source for which `is_video` is true.

    Args:
        source: The source.
        frame_stride: Only frames whose index is a multiple of this are yielded.

    Returns:
        The frames, and whether the source is live. The generator raises `SourceError` if the source is unreadable
        or ends early.

    Raises:
        SourceError: The source is a URL that cannot be opened.
    """
    if source.path:
        return read_video(source.path, source.name, frame_stride), False
    if source.storage_object:
        return _read_storage_video(source, frame_stride), False
    if isinstance(source.value, int):
        return read_camera(source.value, source.name, frame_stride), True

    from lookonce.media.network_video import open_network_video  # Files do not need the TLS modules.

    return open_network_video(str(source.value), source.name, frame_stride)


def _read_storage_video(source: Source, frame_stride: int) -> Generator[Frame]:
    assert source.storage_object is not None
    try:
        with (
            source.storage_object.open_file() as file,
            av.open(file, "r", container_options=_NO_PROTOCOLS) as container,
        ):
            yield from decode_frames(container, source.name, None, frame_stride)
    except SourceError as error:
        raise SourceError(f"{source.name}: {error}") from None
    except av.FFmpegError, OSError, ValueError:  # A seek to before the start raises one of the last two.
        raise SourceError(f"{source.name}: it is not a video that FFmpeg reads, or its end is missing") from None
