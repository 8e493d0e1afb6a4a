"""The schema of a result line. `io.jsonl` serializes the lines, and a test validates real responses against this."""

from collections.abc import Sequence
from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import Field

#: An unknown number is null.
_Number = float | None
_Box = tuple[float, float, float, float]
_Point = tuple[_Number, _Number]


class SkeletonJson(TypedDict):
    """A skeleton. `edges` and the left-right `pairs` contain indices into `points`."""

    name: str
    points: Sequence[str]
    edges: Sequence[tuple[int, int]]
    pairs: Sequence[tuple[int, int]]


class EncodedMask(TypedDict):
    """A mask of the whole image, in COCO's compressed run-length encoding."""

    size: Annotated[tuple[int, int], Field(description="The height and width")]
    counts: str


class _RequiredRowFields(TypedDict):
    name: Annotated[str, Field(description="The class")]
    score: Annotated[_Number, Field(description="The confidence, from 0 to 1")]
    box: Annotated[_Box, Field(description="x1, y1, x2, y2, in pixels of the upright image")]


class ResultRow(_RequiredRowFields, total=False):
    """One object. A key is present if it applies to the model, and null if it is unknown for this object."""

    id: Annotated[int | None, Field(description="The track id, from 1")]
    owner: Annotated[int | None, Field(description="For a part such as a hand, the index of its person's row")]
    points: Annotated[list[_Point] | None, Field(description="x, y in pixels, in the order of the class's skeleton")]
    point_scores: Annotated[list[_Number] | None, Field(description="From 0 to 1. It is 0 outside the image")]
    points_3d: Annotated[
        list[tuple[_Number, _Number, _Number]] | None,
        Field(description="x (right), y (down), z (away), in meters from the center of the hand, hips or head"),
    ]
    corners: Annotated[tuple[_Point, _Point, _Point, _Point] | None, Field(description="An oriented box, in pixels")]
    mask: EncodedMask | None

    facing: Literal["front", "left", "right"] | None
    yaw: Annotated[_Number, Field(description="Degrees. Positive is turned to the subject's left")]
    pitch: Annotated[_Number, Field(description="Degrees. Positive is up")]
    roll: Annotated[_Number, Field(description="Degrees. Positive is toward the left shoulder")]
    eyes: Literal["open", "closed"] | None
    left_eye: Literal["open", "closed"] | None
    right_eye: Literal["open", "closed"] | None
    blink: Annotated[bool | None, Field(description="In a stream, true in the frame in which the eyes open again")]
    blendshapes: Annotated[dict[str, _Number] | None, Field(description="From 0 to 1, by MediaPipe's names")]
    matrix: Annotated[
        list[list[_Number]] | None, Field(description="The 4x4 transform from the canonical face to the camera")
    ]

    side: Annotated[Literal["left", "right"] | None, Field(description="The subject's own")]
    gesture: str | None
    fingers: Annotated[_Number, Field(description="The number of raised fingers")]
    raised: Annotated[str | None, Field(description="The names of the raised fingers, separated by spaces")]
    finger_angles: Annotated[dict[str, _Number] | None, Field(description="Degrees, by joint. Straight is 180")]

    hands_up: bool | None
    angles: Annotated[dict[str, _Number] | None, Field(description="Degrees, by joint. Straight is 180")]

    proposed: Annotated[str | None, Field(description="The first stage's class, if the second stage renamed it")]
    heat: Annotated[list[list[_Number]] | None, Field(description="An autoencoder's 16x16 anomaly map, from 0 to 1")]


class DetectorStages(TypedDict):
    """A detector's candidates before thresholding and non-maximum suppression."""

    least: Annotated[float, Field(description="The minimum score of a candidate")]
    candidates: Annotated[int, Field(description="The number of candidates")]
    passed: Annotated[int, Field(description="The number of candidates that reach `threshold`")]
    best: Annotated[list[ResultRow], Field(description="The highest-scoring candidates, best first")]


class Result(TypedDict):
    """The result line for one image or frame."""

    source: str
    frame: Annotated[int, Field(description="The index of the frame. It is 0 for an image")]
    time: Annotated[_Number, Field(description="In seconds. It is null for an image")]
    width: int
    height: int
    model: Annotated[str, Field(description="The versioned name")]
    found: list[ResultRow]
    version: Annotated[int, Field(description="The version of this format")]
    skeletons: NotRequired[
        Annotated[
            dict[str, str | SkeletonJson],
            Field(description="For each class with points, a built-in skeleton's name, or a custom skeleton"),
        ]
    ]
    keys: NotRequired[Annotated[list[str], Field(description="If `found` is empty, the optional keys of its rows")]]

    path: NotRequired[Annotated[str, Field(description="In a file: the path that was read, if it is not `source`")]]
    fingerprint: NotRequired[Annotated[str, Field(description="In a file: the length and CRC-32 of the source")]]
    gap: NotRequired[Annotated[float, Field(description="In a file: the seconds that a live source was interrupted")]]

    live: NotRequired[Annotated[bool, Field(description="In a stream: true for frames that the client sent")]]
    dropped: NotRequired[Annotated[int, Field(description="In a stream: the frames skipped since the previous line")]]
    ms: NotRequired[Annotated[float, Field(description="In a stream: the processing time in milliseconds")]]
    duration: NotRequired[Annotated[float, Field(description="In a stream: the seconds of an uploaded video's frame")]]
    recorded: NotRequired[Annotated[int, Field(description="In a stream: the number of lines recorded so far")]]
    stages: NotRequired[DetectorStages]
