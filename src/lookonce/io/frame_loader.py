"""Best-effort loading of the images behind saved results, for camera motion estimation."""

import logging
from collections.abc import Generator
from pathlib import Path

from lookonce.errors import SourceError
from lookonce.geometry.arrays import ImageArray
from lookonce.io.source_resolver import SourceChangedError, SourceResolver
from lookonce.media.images import read_image
from lookonce.media.sources import Source
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame

#: The maximum number of interleaved videos that are decoded at once.
_MAX_OPEN_VIDEOS = 8

logger = logging.getLogger("lookonce")


class FrameLoader:
    """Loads the image of each saved frame. After one failure, a source gives no more images.

    Args:
        resolver: Locates the source files.
    """

    def __init__(self, resolver: SourceResolver) -> None:
        self._resolver = resolver
        self._open_videos: dict[str, Generator[Frame]] = {}  # By source name, least recently used first.
        self._requested_indices: dict[str, int] = {}
        self._unusable_sources: set[str] = set()

    def load_image(self, frame: Frame, result: Found) -> ImageArray | None:
        """Return the (height, width, 3) RGB image of `frame`, or None if its source is missing or does not match."""
        if frame.image is not None or frame.source in self._unusable_sources:
            return frame.image
        image = self._load_from_source(frame, result)
        if image is None:
            self._unusable_sources.add(frame.source)
        return image

    def close(self) -> None:
        """Close all videos."""
        for video in self._open_videos.values():
            video.close()

    def _load_from_source(self, frame: Frame, result: Found) -> ImageArray | None:
        try:
            source = self._resolver.resolve_source(frame, result)
        except SourceChangedError:
            logger.warning("%s has changed since these results were saved, so its images are not used.", frame.source)
            return None
        except SourceError:
            return None
        image = self._read_image(source, frame)
        if image is None or (result.width and image.shape[:2] != (result.height, result.width)):
            logger.warning("%s does not match these results, so its images are not used.", source.path)
            return None
        return image

    def _read_image(self, source: Source, frame: Frame) -> ImageArray | None:
        assert source.path
        try:
            return self._read_video_frame(source.path, frame) if source.is_video else read_image(source.path)
        except SourceError, StopIteration:
            return None

    def _read_video_frame(self, path: Path, frame: Frame) -> ImageArray | None:
        from lookonce.media.video_reader import read_video  # PyAV is slow to import.

        name = frame.source
        video = self._open_videos.pop(name, None)
        if video and frame.index <= self._requested_indices[name]:  # The reader cannot seek backward.
            video.close()
            video = None
        if video is None:
            video = read_video(path, name, frame_filter=lambda index: index >= self._requested_indices[name])
        self._open_videos[name] = video
        self._requested_indices[name] = frame.index

        if len(self._open_videos) > _MAX_OPEN_VIDEOS:
            evicted_name = next(iter(self._open_videos))
            self._open_videos.pop(evicted_name).close()
            self._unusable_sources.add(evicted_name)
        return next(video).image
