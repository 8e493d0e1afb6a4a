"""Parsing an Ultralytics ONNX export: its task, its classes, its input, and the layout of its outputs."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx import TensorProto

from lookonce.models.importers.yolo_graph import convert_input_to_uint8, convert_threshold_to_input
from lookonce.models.model_files import (
    SUPPORTED_FORMATS_HINT,
    check_network_checksum,
    format_versioned_name,
    make_unknown_graph_error,
    read_model_file,
)
from lookonce.models.onnx_files import format_graph_signature, get_graph_inputs, get_value_shape, read_graph
from lookonce.registry.specs import ModelSpec, PreprocessSpec
from lookonce.structures.skeletons import COCO_17, COCO_POINTS, Skeleton, make_named_skeleton, make_numbered_skeleton

#: `ModelSpec.task` for each Ultralytics task.
_SPEC_TASKS = {"detect": "objects", "segment": "segment", "pose": "points", "obb": "oriented", "classify": "classify"}
#: The rank of each output, for the tasks that do not have a single output of rank 3.
_OUTPUT_RANKS = {"classify": [2], "segment": [3, 4]}

# The defaults of Ultralytics' predictor and models.
_DEFAULT_THRESHOLD = 0.25
_DEFAULT_IOU = 0.7
_DEFAULT_STRIDE = 32
_DEFAULT_PROTOTYPE_COUNT = 32

_MAX_STRIDE = 256
_MAX_INPUT_SIZE = 8192
#: The limit on the pixels of a batch, as a number of images of the maximum size.
_MAX_BATCH_AREA_IN_IMAGES = 4
#: The limit on the length of a metadata value. The 21,841 class names of the largest ImageNet need a fifth of it.
_MAX_METADATA_LENGTH = 4_000_000


class _UnsupportedGraphError(Exception):
    """The message is the reason why a graph is not a supported export."""


class UltralyticsExport:
    """A validated export, whose graph has been edited to take uint8 images.

    Attributes:
        model: The edited ONNX model.
        weights: The name, size and checksum of the file.
        task: Ultralytics' name for the task.
        class_names: The name of each class index. A name can occur twice.
        keypoint_shape: The number of keypoints, and of values in each. It is (0, 0) unless the task is "pose".
        skeletons: The skeleton of each class name, for the task "pose".
        batch_size: The length of the batch dimension, or 1 if that is dynamic.
        channel_count: 1 or 3.
        input_height: The static input height, or the one in the metadata if `has_dynamic_size`.
        input_width: Likewise.
        has_dynamic_size: Whether the graph accepts any input size that is a multiple of `stride`.
        stride: The stride of the coarsest feature map.
        is_end_to_end: Whether the graph outputs final rows, which need no NMS.
        column_count: The number of values for each candidate or row. A classifier has none.
        threshold: The minimum score that was built into the graph, if any. It is now the graph's second input.
    """

    def __init__(self, path: Path, content: bytes) -> None:
        """Parse `content`, the bytes of the file at `path`.

        Raises:
            UsageError: If the file is not a supported export.
            ModelError: If the file is damaged.
        """
        self.model, self.weights = read_graph(path, content)
        graph = self.model.graph
        self._metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        try:
            self.task = self._parse_task()
            self.class_names = self._parse_class_names()
            self._parse_keypoints()
            self._parse_input()
            self._parse_outputs()
        except _UnsupportedGraphError as error:
            raise make_unknown_graph_error(path, format_graph_signature(graph), str(error)) from None
        convert_input_to_uint8(graph)
        self.threshold = convert_threshold_to_input(graph) if self.is_end_to_end else None

    @classmethod
    def from_spec(cls, spec: ModelSpec, files: Mapping[str, Path]) -> UltralyticsExport:
        """Parse `files["network"]` again, and raise `ModelError` if it has changed since `spec` was created."""
        path = files["network"]
        export = cls(path, read_model_file(path))
        check_network_checksum(spec, path, export.weights.sha256)
        return export

    def to_spec(self) -> ModelSpec:
        """Return the spec of this export, with the default threshold and IoU of Ultralytics' predictor."""
        spec = ModelSpec(
            format_versioned_name(self.weights),
            {"network": self.weights},
            task=_SPEC_TASKS[self.task],
            family="yolo-finished" if self.is_end_to_end else "yolo",
            license=self._metadata.get("license", ""),
            classes=tuple(dict.fromkeys(self.class_names)),
            threshold=max(_DEFAULT_THRESHOLD, self.threshold or 0),
            iou=None if self.is_end_to_end else _DEFAULT_IOU,
            input_size=max(self.input_width, self.input_height),
            supported_sizes=range(self.stride, _MAX_INPUT_SIZE + 1, self.stride) if self.has_dynamic_size else None,
        )
        if self.task == "classify":
            return replace(
                spec,
                family="yolo-classifier",
                classes=tuple(self.class_names),
                threshold=0.0,
                iou=None,
                preprocess=PreprocessSpec(1.0, (0.0,) * 3, (1.0,) * 3, "bilinear"),
            )
        distinct_skeletons = set(self.skeletons.values())
        if len(distinct_skeletons) > 1:
            return replace(spec, skeleton=make_numbered_skeleton(self.keypoint_shape[0]))
        return replace(spec, skeleton=next(iter(distinct_skeletons), None))

    def _parse_task(self) -> str:
        if "task" not in self._metadata or "names" not in self._metadata:
            raise _UnsupportedGraphError(
                f"{SUPPORTED_FORMATS_HINT} This graph lacks the task and the class names that an export has in its "
                "metadata."
            )
        task = self._metadata["task"]
        if task not in _SPEC_TASKS:
            raise _UnsupportedGraphError(
                f"Its task is {task[:40]!r}, and the supported tasks are {', '.join(_SPEC_TASKS)}."
            )
        # The rest of the description is the path of the dataset, which can contain any word.
        model_description = self._metadata.get("description", "").partition(" trained on ")[0]
        architecture = (self._metadata.get("head", "") + model_description).lower()
        if "detr" in architecture or any(node.op_type == "GridSample" for node in self.model.graph.node):
            raise _UnsupportedGraphError("It is an RT-DETR, and only YOLO exports are supported.")
        return task

    def _parse_class_names(self) -> list[str]:
        raw_names = self._parse_literal("names")
        if isinstance(raw_names, list):
            raw_names = dict(enumerate(raw_names))
        names = {str(index): name for index, name in raw_names.items()} if isinstance(raw_names, dict) else {}
        expected_keys = [str(index) for index in range(len(names))]
        if not names or names.keys() != set(expected_keys):
            raise _UnsupportedGraphError("Its class names are not numbered from 0.")
        return [str(names[key]) for key in expected_keys]

    def _parse_keypoints(self) -> None:
        self.keypoint_shape = (0, 0)
        self.skeletons: dict[str, Skeleton] = {}
        if self.task != "pose":
            return
        self.keypoint_shape = self._parse_integer_pair("kpt_shape")
        keypoint_count, value_count = self.keypoint_shape
        if value_count not in (2, 3):
            raise _UnsupportedGraphError(f"Its kpt_shape must have 2 or 3 values for a keypoint, got {value_count}.")
        raw_names = self._parse_literal("kpt_names")
        for index, class_name in enumerate(self.class_names):
            point_names = raw_names.get(index, raw_names.get(str(index))) if isinstance(raw_names, dict) else raw_names
            self.skeletons[class_name] = _make_skeleton(point_names, keypoint_count)

    def _parse_input(self) -> None:
        inputs = get_graph_inputs(self.model.graph)
        shape = get_value_shape(inputs[0]) if len(inputs) == 1 else []
        if len(shape) != 4 or inputs[0].type.tensor_type.elem_type not in (TensorProto.FLOAT, TensorProto.FLOAT16):
            raise _UnsupportedGraphError("Its only input must be a float32 or float16 batch of images.")
        self.batch_size = shape[0] or 1
        self.channel_count = shape[1] or 3
        if self.channel_count not in (1, 3):
            raise _UnsupportedGraphError(f"It takes {self.channel_count} channels, and an image has 1 or 3.")

        stride = self._parse_literal("stride")
        is_valid_stride = isinstance(stride, int) and _DEFAULT_STRIDE <= stride <= _MAX_STRIDE
        self.stride: int = stride if is_valid_stride else _DEFAULT_STRIDE
        self.has_dynamic_size = not all(shape[2:])
        self.input_height, self.input_width = self._parse_integer_pair("imgsz") if self.has_dynamic_size else shape[2:]
        if self.batch_size * self.input_height * self.input_width > _MAX_BATCH_AREA_IN_IMAGES * _MAX_INPUT_SIZE**2:
            raise _UnsupportedGraphError(
                f"Its input is over the limit of {_MAX_BATCH_AREA_IN_IMAGES} images of "
                f"{_MAX_INPUT_SIZE}x{_MAX_INPUT_SIZE}."
            )
        if self.task == "classify" and self.input_height != self.input_width:
            raise _UnsupportedGraphError(
                f"The input of a classifier must be square, got {self.input_width}x{self.input_height}."
            )

    def _parse_outputs(self) -> None:
        """A raw output is (batch, columns, candidates), and an end-to-end output is (batch, rows, columns)."""
        shapes = [get_value_shape(output) for output in self.model.graph.output]
        if [len(shape) for shape in shapes] != _OUTPUT_RANKS.get(self.task, [3]):
            raise _UnsupportedGraphError(f"Its outputs are not those of the task {self.task}.")
        class_count = len(self.class_names)
        if self.task == "classify":
            self.is_end_to_end = False
            self.column_count = 0
            is_consistent = shapes[0][1] in (0, class_count)
        else:
            extra_count = self._count_extra_columns(shapes)
            raw_column_count = 4 + class_count + extra_count  # The box, and a score for each class.
            final_column_count = 6 + extra_count  # The box, the top score and its class.
            _, second_length, third_length = shapes[0]
            has_raw_shape = second_length == raw_column_count
            declares_end_to_end = self._declares_end_to_end()
            if third_length:
                self.is_end_to_end = third_length == final_column_count and (declares_end_to_end or not has_raw_shape)
            else:
                self.is_end_to_end = declares_end_to_end and not has_raw_shape
            self.column_count = final_column_count if self.is_end_to_end else raw_column_count
            is_consistent = self.is_end_to_end or has_raw_shape or second_length == 0
        if not is_consistent:
            raise _UnsupportedGraphError(f"Its outputs do not fit the task {self.task} with {class_count} classes.")

    def _count_extra_columns(self, output_shapes: list[list[int]]) -> int:
        """Return the number of keypoint values, mask coefficients or angles that follow the scores."""
        if self.task == "segment":
            return output_shapes[1][1] or _DEFAULT_PROTOTYPE_COUNT
        if self.task == "obb":
            return 1
        return self.keypoint_shape[0] * self.keypoint_shape[1]

    def _declares_end_to_end(self) -> bool:
        try:
            export_arguments = self._parse_literal("args")
        except _UnsupportedGraphError:  # The arguments can contain a path object, and only confirm the shapes.
            export_arguments = None
        has_nms = isinstance(export_arguments, dict) and export_arguments.get("nms")
        return bool(self._parse_literal("end2end") or has_nms)

    def _parse_literal(self, key: str) -> Any:
        """Return a metadata value, or None if it is missing. It is Python source, but is never executed."""
        text = self._metadata.get(key, "None")
        if len(text) <= _MAX_METADATA_LENGTH:
            with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
                return ast.literal_eval(text)
        raise _UnsupportedGraphError(f"The {key} in its metadata must be a Python literal, got {text[:60]!r}.")

    def _parse_integer_pair(self, key: str) -> tuple[int, int]:
        value = self._parse_literal(key)
        pair = value if isinstance(value, list | tuple) else [value, value]
        if len(pair) != 2 or not all(isinstance(number, int) and 0 < number <= _MAX_INPUT_SIZE for number in pair):
            raise _UnsupportedGraphError(f"The {key} in its metadata must be two integers from 1 to {_MAX_INPUT_SIZE}.")
        return pair[0], pair[1]


def _make_skeleton(raw_names: object, keypoint_count: int) -> Skeleton:
    """Use the names in the metadata if they are distinct and not mere numbers. Otherwise 17 keypoints are COCO's."""
    names = [str(name) for name in raw_names] if isinstance(raw_names, list | tuple) else []
    has_name_per_keypoint = len(names) == len(set(names)) == keypoint_count
    if not has_name_per_keypoint or all(name.isdigit() for name in names):
        return COCO_17 if keypoint_count == len(COCO_17) else make_numbered_skeleton(keypoint_count)
    return COCO_17 if tuple(names) == COCO_POINTS else make_named_skeleton(f"points-{keypoint_count}", names)
