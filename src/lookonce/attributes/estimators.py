"""Selects and runs the attribute estimators that a skeleton supports."""

from collections.abc import Callable
from functools import cache

import numpy as np

from lookonce.attributes.body import estimate_body_angles, estimate_hands_up
from lookonce.attributes.face import estimate_eye_states, estimate_facing, estimate_head_pose
from lookonce.attributes.hand import estimate_finger_angles, estimate_gesture
from lookonce.attributes.keypoints import Keypoints
from lookonce.geometry.arrays import Array
from lookonce.structures.attributes import VISIBILITY_THRESHOLD
from lookonce.structures.found import Found
from lookonce.structures.skeletons import COCO_POINTS, FACE_5, FACE_6, FACE_MESH, HAND, Skeleton

type AttributeEstimator = Callable[[Keypoints], dict[str, Array]]

_BODY_ESTIMATORS = (estimate_facing, estimate_hands_up, estimate_body_angles)
_ESTIMATORS_BY_SKELETON: dict[Skeleton, tuple[AttributeEstimator, ...]] = {
    FACE_5: (estimate_facing,),
    FACE_6: (estimate_facing,),
    FACE_MESH: (estimate_head_pose, estimate_eye_states),
    HAND: (estimate_gesture, estimate_finger_angles),
}


def add_attributes(result: Found) -> Found:
    """Return `result` with the attributes that follow from its points. All its rows must share one skeleton."""
    skeleton = next(iter(result.skeletons.values()), None)
    if skeleton is None or result.points is None:
        return result
    estimators = _get_estimators(skeleton)
    if not estimators:
        return result
    scores = np.isfinite(result.points[..., 0]) if result.point_scores is None else result.point_scores
    keypoints = Keypoints(skeleton, result.points, scores >= VISIBILITY_THRESHOLD, scores > 0, result.points_3d)
    attributes = dict(result.readings)
    with np.errstate(invalid="ignore", divide="ignore"):  # coincident points give NaN, which means unknown
        for estimate in estimators:
            attributes |= estimate(keypoints)
    return result.replace(readings=attributes)


@cache
def _get_estimators(skeleton: Skeleton) -> tuple[AttributeEstimator, ...]:
    if set(COCO_POINTS) <= set(skeleton.points):
        return _BODY_ESTIMATORS
    return _ESTIMATORS_BY_SKELETON.get(skeleton, ())
