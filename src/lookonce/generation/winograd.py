"""3x3 convolutions as ONNX matrix products, with up to four times fewer multiplications.

This is Winograd's minimal filtering algorithm, from "Fast Algorithms for Convolutional Neural Networks" (Lavin and
Gray, 2016).

Feature maps have the shape (pixels, batch, channels). The pixels stay in the order that the output transform produces,
which `TileLayout` describes. No reordering is needed, because every other U-Net layer is permutation-equivariant.
"""

from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np

from lookonce.geometry.arrays import Array
from lookonce.models.graphs.builder import GraphBuilder


class _Transforms(NamedTuple):
    """The paper's matrices B^T, G and A^T."""

    input: Array
    kernel: Array
    output: Array


#: The one-dimensional transforms F(2, 3) and F(4, 3), by tile size.
_TRANSFORMS = {
    2: _Transforms(
        input=np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]]),
        kernel=np.array([[1, 0, 0], [1 / 2, 1 / 2, 1 / 2], [1 / 2, -1 / 2, 1 / 2], [0, 0, 1]]),
        output=np.array([[1, 1, 1, 0], [0, 1, -1, -1]]),
    ),
    4: _Transforms(
        input=np.array(
            [
                [4, 0, -5, 0, 1, 0],
                [0, -4, -4, 1, 1, 0],
                [0, 4, -4, -1, 1, 0],
                [0, -2, -1, 2, 1, 0],
                [0, 2, -1, -2, 1, 0],
                [0, 4, 0, -5, 0, 1],
            ]
        ),
        kernel=np.array(
            [
                [1 / 4, 0, 0],
                [-1 / 6, -1 / 6, -1 / 6],
                [-1 / 6, 1 / 6, -1 / 6],
                [1 / 24, 1 / 12, 1 / 6],
                [1 / 24, -1 / 12, 1 / 6],
                [0, 0, 1],
            ]
        ),
        output=np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]),
    ),
}
#: With fewer tiles in a batch, reading the larger transformed kernels costs more than the saved multiplications.
_MIN_TILES_PER_BATCH = 64
_KERNEL_SIZE = 3
_KERNEL_AREA = _KERNEL_SIZE**2


@dataclass(frozen=True)
class TileLayout:
    """The size of a feature map and the order in which its pixels are stored."""

    height: int
    width: int
    #: The side length of an output tile. 1 selects direct convolution and row-major order.
    tile_size: int = 1

    @classmethod
    def for_batch(cls, height: int, width: int, batch_size: int) -> Self:
        """Return the layout with the largest tile size that divides the feature map and is faster."""
        for tile_size in sorted(_TRANSFORMS, reverse=True):
            is_divisible = height % tile_size == 0 and width % tile_size == 0
            if is_divisible and batch_size * height * width >= _MIN_TILES_PER_BATCH * tile_size**2:
                return cls(height, width, tile_size)
        return cls(height, width)

    @property
    def pixel_indices(self) -> Array:
        """The storage index of each pixel, of shape (height, width). The first pixels of all tiles come first."""
        size = self.tile_size
        indices = np.arange(self.height * self.width).reshape(size, size, self.height // size, self.width // size)
        return indices.transpose(2, 0, 3, 1).reshape(self.height, self.width)


class WinogradGraphBuilder(GraphBuilder):
    """A graph builder with 3x3 convolutions on feature maps of shape (pixels, batch, channels).

    Args:
        weights_path: A safetensors file.
        executor: Transforms the kernels while the graph is being built.

    Attributes:
        transformed_kernels: The arrays to pass to each run, by input name. As initializers they would be copied twice
            for no benefit.
    """

    def __init__(self, weights_path: Path, executor: Executor) -> None:
        super().__init__(weights_path)
        self._executor = executor
        self.transformed_kernels: dict[str, Future[Array]] = {}

    def conv3x3(self, features: str, kernel: Array, input_layout: TileLayout, output_layout: TileLayout) -> str:
        """Add a convolution with stride 1, padding 1 and no bias.

        If `output_layout` is twice the size of `input_layout`, the input is first upsampled by nearest neighbor.
        `kernel` has the shape (out_channels, in_channels, 3, 3).
        """
        input_indices = input_layout.pixel_indices
        scale = output_layout.height // input_layout.height
        if output_layout.tile_size == 1:
            upsampled_indices = input_indices.repeat(scale, axis=0).repeat(scale, axis=1)
            return self.direct_conv3x3(features, kernel, upsampled_indices, output_layout)

        out_channels, in_channels = kernel.shape[:2]
        transforms = _compute_2d_transforms(output_layout.tile_size, scale)
        product_count, patch_area = transforms.input.shape
        stride = output_layout.tile_size // scale
        patch_indices = _extract_patches(input_indices, stride + 2, stride, padding=1).reshape(-1, patch_area).T

        kernel_name = f"kernel{len(self.transformed_kernels)}"
        self.transformed_kernels[kernel_name] = self._executor.submit(_transform_kernel, kernel, transforms.kernel)
        self.add_input(kernel_name, np.float32, [product_count, in_channels, out_channels])

        patches = self.reshape(self._gather_pixels(features, patch_indices), [patch_area, -1])
        transformed_patches = self.op("MatMul", transforms.input, patches)
        products = self.op("MatMul", self.reshape(transformed_patches, [product_count, -1, in_channels]), kernel_name)
        tiles = self.op("MatMul", transforms.output, self.reshape(products, [product_count, -1]))
        return self.reshape(tiles, [output_layout.height * output_layout.width, -1, out_channels])

    def direct_conv3x3(
        self,
        features: str,
        kernel: Array,
        input_indices: Array,
        output_layout: TileLayout,
        *,
        stride: int = 1,
        padding: int = 1,
    ) -> str:
        """Add an im2col convolution with no bias.

        `input_indices` holds the storage index of each input pixel. `padding` applies to the top and the left. The
        bottom and the right are always padded by one pixel.
        """
        patch_indices = _extract_patches(input_indices, _KERNEL_SIZE, stride, padding).reshape(-1, _KERNEL_AREA)
        patch_indices = patch_indices[np.argsort(output_layout.pixel_indices, axis=None)]
        patches = self.op("Transpose", self._gather_pixels(features, patch_indices), perm=[0, 2, 1, 3])
        out_channels = len(kernel)
        weight = kernel.transpose(0, 2, 3, 1).reshape(out_channels, -1)
        output = self.op("Gemm", self.reshape(patches, [-1, weight.shape[1]]), weight, transB=1)
        return self.reshape(output, [len(patch_indices), -1, out_channels])

    def _gather_pixels(self, features: str, indices: Array) -> str:
        """Select pixels by storage index. The index -1 selects zeros, which implements the padding."""
        return self.op("Gather", self.op("Pad", features, [0, 0, 0, 1, 0, 0]), indices)


def _compute_2d_transforms(tile_size: int, scale: int) -> _Transforms:
    """Return the float32 transforms of flattened square patches, with upsampling by `scale` folded in.

    With upsampling, some of the products are always zero, and are left out.
    """
    transforms = _TRANSFORMS[tile_size]
    source_indices = (np.arange(tile_size + 2) - 1) // scale + 1
    upsampling = np.eye(tile_size // scale + 2)[source_indices]
    input_transform = transforms.input @ upsampling
    is_nonzero = input_transform.any(axis=1)
    matrices = (input_transform[is_nonzero], transforms.kernel[is_nonzero], transforms.output[:, is_nonzero])
    return _Transforms(*(np.kron(matrix, matrix).astype(np.float32) for matrix in matrices))


def _transform_kernel(kernel: Array, kernel_transform: Array) -> Array:
    """Transform an (out_channels, in_channels, 3, 3) kernel to the shape (products, in_channels, out_channels)."""
    out_channels, in_channels = kernel.shape[:2]
    transposed = cv2.transpose(kernel.reshape(out_channels, -1)).reshape(in_channels, _KERNEL_AREA, out_channels)
    transformed = np.empty((len(kernel_transform), in_channels, out_channels), np.float32)
    np.matmul(kernel_transform, transposed, out=transformed.transpose(1, 0, 2))
    return transformed


def _extract_patches(indices: Array, patch_size: int, stride: int, padding: int) -> Array:
    """Return the sliding windows of `indices`, of shape (rows, columns, patch_size, patch_size). Padding is -1."""
    padded = np.pad(indices, (padding, 1), constant_values=-1)
    return np.lib.stride_tricks.sliding_window_view(padded, (patch_size, patch_size))[::stride, ::stride]
