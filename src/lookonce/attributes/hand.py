"""Hand attributes: raised fingers, gesture and finger angles. Distances are relative to the hand's own size."""

import math

import numpy as np

from lookonce.attributes.keypoints import Keypoints, compute_joint_angles, make_optional_column
from lookonce.geometry.arrays import Array, FloatArray
from lookonce.geometry.vectors import compute_norms
from lookonce.structures.attributes import FINGER_JOINTS, FINGERS

# Indices in the hand skeleton. The slices select one joint of each of the four fingers.
_THUMB_MCP = 2
_THUMB_TIP = 4
_PINKY_MCP = 17
_FINGER_POINTS = slice(5, None)
_FINGER_MCPS = slice(5, None, 4)
_FINGER_PIPS = slice(6, None, 4)
_FINGER_TIPS = slice(8, None, 4)

# A finger's extension is its tip's distance from the wrist over its PIP joint's: about 1.4 straight and 0.7 curled.
_MIN_STRAIGHT_EXTENSION = 1.22
_MAX_CURLED_EXTENSION = 1.02
#: The minimum distance from a raised thumb's tip to every finger, in palm lengths.
_MIN_THUMB_CLEARANCE = 0.4
#: An abducted thumb's tip is this many times farther from the pinky's MCP joint than its own MCP joint is.
_MIN_THUMB_ABDUCTION = 1.15
#: A thumb points up or down if it is within 60 degrees of the vertical.
_MIN_VERTICAL_COSINE = math.cos(math.radians(60))


def estimate_gesture(keypoints: Keypoints) -> dict[str, Array]:
    """Estimate `gesture`, `fingers` (the number of raised fingers) and `raised` (their names)."""
    assert keypoints.points_3d is not None
    points = keypoints.points
    points_3d = keypoints.points_3d
    wrist_distances = compute_norms(points_3d - points_3d[:, :1])
    extensions = wrist_distances[:, _FINGER_TIPS] / wrist_distances[:, _FINGER_PIPS]
    thumb_clearance = _compute_thumb_clearance(points, points_3d, wrist_distances[:, _FINGER_MCPS].mean(axis=1))
    thumb_tip_to_pinky = compute_norms(points_3d[:, _THUMB_TIP] - points_3d[:, _PINKY_MCP])
    thumb_mcp_to_pinky = compute_norms(points_3d[:, _THUMB_MCP] - points_3d[:, _PINKY_MCP])
    is_thumb_abducted = thumb_tip_to_pinky > _MIN_THUMB_ABDUCTION * thumb_mcp_to_pinky
    is_thumb_raised = is_thumb_abducted & (thumb_clearance > _MIN_THUMB_CLEARANCE)
    is_raised = np.column_stack([is_thumb_raised, extensions > _MIN_STRAIGHT_EXTENSION])
    thumb_vectors = points[:, _THUMB_TIP] - points[:, _THUMB_MCP]
    thumb_up_cosines = -thumb_vectors[:, 1] / compute_norms(thumb_vectors)

    gestures = map(
        _classify_gesture,
        is_raised.tolist(),
        is_thumb_abducted.tolist(),
        extensions.mean(axis=1).tolist(),
        thumb_up_cosines.tolist(),
        strict=True,
    )
    # The wrist may be outside the image: the network extrapolates it well enough.
    valid_mask = keypoints.is_visible[:, _THUMB_MCP:].all(axis=1) & np.isfinite(thumb_clearance)
    return {
        "gesture": make_optional_column(gestures, valid_mask),
        "fingers": np.where(valid_mask, is_raised.sum(axis=1), np.nan),
        "raised": make_optional_column((" ".join(np.compress(row, FINGERS)) for row in is_raised), valid_mask),
    }


def _compute_thumb_clearance(points: FloatArray, points_3d: FloatArray, palm_lengths: FloatArray) -> FloatArray:
    """Return the distance from the thumb's tip to the nearest finger point, in palm lengths.

    It is measured in the image plane, because the predicted depths are too noisy to show contact.
    """
    size_in_pixels = compute_norms(points - points[:, :1]).sum(axis=1)
    size_in_meters = compute_norms(points_3d[..., :2] - points_3d[:, :1, :2]).sum(axis=1)
    min_distances = compute_norms(points[:, _FINGER_POINTS] - points[:, _THUMB_TIP, None]).min(axis=1)
    return min_distances / (palm_lengths * (size_in_pixels / size_in_meters))


def _classify_gesture(
    is_raised: list[bool], is_thumb_abducted: bool, mean_extension: float, thumb_up_cosine: float
) -> str:
    is_thumb_raised, *fingers = is_raised
    if all(fingers) and is_thumb_abducted:
        return "open_palm"
    if fingers == [True, True, False, False] and not is_thumb_raised:
        return "victory"
    if fingers == [True, False, False, False]:
        return "pointing"
    if not any(fingers) and mean_extension < _MAX_CURLED_EXTENSION:
        if not is_thumb_raised:
            return "fist"
        if abs(thumb_up_cosine) > _MIN_VERTICAL_COSINE:
            return "thumb_up" if thumb_up_cosine > 0 else "thumb_down"
    return "other"


def estimate_finger_angles(keypoints: Keypoints) -> dict[str, Array]:
    """Estimate `finger_angles` in 3D, because fingers mostly bend towards or away from the camera."""
    assert keypoints.points_3d is not None
    return compute_joint_angles("finger_angles", FINGER_JOINTS, keypoints, keypoints.points_3d)
