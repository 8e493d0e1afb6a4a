"""The data classes that the results of the tasks are made of."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from lookonce.mediapipe import messages


@dataclass
class _BaseLandmark:
    x: float | None = None
    y: float | None = None
    z: float | None = None
    visibility: float | None = None
    presence: float | None = None
    name: str | None = None
    _message_class: ClassVar[Any]

    def to_pb2(self) -> Any:
        """Convert to the protocol buffer of the same name. A field that is None is left unset."""
        return self._message_class(x=self.x, y=self.y, z=self.z, visibility=self.visibility, presence=self.presence)

    @classmethod
    def create_from_pb2(cls, pb2_obj: Any) -> Self:
        """Convert from a protocol buffer. A field that is unset becomes None."""
        return cls(**{field.name: value for field, value in pb2_obj.ListFields()})


class Landmark(_BaseLandmark):
    """A landmark in meters."""

    _message_class = messages.Landmark


class NormalizedLandmark(_BaseLandmark):
    """A landmark in fractions of the image's width and height. `z` has the scale of `x`."""

    _message_class = messages.NormalizedLandmark


@dataclass
class Category:
    """A class and its score."""

    index: int | None = None
    score: float | None = None
    display_name: str | None = None
    category_name: str | None = None


@dataclass
class BoundingBox:
    """A box in pixels, given by its top left corner and its size."""

    origin_x: int
    origin_y: int
    width: int
    height: int


@dataclass
class NormalizedKeypoint:
    """A keypoint in fractions of the image's width and height."""

    x: float | None = None
    y: float | None = None
    label: str | None = None
    score: float | None = None


@dataclass
class Detection:
    """One detected face or object."""

    bounding_box: BoundingBox
    categories: list[Category]
    keypoints: list[NormalizedKeypoint] | None = None


@dataclass
class DetectionResult:
    """The result of `FaceDetector` or `ObjectDetector`, by descending score."""

    detections: list[Detection]


@dataclass
class Rect:
    """A region of interest, which `ImageProcessingOptions` can hold but none of these tasks accepts."""

    left: float
    top: float
    right: float
    bottom: float


RectF = Rect
