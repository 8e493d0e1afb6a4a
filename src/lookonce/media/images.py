"""Decoding of still images to the upright RGB array that an image viewer would show."""

import io
import logging
import re
import warnings
from contextlib import AbstractContextManager, nullcontext, suppress
from os import PathLike
from pathlib import Path
from typing import IO

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from lookonce.errors import SourceError, UsageError
from lookonce.geometry.arrays import Array, ImageArray
from lookonce.media.color import composite_on_white, convert_to_srgb, estimate_peak_value, scale_to_uint8
from lookonce.structures.frame import Frame
from lookonce.system.filesystem import expand_user_path

#: A path, the content of an image file, a PIL image, a frame or an array.
type ImageInput = str | PathLike[str] | bytes | bytearray | Image.Image | Frame | Array

#: Above the 200 megapixels of the largest phone cameras.
MAX_PIXELS = 250_000_000
IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .tif .tiff .heic .heif .avif .bmp .gif .ppm .pgm .pbm .jp2".split()  # noqa: SIM905
)

_MULTI_FRAME_FORMATS = ("TIFF", "WEBP", "PNG", "GIF", "AVIF")
#: What Pillow raises for a damaged header.
_HEADER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, IndexError)
#: What Pillow's decoders raise for a damaged file.
_DECODING_ERRORS = (*_HEADER_ERRORS, RuntimeError, TypeError)
_JPEG_HEADER_BYTES = 4096
#: libjpeg's warnings that mean lost image data. Cameras cause many other warnings, which are harmless.
_JPEG_DATA_LOSS = re.compile("premature end|bad huffman|instead of rst", re.IGNORECASE)
#: If the high bytes of a 16-bit image stay below this value, it has at most 14 significant bits.
_MIN_16_BIT_PEAK_VALUE = 64

_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_ROTATION_BY_ORIENTATION = {6: cv2.ROTATE_90_CLOCKWISE, 8: cv2.ROTATE_90_COUNTERCLOCKWISE}
_FLIP_CODE_BY_ORIENTATION = {2: 1, 3: -1, 4: 0, 7: -1}

# Pillow has one limit for the process, and its default would reject real photos.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # validate_image_size rejects those images.

logger = logging.getLogger("lookonce")


class InvalidArrayError(UsageError):
    """An array has a shape or dtype that no image has. Unlike a missing `color`, this concerns only that array."""


def to_rgb_array(image: ImageInput, color: str | None = None) -> ImageArray:
    """Convert any supported image to an upright RGB array.

    Args:
        image: A path, the bytes of an image file, a PIL image, a `Frame`, or a uint8 or uint16 array with the shape
            (height, width) or (height, width, 1, 3 or 4).
        color: The channel order of a color array, "rgb" or "bgr". It must be None for any input but an array.

    Returns:
        A (height, width, 3) uint8 array. It can share memory with `image`.

    Raises:
        InvalidArrayError: An array has an unsupported shape or dtype.
        UsageError: `image` has an unsupported type, or `color` is missing or invalid.
        SourceError: The image cannot be decoded, is empty, or has more than `MAX_PIXELS` pixels.
    """
    if isinstance(image, np.ndarray):
        return _convert_array(image, color)
    if color is not None:
        raise UsageError(f"color= is only for arrays, got color={color!r} with a {type(image).__name__}.")
    if isinstance(image, Frame):
        if image.image is None:
            raise UsageError(f"This frame of {image.source} comes from saved results, which contain no images.")
        return image.image
    if isinstance(image, Image.Image):
        return _convert_pil_image(image)
    if isinstance(image, bytes | bytearray):
        return read_image(io.BytesIO(image), "image bytes")
    if isinstance(image, str) and re.match("https?://", image):
        raise UsageError("A model takes an image, not a URL. For a URL, use lo.watch(url, model).")
    if isinstance(image, str | PathLike):
        return read_image(expand_user_path(image))
    raise UsageError(f"Expected a path, bytes, a PIL image, an array or a frame, got {type(image).__name__}.")


def read_image(source: Path | IO[bytes], name: str | None = None) -> ImageArray:
    """Decode an image file.

    Args:
        source: A path, or a seekable binary file, which is read from its start.
        name: The name for messages. The default is `source`.

    Returns:
        An upright (height, width, 3) uint8 RGB array. Of a file with several frames, it is the first.

    Raises:
        SourceError: The file is unreadable, damaged or too large. The message starts with `name`.
    """
    if name is None:
        name = str(source)
    try:
        with _open_at_start(source) as file, _open_pil_image(file) as image:
            if image.format in _MULTI_FRAME_FORMATS and getattr(image, "is_animated", False):
                logger.warning("%s contains several images. Only the first is used.", name)
            return _convert_pil_image(image, file)
    except UnidentifiedImageError as error:
        cause = diagnose_unreadable_file(source, "an image in a format that lookonce reads")
        raise SourceError(f"{name}: {cause}") from error
    except Image.DecompressionBombError as error:
        raise SourceError(f"{name}: it is over the limit of {MAX_PIXELS:,} pixels") from error
    except SourceError as error:
        raise SourceError(f"{name}: {error}") from error
    except _DECODING_ERRORS as error:
        cause = getattr(error, "strerror", None) or f"the image is damaged or truncated ({str(error).strip()})"
        raise SourceError(f"{name}: {cause}") from error


def read_image_size(path: str | Path) -> tuple[int, int]:
    """Return the upright (width, height) of an image file, from its header alone.

    Raises:
        SourceError: The header cannot be read.
    """
    try:
        with open(path, "rb", buffering=0) as unbuffered_file:  # noqa: PTH123
            header = unbuffered_file.read(_JPEG_HEADER_BYTES)
        if header.startswith(b"\xff\xd8") and b"Exif\0" not in header:
            with suppress(ValueError):  # The header can be longer. Otherwise this is ten times faster than Pillow.
                height, width, *_ = simplejpeg.decode_jpeg_header(header)
                return width, height
        with open(path, "rb") as file, _open_pil_image(file) as image:  # noqa: PTH123
            # For a PNG without EXIF in its header, getexif would decode the pixels. Pillow orients a TIFF itself.
            if "exif" in image.info and get_exif_orientation(image) in _TRANSPOSED_ORIENTATIONS:
                return image.height, image.width
            return image.size
    except (*_HEADER_ERRORS, Image.DecompressionBombError) as error:
        raise SourceError(f"{path}: {error}") from error


def is_still_image(path: Path) -> bool:
    """Return whether a file is an image rather than a video, by its content, or by its suffix if it is unreadable."""
    try:
        with path.open("rb") as file, _open_pil_image(file) as image:
            is_animated_gif = image.format == "GIF" and getattr(image, "is_animated", False)
            return image.format != "MPEG" and not is_animated_gif
    except Image.DecompressionBombError:
        return True
    except _HEADER_ERRORS:
        return path.suffix.lower() in IMAGE_SUFFIXES


def validate_image_size(width: int, height: int) -> None:
    """Raise `SourceError` if an image of this size is empty or has more than `MAX_PIXELS` pixels."""
    if not width or not height:
        raise SourceError(f"the image is empty ({width}x{height})")
    if width * height > MAX_PIXELS:
        raise SourceError(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")


def diagnose_unreadable_file(source: Path | IO[bytes], expected: str) -> str:
    """Return the likely reason that no decoder recognizes `source`. `expected` completes "it is not ..."."""
    with _open_at_start(source) as file:
        header = file.read(256).lstrip().lower()
    if not header:
        return "the file is empty"
    if b"<html" in header or b"<!doctype" in header:
        return "it is a web page, not an image or video"
    return f"it is not {expected}"


def get_exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of `image`, from 1 (upright, the default) to 8."""
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def apply_exif_orientation(image: ImageArray, orientation: int) -> ImageArray:
    """Return the upright version of `image`, which is stored with an EXIF `orientation` from 1 to 8."""
    if orientation in _ROTATION_BY_ORIENTATION:  # Portrait photos from phones are common, so they take one pass.
        return cv2.rotate(image, _ROTATION_BY_ORIENTATION[orientation])
    if orientation in _TRANSPOSED_ORIENTATIONS:
        image = cv2.transpose(image)
    if orientation in _FLIP_CODE_BY_ORIENTATION:
        image = cv2.flip(image, _FLIP_CODE_BY_ORIENTATION[orientation])
    return image


def encode_jpeg(image: ImageArray, quality: int) -> bytes:
    """Encode an RGB image without chroma subsampling, which blurs thin lines. Pillow would copy the image first."""
    return simplejpeg.encode_jpeg(np.ascontiguousarray(image), quality, colorsubsampling="444", fastdct=False)


def _open_at_start(source: Path | IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    """Open a path, or rewind an open file without taking ownership of it."""
    if isinstance(source, Path):
        return source.open("rb")
    source.seek(0)
    return nullcontext(source)


def _read_file_content(file: IO[bytes]) -> Array:
    file.seek(0)
    return np.frombuffer(file.read(), np.uint8)


def _open_pil_image(file: IO[bytes]) -> Image.Image:
    if file.read(12)[4:8] == b"ftyp":  # The container of HEIC, whose plugin is slow to import.
        from pillow_heif import register_heif_opener

        register_heif_opener()
    image = Image.open(file)
    if image.format == "EPS":  # Pillow would pass it to Ghostscript, which runs it as a program.
        image.close()
        raise UnidentifiedImageError
    return image


def _convert_pil_image(image: Image.Image, file: IO[bytes] | None = None) -> ImageArray:
    """Return `image` as an upright RGB array. With its `file`, a faster or more precise decoder can be used."""
    validate_image_size(*image.size)
    if file and image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
        rgb_image = _decode_jpeg(_read_file_content(file), image)
    else:
        rgb_image = _decode_with_pillow(image, file)
    return apply_exif_orientation(rgb_image, get_exif_orientation(image))


def _decode_jpeg(content: Array, image: Image.Image) -> ImageArray:
    """Decode to the same pixels as Pillow, without its two copies. Pillow would also fill lost data with gray."""
    try:
        return simplejpeg.decode_jpeg(content, strict=True)
    except ValueError as error:
        if _JPEG_DATA_LOSS.search(str(error)):
            raise
        return np.asarray(image.convert("RGB"))


def _decode_with_pillow(image: Image.Image, file: IO[bytes] | None) -> ImageArray:
    tiles = getattr(image, "tile", ())  # Loading clears them.
    is_16_bit = image.format in ("PNG", "TIFF") and any(";16" in str(tile.args) for tile in tiles)
    image.load()
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return _convert_array(scale_to_uint8(np.asarray(image)), None)
    if is_16_bit and file and image.mode == "RGB" and estimate_peak_value(np.asarray(image)) < _MIN_16_BIT_PEAK_VALUE:
        return _decode_16_bit_color(_read_file_content(file), image)
    if image.has_transparency_data:
        return composite_on_white(np.asarray(image.convert("RGBA")))
    if image.mode in ("CMYK", "LAB"):
        return np.asarray(convert_to_srgb(image))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _decode_16_bit_color(content: Array, image: Image.Image) -> ImageArray:
    """Decode with OpenCV. Pillow keeps only the high byte, which is almost black when 12 bits are in use."""
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
    if image.format == "PNG":
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    bgr_image = cv2.imdecode(content, flags)
    return np.asarray(image) if bgr_image is None else _convert_array(bgr_image, "bgr")


def _convert_array(array: Array, color: str | None) -> ImageArray:
    channel_count = _validate_array(array)
    channel_order = str(color).lower().removesuffix("a") if color else None
    if channel_order not in ("rgb", "bgr") and (color or channel_count > 1):
        raise UsageError(
            f'The channel order of the array is required, got color={color!r}. Pass color="bgr" for an array from '
            'OpenCV, and color="rgb" for one from Pillow or most other libraries. With the wrong order, a model '
            "detects far less, without any error."
        )
    height, width = array.shape[:2]
    validate_image_size(width, height)
    if array.dtype == np.uint16:
        array = (array >> 8).astype(np.uint8) if channel_count == 4 else scale_to_uint8(array)
    array = np.ascontiguousarray(array)
    if channel_count == 1:
        return cv2.cvtColor(array, cv2.COLOR_GRAY2RGB)
    if channel_count == 4:
        array = composite_on_white(array)
    return cv2.cvtColor(array, cv2.COLOR_BGR2RGB) if channel_order == "bgr" else array


def _validate_array(array: Array) -> int:
    """Check the shape and dtype of an image array, and return its channel count."""
    channel_count = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or channel_count not in (1, 3, 4):
        raise InvalidArrayError(
            f"Expected an array of shape (height, width) or (height, width, 3 or 4), got {array.shape}."
        )
    if array.dtype not in (np.uint8, np.uint16):
        raise InvalidArrayError(
            f"Expected an array of uint8 (0-255) or uint16, got {array.dtype}. Scale and convert it first."
        )
    return channel_count
