"""Large video frames that stay in YUV. A network samples few of their pixels, and only those are converted to RGB."""

from collections.abc import Callable
from functools import cache

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from lookonce.geometry.affine import resize_image
from lookonce.geometry.arrays import Array, FloatArray, ImageArray, LazyImage
from lookonce.media.color import tone_map_hdr
from lookonce.media.images import apply_exif_orientation

#: Converting all of a smaller frame takes less time than sampling a few crops from it.
_MIN_PIXEL_COUNT = 1_500_000
_BIT_DEPTH_BY_PIXEL_FORMAT = {"yuv420p": 8, "yuvj420p": 8, "yuv420p10le": 10}
_BT601_LUMA_WEIGHTS = (0.299, 0.114)
#: The weights of red and blue in luma, by FFmpeg's colorspace code.
_LUMA_WEIGHTS_BY_COLORSPACE = {
    1: (0.2126, 0.0722),  # BT.709
    2: _BT601_LUMA_WEIGHTS,  # Unspecified
    5: _BT601_LUMA_WEIGHTS,  # BT.470 System B and G
    6: _BT601_LUMA_WEIGHTS,  # SMPTE 170M
    9: (0.2627, 0.0593),  # BT.2020
}
#: For each EXIF orientation without a reflection, the rotation from upright to stored coordinates.
_ROTATION_BY_ORIENTATION = {1: [[1, 0], [0, 1]], 3: [[-1, 0], [0, -1]], 6: [[0, 1], [-1, 0]], 8: [[0, -1], [1, 0]]}


class YuvFrame(LazyImage):
    """A decoded 4:2:0 frame, which presents itself as an upright RGB image.

    Args:
        frame: A frame for which `supports_frame` is true.
        orientation: Its EXIF orientation.
        convert_to_rgb: Returns the full upright RGB image.
    """

    def __init__(self, frame: av.VideoFrame, orientation: int, convert_to_rgb: Callable[[], ImageArray]) -> None:
        bit_depth = _BIT_DEPTH_BY_PIXEL_FORMAT[frame.format.name]
        dtype = "u1" if bit_depth == 8 else "<u2"
        self._planes = [
            np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes
        ]
        is_full_range = frame.color_range == ColorRange.JPEG or frame.format.name == "yuvj420p"
        self._black_levels, self._yuv_to_rgb = _build_color_transform(frame.colorspace, bit_depth, is_full_range)
        self._transfer_function = frame.color_trc
        self._orientation = orientation
        self._is_transposed = orientation in (6, 8)
        self._convert_to_rgb = convert_to_rgb
        self.shape = (frame.width, frame.height, 3) if self._is_transposed else (frame.height, frame.width, 3)
        self.nbytes = sum(plane.nbytes for plane in self._planes)

    @staticmethod
    def supports_frame(frame: av.VideoFrame, orientation: int) -> bool:
        """Return whether `frame` has a supported format, and is large enough to benefit from staying in YUV."""
        return (
            frame.format.name in _BIT_DEPTH_BY_PIXEL_FORMAT
            and frame.colorspace in _LUMA_WEIGHTS_BY_COLORSPACE
            and orientation in _ROTATION_BY_ORIENTATION
            and frame.width % 2 == 0
            and frame.height % 2 == 0
            and frame.width * frame.height >= _MIN_PIXEL_COUNT
            and frame.planes[0].line_size > 0
        )

    def to_rgb(self) -> ImageArray:
        return self._convert_to_rgb()

    def warp_affine(self, matrix: FloatArray, width: int, height: int, *, replicate_border: bool) -> ImageArray:
        rotation = np.array(_ROTATION_BY_ORIENTATION[self._orientation])
        luma_height, luma_width = self._planes[0].shape
        is_axis_reversed = rotation.sum(axis=1) < 0
        luma_matrix = rotation @ matrix
        luma_matrix[:, 2] += is_axis_reversed * np.array([luma_width - 1, luma_height - 1])
        chroma_matrix = luma_matrix / 2 - (0, 0, 0.25)  # A chroma sample lies at the center of four luma samples.
        plane_matrices = (luma_matrix, chroma_matrix, chroma_matrix)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        border_mode = cv2.BORDER_REPLICATE if replicate_border else cv2.BORDER_CONSTANT
        warped_planes = [
            cv2.warpAffine(
                plane, plane_matrix, (width, height), flags=flags, borderMode=border_mode, borderValue=(black_level,)
            )
            for plane, plane_matrix, black_level in zip(self._planes, plane_matrices, self._black_levels, strict=True)
        ]
        return self._merge_planes(warped_planes)

    def resize(self, width: int, height: int) -> ImageArray:
        stored_size = (height, width) if self._is_transposed else (width, height)
        resized_planes = [resize_image(plane, *stored_size)[0] for plane in self._planes]
        return apply_exif_orientation(self._merge_planes(resized_planes), self._orientation)

    def to_gray(self, step: int) -> Array:
        luma = np.ascontiguousarray(self._planes[0][::step, ::step])
        scale_to_8_bits = 1 if luma.itemsize == 1 else 1 / 4
        return apply_exif_orientation(cv2.convertScaleAbs(luma, alpha=scale_to_8_bits), self._orientation)

    def _merge_planes(self, planes: list[Array]) -> ImageArray:
        """Convert Y, U and V planes of equal size to a uint8 RGB image."""
        image = cv2.transform(cv2.merge(planes), self._yuv_to_rgb)
        if image.itemsize > 1:
            image = cv2.convertScaleAbs(image)
        return tone_map_hdr(image, self._transfer_function)


@cache
def _build_color_transform(
    colorspace: int, bit_depth: int, is_full_range: bool
) -> tuple[tuple[int, int, int], FloatArray]:
    """Return the Y, U and V values of black, and the (3, 4) affine matrix from YUV to 8-bit RGB."""
    red_weight, blue_weight = _LUMA_WEIGHTS_BY_COLORSPACE[colorspace]
    green_weight = 1 - red_weight - blue_weight
    u_to_blue = 2 * (1 - blue_weight)
    v_to_red = 2 * (1 - red_weight)
    unit_matrix = np.array(
        [
            [1, 0, v_to_red],
            [1, -u_to_blue * blue_weight / green_weight, -v_to_red * red_weight / green_weight],
            [1, u_to_blue, 0],
        ]
    )
    depth_scale = 2 ** (bit_depth - 8)
    black_levels = (0 if is_full_range else 16 * depth_scale, 128 * depth_scale, 128 * depth_scale)
    value_ranges = 2**bit_depth - 1 if is_full_range else np.array([219, 224, 224]) * depth_scale
    gains = unit_matrix * 255 / value_ranges
    return black_levels, np.column_stack([gains, -gains @ black_levels])
