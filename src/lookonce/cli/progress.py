"""The progress bar of commands that process a list of sources."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lookonce.media.sources import Source
from lookonce.system.progress import are_progress_bars_visible, create_progress_bar

#: With more videos, opening each one to count its frames would cost more than the estimate is worth.
_MAX_PROBED_VIDEOS = 100


@contextmanager
def show_source_progress(
    label: str, sources: Sequence[Source], frame_stride: int = 1
) -> Iterator[Callable[..., object]]:
    """Yield a function that advances the bar by a number of frames, by default one."""
    videos = [source for source in sources if source.is_video]
    is_single_image = len(sources) == 1 and not videos
    if is_single_image or not are_progress_bars_visible():
        yield lambda *_: None
        return
    frame_count = _estimate_total_frames(videos, frame_stride) if videos else 0
    total = None if frame_count is None else len(sources) - len(videos) + frame_count
    with create_progress_bar(label, total, " frames" if videos else " images") as progress_bar:
        yield progress_bar.update


def _estimate_total_frames(videos: Sequence[Source], frame_stride: int) -> int | None:
    """Return the number of frames that will be processed, or None if any video's length is unknown."""
    from lookonce.media.video_reader import estimate_frame_count

    if len(videos) > _MAX_PROBED_VIDEOS:
        return None
    total = 0
    for video in videos:
        frame_count = estimate_frame_count(video.path) if video.path and video.path.is_file() else None
        if not frame_count:
            return None
        total += len(range(0, frame_count, frame_stride))
    return total
