"""The signature of a `.tflite` file, and the metadata that MediaPipe reads from it.

Field ids and enum values are those of MediaPipe's `metadata_schema.fbs`, `object_detector_metadata_schema.fbs` and
`image_segmenter_metadata_schema.fbs`.
"""

import io
import struct
import zipfile
import zlib
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from lookonce.geometry.arrays import Array, FloatArray
from lookonce.models.graphs.flatbuffer_table import FlatBufferTable

#: The exceptions that reading a damaged file raises. zipfile raises RuntimeError for passwords and unknown compression.
TFLITE_READ_ERRORS = (
    ValueError,
    IndexError,
    TypeError,
    EOFError,
    RuntimeError,
    struct.error,
    zipfile.BadZipFile,
    zlib.error,
)
#: Limits for a zip archive. The largest bundle that Google publishes holds 31 MB in two files.
MAX_MEMBER_COUNT = 64
MAX_UNCOMPRESSED_BYTES = 256 * 2**20

# The values of `TFLiteFile.activation`.
NO_ACTIVATION = 0
SIGMOID = 1
SOFTMAX = 2

# Union tags and enum values.
_NORMALIZATION_OPTIONS = 1
_SCORE_CALIBRATION_OPTIONS = 2
_BOUNDING_BOX_PROPERTIES = 3
_LABEL_FILE_TYPES = (2, 3)  # TENSOR_AXIS_LABELS and TENSOR_VALUE_LABELS

# Field ids, named _TABLE_FIELD.
_MODEL_SUBGRAPHS = 3
_SUBGRAPH_INPUTS = 2
_SUBGRAPH_OUTPUTS = 3
_SUBGRAPH_CUSTOM_METADATA = 9
_CUSTOM_METADATA_NAME = 0
_CUSTOM_METADATA_DATA = 1
_TENSOR_NAME = 0
_TENSOR_CONTENT = 3
_TENSOR_PROCESS_UNITS = 4
_TENSOR_ASSOCIATED_FILES = 6
_FILE_NAME = 0
_FILE_TYPE = 2
_NORMALIZATION_MEAN = 0
_NORMALIZATION_STD = 1
_BOUNDING_BOX_INDEX = 0
_SEGMENTER_ACTIVATION = 0
_DETECTOR_ANCHOR_OPTIONS = 1
_DETECTOR_DECODING_OPTIONS = 2
_ANCHOR_OPTIONS_FIXED_SCHEMA = 0
_FIXED_SCHEMA_ANCHORS = 0
_DECODING_SCALES = (6, 7, 8, 9)  # x, y, width and height
_DECODING_EXPONENTIAL_SIZE = 10
_DECODING_SIGMOID_SCORE = 11
# The tables Content and ProcessUnit consist of one union.
_UNION_TAG = 0
_UNION_VALUE = 1

#: TensorFlow's order is top, left, bottom, right.
_DEFAULT_BOX_ORDER = (1, 0, 3, 2)


def read_zip_members(content: bytes) -> dict[str, bytes]:
    """Read a zip archive into memory. Member names are never used as paths.

    Args:
        content: A `.task` bundle, or a `.tflite` file with appended label files.

    Returns:
        The content of each member, by name.

    Raises:
        ValueError: The archive exceeds a limit or uses an unsupported compression method.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        entries = archive.infolist()
        uncompressed_bytes = sum(member.file_size for member in entries)
        if len(entries) > MAX_MEMBER_COUNT or uncompressed_bytes > MAX_UNCOMPRESSED_BYTES:
            raise ValueError(
                f"it holds more than a model may: the limits are {MAX_MEMBER_COUNT} files and "
                f"{MAX_UNCOMPRESSED_BYTES // 2**20} MB, got {len(entries)} and {uncompressed_bytes / 2**20:.1f} MB"
            )
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in entries):
            raise ValueError("it is compressed with a method that MediaPipe does not support")
        return {member.filename: archive.open(member).read(member.file_size) for member in entries}


class TensorSignature(NamedTuple):
    """The name, numpy dtype name and shape of a model's input or output."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {list(self.shape)}"


class DecodingOptions(NamedTuple):
    """The parameters that convert a detector's raw outputs to boxes and scores.

    Attributes:
        anchors: (N, 4) cxcywh boxes, as fractions of the input size.
        scales: (4,) divisors of the x, y, width and height outputs.
        has_log_sizes: Whether the width and height outputs are logarithms.
        has_logit_scores: Whether the scores need a sigmoid.
    """

    anchors: FloatArray
    scales: FloatArray
    has_log_sizes: bool
    has_logit_scores: bool


class TFLiteFile:
    """A parsed `.tflite` file. If it is damaged, the constructor or a property raises one of `TFLITE_READ_ERRORS`.

    Args:
        content: The file's content.

    Attributes:
        inputs: The signature of each input tensor.
        outputs: The signature of each output tensor.
    """

    def __init__(self, content: bytes) -> None:
        self.content = content
        interpreter = Interpreter(model_content=content)  # verifies that the file is complete
        self.inputs = [_parse_tensor_details(details) for details in interpreter.get_input_details()]
        self.outputs = [_parse_tensor_details(details) for details in interpreter.get_output_details()]
        self._model = schema.Model.GetRootAs(content)

        subgraph = _find_subgraph_metadata(self._model)
        self._input_metadata = subgraph.read_tables(_SUBGRAPH_INPUTS) if subgraph else []
        self._output_metadata = subgraph.read_tables(_SUBGRAPH_OUTPUTS) if subgraph else []
        self._custom_metadata = subgraph.read_tables(_SUBGRAPH_CUSTOM_METADATA) if subgraph else []

    @property
    def signature(self) -> str:
        """A description of the inputs and outputs, for error messages."""
        return f"Inputs: {', '.join(map(str, self.inputs))}. Outputs: {', '.join(map(str, self.outputs))}."

    @property
    def custom_operators(self) -> set[str]:
        """The names of the operators that are not built into LiteRT."""
        names = (self._model.OperatorCodes(index).CustomCode() for index in range(self._model.OperatorCodesLength()))
        return {name.decode(errors="replace") for name in names if name}

    @property
    def output_roles(self) -> list[str]:
        """The name of each output in the metadata, such as "location" or "score"."""
        return [output.read_string(_TENSOR_NAME) for output in self._output_metadata]

    @cached_property
    def labels(self) -> list[str]:
        """The class names in the first label file. Any other label files are translations."""
        for output in self._output_metadata:
            for file in output.read_tables(_TENSOR_ASSOCIATED_FILES):
                if file.read_scalar(_FILE_TYPE, "b") in _LABEL_FILE_TYPES:
                    file_content = read_zip_members(self.content).get(file.read_string(_FILE_NAME), b"")
                    text = file_content.decode("utf-8-sig", "replace")
                    return [line.strip() for line in text.rstrip().splitlines()]
        return []

    @property
    def normalization(self) -> tuple[Array, Array] | None:
        """The mean and standard deviation of the first input, with one value or one per channel. None if undeclared."""
        if not self._input_metadata:
            return None
        for process_unit in self._input_metadata[0].read_tables(_TENSOR_PROCESS_UNITS):
            if process_unit.read_scalar(_UNION_TAG, "B") == _NORMALIZATION_OPTIONS:
                options = process_unit.read_table(_UNION_VALUE)
                return options.read_array(_NORMALIZATION_MEAN, "<f4"), options.read_array(_NORMALIZATION_STD, "<f4")
        return None

    @property
    def is_calibrated(self) -> bool:
        """Whether any output declares a score calibration."""
        return any(
            process_unit.read_scalar(_UNION_TAG, "B") == _SCORE_CALIBRATION_OPTIONS
            for output in self._output_metadata
            for process_unit in output.read_tables(_TENSOR_PROCESS_UNITS)
        )

    @property
    def box_order(self) -> list[int]:
        """The indices of left, top, right and bottom in a decoded box."""
        for output in self._output_metadata:
            if not output.has_field(_TENSOR_CONTENT):
                continue
            content = output.read_table(_TENSOR_CONTENT)
            if content.read_scalar(_UNION_TAG, "B") == _BOUNDING_BOX_PROPERTIES:
                indices = content.read_table(_UNION_VALUE).read_array(_BOUNDING_BOX_INDEX, "<u4")
                if len(indices) == len(_DEFAULT_BOX_ORDER):
                    return indices.tolist()
        return list(_DEFAULT_BOX_ORDER)

    @property
    def activation(self) -> int:
        """The function to apply to a segmenter's output: `SIGMOID`, `SOFTMAX` or `NO_ACTIVATION`."""
        options = self._find_custom_metadata("SEGMENTER_METADATA")
        return NO_ACTIVATION if options is None else options.read_scalar(_SEGMENTER_ACTIVATION, "b")

    @cached_property
    def decoding(self) -> DecodingOptions | None:
        """The decoding options of a detector with raw outputs, or None if the metadata has none."""
        detector_options = self._find_custom_metadata("DETECTOR_METADATA")
        if detector_options is None:
            return None
        anchor_schema = detector_options.read_table(_DETECTOR_ANCHOR_OPTIONS).read_table(_ANCHOR_OPTIONS_FIXED_SCHEMA)
        options = detector_options.read_table(_DETECTOR_DECODING_OPTIONS)
        return DecodingOptions(
            anchors=anchor_schema.read_float_tables(_FIXED_SCHEMA_ANCHORS, column_count=4),
            scales=np.array([options.read_scalar(field_id, "f") for field_id in _DECODING_SCALES]),
            has_log_sizes=options.read_scalar(_DECODING_EXPONENTIAL_SIZE, "?"),
            has_logit_scores=options.read_scalar(_DECODING_SIGMOID_SCORE, "?"),
        )

    def _find_custom_metadata(self, name: str) -> FlatBufferTable | None:
        for entry in self._custom_metadata:
            if entry.read_string(_CUSTOM_METADATA_NAME) == name:
                return FlatBufferTable.from_root(entry.read_bytes(_CUSTOM_METADATA_DATA))
        return None


def _parse_tensor_details(details: dict[str, Any]) -> TensorSignature:
    return TensorSignature(details["name"], details["dtype"].__name__, tuple(details["shape"].tolist()))


def _find_subgraph_metadata(model: schema.Model) -> FlatBufferTable | None:
    """Return the metadata of the first subgraph of `model`, or None if it has none."""
    for index in range(model.MetadataLength()):
        entry = model.Metadata(index)
        if entry.Name() == b"TFLITE_METADATA":
            buffer = model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
            if subgraphs := FlatBufferTable.from_root(buffer).read_tables(_MODEL_SUBGRAPHS):
                return subgraphs[0]
    return None
