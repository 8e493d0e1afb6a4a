"""`mp.solutions.face_mesh`."""

from typing import Any

from lookonce.geometry.arrays import ImageArray
from lookonce.mediapipe.connections import (
    FACEMESH_CONTOURS,
    FACEMESH_FACE_OVAL,
    FACEMESH_IRISES,
    FACEMESH_LEFT_EYE,
    FACEMESH_LEFT_EYEBROW,
    FACEMESH_LEFT_IRIS,
    FACEMESH_LIPS,
    FACEMESH_NOSE,
    FACEMESH_RIGHT_EYE,
    FACEMESH_RIGHT_EYEBROW,
    FACEMESH_RIGHT_IRIS,
    FACEMESH_TESSELATION,
)
from lookonce.mediapipe.conversions import normalize_points
from lookonce.mediapipe.landmark_runner import LandmarkRunner
from lookonce.mediapipe.messages import make_landmark_list
from lookonce.mediapipe.solutions.base import SolutionBase, configure_cascade, fetch_model
from lookonce.mediapipe.validation import validate_bool, validate_positive_int
from lookonce.models.landmarks.attention_mesh import AttentionMesh
from lookonce.models.landmarks.cascade import Cascade
from lookonce.models.landmarks.face_mesh import FaceMeshPredictor, MeshV1
from lookonce.registry.published_files import ATTENTION_MESH

__all__ = [
    "FACEMESH_CONTOURS",
    "FACEMESH_FACE_OVAL",
    "FACEMESH_IRISES",
    "FACEMESH_LEFT_EYE",
    "FACEMESH_LEFT_EYEBROW",
    "FACEMESH_LEFT_IRIS",
    "FACEMESH_LIPS",
    "FACEMESH_NOSE",
    "FACEMESH_NUM_LANDMARKS",
    "FACEMESH_NUM_LANDMARKS_WITH_IRISES",
    "FACEMESH_RIGHT_EYE",
    "FACEMESH_RIGHT_EYEBROW",
    "FACEMESH_RIGHT_IRIS",
    "FACEMESH_TESSELATION",
    "FaceMesh",
]

FACEMESH_NUM_LANDMARKS = 468
FACEMESH_NUM_LANDMARKS_WITH_IRISES = 478


class _MeshV1WithoutIrises(FaceMeshPredictor):
    crop_size = MeshV1.crop_size


def load_face_cascade(refine_landmarks: bool) -> Cascade:
    """Return the attention mesh, with 478 landmarks, if `refine_landmarks` is true, and otherwise the mesh of 468."""
    if refine_landmarks:
        return AttentionMesh(*fetch_model("face-mesh-v1", iris=None, landmarks=ATTENTION_MESH)).bind()
    return _MeshV1WithoutIrises(*fetch_model("face-mesh-v1", iris=None)).bind()


class FaceMesh(SolutionBase):
    """Predicts face landmarks. Its output is `multi_face_landmarks`.

    Args:
        static_image_mode: Whether images are independent, and not the frames of one video.
        max_num_faces: The maximum number of faces.
        refine_landmarks: Whether to refine the eyes and lips, and add 10 iris landmarks.
        min_detection_confidence: The minimum score of the face detector.
        min_tracking_confidence: The minimum score of the landmark network.
    """

    _runner: LandmarkRunner

    def __init__(
        self,
        static_image_mode: bool = False,
        max_num_faces: int = 1,
        refine_landmarks: bool = False,
        min_detection_confidence: float = 0.5,
        min_tracking_confidence: float = 0.5,
    ) -> None:
        max_instances = validate_positive_int("max_num_faces", max_num_faces)
        cascade = load_face_cascade(validate_bool("refine_landmarks", refine_landmarks))
        cascade = configure_cascade(cascade, max_instances, min_detection_confidence, min_tracking_confidence)
        self._runner = LandmarkRunner(cascade, is_video=not static_image_mode)

    def _predict_outputs(self, image: ImageArray) -> dict[str, Any]:
        faces = self._runner.predict_instances(image)
        landmark_lists = [make_landmark_list(normalize_points(face.points, image)) for face in faces]
        return {"multi_face_landmarks": landmark_lists or None}
