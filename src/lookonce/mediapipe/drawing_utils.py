"""MediaPipe's drawing functions. They draw in place on a BGR or BGRA array, and take the results of either API."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import cv2
import numpy as np

from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array
from lookonce.mediapipe.messages import LocationData

# These two have MediaPipe's names: programs read them, and set them to draw occluded landmarks too.
_VISIBILITY_THRESHOLD = 0.5
_PRESENCE_THRESHOLD = 0.5

WHITE_COLOR = (224, 224, 224)
BLACK_COLOR = (0, 0, 0)
RED_COLOR = (0, 0, 255)
GREEN_COLOR = (0, 128, 0)
BLUE_COLOR = (255, 0, 0)

#: The radius of the white border around a landmark, relative to its circle.
_BORDER_RADIUS_SCALE = 1.2
#: A normalized coordinate of 1 is inside the image, despite a rounding error.
_MAX_NORMALIZED_COORDINATE = 1 + 1e-9


@dataclass
class DrawingSpec:
    """The BGR color, line thickness and circle radius of an annotation, in pixels. A thickness of -1 fills a circle."""

    color: tuple[int, ...] = WHITE_COLOR
    thickness: int = 2
    circle_radius: int = 2


_WHITE_SPEC = DrawingSpec()
_RED_SPEC = DrawingSpec(RED_COLOR)
_THICK_RED_SPEC = DrawingSpec(RED_COLOR, thickness=5)
_THICK_BLACK_SPEC = DrawingSpec(BLACK_COLOR, thickness=5)


def draw_landmarks(
    image: Array,
    landmark_list: Any,
    connections: Collection[Any] | None = None,
    landmark_drawing_spec: DrawingSpec | Mapping[int, DrawingSpec] | None = _RED_SPEC,
    connection_drawing_spec: DrawingSpec | Mapping[tuple[int, int], DrawingSpec] | None = _WHITE_SPEC,
    is_drawing_landmarks: bool = True,
) -> None:
    """Draw the landmarks that are visible and inside the image, and the connections between them.

    Args:
        image: The BGR or BGRA array to draw on.
        landmark_list: A `NormalizedLandmarkList`, or a list of a task's normalized landmarks. None draws nothing.
        connections: Pairs of landmark indices, or `Connection` objects.
        landmark_drawing_spec: One style, or a style for each landmark index. None draws no landmarks.
        connection_drawing_spec: One style, or a style for each connection. None draws no connections.
        is_drawing_landmarks: False draws only the connections.

    Raises:
        UsageError: If `image` does not have 3 or 4 channels, or a connection has an index that is out of range.
    """
    if not landmark_list:
        return
    width, height = _get_image_size(image)
    landmarks, index_pairs = _parse_landmarks(landmark_list, connections)
    positions = {}
    for index, landmark in landmarks.items():
        if position := _normalized_to_pixel_coordinates(landmark.x, landmark.y, width, height):
            positions[index] = position
    index_pairs = [pair for pair in index_pairs if pair[0] in positions and pair[1] in positions]

    # The face mesh has 2,556 connections, so a single style is resolved outside the loop.
    if isinstance(connection_drawing_spec, Mapping):
        for start, end in index_pairs:
            spec = connection_drawing_spec[start, end]
            cv2.line(image, positions[start], positions[end], _add_alpha(spec.color), spec.thickness)
    elif connection_drawing_spec:
        color = _add_alpha(connection_drawing_spec.color)
        thickness = connection_drawing_spec.thickness
        for start, end in index_pairs:
            cv2.line(image, positions[start], positions[end], color, thickness)

    if is_drawing_landmarks and landmark_drawing_spec:
        for index, position in positions.items():
            spec = landmark_drawing_spec[index] if isinstance(landmark_drawing_spec, Mapping) else landmark_drawing_spec
            border_radius = max(spec.circle_radius + 1, int(spec.circle_radius * _BORDER_RADIUS_SCALE))
            cv2.circle(image, position, border_radius, _add_alpha(WHITE_COLOR), spec.thickness)
            cv2.circle(image, position, spec.circle_radius, _add_alpha(spec.color), spec.thickness)


def draw_detection(
    image: Array,
    detection: Any,
    keypoint_drawing_spec: DrawingSpec = _RED_SPEC,
    bbox_drawing_spec: DrawingSpec = _WHITE_SPEC,
) -> None:
    """Draw the box and the keypoints of a detection.

    Args:
        image: The BGR or BGRA array to draw on.
        detection: A `Detection` of either API.
        keypoint_drawing_spec: The style of the keypoints.
        bbox_drawing_spec: The style of the box.

    Raises:
        UsageError: If `image` does not have 3 or 4 channels, or the detection's `location_data` is not relative.
    """
    width, height = _get_image_size(image)
    location = getattr(detection, "location_data", None)
    if location:
        if location.format != LocationData.RELATIVE_BOUNDING_BOX:
            raise UsageError("LocationData must be relative for this drawing function to work.")
        keypoints = location.relative_keypoints
        box = location.relative_bounding_box
        relative_corners = np.array([[box.xmin, box.ymin], [box.xmin + box.width, box.ymin + box.height]])
        corners = np.floor(relative_corners * (width, height))
    else:
        keypoints = detection.keypoints or ()
        box = detection.bounding_box
        corners = np.array([[box.origin_x, box.origin_y], [box.origin_x + box.width, box.origin_y + box.height]])

    for keypoint in keypoints:
        if position := _normalized_to_pixel_coordinates(keypoint.x, keypoint.y, width, height):
            color = _add_alpha(keypoint_drawing_spec.color)
            cv2.circle(image, position, keypoint_drawing_spec.circle_radius, color, keypoint_drawing_spec.thickness)
    if not location or location.HasField("relative_bounding_box"):
        top_left, bottom_right = corners.astype(int).tolist()
        cv2.rectangle(image, top_left, bottom_right, _add_alpha(bbox_drawing_spec.color), bbox_drawing_spec.thickness)


def draw_axis(
    image: Array,
    rotation: Array,
    translation: Array,
    focal_length: tuple[float, float] = (1.0, 1.0),
    principal_point: tuple[float, float] = (0.0, 0.0),
    axis_length: float = 0.1,
    axis_drawing_spec: DrawingSpec = _WHITE_SPEC,
) -> None:
    """Draw the x, y and z axes of an object as red, green and blue arrows.

    Args:
        image: The BGR or BGRA array to draw on.
        rotation: The (3, 3) rotation from object to camera coordinates.
        translation: The (3,) translation from object to camera coordinates.
        focal_length: The x and y focal lengths, in normalized device coordinates.
        principal_point: The x and y of the principal point, in normalized device coordinates.
        axis_length: The length of each axis, in the units of `translation`.
        axis_drawing_spec: Only its thickness is used.
    """
    object_points = np.eye(4, 3, -1) * axis_length  # The origin, then the tip of each axis.
    camera_points = object_points @ np.transpose(rotation) + translation
    projected_points = camera_points[:, :2] * focal_length / (camera_points[:, 2:] + 1e-5)
    device_points = np.clip(principal_point - projected_points, -1, 1)
    image_points = (1 + device_points * (1, -1)) / 2 * _get_image_size(image)
    origin, *tips = image_points.astype(int).tolist()
    for tip, color in zip(tips, (RED_COLOR, GREEN_COLOR, BLUE_COLOR), strict=True):
        cv2.arrowedLine(image, origin, tip, _add_alpha(color), axis_drawing_spec.thickness)


def plot_landmarks(
    landmark_list: Any,
    connections: Collection[Any] | None = None,
    landmark_drawing_spec: DrawingSpec = _THICK_RED_SPEC,
    connection_drawing_spec: DrawingSpec = _THICK_BLACK_SPEC,
    elevation: int = 10,
    azimuth: int = 10,
) -> None:
    """Show the visible landmarks in a 3D plot. This is the only function that needs matplotlib.

    Args:
        landmark_list: The landmarks of either API. None shows nothing.
        connections: Pairs of landmark indices, or `Connection` objects.
        landmark_drawing_spec: The style of the landmarks.
        connection_drawing_spec: The style of the connections.
        elevation: The elevation of the viewpoint in degrees.
        azimuth: The azimuth of the viewpoint in degrees.

    Raises:
        ImportError: If matplotlib is not installed.
        UsageError: If a connection has an index that is out of range.
    """
    if not landmark_list:
        return
    try:
        pyplot = import_module("matplotlib.pyplot")
    except ImportError as error:
        raise ImportError("plot_landmarks needs matplotlib: pip install matplotlib") from error

    landmarks, index_pairs = _parse_landmarks(landmark_list, connections)
    positions = {index: (-landmark.z, landmark.x, -landmark.y) for index, landmark in landmarks.items()}
    coordinates = np.reshape(list(positions.values()), (-1, 3)).T
    axes = pyplot.figure(figsize=(10, 10)).add_subplot(projection="3d", elev=elevation, azim=azimuth)
    axes.scatter(*coordinates, depthshade=False, **_to_matplotlib_style(landmark_drawing_spec))
    for start, end in index_pairs:
        if start in positions and end in positions:
            segment = zip(positions[start], positions[end], strict=True)
            axes.plot(*segment, **_to_matplotlib_style(connection_drawing_spec))
    pyplot.show()


def _normalized_to_pixel_coordinates(
    normalized_x: float, normalized_y: float, image_width: int, image_height: int
) -> tuple[int, int] | None:
    """Return the pixel at a point, or None outside the image. Programs import this function by its private name."""
    if not (0 <= normalized_x <= _MAX_NORMALIZED_COORDINATE and 0 <= normalized_y <= _MAX_NORMALIZED_COORDINATE):
        return None
    x = min(int(normalized_x * image_width), image_width - 1)
    y = min(int(normalized_y * image_height), image_height - 1)
    return x, y


def _parse_landmarks(
    landmark_list: Any, connections: Iterable[Any] | None
) -> tuple[dict[int, Any], list[tuple[int, int]]]:
    """Return the visible landmarks by index, and all connections as pairs of indices."""
    landmarks = getattr(landmark_list, "landmark", landmark_list)
    landmark_count = len(landmarks)
    index_pairs = [
        (connection.start, connection.end) if hasattr(connection, "start") else (connection[0], connection[1])
        for connection in connections or ()
    ]
    for start, end in index_pairs:
        if not (0 <= start < landmark_count and 0 <= end < landmark_count):
            raise UsageError(
                f"Landmark index is out of range. Invalid connection from landmark #{start} to landmark #{end}."
            )
    return {index: landmark for index, landmark in enumerate(landmarks) if _is_visible(landmark)}, index_pairs


def _is_visible(landmark: Any) -> bool:
    """A score that is not set passes its threshold. It is None in a task's landmark, and absent from a message."""
    visibility = landmark.visibility
    presence = landmark.presence
    if has_field := getattr(landmark, "HasField", None):
        visibility = visibility if has_field("visibility") else None
        presence = presence if has_field("presence") else None
    passes_visibility = visibility is None or visibility >= _VISIBILITY_THRESHOLD
    return passes_visibility and (presence is None or presence >= _PRESENCE_THRESHOLD)


def _get_image_size(image: Array) -> tuple[int, int]:
    """Return the width and height of a BGR or BGRA array."""
    if image.shape[2:] not in ((3,), (4,)):
        raise UsageError("Input image must contain three or four channel bgr data.")
    return image.shape[1], image.shape[0]


def _add_alpha(color: tuple[int, ...]) -> tuple[int, ...]:
    """Make a BGR color opaque, so that it is visible on a BGRA image."""
    return (*color, 255)[:4]


def _to_matplotlib_style(spec: DrawingSpec) -> dict[str, Any]:
    rgb = spec.color[2::-1]
    return {"color": [value / 255 for value in rgb], "linewidth": spec.thickness}
