"""The landmark enums and the connections between landmarks, under the names of both MediaPipe APIs."""

import re
from collections.abc import Iterable
from enum import IntEnum
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from lookonce.structures.attributes import BLENDSHAPES
from lookonce.structures.skeletons import HAND, POSE


class Connection(NamedTuple):
    """A line between two landmarks, given by their indices."""

    start: int
    end: int


def _parse_polylines(text: str) -> list[Connection]:
    """Parse polylines that are separated by spaces. "0-1-2 4-5" is (0, 1), (1, 2) and (4, 5)."""
    connections = []
    for polyline in text.split():
        indices = map(int, polyline.split("-"))
        connections += [Connection(start, end) for start, end in pairwise(indices)]
    return connections


def _load_face_tesselation() -> list[Connection]:
    """Return the three edges of each triangle of the face mesh."""
    connections = []
    for triangle in Path(__file__).with_name("face_triangles.txt").read_text().split():
        first, second, third = map(int, triangle.split("-"))
        connections += [Connection(first, second), Connection(second, third), Connection(third, first)]
    return connections


def _to_frozenset(connections: list[Connection]) -> frozenset[tuple[int, int]]:
    return frozenset((start, end) for start, end in connections)


def _create_enum(name: str, member_names: Iterable[str]) -> Any:
    """Return an `IntEnum` whose members are `member_names` in uppercase, numbered from 0."""
    return IntEnum(name, [member_name.upper() for member_name in member_names], start=0, module=__name__)


def _to_snake_case(camel_case_name: str) -> str:
    return re.sub(r"(?=[A-Z])", "_", camel_case_name).lstrip("_").lower()


HandLandmark = _create_enum(
    "HandLandmark", (re.sub("^(index|middle|ring)", r"\1_finger", name) for name in HAND.points)
)
PoseLandmark = _create_enum("PoseLandmark", POSE.points)
FaceKeyPoint = _create_enum(
    "FaceKeyPoint", ("right_eye", "left_eye", "nose_tip", "mouth_center", "right_ear_tragion", "left_ear_tragion")
)
Blendshapes = _create_enum("Blendshapes", map(_to_snake_case, BLENDSHAPES))


class HandLandmarksConnections:
    """The connections of a hand in the Tasks API."""

    Connection = Connection
    HAND_PALM_CONNECTIONS = _parse_polylines("0-1 0-5 9-13-17 5-9 0-17")
    HAND_THUMB_CONNECTIONS = _parse_polylines("1-2-3-4")
    HAND_INDEX_FINGER_CONNECTIONS = _parse_polylines("5-6-7-8")
    HAND_MIDDLE_FINGER_CONNECTIONS = _parse_polylines("9-10-11-12")
    HAND_RING_FINGER_CONNECTIONS = _parse_polylines("13-14-15-16")
    HAND_PINKY_FINGER_CONNECTIONS = _parse_polylines("17-18-19-20")
    HAND_CONNECTIONS = (
        HAND_PALM_CONNECTIONS
        + HAND_THUMB_CONNECTIONS
        + HAND_INDEX_FINGER_CONNECTIONS
        + HAND_MIDDLE_FINGER_CONNECTIONS
        + HAND_RING_FINGER_CONNECTIONS
        + HAND_PINKY_FINGER_CONNECTIONS
    )


class PoseLandmarksConnections:
    """The connections of a body in the Tasks API."""

    Connection = Connection
    POSE_LANDMARKS = _parse_polylines(
        "0-1-2-3-7 0-4-5-6-8 9-10 11-12 11-13-15-17 15-19 15-21 17-19 12-14-16-18 16-20 16-22 18-20 11-23 12-24 23-24 "
        "23-25 24-26 25-27 26-28 27-29 28-30 29-31 30-32 27-31 28-32"
    )


class FaceLandmarksConnections:
    """The connections of a face in the Tasks API."""

    Connection = Connection
    FACE_LANDMARKS_LIPS = _parse_polylines(
        "61-146-91-181-84-17-314-405-321-375-291 61-185-40-39-37-0-267-269-270-409-291 "
        "78-95-88-178-87-14-317-402-318-324-308 78-191-80-81-82-13-312-311-310-415-308"
    )
    FACE_LANDMARKS_LEFT_EYE = _parse_polylines(
        "263-249-390-373-374-380-381-382-362 263-466-388-387-386-385-384-398-362"
    )
    FACE_LANDMARKS_LEFT_EYEBROW = _parse_polylines("276-283-282-295-285 300-293-334-296-336")
    FACE_LANDMARKS_LEFT_IRIS = _parse_polylines("474-475-476-477-474")
    FACE_LANDMARKS_RIGHT_EYE = _parse_polylines("33-7-163-144-145-153-154-155-133 33-246-161-160-159-158-157-173-133")
    FACE_LANDMARKS_RIGHT_EYEBROW = _parse_polylines("46-53-52-65-55 70-63-105-66-107")
    FACE_LANDMARKS_RIGHT_IRIS = _parse_polylines("469-470-471-472-469")
    FACE_LANDMARKS_FACE_OVAL = _parse_polylines(
        "10-338-297-332-284-251-389-356-454-323-361-288-397-365-379-378-400-377-152-148-176-149-150-136-172-58-132-93-"
        "234-127-162-21-54-103-67-109-10"
    )
    FACE_LANDMARKS_NOSE = _parse_polylines(
        "168-6-197-195-5-4-1-19-94-2 98-97-2-326-327-294-278-344-440-275-4-45-220-115-48-64-98"
    )
    FACE_LANDMARKS_CONTOURS = (
        FACE_LANDMARKS_LIPS
        + FACE_LANDMARKS_LEFT_EYE
        + FACE_LANDMARKS_LEFT_EYEBROW
        + FACE_LANDMARKS_RIGHT_EYE
        + FACE_LANDMARKS_RIGHT_EYEBROW
        + FACE_LANDMARKS_FACE_OVAL
    )
    FACE_LANDMARKS_TESSELATION = _load_face_tesselation()


# The names in `mp.solutions`. Programs index into `list(FACEMESH_...)`, and a set has MediaPipe's iteration order only
# if it is built by the same sequence of operations.
HAND_PALM_CONNECTIONS = tuple(HandLandmarksConnections.HAND_PALM_CONNECTIONS)
HAND_THUMB_CONNECTIONS = tuple(HandLandmarksConnections.HAND_THUMB_CONNECTIONS)
HAND_INDEX_FINGER_CONNECTIONS = tuple(HandLandmarksConnections.HAND_INDEX_FINGER_CONNECTIONS)
HAND_MIDDLE_FINGER_CONNECTIONS = tuple(HandLandmarksConnections.HAND_MIDDLE_FINGER_CONNECTIONS)
HAND_RING_FINGER_CONNECTIONS = tuple(HandLandmarksConnections.HAND_RING_FINGER_CONNECTIONS)
HAND_PINKY_FINGER_CONNECTIONS = tuple(HandLandmarksConnections.HAND_PINKY_FINGER_CONNECTIONS)
HAND_CONNECTIONS = _to_frozenset(HandLandmarksConnections.HAND_CONNECTIONS)
POSE_CONNECTIONS = _to_frozenset(PoseLandmarksConnections.POSE_LANDMARKS)
FACEMESH_LIPS = _to_frozenset(FaceLandmarksConnections.FACE_LANDMARKS_LIPS)
FACEMESH_LEFT_EYE = _to_frozenset(FaceLandmarksConnections.FACE_LANDMARKS_LEFT_EYE)
FACEMESH_LEFT_EYEBROW = _to_frozenset(FaceLandmarksConnections.FACE_LANDMARKS_LEFT_EYEBROW)
FACEMESH_LEFT_IRIS = _to_frozenset(FaceLandmarksConnections.FACE_LANDMARKS_LEFT_IRIS)
FACEMESH_RIGHT_EYE = _to_frozenset(FaceLandmarksConnections.FACE_LANDMARKS_RIGHT_EYE)
FACEMESH_RIGHT_EYEBROW = _to_frozenset(FaceLandmarksConnections.FACE_LANDMARKS_RIGHT_EYEBROW)
FACEMESH_RIGHT_IRIS = _to_frozenset(FaceLandmarksConnections.FACE_LANDMARKS_RIGHT_IRIS)
FACEMESH_FACE_OVAL = _to_frozenset(FaceLandmarksConnections.FACE_LANDMARKS_FACE_OVAL)
FACEMESH_NOSE = _to_frozenset(FaceLandmarksConnections.FACE_LANDMARKS_NOSE)
FACEMESH_CONTOURS = frozenset().union(
    FACEMESH_LIPS,
    FACEMESH_LEFT_EYE,
    FACEMESH_LEFT_EYEBROW,
    FACEMESH_RIGHT_EYE,
    FACEMESH_RIGHT_EYEBROW,
    FACEMESH_FACE_OVAL,
)
FACEMESH_IRISES = FACEMESH_LEFT_IRIS | FACEMESH_RIGHT_IRIS
FACEMESH_TESSELATION = _to_frozenset(FaceLandmarksConnections.FACE_LANDMARKS_TESSELATION)
