"""MediaPipe's face meshes (Kartynnik et al. 2019). Both versions give the same 478 points and the head pose matrix."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lookonce.backends.litert import LiteRTSession
from lookonce.backends.session import InferenceSession
from lookonce.backends.tflite_edits import tile_prelu_slopes
from lookonce.geometry.affine import Roi, box_to_roi
from lookonce.geometry.arrays import Array, FloatArray, ImageSource, IntArray, sigmoid
from lookonce.geometry.boxes import points_to_boxes
from lookonce.geometry.vectors import compute_direction
from lookonce.models.detection.blaze import SHORT_RANGE_FACES, BlazeDetector
from lookonce.models.landmarks.cascade import (
    Cascade,
    CascadePolicy,
    LandmarkInstance,
    LandmarkPredictor,
    map_points_to_image,
)
from lookonce.models.landmarks.head_pose import estimate_face_geometry
from lookonce.models.options import InferenceOptions
from lookonce.registry.specs import ModelSpec
from lookonce.structures.attributes import ATTRIBUTE_DTYPES, BLENDSHAPES
from lookonce.structures.skeletons import FACE_MESH


def parse_indices(text: str) -> list[int]:
    """Return the integers of a space-separated table of mesh indices."""
    return [int(token) for token in text.split()]


IRIS_POINT_COUNT = 5
_EYELID_POINT_COUNT = 16
#: The points that the iris network predicts for a right eye: the eyelids, their surroundings, and then the iris.
RIGHT_EYE_INDICES = parse_indices(
    "33 7 163 144 145 153 154 155 133 246 161 160 159 158 157 173 130 25 110 24 23 22 26 112 243 247 30 29 27 28 56 "
    "190 226 31 228 229 230 231 232 233 244 113 225 224 223 222 221 189 35 124 46 53 52 65 143 111 117 118 119 120 "
    "121 128 245 156 70 63 105 66 107 55 193 468 469 470 471 472"
)
_RIGHT_TO_LEFT_INDEX = {right: left for left, right in FACE_MESH.pairs}
LEFT_EYE_INDICES = [_RIGHT_TO_LEFT_INDEX[index] for index in RIGHT_EYE_INDICES]
_EYELID_INDICES = np.array(RIGHT_EYE_INDICES[:_EYELID_POINT_COUNT] + LEFT_EYE_INDICES[:_EYELID_POINT_COUNT])

# The corners of each eye, from left to right in an image of an upright face.
_RIGHT_EYE_OUTER = 33
_LEFT_EYE_OUTER = 263
RIGHT_EYE_CORNERS = (_RIGHT_EYE_OUTER, 133)
LEFT_EYE_CORNERS = (362, _LEFT_EYE_OUTER)

_BLENDSHAPE_INPUT_INDICES = np.array(
    parse_indices(
        "0 1 4 5 6 7 8 10 13 14 17 21 33 37 39 40 46 52 53 54 55 58 61 63 65 66 67 70 78 80 81 82 84 87 88 91 93 95 "
        "103 105 107 109 127 132 133 136 144 145 146 148 149 150 152 153 154 155 157 158 159 160 161 162 163 168 172 "
        "173 176 178 181 185 191 195 197 234 246 249 251 263 267 269 270 276 282 283 284 285 288 291 293 295 296 297 "
        "300 308 310 311 312 314 317 318 321 323 324 332 334 336 338 356 361 362 365 373 374 375 377 378 379 380 381 "
        "382 384 385 386 387 388 389 390 397 398 400 402 405 409 415 454 466 468 469 470 471 472 473 474 475 476 477"
    )
)

# The crop geometry of MediaPipe's graphs.
_FACE_ROI_SCALE = 1.5
_EYE_ROI_SCALE = 2.3
_EYE_CROP_SIZE = 64

_ATTRIBUTE_DECIMALS = 5


class FaceMeshPredictor(LandmarkPredictor):
    """The base class for face meshes: the short-range BlazeFace detector, then one mesh network."""

    anchor_point_indices: ClassVar[list[int]] = [1, 234, 454]  # The nose tip and the two sides of the face.
    #: The width and height of the mesh network's input, in pixels.
    crop_size: ClassVar[int]

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        super().__init__(spec, files)
        self.detector = BlazeDetector(files["detector"], SHORT_RANGE_FACES)
        self._landmark_session = self._create_landmark_session(tile_prelu_slopes(files["landmarks"].read_bytes()))

    def _create_landmark_session(self, content: bytes) -> LiteRTSession:
        return LiteRTSession(content, 0.0, 1.0)

    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        return [self.detector.session, self._landmark_session]

    def compute_roi(self, box: FloatArray, points: FloatArray, policy: CascadePolicy | None) -> Roi:
        eye_angle = compute_direction(points[0], points[1])
        return box_to_roi(box, eye_angle).to_square(_FACE_ROI_SCALE)

    def predict_landmarks(self, image: ImageSource, roi: Roi, cascade: Cascade) -> LandmarkInstance | None:
        outputs, crop_to_image = cascade.run_on_crop(self._landmark_session, image, roi, self.crop_size)
        crop_points, presence_logit, *_ = outputs
        points = map_points_to_image(crop_points.reshape(-1, 3), crop_to_image)
        score = sigmoid(presence_logit.astype(np.float64)).item()
        if not cascade.is_present(score, image, points):
            return None
        eye_angle = compute_direction(points[_RIGHT_EYE_OUTER], points[_LEFT_EYE_OUTER])
        next_roi = box_to_roi(points_to_boxes(points[:, :2]), eye_angle).to_square(_FACE_ROI_SCALE)
        return LandmarkInstance(
            score=score,
            points=self.add_iris_points(image, points, cascade),
            roi=next_roi,
            unsmoothed_indices=_EYELID_INDICES,
            crop_angle=roi.angle,
        )

    def add_iris_points(self, image: ImageSource, points: FloatArray, cascade: Cascade) -> FloatArray:
        """Return the mesh `points` with the irises, in a version that has a separate network for them."""
        return points

    def build_extra_columns(
        self, image: ImageSource, instances: Sequence[LandmarkInstance], points: FloatArray, options: InferenceOptions
    ) -> dict[str, Any]:
        height, width = image.shape[:2]
        head_poses = [estimate_face_geometry(face_points, width, height) for face_points in points]
        matrices = np.array([matrix for matrix, _ in head_poses]).reshape(-1, 4, 4)
        return {
            "points_3d": [points_3d for _, points_3d in head_poses],
            "readings": {"matrix": matrices.round(_ATTRIBUTE_DECIMALS)},
        }


class MeshV1(FaceMeshPredictor):
    """The 468-point mesh, with a separate network that refines each eye and adds its iris."""

    crop_size = 192

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        super().__init__(spec, files)
        self._iris_session = LiteRTSession(files["iris"].read_bytes(), 0.0, 1.0)

    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        return [*super().get_sessions(options), self._iris_session]

    def add_iris_points(self, image: ImageSource, points: FloatArray, cascade: Cascade) -> FloatArray:
        refined_points = append_iris_points(points)
        # The network handles right eyes only. A negative width mirrors the crop and its transform.
        for eye_indices, corner_indices, width_sign in (
            (RIGHT_EYE_INDICES, RIGHT_EYE_CORNERS, 1),
            (LEFT_EYE_INDICES, LEFT_EYE_CORNERS, -1),
        ):
            corners = points[corner_indices, :2]
            roi = box_to_roi(points_to_boxes(corners), compute_direction(*corners)).to_square(_EYE_ROI_SCALE)
            roi = roi._replace(width=width_sign * roi.width)
            outputs, crop_to_image = cascade.run_on_crop(self._iris_session, image, roi, _EYE_CROP_SIZE)
            crop_points = np.concatenate(outputs, axis=1).reshape(-1, 3)
            refined_points[eye_indices, :2] = crop_to_image.transform_points(crop_points[:, :2])
            set_iris_depth(refined_points, eye_indices)
        return refined_points


class MeshV2(FaceMeshPredictor):
    """The 478-point mesh, with a network that predicts blendshapes from it."""

    crop_size = 256

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        super().__init__(spec, files)
        self._blendshape_session = LiteRTSession(files["blendshapes"].read_bytes())

    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        return [*super().get_sessions(options), self._blendshape_session]

    def predict_blendshapes(self, points: FloatArray) -> FloatArray:
        """Return the weight of each of `BLENDSHAPES` for one (478, 3) mesh in image pixels."""
        return self._blendshape_session(points[_BLENDSHAPE_INPUT_INDICES, :2])[0]

    def build_extra_columns(
        self, image: ImageSource, instances: Sequence[LandmarkInstance], points: FloatArray, options: InferenceOptions
    ) -> dict[str, Any]:
        columns = super().build_extra_columns(image, instances, points, options)
        weights = np.array([self.predict_blendshapes(face_points) for face_points in points], np.float64)
        weights = weights.reshape(-1, len(BLENDSHAPES)).round(_ATTRIBUTE_DECIMALS)
        columns["readings"]["blendshapes"] = weights.view(ATTRIBUTE_DTYPES["blendshapes"])[:, 0]
        return columns


def append_iris_points(points: Array) -> FloatArray:
    """Return a (478, 3) copy of a (468, 3) mesh, with zeros for the irises."""
    return np.concatenate([points, np.zeros((2 * IRIS_POINT_COUNT, 3))])


def set_iris_depth(points: FloatArray, eye_indices: list[int] | IntArray) -> None:
    """Set the depth of one eye's iris in the (478, 3) `points` to the mean depth of its eyelids, in place."""
    points[eye_indices[-IRIS_POINT_COUNT:], 2] = points[eye_indices[:_EYELID_POINT_COUNT], 2].mean()
