"""Face attributes: head pose and eye state.

Head pose is fitted to the 2D points with an orthographic camera. The angles are therefore relative to the line from
the face to the camera, and do not depend on the lens, the aspect ratio or the position of the face in the image.
"""

from functools import cache

import numpy as np

from lookonce.attributes.keypoints import Keypoints, make_optional_column
from lookonce.geometry.arrays import Array, FloatArray, IntArray
from lookonce.geometry.vectors import compute_norms
from lookonce.structures.canonical_face import CANONICAL_FACE_INDICES, CANONICAL_FACE_POINTS, CANONICAL_FACE_WEIGHTS
from lookonce.structures.skeletons import FACE_MESH, Skeleton

#: Beyond this yaw a head faces left or right.
_MAX_FRONTAL_YAW_DEGREES = 20
#: Beyond this yaw only the back of the head is visible.
_MAX_FACING_YAW_DEGREES = 135
#: Beyond this yaw the nose occludes the far eye.
_EYE_OCCLUSION_YAW_DEGREES = 50
#: The weighted fraction of the canonical face's points that must be visible for a head pose.
_MIN_VISIBLE_WEIGHT = 0.75
#: Named points of the canonical face, nose first, in centimeters towards its own left, up and forward.
_CANONICAL_POINTS_BY_NAME = {
    "nose": (0, -1.1, 7.5),
    "nose_tip": (0, -1.1, 7.5),
    "mouth": (0, -4.3, 5.4),
    "left_eye": (3.15, 2.6, 3.7),
    "right_eye": (-3.15, 2.6, 3.7),
    "left_ear": (7.7, 0.7, -2.4),
    "right_ear": (-7.7, 0.7, -2.4),
    "mouth_left": (2.5, -4.3, 4.3),
    "mouth_right": (-2.5, -4.3, 4.3),
}
#: (2, 4, 2) mesh indices for the left and the right eye: its corners, then three pairs on the upper and lower lid.
_EYE_POINT_PAIRS = np.array(
    [[(263, 362), (387, 373), (386, 374), (385, 380)], [(33, 133), (160, 144), (159, 145), (158, 153)]]
)
#: The eye aspect ratio (Soukupova and Cech 2016) below which an eye is closed. Open eyes have 0.2 to 0.4.
_MIN_OPEN_ASPECT_RATIO = 0.14
#: The lids of a narrower eye cannot be resolved.
_MIN_EYE_WIDTH_PIXELS = 6


def estimate_facing(keypoints: Keypoints) -> dict[str, Array]:
    """Estimate `facing` from the sparse points of a face detector or a body."""
    yaw = _fit_head_pose(keypoints)[0]
    point_indices, _ = _get_pose_solver(keypoints.skeleton)
    is_first_visible, is_second_visible, is_third_visible = keypoints.is_visible[:, point_indices[:3]].T
    valid_mask = is_first_visible & (is_second_visible | is_third_visible)  # the nose, and one of the next two points
    return {"facing": _classify_facing(np.where(valid_mask, yaw, np.nan))}


def estimate_head_pose(keypoints: Keypoints) -> dict[str, Array]:
    """Estimate `yaw`, `pitch`, `roll` and `facing` from a face mesh."""
    valid_mask = keypoints.is_visible[:, CANONICAL_FACE_INDICES] @ CANONICAL_FACE_WEIGHTS > _MIN_VISIBLE_WEIGHT
    # Adding 0.0 turns -0.0 into 0.0.
    yaw, pitch, roll = np.where(valid_mask, _fit_head_pose(keypoints), np.nan).round(1) + 0.0
    return {"facing": _classify_facing(yaw), "yaw": yaw, "pitch": pitch, "roll": roll}


def estimate_eye_states(keypoints: Keypoints) -> dict[str, Array]:
    """Estimate `left_eye`, `right_eye` and `eyes` from a face mesh. `eyes` is closed if every visible eye is."""
    assert keypoints.points_3d is not None
    starts = _EYE_POINT_PAIRS[..., 0]
    ends = _EYE_POINT_PAIRS[..., 1]
    distances = compute_norms(keypoints.points_3d[:, starts] - keypoints.points_3d[:, ends])  # (N, 2, 4)
    aspect_ratios = distances[..., 1:].mean(axis=2) / distances[..., 0]
    eye_widths = compute_norms(keypoints.points[:, starts[:, 0]] - keypoints.points[:, ends[:, 0]])
    yaw = _fit_head_pose(keypoints)[0]
    valid_mask = (
        keypoints.is_visible[:, _EYE_POINT_PAIRS].all(axis=(2, 3))
        & (eye_widths >= _MIN_EYE_WIDTH_PIXELS)
        & np.isfinite(aspect_ratios)
        & (yaw[:, None] * (1, -1) < _EYE_OCCLUSION_YAW_DEGREES)
    )
    is_open = aspect_ratios >= _MIN_OPEN_ASPECT_RATIO
    return {
        "eyes": _make_eye_column((is_open & valid_mask).any(axis=1), valid_mask.any(axis=1)),
        "left_eye": _make_eye_column(is_open[:, 0], valid_mask[:, 0]),
        "right_eye": _make_eye_column(is_open[:, 1], valid_mask[:, 1]),
    }


def _make_eye_column(open_mask: Array, valid_mask: Array) -> Array:
    return make_optional_column(("open" if is_open else "closed" for is_open in open_mask), valid_mask)


def _classify_facing(yaw: FloatArray) -> Array:
    return make_optional_column(map(_yaw_to_direction, yaw.tolist()), np.abs(yaw) < _MAX_FACING_YAW_DEGREES)


def _yaw_to_direction(yaw: float) -> str:
    if abs(yaw) <= _MAX_FRONTAL_YAW_DEGREES:
        return "front"
    return "left" if yaw > 0 else "right"


def _fit_head_pose(keypoints: Keypoints) -> FloatArray:
    """Return (3, N) yaw, pitch and roll in degrees: positive to the subject's left, up, and to its left."""
    point_indices, solver = _get_pose_solver(keypoints.skeleton)
    complex_points = keypoints.points[:, point_indices] @ (1, -1j)
    # The projections of the head's own axes on the image plane, as complex numbers.
    left, up, forward = (solver @ complex_points.T).reshape(3, -1)
    # The null direction of that projection points to the camera.
    camera_x = (up.conj() * forward).imag
    camera_y = (forward.conj() * left).imag
    camera_z = (left.conj() * up).imag
    yaw = np.arctan2(-camera_x, camera_z)
    pitch = np.arctan2(-camera_y, np.hypot(camera_x, camera_z))
    roll = -np.angle(-1j * up)  # neither yaw nor pitch tilts the projection of the up axis
    return np.where((camera_x != 0) | (camera_z != 0), np.degrees([yaw, pitch, roll]), np.nan)


@cache
def _get_pose_solver(skeleton: Skeleton) -> tuple[IntArray, FloatArray]:
    """Return the indices of the K points to fit, and the (3, K) least-squares map from them to the head's axes."""
    if skeleton == FACE_MESH:
        point_indices = CANONICAL_FACE_INDICES
        canonical_points = CANONICAL_FACE_POINTS
        weights = CANONICAL_FACE_WEIGHTS
    else:
        names = [name for name in _CANONICAL_POINTS_BY_NAME if name in skeleton.points]
        point_indices = np.array([skeleton.index(name) for name in names])
        canonical_points = np.array([_CANONICAL_POINTS_BY_NAME[name] for name in names])
        weights = np.ones(len(names))
    sqrt_weights = np.sqrt(weights)
    design_matrix = np.column_stack([canonical_points, np.ones(len(canonical_points))]) * sqrt_weights[:, None]
    return point_indices, (np.linalg.pinv(design_matrix) * sqrt_weights)[:3]
