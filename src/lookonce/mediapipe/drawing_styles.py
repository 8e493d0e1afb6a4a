"""MediaPipe's default drawing styles, in BGR. Most private constants are its own, as programs read and patch them."""

from collections.abc import Mapping
from typing import Any

from lookonce.mediapipe import connections
from lookonce.mediapipe.connections import HandLandmark, PoseLandmark
from lookonce.mediapipe.drawing_utils import WHITE_COLOR, DrawingSpec

_RED = (48, 48, 255)
_GREEN = (48, 255, 48)
_BLUE = (192, 101, 21)
_YELLOW = (0, 204, 255)
_GRAY = (128, 128, 128)
_PURPLE = (128, 64, 128)
_PEACH = (180, 229, 255)
_WHITE = WHITE_COLOR
_CYAN = (192, 255, 48)
_MAGENTA = (192, 48, 255)
_POSE_LEFT_COLOR = (0, 138, 255)
_POSE_RIGHT_COLOR = (231, 217, 0)

_RADIUS = 5
_THICKNESS_DOT = -1
_THICKNESS_TESSELATION = 1
_THICKNESS_WRIST_MCP = 3
_THICKNESS_FINGER = 2
_THICKNESS_CONTOURS = 2
_THICKNESS_POSE_LANDMARKS = 2

#: The colors of the palm's landmarks, and of those of each finger from the thumb on.
_HAND_LANDMARK_COLORS = {
    (0, 1, 5, 9, 13, 17): _RED,
    (2, 3, 4): _PEACH,
    (6, 7, 8): _PURPLE,
    (10, 11, 12): _YELLOW,
    (14, 15, 16): _GREEN,
    (18, 19, 20): _BLUE,
}
_HAND_LANDMARK_STYLE = {
    tuple(map(HandLandmark, indices)): DrawingSpec(color, _THICKNESS_DOT, _RADIUS)
    for indices, color in _HAND_LANDMARK_COLORS.items()
}
_HAND_CONNECTION_STYLE = {
    connections.HAND_PALM_CONNECTIONS: DrawingSpec(_GRAY, _THICKNESS_WRIST_MCP),
    connections.HAND_THUMB_CONNECTIONS: DrawingSpec(_PEACH, _THICKNESS_FINGER),
    connections.HAND_INDEX_FINGER_CONNECTIONS: DrawingSpec(_PURPLE, _THICKNESS_FINGER),
    connections.HAND_MIDDLE_FINGER_CONNECTIONS: DrawingSpec(_YELLOW, _THICKNESS_FINGER),
    connections.HAND_RING_FINGER_CONNECTIONS: DrawingSpec(_GREEN, _THICKNESS_FINGER),
    connections.HAND_PINKY_FINGER_CONNECTIONS: DrawingSpec(_BLUE, _THICKNESS_FINGER),
}
_FACEMESH_CONTOURS_CONNECTION_STYLE = {
    connections.FACEMESH_LIPS: DrawingSpec(_WHITE),
    connections.FACEMESH_LEFT_EYE: DrawingSpec(_GREEN),
    connections.FACEMESH_LEFT_EYEBROW: DrawingSpec(_GREEN),
    connections.FACEMESH_RIGHT_EYE: DrawingSpec(_RED),
    connections.FACEMESH_RIGHT_EYEBROW: DrawingSpec(_RED),
    connections.FACEMESH_FACE_OVAL: DrawingSpec(_WHITE),
}
_FACEMESH_CONTOURS_CONNECTION_STYLE_1 = _FACEMESH_CONTOURS_CONNECTION_STYLE | {
    connections.FACEMESH_LIPS: DrawingSpec(_BLUE),
    connections.FACEMESH_LEFT_EYE: DrawingSpec(_CYAN),
    connections.FACEMESH_RIGHT_EYE: DrawingSpec(_MAGENTA),
    connections.FACEMESH_NOSE: DrawingSpec(_YELLOW),
}


def get_default_hand_landmarks_style() -> dict[int, DrawingSpec]:
    """Return the style of each hand landmark."""
    return _expand_groups(_HAND_LANDMARK_STYLE)


def get_default_hand_connections_style() -> dict[tuple[int, int], DrawingSpec]:
    """Return the style of each hand connection."""
    return _expand_groups(_HAND_CONNECTION_STYLE)


def get_default_face_mesh_contours_style(i: int = 0) -> dict[tuple[int, int], DrawingSpec]:
    """Return the style of each contour connection. With `i=1` it has other colors, and includes the nose."""
    return _expand_groups(_FACEMESH_CONTOURS_CONNECTION_STYLE_1 if i == 1 else _FACEMESH_CONTOURS_CONNECTION_STYLE)


def get_default_face_mesh_tesselation_style() -> DrawingSpec:
    """Return the style of all edges of the face mesh."""
    return DrawingSpec(_GRAY, _THICKNESS_TESSELATION)


def get_default_face_mesh_iris_connections_style() -> dict[tuple[int, int], DrawingSpec]:
    """Return the style of each iris connection."""
    return _expand_groups(
        {
            connections.FACEMESH_LEFT_IRIS: DrawingSpec(_GREEN, _THICKNESS_CONTOURS),
            connections.FACEMESH_RIGHT_IRIS: DrawingSpec(_RED, _THICKNESS_CONTOURS),
        }
    )


def get_default_pose_landmarks_style() -> dict[int, DrawingSpec]:
    """Return the style of each pose landmark. The landmarks of one side share a `DrawingSpec`."""
    left_spec = DrawingSpec(_POSE_LEFT_COLOR, _THICKNESS_POSE_LANDMARKS)
    right_spec = DrawingSpec(_POSE_RIGHT_COLOR, _THICKNESS_POSE_LANDMARKS)
    style = {landmark: left_spec if "LEFT" in landmark.name else right_spec for landmark in PoseLandmark}
    style[PoseLandmark.NOSE] = DrawingSpec(_WHITE, _THICKNESS_POSE_LANDMARKS)
    return style


def _expand_groups(specs_by_group: Mapping[Any, DrawingSpec]) -> dict[Any, DrawingSpec]:
    """Return the spec of each landmark or connection, given the spec of each group of them."""
    return {member: spec for group, spec in specs_by_group.items() for member in group}
