"""ONNX files that have the signature and metadata of an Ultralytics export, and constant outputs."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

#: Letterboxed into a 64x64 input, this image is 64x32, below 16 rows of padding.
WIDE_IMAGE = np.zeros((100, 200, 3), np.uint8)

_DEFAULT_METADATA = {"names": {0: "cat", 1: "dog"}, "imgsz": [64, 64], "stride": 32}


def make_grid_output(*candidates):
    """Return a (channels, candidates) output. A candidate is `[cx, cy, w, h, *class_scores, *extra_channels]`."""
    return np.array(candidates, float).T


#: A cat, a duplicate of it, a dog that overlaps both, and a cat with a score of 0.2.
CAT_AND_DOG_OUTPUT = make_grid_output(
    [16, 32, 16, 8, 0.9, 0.1],
    [17, 32, 16, 8, 0.8, 0],
    [17, 32, 16, 8, 0, 0.7],
    [48, 32, 8, 8, 0.2, 0],
)


def write_ultralytics_export(
    path, *outputs, task="detect", input_shape=(1, 3, 64, 64), dtype=np.float32, nodes=(), constants=None, **metadata
):
    """Write a graph with the input "images" and the outputs "output0", "output1" and so on.

    Args:
        path: The output path, which is also returned.
        outputs: Arrays without a batch dimension. They are stored as the initializers "constant0", "constant1", ...
        task: The `task` entry of the metadata.
        input_shape: The shape of "images". None is a dynamic dimension.
        dtype: The dtype of the input and of the outputs.
        nodes: The nodes of the graph. By default each output is the corresponding constant.
        constants: Further initializers by name.
        metadata: Metadata entries that override the defaults. None omits an entry.
    """
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    batch_size = input_shape[0] or 1
    initializers = {}
    identity_nodes = []
    graph_outputs = []
    for index, output in enumerate(outputs):
        batch = np.repeat(np.array(output, dtype)[None], batch_size, axis=0)
        initializers[f"constant{index}"] = batch
        identity_nodes.append(helper.make_node("Identity", [f"constant{index}"], [f"output{index}"]))
        graph_outputs.append(helper.make_tensor_value_info(f"output{index}", element_type, batch.shape))
    initializers |= constants or {}

    graph = helper.make_graph(
        nodes or identity_nodes,
        "constant_outputs",
        [helper.make_tensor_value_info("images", element_type, input_shape)],
        graph_outputs,
        [numpy_helper.from_array(np.asarray(array), name) for name, array in initializers.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    metadata = {"task": task} | _DEFAULT_METADATA | metadata
    helper.set_model_props(model, {key: str(value) for key, value in metadata.items() if value is not None})
    onnx.save(model, path)
    return path
