"""Decodes uploaded images within limits, and encodes previews for the page."""

import io
from http import HTTPStatus
from typing import IO

import cv2
import numpy as np
import simplejpeg
from PIL import Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from lookonce.geometry.arrays import ImageArray
from lookonce.media.images import diagnose_unreadable_file, read_image
from lookonce.server.errors import HttpError

#: Lower than the limit for files, because several uploads are decoded at once. Phones save up to 64 megapixels.
MAX_UPLOAD_PIXELS = 70_000_000
MAX_IMAGE_BYTES = 100_000_000

#: Pillow also reads formats, such as icons, whose header does not bound the amount of data to decode.
_ALLOWED_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF", "BMP", "GIF", "PPM", "JPEG2000")
_PREVIEW_JPEG_QUALITY = 88

register_heif_opener()


def decode_uploaded_image(content: bytes | IO[bytes], name: str) -> ImageArray:
    """Decode an image file exactly as `lookonce find` does, after checking its size.

    Args:
        content: The bytes of the file, or the open file.
        name: The name of the image in error messages.

    Returns:
        The upright RGB image, of shape (height, width, 3).

    Raises:
        HttpError: 400 for an unsupported format, and 413 above `MAX_UPLOAD_PIXELS`.
        SourceError: If the file is corrupt.
    """
    file = io.BytesIO(content) if isinstance(content, bytes) else content
    try:
        with Image.open(file, formats=_ALLOWED_FORMATS) as image:
            check_pixel_count(name, image.width, image.height)
    except UnidentifiedImageError:
        reason = diagnose_unreadable_file(file, "an image in a supported format")
        raise HttpError(HTTPStatus.BAD_REQUEST, f"{name}: {reason}") from None
    except Image.DecompressionBombError:
        raise _make_pixel_limit_error(name) from None
    except OSError, SyntaxError, ValueError, EOFError, RuntimeError, IndexError, TypeError:
        pass  # `read_image` fails on the same corruption, and describes it.
    return read_image(file, name)


def check_pixel_count(name: str, width: int, height: int) -> None:
    """Raise an `HttpError` with status 413 if `width` times `height` exceeds `MAX_UPLOAD_PIXELS`."""
    if width * height > MAX_UPLOAD_PIXELS:
        raise _make_pixel_limit_error(name)


def _make_pixel_limit_error(name: str) -> HttpError:
    message = f"{name}: exceeds the limit of {MAX_UPLOAD_PIXELS:,} pixels. Use `lookonce find` for larger images."
    return HttpError(HTTPStatus.CONTENT_TOO_LARGE, message)


def encode_preview(image: ImageArray, max_size: int) -> bytes:
    """Encode an RGB image as a JPEG, which every browser can display, with at most `max_size` pixels on a side."""
    height, width = image.shape[:2]
    scale = max_size / max(height, width)
    if scale < 1:
        size = (max(1, round(width * scale)), max(1, round(height * scale)))
        interpolation = cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR
        image = cv2.resize(image, size, interpolation=interpolation)
    return simplejpeg.encode_jpeg(np.ascontiguousarray(image), _PREVIEW_JPEG_QUALITY, colorsubsampling="420")
