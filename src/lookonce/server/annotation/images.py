"""Encodes a dataset's images so that every browser displays them upright, as models and training see them."""

import math
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import simplejpeg
from PIL import Image

from lookonce.datasets.dataset import Sample
from lookonce.datasets.images import load_sample_image
from lookonce.errors import SourceError
from lookonce.geometry.arrays import ImageArray
from lookonce.media.images import get_exif_orientation

#: An image above either limit is downscaled for display. Its labels stay in its original coordinates.
MAX_DISPLAY_PIXELS = 32_000_000
MAX_DISPLAY_SIZE = 16_384
#: A converted image with at most this many pixels is sent as a PNG.
_MAX_LOSSLESS_PIXELS = 500_000
_JPEG_QUALITY = 92
_JPEG_MAGIC = b"\xff\xd8"
_EXIF_UPRIGHT = 1
_MAX_CACHED_SIZES = 4096


class BrowserImage(NamedTuple):
    """An image file, and the size of the upright image before any downscaling."""

    content: bytes
    media_type: str
    original_width: int
    original_height: int


def get_modified_time(sample: Sample) -> int:
    """Return the modification time of the sample's file in nanoseconds, or 0 if it has no file. For cache keys."""
    return sample.path.stat().st_mtime_ns if sample.path and sample.path.exists() else 0


@lru_cache(maxsize=_MAX_CACHED_SIZES)
def _get_size_cache_entry(sample: Sample, modified_time: int) -> list[int]:
    """Return a shared list, which `decode_sample_image` fills with the width and height."""
    return []


def decode_sample_image(sample: Sample) -> ImageArray:
    """Return the upright RGB image of `sample`, and cache its size.

    Raises:
        SourceError: If it cannot be decoded. The message does not reveal the dataset's location.
    """
    cached_size = _get_size_cache_entry(sample, get_modified_time(sample))
    try:
        image = load_sample_image(sample)
    except SourceError as error:
        raise SourceError(str(error).replace(str(sample.path), sample.name)) from error
    height, width = image.shape[:2]
    cached_size[:] = (width, height)
    return image


def get_sample_size(sample: Sample) -> tuple[int, int]:
    """Return the width and height of the upright image. It is decoded unless its size is cached."""
    if cached_size := _get_size_cache_entry(sample, get_modified_time(sample)):
        width, height = cached_size
    else:
        height, width = decode_sample_image(sample).shape[:2]
    return width, height


def encode_for_browser(sample: Sample) -> BrowserImage:
    """Return the image of `sample` as a JPEG or PNG. It is always decoded first, to detect corruption."""
    image = decode_sample_image(sample)
    height, width = image.shape[:2]
    scale = min(math.sqrt(MAX_DISPLAY_PIXELS / (width * height)), MAX_DISPLAY_SIZE / max(width, height))
    if scale < 1:
        size = (max(1, int(width * scale)), max(1, int(height * scale)))
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    elif sample.path and _is_displayable_jpeg(sample.path):
        return BrowserImage(sample.path.read_bytes(), "image/jpeg", width, height)
    if width * height <= _MAX_LOSSLESS_PIXELS:
        _, buffer = cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
        return BrowserImage(buffer.tobytes(), "image/png", width, height)
    return BrowserImage(simplejpeg.encode_jpeg(image, _JPEG_QUALITY, fastdct=True), "image/jpeg", width, height)


def _is_displayable_jpeg(path: Path) -> bool:
    """Return whether the file is an upright RGB or grayscale JPEG, which needs no conversion."""
    if path.suffix.lower() not in (".jpg", ".jpeg"):
        return False
    with path.open("rb") as file:
        if file.read(len(_JPEG_MAGIC)) != _JPEG_MAGIC:
            return False
        with Image.open(file) as image:
            return image.mode in ("RGB", "L") and get_exif_orientation(image) == _EXIF_UPRIGHT
