"""`Replay`: a results file together with the images and videos that it was computed from."""

from collections.abc import Generator, Iterable
from os import PathLike
from pathlib import Path

from lookonce.errors import SourceError
from lookonce.io.result_iterator import ErrorHandler, FrameResult
from lookonce.io.source_images import FrameFilter, attach_images, validate_frame_order
from lookonce.io.source_resolver import SourceChangedError, SourceResolver
from lookonce.media.sources import Source
from lookonce.replay.saved_results import MOT_SUFFIX, read_saved_results
from lookonce.system.filesystem import expand_user_path


class Replay:
    """A results file whose sources are all located on construction, before anything is rendered.

    Args:
        path: A `.jsonl`, `.parquet` or MOT file.
        source: The file or directory of the sources, if they have moved or the results do not name them.
        fps: Replaces the timestamps, as for `read_saved_results`.
        on_error: Called once for each source that is missing or has changed, which is then skipped.

    Attributes:
        path: The results file.
        sources: The sources that can be rendered. An image sequence is one video source without a path.
        source_paths: Every source file that the results name, including those that have changed.
        frame_count: The number of images and video frames that can be rendered.

    Raises:
        SourceError: The file is empty or unreadable, or a source is missing or has changed and `on_error` is None.
        UsageError: The frames of a video are not contiguous and in order.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        source: str | PathLike[str] | None = None,
        fps: float | None = None,
        on_error: ErrorHandler | None = None,
    ) -> None:
        self.path = expand_user_path(path)
        self.source_paths: set[Path] = set()
        self.frame_count = 0
        self._fps = fps
        self._on_error = on_error
        self._resolver = SourceResolver(self.path, source)
        self._failed_source_names: set[str] = set()
        # The MOT reader loads the entire file anyway. It is slow and logs warnings, so it runs only once.
        is_mot = self.path.suffix.lower() == MOT_SUFFIX
        self._cached_results = list(read_saved_results(self.path, fps)) if is_mot else None
        self.sources = self._resolve_sources()

    def read_results(self) -> Iterable[FrameResult]:
        """Return all results from the start of the file, without images."""
        if self._cached_results is not None:
            return self._cached_results
        return read_saved_results(self.path, self._fps)

    def iterate_frames(self, frame_filter: FrameFilter | None = None) -> Generator[FrameResult]:
        """Yield the results of the usable sources with their images. `frame_filter` selects video frames."""
        results = (pair for pair in self.read_results() if pair[0].source not in self._failed_source_names)
        return attach_images(results, self._resolver, frame_filter, self._on_error)

    def _resolve_sources(self) -> list[Source]:
        sources: dict[Source, None] = {}  # An ordered set.
        for frame, result in validate_frame_order(self.read_results()):
            try:
                source = self._resolver.resolve_source(frame, result)
            except SourceError as error:
                self._handle_failure(frame.source, error)
                continue
            if source.path:
                self.source_paths.add(source.path)
            is_image_sequence = frame.time is not None and not source.is_video
            sources[Source("video", frame.source) if is_image_sequence else source] = None
            self.frame_count += 1
        if not sources and not self._failed_source_names:
            raise SourceError(f"{self.path} is empty, so there is nothing to draw.")
        return [source for source in sources if source.name not in self._failed_source_names]

    def _handle_failure(self, source_name: str, error: SourceError) -> None:
        if self._on_error is None:
            raise error
        if source_name not in self._failed_source_names:
            self._on_error(error)
            self._failed_source_names.add(source_name)
        if isinstance(error, SourceChangedError) and error.path:
            self.source_paths.add(error.path)
