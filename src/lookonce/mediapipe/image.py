"""`mp.Image` and `mp.ImageFormat`."""

from enum import IntEnum
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image

from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array, ImageArray
from lookonce.media.images import apply_exif_orientation, get_exif_orientation, read_image, to_rgb_array
from lookonce.mediapipe.validation import MissingFileError


class ImageFormat(IntEnum):
    """MediaPipe's pixel formats, with its numbers."""

    UNKNOWN = 0
    SRGB = 1
    SRGBA = 2
    GRAY8 = 3
    GRAY16 = 4
    SRGB48 = 7
    SRGBA64 = 8
    VEC32F1 = 9
    SBGRA = 11
    VEC32F2 = 12
    VEC32F4 = 13


#: The dtype and the channel count of each format.
_PIXEL_LAYOUTS = {
    ImageFormat.SRGB: ("uint8", 3),
    ImageFormat.SRGBA: ("uint8", 4),
    ImageFormat.SBGRA: ("uint8", 4),
    ImageFormat.GRAY8: ("uint8", 1),
    ImageFormat.GRAY16: ("uint16", 1),
    ImageFormat.SRGB48: ("uint16", 3),
    ImageFormat.SRGBA64: ("uint16", 4),
    ImageFormat.VEC32F1: ("float32", 1),
    ImageFormat.VEC32F2: ("float32", 2),
    ImageFormat.VEC32F4: ("float32", 4),
}
_RGB_CONVERSION_CODES = {ImageFormat.SRGBA: cv2.COLOR_RGBA2RGB, ImageFormat.SBGRA: cv2.COLOR_BGRA2RGB}


class Image:
    """A read-only copy of an array, with its pixel format.

    Attributes:
        image_format: The pixel format.
        height: The number of rows.
        width: The number of columns.
        channels: The number of channels.
        step: The number of bytes in a row.
    """

    def __init__(self, image_format: ImageFormat, data: Array) -> None:
        """Copy `data`, which is (height, width, channels), or (height, width) if the format has one channel.

        Raises:
            TypeError: If `data` is not a numpy array.
            UsageError: If `image_format` is unknown, or disagrees with the dtype or the shape of `data`.
        """
        if image_format not in _PIXEL_LAYOUTS:
            raise UsageError(f"image_format must be an ImageFormat such as SRGB, got {image_format!r}.")
        if not isinstance(data, np.ndarray):
            raise TypeError(f"data must be a numpy array, got {type(data).__name__}.")
        image_format = ImageFormat(image_format)
        dtype, channel_count = _PIXEL_LAYOUTS[image_format]
        if data.shape[2:] == (1,):
            data = data[:, :, 0]
        channel_shape = (channel_count,) if channel_count > 1 else ()
        if data.dtype != dtype or data.ndim < 2 or data.shape[2:] != channel_shape:
            expected_shape = ", ".join(map(str, ("height", "width", *channel_shape)))
            raise UsageError(
                f"data for {image_format.name} must be {dtype} of shape ({expected_shape}), "
                f"got {data.dtype} of shape {data.shape}."
            )
        self._set_data(image_format, data.copy())

    @classmethod
    def from_owned_array(cls, image_format: ImageFormat, data: Array) -> Image:
        """Wrap a valid array that nothing else refers to, without a copy. This is not part of MediaPipe's API."""
        image = cls.__new__(cls)
        image._set_data(image_format, np.ascontiguousarray(data))
        return image

    @classmethod
    def create_from_file(cls, file_name: str | PathLike[str]) -> Image:
        """Read an image file, and apply its EXIF orientation.

        Returns:
            A GRAY8 image for a grayscale file, SRGBA for a file with an alpha channel, and otherwise SRGB.

        Raises:
            FileNotFoundError: If the file does not exist.
        """
        path = Path(file_name)
        if not path.exists():
            raise MissingFileError(f"Can't find file: {path}")
        rgb = read_image(path)
        with PIL.Image.open(path) as pil_image:
            if pil_image.mode == "L":
                return cls.from_owned_array(ImageFormat.GRAY8, rgb[:, :, 0])
            if pil_image.mode == "RGBA":
                alpha = apply_exif_orientation(np.asarray(pil_image.getchannel("A")), get_exif_orientation(pil_image))
                return cls.from_owned_array(ImageFormat.SRGBA, np.dstack([rgb, alpha]))
        return cls.from_owned_array(ImageFormat.SRGB, rgb)

    def numpy_view(self) -> Array:
        """Return a read-only view of the data: (height, width, channels), or (height, width) for one channel."""
        return self._data.view()

    def __getitem__(self, index: tuple[int, ...]) -> Any:
        return self._data.reshape(self.height, self.width, self.channels)[index].item()

    def is_contiguous(self) -> bool:
        return True

    def is_empty(self) -> bool:
        return not self._data.size

    def is_aligned(self, alignment_boundary: int) -> bool:
        """Return whether every row starts at a multiple of `alignment_boundary` bytes."""
        return self._data.ctypes.data % alignment_boundary == 0 and self.step % alignment_boundary == 0

    def uses_gpu(self) -> bool:
        return False

    def _set_data(self, image_format: ImageFormat, data: Array) -> None:
        data.flags.writeable = False
        self._data = data
        self.image_format = image_format
        self.height, self.width = data.shape[:2]
        _, self.channels = _PIXEL_LAYOUTS[image_format]
        self.step = data.strides[0]


def convert_to_rgb(image: Image) -> ImageArray:
    """Return the RGB array that a network is run on. As in MediaPipe, an alpha channel is ignored.

    Raises:
        TypeError: If `image` is not an `mp.Image`.
        UsageError: If it does not have 8 bits per channel.
    """
    if not isinstance(image, Image):
        raise TypeError(f"image must be an mp.Image, got {type(image).__name__}: mp.Image(mp.ImageFormat.SRGB, array)")
    data = image.numpy_view()
    if data.dtype != np.uint8:
        raise UsageError(f"The format of image must be SRGB, SRGBA or GRAY8, got {image.image_format.name}.")
    if image.image_format in _RGB_CONVERSION_CODES and not image.is_empty():
        data = cv2.cvtColor(data, _RGB_CONVERSION_CODES[image.image_format])
    return to_rgb_array(data, "rgb")
