"""MediaPipe's protocol buffers for landmarks, classifications and detections, with its field numbers.

They are real messages, in a private descriptor pool so that MediaPipe itself can be imported in the same process.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped]

from lookonce.geometry.arrays import Array, FloatArray


class _FieldSpec(NamedTuple):
    #: A scalar type in lowercase, or the name of a message or an enum.
    type_name: str
    name: str
    number: int
    is_repeated: bool = False


_LANDMARK_FIELDS = [
    _FieldSpec("float", "x", 1),
    _FieldSpec("float", "y", 2),
    _FieldSpec("float", "z", 3),
    _FieldSpec("float", "visibility", 4),
    _FieldSpec("float", "presence", 5),
]
_FIELDS_BY_MESSAGE = {
    "Landmark": _LANDMARK_FIELDS,
    "LandmarkList": [_FieldSpec("Landmark", "landmark", 1, is_repeated=True)],
    "NormalizedLandmark": _LANDMARK_FIELDS,
    "NormalizedLandmarkList": [_FieldSpec("NormalizedLandmark", "landmark", 1, is_repeated=True)],
    "Classification": [
        _FieldSpec("int32", "index", 1),
        _FieldSpec("float", "score", 2),
        _FieldSpec("string", "label", 3),
        _FieldSpec("string", "display_name", 4),
    ],
    "ClassificationList": [_FieldSpec("Classification", "classification", 1, is_repeated=True)],
    "BoundingBox": [
        _FieldSpec("int32", "xmin", 1),
        _FieldSpec("int32", "ymin", 2),
        _FieldSpec("int32", "width", 3),
        _FieldSpec("int32", "height", 4),
    ],
    "RelativeBoundingBox": [
        _FieldSpec("float", "xmin", 1),
        _FieldSpec("float", "ymin", 2),
        _FieldSpec("float", "width", 3),
        _FieldSpec("float", "height", 4),
    ],
    "RelativeKeypoint": [
        _FieldSpec("float", "x", 1),
        _FieldSpec("float", "y", 2),
        _FieldSpec("string", "keypoint_label", 3),
        _FieldSpec("float", "score", 4),
    ],
    "LocationData": [
        _FieldSpec("LocationData.Format", "format", 1),
        _FieldSpec("BoundingBox", "bounding_box", 2),
        _FieldSpec("RelativeBoundingBox", "relative_bounding_box", 3),
        _FieldSpec("RelativeKeypoint", "relative_keypoints", 5, is_repeated=True),
    ],
    "Detection": [
        _FieldSpec("string", "label", 1, is_repeated=True),
        _FieldSpec("int32", "label_id", 2, is_repeated=True),
        _FieldSpec("float", "score", 3, is_repeated=True),
        _FieldSpec("LocationData", "location_data", 4),
        _FieldSpec("string", "feature_tag", 5),
        _FieldSpec("string", "track_id", 6),
        _FieldSpec("int64", "detection_id", 7),
        _FieldSpec("string", "display_name", 9, is_repeated=True),
        _FieldSpec("int64", "timestamp_usec", 10),
    ],
    "DetectionList": [_FieldSpec("Detection", "detection", 1, is_repeated=True)],
}
_LOCATION_FORMATS = ("GLOBAL", "BOUNDING_BOX", "RELATIVE_BOUNDING_BOX", "MASK")

# In the wire format, a field starts with the byte `number << 3 | wire_type`.
_WIRE_TYPE_LENGTH_DELIMITED = 2
_WIRE_TYPE_FIXED32 = 5
_FLOAT_FIELD_DTYPE = np.dtype([("tag", "u1"), ("value", "<f4")])


def _build_file_descriptor() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="formats", package="mediapipe")
    for message_name, fields in _FIELDS_BY_MESSAGE.items():
        message = file.message_type.add(name=message_name)
        for type_name, name, number, is_repeated in fields:
            label = "LABEL_REPEATED" if is_repeated else "LABEL_OPTIONAL"
            if type_name.islower():
                message.field.add(name=name, number=number, label=label, type=f"TYPE_{type_name.upper()}")
            else:
                message.field.add(name=name, number=number, label=label, type_name=f".mediapipe.{type_name}")
        if message_name == "LocationData":
            values = [{"name": name, "number": number} for number, name in enumerate(_LOCATION_FORMATS)]
            message.enum_type.add(name="Format", value=values)
    return descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())


DESCRIPTOR = _build_file_descriptor()


def _create_message_class(name: str) -> Any:
    message_class = message_factory.GetMessageClass(DESCRIPTOR.message_types_by_name[name])
    message_class.__module__ = __name__  # Pickled results refer to this module.
    return message_class


Landmark = _create_message_class("Landmark")
LandmarkList = _create_message_class("LandmarkList")
NormalizedLandmark = _create_message_class("NormalizedLandmark")
NormalizedLandmarkList = _create_message_class("NormalizedLandmarkList")
Classification = _create_message_class("Classification")
ClassificationList = _create_message_class("ClassificationList")
BoundingBox = _create_message_class("BoundingBox")
RelativeBoundingBox = _create_message_class("RelativeBoundingBox")
RelativeKeypoint = _create_message_class("RelativeKeypoint")
LocationData = _create_message_class("LocationData")
Detection = _create_message_class("Detection")
DetectionList = _create_message_class("DetectionList")

# MediaPipe declares these three inside `LocationData`.
LocationData.BoundingBox = BoundingBox
LocationData.RelativeBoundingBox = RelativeBoundingBox
LocationData.RelativeKeypoint = RelativeKeypoint


def make_landmark_list(values: FloatArray, message_class: Any = NormalizedLandmarkList) -> Any:
    """Build a list of landmarks by parsing its wire format, which is far faster than adding each landmark.

    Args:
        values: (landmarks, 3 to 5): x, y, z, and optionally visibility and presence.
        message_class: `NormalizedLandmarkList` or `LandmarkList`.
    """
    serialized = _get_wire_template(*values.shape).copy()
    serialized["fields"]["value"] = values
    return message_class.FromString(serialized.tobytes())


@cache
def _get_wire_template(landmark_count: int, field_count: int) -> Array:
    """Return a serialized list in which the first `field_count` fields of each landmark are 0."""
    template = np.zeros(landmark_count, [("tag", "u1"), ("length", "u1"), ("fields", _FLOAT_FIELD_DTYPE, field_count)])
    template["tag"] = 1 << 3 | _WIRE_TYPE_LENGTH_DELIMITED
    template["length"] = _FLOAT_FIELD_DTYPE.itemsize * field_count
    template["fields"]["tag"] = np.arange(1, field_count + 1) << 3 | _WIRE_TYPE_FIXED32
    return template
