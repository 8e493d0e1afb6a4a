"""The attention mesh (Grishchenko et al. 2020), whose heads refine the lips and eyes from the backbone's features.

LiteRT lacks the custom operators that crop those features. The file therefore runs as two networks, and the features
are cropped between them.
"""

from typing import NamedTuple

import numpy as np

from lookonce.backends.litert import LiteRTSession
from lookonce.backends.tflite_edits import extract_subgraph
from lookonce.geometry.affine import Affine
from lookonce.geometry.arrays import Array, FloatArray, IntArray
from lookonce.geometry.vectors import compute_direction
from lookonce.models.landmarks.cascade import fit_rotated_roi
from lookonce.models.landmarks.face_mesh import (
    IRIS_POINT_COUNT,
    LEFT_EYE_CORNERS,
    LEFT_EYE_INDICES,
    RIGHT_EYE_CORNERS,
    RIGHT_EYE_INDICES,
    FaceMeshPredictor,
    append_iris_points,
    parse_indices,
    set_iris_depth,
)
from lookonce.models.landmarks.head_pose import MESH_POINT_COUNT

# Tensor indices in the TFLite file.
_BACKBONE_INPUTS = [0]  # The face crop.
_BACKBONE_OUTPUTS = [186, 710, 35]  # The mesh, the presence logit and the feature map.
_HEAD_INPUTS = [199, 200, 201]  # One feature crop for each region.
_HEAD_OUTPUTS = [684, 687, 690, 693, 696]  # The lips, then each eye followed by its iris.

#: Pixels of the face crop for each cell of the feature map.
_FEATURE_STRIDE = 4
_FEATURE_CROP_SIZE = 16
_FEATURE_CROP_SCALE = 1.5


class _AttentionRegion(NamedTuple):
    """The mesh points that one head predicts, and the two corners that give its crop's rotation."""

    point_indices: IntArray
    corner_indices: tuple[int, int]


_LIP_INDICES = parse_indices(
    "61 146 91 181 84 17 314 405 321 375 291 185 40 39 37 0 267 269 270 409 78 95 88 178 87 14 317 402 318 324 308 "
    "191 80 81 82 13 312 311 310 415 76 77 90 180 85 16 315 404 320 307 306 184 74 73 72 11 302 303 304 408 62 96 89 "
    "179 86 15 316 403 319 325 292 183 42 41 38 12 268 271 272 407"
)
#: This network predicts both irises in the same order, whereas the left eye's other points are mirrored.
_LEFT_IRIS_INDICES = range(473, 478)

_LIPS = _AttentionRegion(np.array(_LIP_INDICES), (61, 291))
_RIGHT_EYE = _AttentionRegion(np.array(RIGHT_EYE_INDICES), RIGHT_EYE_CORNERS)
_LEFT_EYE = _AttentionRegion(np.array([*LEFT_EYE_INDICES[:-IRIS_POINT_COUNT], *_LEFT_IRIS_INDICES]), LEFT_EYE_CORNERS)
_REGIONS = (_LIPS, _RIGHT_EYE, _LEFT_EYE)


class AttentionMesh(FaceMeshPredictor):
    """The face mesh that MediaPipe's solutions use with `refine_landmarks=True`."""

    crop_size = 192

    def _create_landmark_session(self, content: bytes) -> LiteRTSession:
        return _AttentionSession(content)


class _AttentionSession(LiteRTSession):
    """The backbone and the heads as one session, which returns the refined (478, 3) mesh and the presence logit."""

    def __init__(self, content: bytes) -> None:
        super().__init__(extract_subgraph(content, _BACKBONE_INPUTS, _BACKBONE_OUTPUTS), 0.0, 1.0)
        self._head_session = LiteRTSession(extract_subgraph(content, _HEAD_INPUTS, _HEAD_OUTPUTS))

    def prepare(self, worker_count: int, thread_count: int) -> None:
        super().prepare(worker_count, thread_count)
        self._head_session.prepare(worker_count, thread_count)

    def __call__(self, *inputs: Array, **named_inputs: Array) -> list[Array]:
        mesh, presence_logit, features = super().__call__(*inputs, **named_inputs)
        points = append_iris_points(mesh.reshape(-1, 3))
        transforms = [_compute_crop_transform(points[:, :2], region) for region in _REGIONS]
        feature_crops = [_crop_features(features[0], transform) for transform in transforms]

        lips, right_eye, right_iris, left_eye, left_iris = self._head_session(*feature_crops)
        head_outputs = (lips, np.concatenate([right_eye, right_iris], -1), np.concatenate([left_eye, left_iris], -1))
        for region, transform, coordinates in zip(_REGIONS, transforms, head_outputs, strict=True):
            # A head's coordinates have the resolution of the face crop, and not that of the feature map.
            head_to_face = Affine(transform.matrix / (_FEATURE_STRIDE, _FEATURE_STRIDE, 1))
            points[region.point_indices, :2] = head_to_face.transform_points(coordinates.reshape(-1, 2))
        set_iris_depth(points, _RIGHT_EYE.point_indices)
        set_iris_depth(points, _LEFT_EYE.point_indices)
        return [points, presence_logit]


def _compute_crop_transform(points: FloatArray, region: _AttentionRegion) -> Affine:
    """Return the transform from the feature crop of `region` to the face crop, given the coarse (478, 2) mesh."""
    start_index, end_index = region.corner_indices
    mesh_indices = region.point_indices[region.point_indices < MESH_POINT_COUNT]
    roi = fit_rotated_roi(points[mesh_indices], compute_direction(points[start_index], points[end_index]))
    roi = roi._replace(width=_FEATURE_CROP_SCALE * roi.width, height=_FEATURE_CROP_SCALE * roi.height)
    return roi.to_affine(_FEATURE_CROP_SIZE)


def _crop_features(features: Array, crop_to_face: Affine) -> Array:
    """Sample like MediaPipe's operator, which, unlike an image crop, aligns the centers of cells."""
    matrix = crop_to_face.matrix / _FEATURE_STRIDE
    matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5
    return Affine(matrix).crop(features, _FEATURE_CROP_SIZE, _FEATURE_CROP_SIZE)
