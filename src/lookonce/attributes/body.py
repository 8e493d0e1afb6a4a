"""Body attributes: raised hands and joint angles."""

import numpy as np

from lookonce.attributes.keypoints import Keypoints, compute_joint_angles, get_point_indices, make_optional_column
from lookonce.geometry.arrays import Array
from lookonce.geometry.vectors import compute_norms
from lookonce.structures.attributes import BODY_JOINTS

_POINT_NAMES = ("nose", "left_wrist", "right_wrist", "left_elbow", "right_elbow", "left_shoulder", "right_shoulder")
_NOSE = 0
_WRISTS = slice(1, 3)
_ELBOWS = slice(3, 5)
_SHOULDERS = slice(5, 7)
#: Upper bound of the length of a forearm, in upper-arm lengths.
_MAX_FOREARM_RATIO = 1.1


def estimate_hands_up(keypoints: Keypoints) -> dict[str, Array]:
    """Estimate `hands_up`: true if a visible wrist is above the nose, false if both are known to be below it."""
    indices = get_point_indices(keypoints.skeleton, _POINT_NAMES)
    points = keypoints.points[:, indices]
    is_visible = keypoints.is_visible[:, indices]
    offsets_below_nose = points[:, :, 1] - points[:, _NOSE, 1, None]
    is_raised: Array = np.any((offsets_below_nose[:, _WRISTS] < 0) & is_visible[:, _WRISTS], axis=1)

    # An occluded wrist is still down if its elbow is too low for the forearm to reach the height of the nose.
    max_forearm_lengths = _MAX_FOREARM_RATIO * compute_norms(points[:, _ELBOWS] - points[:, _SHOULDERS])
    is_inferred_down = (
        is_visible[:, _ELBOWS]
        & is_visible[:, _SHOULDERS]
        & (offsets_below_nose[:, _ELBOWS] > max_forearm_lengths)
        & keypoints.is_in_frame[:, indices[_WRISTS]]
        & (offsets_below_nose[:, _WRISTS] > offsets_below_nose[:, _SHOULDERS])
    )
    are_both_wrists_known = (is_visible[:, _WRISTS] | is_inferred_down).all(axis=1)
    valid_mask = is_visible[:, _NOSE] & (is_raised | are_both_wrists_known)
    return {"hands_up": make_optional_column(is_raised.tolist(), valid_mask)}


def estimate_body_angles(keypoints: Keypoints) -> dict[str, Array]:
    """Estimate `angles` in the image plane. BlazePose's depths would bend straight limbs by 15 to 40 degrees."""
    return compute_joint_angles("angles", BODY_JOINTS, keypoints, keypoints.points)
