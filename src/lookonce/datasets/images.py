"""Loading the images of samples from image files, videos or embedded arrays."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path

from lookonce.datasets.dataset import Sample
from lookonce.errors import SourceError
from lookonce.geometry.arrays import ImageArray
from lookonce.media.images import IMAGE_SUFFIXES, read_image, to_rgb_array
from lookonce.system.concurrency import get_worker_count, open_thread_pool
from lookonce.system.prefetch import map_in_order

#: A GIF sample with a frame index is decoded as a video.
_STILL_IMAGE_SUFFIXES = IMAGE_SUFFIXES - {".gif"}
#: Limits the number of decoded images in memory.
_IMAGES_PER_WORKER = 4


def is_video_frame(sample: Sample) -> bool:
    """Return whether `sample.path` is a video that contains the sample as a frame."""
    if sample.path is None or sample.frame is None:
        return False
    return sample.path.suffix.lower() not in _STILL_IMAGE_SUFFIXES


def load_sample_image(sample: Sample) -> ImageArray:
    """Load the image of one sample. For many samples, especially video frames, `iterate_sample_images` is faster.

    Returns:
        The upright (H, W, 3) uint8 RGB image.

    Raises:
        SourceError: If the image is missing or unreadable.
    """
    image = next(iterate_sample_images([sample])) if is_video_frame(sample) else _try_load_still_image(sample)
    if isinstance(image, SourceError):
        raise image
    return image


def iterate_sample_images(samples: Sequence[Sample]) -> Iterator[ImageArray | SourceError]:
    """Load the images of `samples` in order. Image files are decoded in parallel, and videos sequentially.

    Yields:
        For every sample, its upright (H, W, 3) uint8 RGB image or the error that prevented loading it.
    """
    for video_path, group in groupby(samples, lambda sample: sample.path if is_video_frame(sample) else None):
        if video_path:
            yield from _iterate_video_frames(video_path, list(group))
            continue
        worker_count = get_worker_count()
        with open_thread_pool(worker_count) as executor:
            yield from map_in_order(executor, _try_load_still_image, group, _IMAGES_PER_WORKER * worker_count)


def _try_load_still_image(sample: Sample) -> ImageArray | SourceError:
    if sample.embedded_image is not None:
        return to_rgb_array(sample.embedded_image, "rgb" if sample.embedded_image.ndim == 3 else None)
    if sample.path is None:
        return SourceError(f"{sample.name}: the image is missing")
    try:
        return read_image(sample.path)
    except SourceError as error:
        return error


def _iterate_video_frames(video_path: Path, samples: list[Sample]) -> Iterator[ImageArray | SourceError]:
    from lookonce.media.video_reader import read_video

    next_index = 0
    while next_index < len(samples):
        with closing(read_video(video_path, "")) as frames:
            try:
                for frame in frames:
                    while next_index < len(samples) and samples[next_index].frame == frame.index:
                        yield to_rgb_array(frame)
                        next_index += 1
                    # An earlier frame requires decoding from the start again.
                    if next_index == len(samples) or (samples[next_index].frame or 0) < frame.index:
                        break
                else:
                    raise SourceError(f"{video_path}: the video has no frame {samples[next_index].frame}")
            except SourceError as error:
                yield from [error] * (len(samples) - next_index)
                return
