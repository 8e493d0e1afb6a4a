"""Binary instance masks, stored as a crop with an offset."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lookonce.geometry.arrays import Array
from lookonce.geometry.rle import compress_run_lengths, decompress_run_lengths


@dataclass(frozen=True, eq=False)
class Mask:
    """The binary mask of one instance. `np.asarray(mask)` gives a boolean array of the full image size.

    Attributes:
        crop: A 2D boolean array, cropped to the foreground.
        left: The x offset of `crop` in the image.
        top: The y offset of `crop` in the image.
        width: The width of the image.
        height: The height of the image.
    """

    crop: Array
    left: int
    top: int
    width: int
    height: int

    @classmethod
    def from_array(cls, array: Array, left: int = 0, top: int = 0, size: tuple[int, int] | None = None) -> Mask:
        """Create a mask from a 2D boolean array.

        Args:
            array: The mask of the full image, or of the window at (`left`, `top`).
            left: The x offset of `array` in the image.
            top: The y offset of `array` in the image.
            size: The (width, height) of the image. Defaults to the size of `array`.
        """
        width, height = size or (array.shape[1], array.shape[0])
        foreground = np.ascontiguousarray(array, bool)
        bounds = cv2.boundingRect(foreground.view(np.uint8)) if foreground.size else (0, 0, 0, 0)
        x, y, crop_width, crop_height = bounds
        if not crop_width:
            return cls(np.zeros((0, 0), bool), 0, 0, width, height)
        return cls(foreground[y : y + crop_height, x : x + crop_width].copy(), left + x, top + y, width, height)

    @classmethod
    def union(cls, masks: Sequence[Mask]) -> Mask:
        """Return the union of one or more `masks` of the same image."""
        non_empty = [mask for mask in masks if mask.crop.size] or masks[:1]
        left = min(mask.left for mask in non_empty)
        top = min(mask.top for mask in non_empty)
        right = max(mask.window[1].stop for mask in non_empty)
        bottom = max(mask.window[0].stop for mask in non_empty)
        crop = np.zeros((bottom - top, right - left), bool)
        for mask in non_empty:
            crop_height, crop_width = mask.crop.shape
            crop[mask.top - top :, mask.left - left :][:crop_height, :crop_width] |= mask.crop
        return cls(crop, left, top, masks[0].width, masks[0].height)

    @property
    def window(self) -> tuple[slice, slice]:
        """The slices of the image that `crop` covers: `image[mask.window][mask.crop]` selects the foreground."""
        return slice(self.top, self.top + self.crop.shape[0]), slice(self.left, self.left + self.crop.shape[1])

    @property
    def area(self) -> int:
        """The number of foreground pixels."""
        return int(np.count_nonzero(self.crop))

    def __array__(self, dtype: None = None, copy: bool | None = None) -> Array:
        array = np.zeros((self.height, self.width), dtype or bool)
        array[self.window] = self.crop
        return array

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Mask)
            and (self.left, self.top, self.width, self.height) == (other.left, other.top, other.width, other.height)
            and np.array_equal(self.crop, other.crop)
        )

    def __repr__(self) -> str:
        return f"<Mask of {self.area} pixels in {self.width}x{self.height}>"

    def flip_horizontal(self) -> Mask:
        """Return the mask of the mirrored image."""
        left = self.width - self.window[1].stop
        return Mask.from_array(self.crop[:, ::-1], left, self.top, (self.width, self.height))

    def to_coco(self) -> dict[str, object]:
        """Encode as COCO's compressed RLE, `{"size": [height, width], "counts": str}`."""
        crop_height, crop_width = self.crop.shape
        # COCO counts runs in column-major order. Each column is padded so that its runs have both edges.
        padded = np.zeros((crop_width, crop_height + 2), bool)
        padded[:, 1:-1] = _transpose(self.crop)
        x, y = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), crop_height + 1)
        edges, edge_counts = np.unique((x + self.left) * self.height + y + self.top, return_counts=True)
        pixel_count = self.width * self.height
        # An edge that occurs twice belongs to a run that continues in the next column.
        edges = edges[(edge_counts == 1) & (edges < pixel_count)]
        run_lengths = np.diff(edges, prepend=0, append=pixel_count)
        return {"size": [self.height, self.width], "counts": compress_run_lengths(run_lengths)}

    @classmethod
    def from_coco(cls, size: list[int], counts: str | list[int]) -> Mask:
        """Decode COCO's RLE.

        Args:
            size: The [height, width] of the image.
            counts: Compressed or uncompressed run lengths.

        Raises:
            ValueError: If `counts` is malformed or does not sum to the number of pixels.
        """
        height, width = size
        run_lengths = decompress_run_lengths(counts) if isinstance(counts, str) else np.array(counts, np.int64)
        if (run_lengths < 0).any() or run_lengths.sum() != width * height:
            raise ValueError(f"the runs of a mask do not add up to its size of {width}x{height}")
        if len(run_lengths) < 2:
            return cls.from_array(np.zeros((0, 0), bool), size=(width, height))

        # Runs alternate between background and foreground. Decode only the columns that contain foreground.
        run_ends = np.cumsum(run_lengths)
        last_foreground_run = len(run_lengths) // 2 * 2 - 1
        first_column = run_ends[0] // height
        stop_column = -(-run_ends[last_foreground_run] // height)
        clipped_ends = np.clip(run_ends, first_column * height, stop_column * height)
        clipped_lengths: Array = np.diff(clipped_ends, prepend=first_column * height)
        columns = np.repeat(np.arange(len(run_lengths)) % 2 == 1, clipped_lengths).reshape(-1, height)
        transposed = cls.from_array(columns)
        left = int(first_column) + transposed.top
        return cls.from_array(_transpose(transposed.crop), left, transposed.left, (width, height))


def _transpose(array: Array) -> Array:
    """Return a contiguous transpose of a boolean array, several times faster than numpy copies one."""
    if not array.size:
        return array.T
    return cv2.transpose(np.ascontiguousarray(array).view(np.uint8)).view(bool)
