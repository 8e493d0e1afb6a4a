"""The 33 points of the body in a person box, and the removal of duplicate bodies.

MoveNet locates COCO's 17 keypoints far more accurately than BlazePose, especially for people who face away, are small
or are close to others. Its keypoints give BlazePose's ROI, and BlazePose adds the other points and the depth.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from lookonce.geometry.affine import Roi, box_to_roi
from lookonce.geometry.arrays import FloatArray, ImageSource, sigmoid
from lookonce.geometry.boxes import box_area, box_intersection_area
from lookonce.geometry.vectors import compute_norms
from lookonce.models.landmarks.cascade import Cascade, LandmarkInstance
from lookonce.models.landmarks.movenet import KEYPOINT_TOLERANCES, MoveNet, merge_keypoints
from lookonce.models.landmarks.pose import compute_body_roi
from lookonce.models.postprocessing import compute_in_image_scores
from lookonce.structures.skeletons import COCO_POINTS, POSE

#: MoveNet's crops of a still image. A negative scale mirrors the crop.
IMAGE_CROP_SCALES = (1.25, -1.1, 1.1)
#: In video, temporal smoothing takes the role of further crops.
VIDEO_CROP_SCALES = (1.2,)

#: The index in BlazePose's skeleton of each COCO keypoint.
_COCO_INDICES = np.array([POSE.index(name) for name in COCO_POINTS])
_FLIPPED_COCO_INDICES = POSE.flip_indices[_COCO_INDICES]
#: For each of BlazePose's 33 points, the nearest COCO keypoint.
_NEAREST_KEYPOINTS = np.array(
    [0, 1, 1, 1, 2, 2, 2, 3, 4, 0, 0, 5, 6, 7, 8, *(9, 10) * 4, 11, 12, 13, 14, *(15, 16) * 3]
)
# Indices of COCO keypoints.
_HEAD = slice(0, 5)
_SHOULDERS = slice(5, 7)
_HIPS = slice(11, 13)

# The logistic function that calibrates MoveNet's confidence to a probability of visibility.
_VISIBILITY_MIDPOINT = 0.2
_VISIBILITY_SLOPE = 20
#: A keypoint with a lower visibility is taken to be out of view.
_MIN_KEYPOINT_VISIBILITY = 0.1
#: A keypoint with a higher MoveNet confidence stays visible even if BlazePose puts it outside the image.
_HIGH_KEYPOINT_CONFIDENCE = 0.5

#: From this presence score, BlazePose's mask, depth and out-of-view points are used.
MIN_BLAZEPOSE_SCORE = 0.5
#: BlazePose's largest weight in a fused keypoint.
_MAX_BLAZEPOSE_WEIGHT = 0.25
#: Left and right are swapped if that reduces the distance to MoveNet's keypoints to below this ratio.
_MAX_FLIPPED_ERROR_RATIO = 0.7
#: The mean agreement between the networks that is required for 3D points.
_MIN_DEPTH_AGREEMENT = 0.5

#: Two estimates of a keypoint match within this distance, as a fraction of the person's size.
_MATCH_TOLERANCES = 1.5 * KEYPOINT_TOLERANCES
#: A body is a duplicate if more than this fraction of its visible keypoints match those of another.
_MIN_DUPLICATE_FRACTION = 0.6
#: The typical fraction of a box that its person covers.
_BOX_FILL_FRACTION = 0.55

# Body proportions for estimating BlazePose's ROI.
_TORSO_TO_SHOULDER_WIDTH = 1.45
_TORSO_TO_NECK_LENGTH = 2.4
_ROI_RADIUS_TO_TORSO = 1.75
_ROI_RADIUS_MARGIN = 1.1
_MIN_TORSO_LENGTH = 1e-3

# Without MoveNet: the detector's window, and the ROI if it detects nobody, relative to the person box.
_DETECTION_WINDOW_SCALE = 1.2
_FALLBACK_ROI_SCALE = 1.4


def predict_fused_body(
    movenet: MoveNet, pose: Cascade, image: ImageSource, box: FloatArray, box_score: float, crop_scales: Sequence[float]
) -> LandmarkInstance:
    """Predict the body in `box` with MoveNet and BlazePose.

    Args:
        movenet: The network for the COCO keypoints.
        pose: BlazePose, with a threshold of 0.
        image: The full image.
        box: The (4,) person box.
        box_score: The detector's score for `box`.
        crop_scales: The crops for MoveNet.

    Returns:
        The body. Its score is the geometric mean of `box_score` and the mean keypoint confidence.
    """
    person_size = _compute_person_sizes(box[None])[0]
    predictions = [movenet.predict_keypoints(image, box, crop_scale) for crop_scale in crop_scales]
    keypoints = merge_keypoints(predictions, person_size) if len(predictions) > 1 else predictions[0]
    confidences = keypoints[:, 2]
    score = math.sqrt(box_score * confidences.mean())
    keypoint_visibility = sigmoid(_VISIBILITY_SLOPE * (confidences - _VISIBILITY_MIDPOINT))

    roi = _estimate_body_roi(keypoints)
    body = pose.predict_landmarks(image, roi)
    if body is None:
        points = keypoints[_NEAREST_KEYPOINTS] * (1, 1, 0)
        visibility = np.zeros(len(POSE))
        visibility[_COCO_INDICES] = keypoint_visibility
        return LandmarkInstance(score=score, points=points, roi=roi, visibility=visibility, detector_box=box)

    if body.score >= MIN_BLAZEPOSE_SCORE:
        # MoveNet tends to put an out-of-view keypoint on the border of the image.
        height, width = image.shape[:2]
        is_in_image = compute_in_image_scores(body.points[_COCO_INDICES, :2], width, height) > 0
        keypoint_visibility *= is_in_image | (confidences > _HIGH_KEYPOINT_CONFIDENCE)
    body = _align_to_keypoints(body, keypoints[:, :2], keypoint_visibility, person_size)
    return replace(body, score=score, detector_box=box)


def predict_blazepose_body(
    pose: Cascade, image: ImageSource, box: FloatArray, box_score: float
) -> LandmarkInstance | None:
    """Predict the body in `box` with BlazePose alone: once in an estimated ROI, and again in the ROI of that result."""
    box_roi = box_to_roi(box, 0.0)
    candidate_rois = pose.find_rois_in_window(image, box_roi.to_square(_DETECTION_WINDOW_SCALE))
    if candidate_rois:
        initial_roi = min(candidate_rois, key=lambda roi: math.dist(roi[:2], box_roi[:2]))
    else:
        initial_roi = box_roi.to_square(_FALLBACK_ROI_SCALE)
    coarse_body = pose.predict_landmarks(image, initial_roi)
    if coarse_body is None:
        return None
    body = pose.predict_landmarks(image, coarse_body.roi)
    if body is None or body.visibility is None:
        return None
    points = body.points[:, :2]
    is_in_box = ((points > box[:2]) & (points < box[2:])).all(axis=1)
    pose_score = body.score * np.average(is_in_box, weights=body.visibility + 1e-9)
    return replace(body, score=math.sqrt(box_score * pose_score), detector_box=box)


def deduplicate_bodies(bodies: Iterable[LandmarkInstance | None]) -> list[LandmarkInstance]:
    """Return the `bodies` that are not None by descending score, with one for each person who has several boxes."""
    sorted_bodies = sorted(filter(None, bodies), key=lambda body: -body.score)
    if len(sorted_bodies) < 2:
        return sorted_bodies
    duplicate_indices = find_duplicate_bodies(
        points=np.array([body.points for body in sorted_bodies]),
        visibility=np.array([body.visibility for body in sorted_bodies]),
        boxes=np.array([body.box for body in sorted_bodies]),
    )
    return [body for index, body in enumerate(sorted_bodies) if index not in duplicate_indices]


def find_duplicate_bodies(points: FloatArray, visibility: FloatArray, boxes: FloatArray) -> set[int]:
    """Return the indices of the bodies whose visible keypoints mostly match those of an earlier body that is kept.

    Args:
        points: The (N, at least 33, 2 or 3) points, with the bodies sorted by descending score.
        visibility: The (N, at least 33) visibility of the points.
        boxes: The (N, 4) boxes. Only bodies with intersecting boxes are compared.
    """
    keypoints = points[:, _COCO_INDICES, :2]
    keypoint_visibility = visibility[:, _COCO_INDICES]
    later_indices, earlier_indices = np.nonzero(np.tril(box_intersection_area(boxes, boxes), -1))
    person_sizes = _compute_person_sizes(boxes)
    pair_sizes = np.minimum(person_sizes[later_indices], person_sizes[earlier_indices])

    distances = compute_norms(keypoints[later_indices] - keypoints[earlier_indices])
    is_match = distances < _MATCH_TOLERANCES * pair_sizes[:, None]
    weights = keypoint_visibility[later_indices] * keypoint_visibility[earlier_indices] + 1e-6
    is_duplicate = np.average(is_match, axis=1, weights=weights) > _MIN_DUPLICATE_FRACTION

    duplicate_indices: set[int] = set()
    pairs = zip(later_indices[is_duplicate].tolist(), earlier_indices[is_duplicate].tolist(), strict=True)
    for later_index, earlier_index in pairs:
        if earlier_index not in duplicate_indices:
            duplicate_indices.add(later_index)
    return duplicate_indices


def _compute_person_sizes(boxes: FloatArray) -> FloatArray:
    """Return the square root of the estimated area of the person in each box."""
    return np.sqrt(_BOX_FILL_FRACTION * box_area(boxes))


def _estimate_body_roi(keypoints: FloatArray) -> Roi:
    """Return BlazePose's ROI: centered on the hips, with the head straight above them and the body inside a circle."""
    points = keypoints[:, :2]
    is_visible = keypoints[:, 2] > _VISIBILITY_MIDPOINT
    shoulder_center = points[_SHOULDERS].mean(axis=0)
    if is_visible[_HIPS].any():
        hip_center = points[_HIPS].mean(axis=0)
    else:
        # Only the head and the shoulders are in view, so the person is most likely upright.
        shoulder_width = math.dist(*points[_SHOULDERS])
        neck_length = math.dist(points[_HEAD].mean(axis=0), shoulder_center)
        estimated_torso_length = max(_TORSO_TO_SHOULDER_WIDTH * shoulder_width, _TORSO_TO_NECK_LENGTH * neck_length)
        hip_center = shoulder_center + np.array([0, estimated_torso_length])

    torso_length = max(math.dist(shoulder_center, hip_center), _MIN_TORSO_LENGTH)
    max_distance = float(compute_norms(points - hip_center).max(where=is_visible, initial=0))
    radius = max(_ROI_RADIUS_TO_TORSO * torso_length, _ROI_RADIUS_MARGIN * max_distance)
    scale_point = hip_center + (shoulder_center - hip_center) * (radius / torso_length)
    return compute_body_roi(hip_center, scale_point)


def _align_to_keypoints(
    body: LandmarkInstance, keypoints: FloatArray, keypoint_visibility: FloatArray, person_size: float
) -> LandmarkInstance:
    """Move BlazePose's `body` towards MoveNet's (17, 2) `keypoints`. The other points follow the nearest keypoint."""
    assert body.visibility is not None and body.world_points is not None
    is_body_confident = body.score >= MIN_BLAZEPOSE_SCORE

    # BlazePose can mistake a person's back for their front, which swaps left and right.
    error = keypoint_visibility @ compute_norms(body.points[_COCO_INDICES, :2] - keypoints)
    flipped_error = keypoint_visibility @ compute_norms(body.points[_FLIPPED_COCO_INDICES, :2] - keypoints)
    order = POSE.flip_indices if flipped_error < _MAX_FLIPPED_ERROR_RATIO * error else slice(None)
    points = body.points[order].copy()
    world_points = body.world_points[order].copy()
    blazepose_visibility = body.visibility[order]

    offsets = keypoints - points[_COCO_INDICES, :2]
    agreement = np.exp(-0.5 * (compute_norms(offsets) / (_MATCH_TOLERANCES * person_size)) ** 2)
    blazepose_confidence = body.score * blazepose_visibility[_COCO_INDICES] * agreement
    # MoveNet puts every keypoint inside its crop, so BlazePose's estimate of an out-of-view point is the better one.
    movenet_weights = np.where(
        keypoint_visibility < _MIN_KEYPOINT_VISIBILITY,
        0.0 if is_body_confident else 1.0,
        1 - _MAX_BLAZEPOSE_WEIGHT * blazepose_confidence,
    )
    shifts = (offsets * movenet_weights[:, None])[_NEAREST_KEYPOINTS]
    size_in_meters = compute_norms(world_points[:, :2] - world_points[0, :2]).sum()
    size_in_pixels = compute_norms(points[:, :2] - points[0, :2]).sum()
    points[:, :2] += shifts
    world_points[:, :2] += shifts * (size_in_meters / size_in_pixels)

    is_in_view = keypoint_visibility > _MIN_KEYPOINT_VISIBILITY
    fused_visibility = np.maximum(keypoint_visibility, blazepose_confidence * is_in_view)
    visibility = np.minimum(
        fused_visibility[_NEAREST_KEYPOINTS], body.score * blazepose_visibility * agreement[_NEAREST_KEYPOINTS]
    )
    visibility[_COCO_INDICES] = fused_visibility

    has_depth = (
        is_body_confident and keypoint_visibility @ agreement >= _MIN_DEPTH_AGREEMENT * keypoint_visibility.sum()
    )
    return replace(
        body,
        points=points,
        world_points=world_points if has_depth else None,
        visibility=visibility,
        mask=body.mask if is_body_confident else None,
    )
