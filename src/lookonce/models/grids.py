"""Utilities for the convolutional ONNX detectors, which predict a box for each cell of three feature maps."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from lookonce.geometry.arrays import FloatArray
from lookonce.registry.cache import get_or_build_file
from lookonce.registry.specs import WeightsFile

STRIDES = (8, 16, 32)
#: The padding value with which YOLOX and Ultralytics models are trained.
PADDING_GRAY = 114


def build_dynamic_size_graph(weights: WeightsFile, path: Path) -> Path:
    """Return a cached copy of the graph at `path` that takes (1, height, width, 3) uint8 RGB of any size.

    A wide image then needs no padding to a square, and the conversion to float BGR in NCHW happens inside the runtime.
    """

    def build() -> bytes:
        import onnx
        from onnx import TensorProto, helper, numpy_helper

        model = onnx.load(path)
        graph = model.graph
        graph.initializer.append(numpy_helper.from_array(np.array([2, 1, 0]), "bgr_order"))
        conversion_nodes = [
            helper.make_node("Transpose", ["rgb"], ["rgb_planes"], perm=[0, 3, 1, 2]),
            helper.make_node("Gather", ["rgb_planes", "bgr_order"], ["bgr_planes"], axis=1),
            helper.make_node("Cast", ["bgr_planes"], [graph.input[0].name], to=TensorProto.FLOAT),
        ]
        for node in reversed(conversion_nodes):
            graph.node.insert(0, node)
        graph.input[0].CopyFrom(helper.make_tensor_value_info("rgb", TensorProto.UINT8, [1, "height", "width", 3]))
        del graph.value_info[:]
        for output in graph.output:
            output.type.tensor_type.shape.dim[1].dim_param = f"{output.name}_cells"
        return model.SerializeToString()

    return get_or_build_file(f"{weights.sha256[:16]}-any-size-1", build)


@lru_cache(maxsize=32)
def get_grid_cells(width: int, height: int) -> FloatArray:
    """Return the (cells, 3) left, top and stride of every cell, level by level in row-major order."""
    grids = []
    for stride in STRIDES:
        top, left = np.mgrid[0:height:stride, 0:width:stride]
        grids.append(np.column_stack([left.ravel(), top.ravel(), np.full(left.size, stride)]))
    return np.concatenate(grids).astype(np.float64)
