"""Builds MediaPipe bundles, and a TensorFlow Lite object detector with known outputs."""

import io
import math
import zipfile

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

#: Center x, center y, width and height.
_ANCHORS = [(0.25, 0.5, 0.25, 0.5), (0.75, 0.5, 0.25, 0.5), (0.0, 0.0, 0.5, 0.5)]
_LABELS = "background\r\nbolt\r\nnut\r\n???\r\n"
_POSTPROCESS_OPTIONS = {
    "max_detections": 3,
    "max_classes_per_detection": 1,
    "num_classes": 4,
    "nms_iou_threshold": 0.5,
    "nms_score_threshold": 0.0,
    "y_scale": 10.0,
    "x_scale": 10.0,
    "h_scale": 5.0,
    "w_scale": 5.0,
}
_MAX_TABLE_FIELD_COUNT = 12


def make_zip_archive(members):
    """Return the bytes of a zip archive, given the content of each member by name."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write_tflite_detector(path, *, has_nms):
    """Write a float detector with three anchors, and return `path`.

    The first anchor is a "bolt" with a score of 0.9. The second is a "nut" whose score is the mean of the input, which
    is normalized with a mean of 100 and a deviation of 200. The third is background.
    """
    model = _ModelBuilder()
    model.graph.inputs = [model.add_tensor([1, 16, 32, 3])]
    output_shape = [1, 3, 4]
    all_axes = model.add_tensor([4], range(4), np.int32)
    nut_selector = model.add_tensor(output_shape, np.eye(12)[6])
    constant_scores = model.add_tensor(output_shape, [[0, 0.9, 0, 0], [0] * 4, [0.9, 0, 0, 0]])
    constant_boxes = model.add_tensor(output_shape, [[0, 10, 0, 5 * math.log(2)], [0] * 4, [0] * 4])
    (mean,) = model.add_operator("MEAN", [*model.graph.inputs, all_axes], [[]])
    (nut_scores,) = model.add_operator("MUL", [mean, nut_selector], [output_shape])
    (scores,) = model.add_operator("ADD", [nut_scores, constant_scores], [output_shape])
    (boxes,) = model.add_operator("ABS", [constant_boxes], [output_shape])

    # The keys are field indices in TensorFlow Lite's metadata schema and in MediaPipe's detector schema.
    label_file = {6: [{0: "labels.txt", 2: 2}]}
    normalization = {0: 1, 1: {0: np.float32([100]), 1: np.float32([200])}}
    subgraph_metadata = {2: [{4: [normalization]}]}
    if has_nms:
        anchors = model.add_tensor([3, 4], np.array(_ANCHORS)[:, [1, 0, 3, 2]])
        locations, categories, top_scores, count = model.add_operator(
            "CUSTOM",
            [boxes, scores, anchors],
            [[]] * 4,
            custom_code="TFLite_Detection_PostProcess",
            custom_options=list(flexbuffers.Dumps(_POSTPROCESS_OPTIONS)),
        )
        model.graph.outputs = [top_scores, locations, count, categories]
        subgraph_metadata[3] = [
            {0: "score"},
            {0: "location"},
            {0: "number of detections"},
            {0: "category"} | label_file,
        ]
    else:
        model.graph.outputs = [scores, boxes]
        anchor_options = {0: {0: [dict(enumerate(anchor)) for anchor in _ANCHORS]}}
        decoding_options = {6: 10.0, 7: 10.0, 8: 5.0, 9: 5.0, 10: 1}
        subgraph_metadata[3] = [{0: "score"} | label_file, {0: "location"}]
        subgraph_metadata[9] = [{0: "DETECTOR_METADATA", 1: _serialize_table({1: anchor_options, 2: decoding_options})}]
    content = model.serialize(_serialize_table({3: [subgraph_metadata]}))
    path.write_bytes(content + make_zip_archive({"labels.txt": _LABELS}))
    return path


class _ModelBuilder:
    """Each `add_*` method returns the indices of what it adds."""

    def __init__(self):
        self.graph = schema.SubGraphT(tensors=[], operators=[])
        self._model = schema.ModelT(version=3, subgraphs=[self.graph], buffers=[schema.BufferT()], operatorCodes=[])

    def add_buffer(self, content):
        self._model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        return len(self._model.buffers) - 1

    def add_tensor(self, shape, values=None, dtype=np.float32):
        index = len(self.graph.tensors)
        buffer_index = 0 if values is None else self.add_buffer(np.array(values, dtype).tobytes())
        tensor_type = schema.TensorType.INT32 if dtype is np.int32 else schema.TensorType.FLOAT32
        self.graph.tensors.append(schema.TensorT(shape, tensor_type, buffer_index, f"t{index}"))
        return index

    def add_operator(self, name, inputs, output_shapes, custom_code=None, custom_options=None):
        code = getattr(schema.BuiltinOperator, name)
        self._model.operatorCodes.append(schema.OperatorCodeT(code, custom_code, builtinCode=code))
        outputs = [self.add_tensor(shape) for shape in output_shapes]
        code_index = len(self._model.operatorCodes) - 1
        self.graph.operators.append(schema.OperatorT(code_index, inputs, outputs, customOptions=custom_options))
        return outputs

    def serialize(self, metadata):
        self._model.metadata = [schema.MetadataT("TFLITE_METADATA", self.add_buffer(metadata))]
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def _serialize_table(table):
    """Return a flat buffer for a dict of values by field index. An int is a uint8, and bytes and arrays are vectors."""
    builder = flatbuffers.Builder()

    def add_object(value):
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, bytes):
            return builder.CreateByteVector(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        if isinstance(value, list):
            offsets = [add_object(element) for element in value]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        offsets = {index: add_object(field) for index, field in value.items() if not isinstance(field, int | float)}
        builder.StartObject(_MAX_TABLE_FIELD_COUNT)
        for index, field in value.items():
            if isinstance(field, int):
                builder.PrependUint8Slot(index, field, 0)
            elif isinstance(field, float):
                builder.PrependFloat32Slot(index, field, 0)
            else:
                builder.PrependUOffsetTRelativeSlot(index, offsets[index], 0)
        return builder.EndObject()

    builder.Finish(add_object(table))
    return bytes(builder.Output())
