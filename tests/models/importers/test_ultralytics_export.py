"""Validation of the metadata and the signature of an Ultralytics export."""

import pytest
from onnx import helper

import lookonce as lo
from tests.support.ultralytics_exports import CAT_AND_DOG_OUTPUT, write_ultralytics_export


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"task": None}, "lacks the task"),
        ({"task": "depth"}, "task is 'depth'"),
        ({"task": "segment"}, "not those of the task"),
        ({"task": "pose"}, "kpt_shape"),
        ({"names": ["a", "b", "c"]}, "do not fit"),
        ({"names": {1: "a", 5: "b"}}, "numbered from 0"),
        ({"names": "{0: str(1), 1: 'b'}"}, "Python literal"),
        ({"head": "RTDETRDecoder"}, "RT-DETR"),
        ({"input_shape": (1, 4, 64, 64)}, "4 channels"),
    ],
)
def test_unsupported_graph_error_has_reason_and_signature(overrides, reason, onnx_path):
    write_ultralytics_export(onnx_path, CAT_AND_DOG_OUTPUT, **overrides)
    signature = r"Inputs: images float \[1, ., 64, 64\].*output0 float \[1, 6, 4\]"
    with pytest.raises(lo.UsageError, match=f"{reason}.*{signature}"):
        lo.load(onnx_path)


def test_load_rejects_unknown_operator(onnx_path):
    nodes = [helper.make_node("UnknownOperator", ["images"], ["output0"])]
    write_ultralytics_export(onnx_path, CAT_AND_DOG_OUTPUT, nodes=nodes)
    with pytest.raises(lo.ModelError, match="cannot be run"):
        lo.load(onnx_path)
