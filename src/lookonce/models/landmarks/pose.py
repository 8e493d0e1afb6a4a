"""BlazePose (Bazarevsky et al. 2020): a detector of faces and shoulders, then 33 points for each body."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lookonce.backends.litert import LiteRTSession
from lookonce.backends.session import InferenceSession
from lookonce.backends.tflite_edits import select_outputs
from lookonce.geometry.affine import Affine, Roi
from lookonce.geometry.arrays import Array, FloatArray, ImageSource, sigmoid
from lookonce.geometry.boxes import clip_boxes, points_to_boxes
from lookonce.geometry.masks import Mask
from lookonce.geometry.vectors import compute_direction
from lookonce.models.capabilities import Capabilities
from lookonce.models.detection.blaze import BODIES, BlazeDetector
from lookonce.models.graphs.tflite_cache import get_optimized_tflite
from lookonce.models.landmarks.cascade import (
    Cascade,
    CascadePolicy,
    LandmarkInstance,
    LandmarkPredictor,
    map_points_to_image,
    rotate_to_image_axes,
)
from lookonce.models.options import InferenceOptions
from lookonce.registry.specs import ModelSpec

_CROP_SIZE = 256
_POINT_COUNT = 33
# Two auxiliary points follow the body's. They define the ROI for the next frame.
_ROI_CENTER_INDEX = 33
_ROI_SCALE_INDEX = 34
#: The ROI's size relative to the distance between those points.
_ROI_SIZE_FACTOR = 2.5

#: The landmarks, the presence score, the heatmaps and the world points. Omitting the mask saves 40% of the work.
_OUTPUTS_WITHOUT_MASK = [0, 1, 3, 4]
_UNKNOWN_WORLD_POINTS = np.full((_POINT_COUNT, 3), np.nan)

# The radius of the refinement window in heatmap cells. MediaPipe's older solutions use the larger one.
_REFINEMENT_RADIUS = 3
_SOLUTIONS_REFINEMENT_RADIUS = 4
_MIN_REFINEMENT_CONFIDENCE = 0.5


class PosePredictor(LandmarkPredictor):
    """Predicts the landmarks, the metric 3D points and optionally the mask of each body."""

    anchor_point_indices: ClassVar[list[int]] = [0, 7, 8]  # The nose and the ears.

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        super().__init__(spec, files)
        self.detector = BlazeDetector(files["detector"], BODIES)
        content = get_optimized_tflite(files["landmarks"].read_bytes())
        self._session_with_mask = LiteRTSession(content, 0.0, 1.0)
        self._session_without_mask = LiteRTSession(select_outputs(content, _OUTPUTS_WITHOUT_MASK), 0.0, 1.0)

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return replace(super().get_capabilities(spec), supports_masks=True)

    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        return [self.detector.session, self._get_landmark_session(options)]

    def compute_roi(self, box: FloatArray, points: FloatArray, policy: CascadePolicy | None) -> Roi:
        return compute_body_roi(points[0], points[1])

    def predict_landmarks(self, image: ImageSource, roi: Roi, cascade: Cascade) -> LandmarkInstance | None:
        policy = cascade.policy
        session = self._get_landmark_session(cascade.options)
        outputs, crop_to_image = cascade.run_on_crop(session, image, roi, _CROP_SIZE)
        landmarks, presence, *mask_outputs, heatmaps, world_points = outputs
        landmarks = landmarks.reshape(-1, 5)[: _ROI_SCALE_INDEX + 1]  # x, y, z, visibility logit, presence logit

        radius = _SOLUTIONS_REFINEMENT_RADIUS if policy and not policy.is_tasks_api else _REFINEMENT_RADIUS
        all_points = map_points_to_image(_refine_with_heatmaps(landmarks[:, :3], heatmaps[0], radius), crop_to_image)
        points = all_points[:_POINT_COUNT]
        score = presence.item()
        if not cascade.is_present(score, image, points):
            return None

        mask = None
        soft_mask = None
        if mask_outputs:
            mask_logits = mask_outputs[0][0, :, :, 0]
            if policy:
                soft_mask = (mask_logits, crop_to_image)
            else:
                mask = _map_mask_to_image(mask_logits, crop_to_image, image)
        visibility, point_presence = sigmoid(landmarks[:_POINT_COUNT, 3:].T.astype(np.float64))
        return LandmarkInstance(
            score=score,
            points=points,
            roi=compute_body_roi(all_points[_ROI_CENTER_INDEX, :2], all_points[_ROI_SCALE_INDEX, :2]),
            world_points=rotate_to_image_axes(world_points, roi)[:_POINT_COUNT],
            visibility=visibility,
            presence=point_presence,
            mask=mask,
            soft_mask=soft_mask,
        )

    def build_extra_columns(
        self, image: ImageSource, instances: Sequence[LandmarkInstance], points: FloatArray, options: InferenceOptions
    ) -> dict[str, Any]:
        points_3d = [_UNKNOWN_WORLD_POINTS if body.world_points is None else body.world_points for body in instances]
        return {
            "points_3d": points_3d,
            "point_scores": np.array([body.visibility for body in instances]).reshape(-1, _POINT_COUNT),
            "masks": [body.mask for body in instances] if options.masks else None,
        }

    def _get_landmark_session(self, options: InferenceOptions) -> LiteRTSession:
        return self._session_with_mask if options.masks else self._session_without_mask


def compute_body_roi(hip_center: FloatArray, scale_point: FloatArray) -> Roi:
    """Return BlazePose's square ROI.

    Args:
        hip_center: The (2,) center of the ROI.
        scale_point: The (2,) point straight above the head, on the circle that encloses the body.
    """
    size = _ROI_SIZE_FACTOR * max(math.dist(hip_center, scale_point), 1.0)
    angle = compute_direction(hip_center, scale_point) + math.pi / 2
    return Roi(float(hip_center[0]), float(hip_center[1]), size, size, angle)


def _refine_with_heatmaps(points: Array, heatmaps: Array, radius: int) -> Array:
    """Move each point to the centroid of its heatmap within `radius` cells, if that window has a confident cell.

    Args:
        points: The (K, 3) points in crop pixels.
        heatmaps: The (size, size, at least K) logits.
        radius: The half-width of the window.
    """
    point_count = len(points)
    heatmap_size = heatmaps.shape[0]
    center_cells = (points[:, :2] * (heatmap_size / _CROP_SIZE)).astype(np.intp)
    window_cells = center_cells[:, :, None] + np.arange(-radius, radius + 1)  # (K, x or y, window)
    is_in_bounds = (window_cells >= 0) & (window_cells < heatmap_size)
    indices = window_cells * is_in_bounds
    channels = np.arange(point_count)[:, None, None]
    weights = sigmoid(heatmaps[indices[:, 1, :, None], indices[:, 0, None, :], channels])  # (K, y, x)
    weights *= is_in_bounds[:, 1, :, None] & is_in_bounds[:, 0, None, :]

    is_confident = weights.reshape(point_count, -1).max(axis=1) >= _MIN_REFINEMENT_CONFIDENCE
    refine_mask = is_confident & is_in_bounds[:, 0, radius] & is_in_bounds[:, 1, radius]
    marginals = np.stack([weights.sum(axis=1), weights.sum(axis=2)], axis=1)[refine_mask]
    centroids = (marginals * window_cells[refine_mask]).sum(axis=2) / marginals.sum(axis=2)
    refined_points = points.astype(np.float64)
    refined_points[refine_mask, :2] = centroids * (_CROP_SIZE / heatmap_size)
    return refined_points


def _map_mask_to_image(logits: Array, crop_to_image: Affine, image: ImageSource) -> Mask:
    """Threshold a crop's mask `logits` in image coordinates. Only the window that can hold the body is resampled."""
    height, width = image.shape[:2]
    rows, columns = Mask.from_array(logits > 0).window
    corners = np.array([(x, y) for x in (columns.start - 1, columns.stop + 1) for y in (rows.start - 1, rows.stop + 1)])
    box = points_to_boxes(crop_to_image.transform_points(corners)) + np.array([0, 0, 1, 1])
    left, top, right, bottom = clip_boxes(box, width, height).astype(int).tolist()
    if right == left or bottom == top:
        return Mask.from_array(np.zeros((0, 0), bool), size=(width, height))
    window_to_crop = Affine(crop_to_image.matrix - [[0, 0, left], [0, 0, top]]).inverse()
    probabilities = window_to_crop.crop(sigmoid(logits), right - left, bottom - top)
    return Mask.from_array(probabilities > 0.5, left, top, (width, height))
