"""A person's face and hands: priors from the body's landmarks, detection near them, and assignment to people."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lookonce.geometry.affine import Roi
from lookonce.geometry.arrays import Array, FloatArray, ImageSource
from lookonce.geometry.vectors import compute_direction, compute_norms
from lookonce.models.landmarks.cascade import ROI_TO_INSTANCE_RATIO, Cascade, LandmarkInstance
from lookonce.structures.attributes import VISIBILITY_THRESHOLD
from lookonce.structures.skeletons import POSE

#: The part name of a face. Those of the hands are `HAND_SIDES`.
FACE = "face"
HAND_SIDES = ("left", "right")
#: The parts of one person that are present, by part name.
type Parts = dict[str, LandmarkInstance]

#: The face height or hand length in pixels below which the networks' landmarks are meaningless.
_MIN_PART_SIZE = 16
_MIN_HIDDEN_WRIST_HAND_SIZE = 3 * _MIN_PART_SIZE
#: The limit on a part's distance from its prior, in its own lengths.
_MAX_PART_DISTANCE = 0.6
#: The distance of a hand that has no wrist to match. It is accepted, but loses to almost any match with a wrist.
_HIDDEN_WRIST_DISTANCE = _MAX_PART_DISTANCE * 0.99
# The range of a part's size relative to its prior.
_MIN_SIZE_RATIO = 0.3
_MAX_SIZE_RATIO = 3.5
#: The cost of assigning a hand to the side that the network considers impossible, in the unit of distances.
_HANDEDNESS_COST = 0.3

#: The detector's window relative to the prior's ROI.
_DETECTION_WINDOW_SCALE = 1.6
#: The landmark network is tried on this many of the nearest detections.
_MAX_CANDIDATE_ROIS = 2
#: The ROI around a shoulder in which a hand is expected, in hand lengths.
_SHOULDER_ROI_SCALE = 3.5

_FACE_HEIGHT_METERS = 0.19
_HAND_LENGTH_METERS = 0.18
_ARM_LENGTH_METERS = 0.6
#: Typical lengths of segments that cannot all be foreshortened at once.
_SEGMENT_LENGTHS_METERS = {
    ("left_shoulder", "right_shoulder"): 0.35,
    ("left_ear", "right_ear"): 0.16,
    ("left_shoulder", "left_elbow"): 0.29,
    ("left_elbow", "left_wrist"): 0.25,
    ("left_shoulder", "left_hip"): 0.5,
    ("nose", "left_ear"): 0.14,
    ("right_shoulder", "right_elbow"): 0.29,
    ("right_elbow", "right_wrist"): 0.25,
    ("right_shoulder", "right_hip"): 0.5,
    ("nose", "right_ear"): 0.14,
}
#: The (2, segments) start and end indices in the pose skeleton.
_SEGMENT_INDICES = np.array([[POSE.index(name) for name in segment] for segment in _SEGMENT_LENGTHS_METERS]).T
_SEGMENT_LENGTHS = np.array(list(_SEGMENT_LENGTHS_METERS.values()))

# Indices in the pose skeleton.
_NOSE = POSE.index("nose")
_LEFT_EAR = POSE.index("left_ear")
_RIGHT_EAR = POSE.index("right_ear")
#: For each side, the shoulder, elbow, wrist, pinky knuckle and index knuckle.
_ARM_INDICES = {"left": (11, 13, 15, 17, 19), "right": (12, 14, 16, 18, 20)}
# Indices in the parts' own skeletons.
_MESH_NOSE_TIP = 1
_HAND_WRIST = 0


class PartPrior(NamedTuple):
    """The position and the size of a part, as estimated from its body.

    Attributes:
        anchor: The (2,) position of the body's nose or wrist.
        point_index: The index of the part's own point that corresponds to `anchor`.
        size: The expected face height or hand length in pixels.
        estimated_roi: The crop that is expected to contain the part.
        side: Set if the wrist is not visible. `anchor` is then the shoulder, and only a hand of this side matches.
    """

    anchor: FloatArray
    point_index: int
    size: float
    estimated_roi: Roi
    side: str | None = None

    def compute_distance(self, part: LandmarkInstance) -> float:
        """Return the distance of `part` from this prior in its own lengths, or infinity if it cannot match."""
        part_size = part.roi.width / ROI_TO_INSTANCE_RATIO
        if not _MIN_SIZE_RATIO < part_size / self.size < _MAX_SIZE_RATIO:
            return math.inf
        distance = math.dist(part.points[self.point_index, :2], self.anchor) / max(part_size, self.size)
        if not self.side:
            return distance
        is_within_reach = distance < _ARM_LENGTH_METERS / _HAND_LENGTH_METERS
        if is_within_reach and _compute_handedness_error(part.right_hand_probability or 0.0, self.side) < 0.5:
            return _HIDDEN_WRIST_DISTANCE
        return math.inf


def compute_part_priors(body: LandmarkInstance) -> dict[str, PartPrior]:
    """Return a prior, by part name, for each part that is visible and large enough for its network."""
    assert body.visibility is not None
    points = body.points[:, :2]
    is_visible = body.visibility >= VISIBILITY_THRESHOLD
    pixels_per_meter = _estimate_pixels_per_meter(points, is_visible)
    if pixels_per_meter is None:
        return {}

    priors = {}
    face_size = _FACE_HEIGHT_METERS * pixels_per_meter
    if is_visible[_NOSE] and face_size >= _MIN_PART_SIZE:
        priors[FACE] = _compute_face_prior(points, face_size)
    for side in HAND_SIDES:
        if prior := _compute_hand_prior(points, is_visible, side, _HAND_LENGTH_METERS * pixels_per_meter):
            priors[side] = prior
    return priors


def _estimate_pixels_per_meter(points: FloatArray, is_visible: Array) -> float | None:
    """Average the scales of the two visible segments that are least foreshortened."""
    segment_scales = compute_norms(points[_SEGMENT_INDICES[0]] - points[_SEGMENT_INDICES[1]]) / _SEGMENT_LENGTHS
    visible_scales = np.sort(segment_scales[is_visible[_SEGMENT_INDICES].all(axis=0)])
    return float(visible_scales[-2:].mean()) if len(visible_scales) else None


def _compute_face_prior(points: FloatArray, size: float) -> PartPrior:
    nose = points[_NOSE]
    left_ear = points[_LEFT_EAR]
    right_ear = points[_RIGHT_EAR]
    center_x, center_y = (0.6 * nose + 0.2 * (left_ear + right_ear)).tolist()
    # In profile the ears almost coincide, so their direction is unreliable.
    is_frontal = math.dist(left_ear, right_ear) > 0.5 * size
    angle = compute_direction(right_ear, left_ear) if is_frontal else 0.0
    roi_size = ROI_TO_INSTANCE_RATIO * size
    return PartPrior(nose, _MESH_NOSE_TIP, size, Roi(center_x, center_y, roi_size, roi_size, angle))


def _compute_hand_prior(points: FloatArray, is_visible: Array, side: str, size: float) -> PartPrior | None:
    shoulder, elbow, wrist, pinky_knuckle, index_knuckle = _ARM_INDICES[side]
    if is_visible[wrist] and size >= _MIN_PART_SIZE:
        if is_visible[index_knuckle]:
            direction = compute_direction(points[wrist], (points[pinky_knuckle] + points[index_knuckle]) / 2)
        else:
            direction = compute_direction(points[elbow], points[wrist])
        x, y = points[wrist].tolist()
        roi = Roi(x, y, size, size, direction + math.pi / 2).to_square(scale=1.7, upward_shift=0.4)
        return PartPrior(points[wrist], _HAND_WRIST, size, roi)
    # A hand that is held towards the camera can occlude its own arm.
    if is_visible[shoulder] and size >= _MIN_HIDDEN_WRIST_HAND_SIZE:
        x, y = points[shoulder].tolist()
        roi_size = _SHOULDER_ROI_SCALE * size
        return PartPrior(points[shoulder], _HAND_WRIST, size, Roi(x, y, roi_size, roi_size), side)
    return None


def detect_part(cascade: Cascade, image: ImageSource, prior: PartPrior) -> LandmarkInstance | None:
    """Find a part near `prior` with the part's own detector, whose ROIs are more accurate than the prior's."""
    rois = cascade.find_rois_in_window(image, prior.estimated_roi.to_square(_DETECTION_WINDOW_SCALE))
    rois.sort(key=lambda roi: math.dist(roi[:2], prior.estimated_roi[:2]))
    for roi in rois[:_MAX_CANDIDATE_ROIS]:
        if part := predict_part_landmarks(cascade, image, prior, roi):
            return part
    if prior.side or not cascade.predictor.predicts_without_detection:
        return None
    # The palm detector misses many hands that hold an object or are seen edge-on.
    coarse_part = cascade.predict_landmarks(image, prior.estimated_roi)
    if coarse_part is None:
        return None
    return predict_part_landmarks(cascade, image, prior, coarse_part.roi)


def predict_part_landmarks(cascade: Cascade, image: ImageSource, prior: PartPrior, roi: Roi) -> LandmarkInstance | None:
    """Return the instance in `roi`, if there is one and it matches `prior`."""
    part = cascade.predict_landmarks(image, roi)
    if part is None or not prior.compute_distance(part) < _MAX_PART_DISTANCE:
        return None
    return part


def assign_parts(
    priors: Sequence[Mapping[str, PartPrior]], candidates: Sequence[Mapping[str, LandmarkInstance | None]]
) -> list[Parts]:
    """Assign each face and hand to one person. A part that several crops contain goes to its best match.

    Args:
        priors: For each person, the priors by part name.
        candidates: For each person, the instances that were predicted for those priors.

    Returns:
        The parts of each person.
    """
    matches = []
    for person_index, person_candidates in enumerate(candidates):
        for part_name, part in person_candidates.items():
            if part is None:
                continue
            cost = priors[person_index][part_name].compute_distance(part)
            if part.right_hand_probability is not None:
                cost += _HANDEDNESS_COST * _compute_handedness_error(part.right_hand_probability, part_name)
            matches.append((cost, person_index, part_name, part))
    matches.sort(key=lambda match: match[0])

    assigned_parts: list[Parts] = [{} for _ in candidates]
    assigned_faces: list[LandmarkInstance] = []
    assigned_hands: list[LandmarkInstance] = []
    for _, person_index, part_name, part in matches:
        assigned_instances = assigned_faces if part_name == FACE else assigned_hands
        if part.is_distinct_from(assigned_instances):
            assigned_instances.append(part)
            assigned_parts[person_index][part_name] = part
    return assigned_parts


def _compute_handedness_error(right_hand_probability: float, side: str) -> float:
    """Return the probability that a hand is not of `side`."""
    return abs(right_hand_probability - (side == "right"))
