"""Trained classifiers of hand and body landmarks. Their rows are those of `hands` or `pose`, with new class names."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.backends.session import InferenceSession
from lookonce.geometry.arrays import Array
from lookonce.models.capabilities import Capabilities
from lookonce.models.landmarks.cascade import LandmarkPredictor
from lookonce.models.landmarks.hands import HandPredictor
from lookonce.models.landmarks.pose import PosePredictor
from lookonce.models.model_files import read_verified_network
from lookonce.models.options import InferenceOptions
from lookonce.models.postprocessing import get_keep_mask
from lookonce.registry.specs import ModelSpec
from lookonce.structures.found import Found

#: The threshold with which the landmarks of the training images were predicted.
_TRAINING_PRESENCE_THRESHOLD = 0.5


def build_point_features(result: Found) -> Array:
    """Return the classifier's (rows, points, 6) input: x and y in pixels, x, y and z in meters, and the point score."""
    assert result.points is not None and result.points_3d is not None and result.point_scores is not None
    return np.concatenate([result.points, result.points_3d, result.point_scores[..., None]], 2, dtype=np.float32)


class _LandmarkClassifier(LandmarkPredictor):
    """A row's score is that of its instance times the probability of its class."""

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path], session: InferenceSession | None = None) -> None:
        super().__init__(spec, files)
        self._classifier = session or OnnxSession(read_verified_network(spec, files))

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return replace(super().get_capabilities(spec), supports_masks=False, classifies_poses=True)

    def get_min_presence_score(self, options: InferenceOptions) -> float:
        return max(options.threshold, _TRAINING_PRESENCE_THRESHOLD)

    def postprocess_result(self, result: Found, options: InferenceOptions) -> Found:
        (probabilities,) = self._classifier(build_point_features(result))
        names = self.class_names[probabilities.argmax(axis=1)]
        result = result.replace(names=names, scores=result.scores * probabilities.max(axis=1))
        keep_mask = get_keep_mask(options, result.names, result.scores)
        return result if keep_mask.all() else result[keep_mask]


class GestureClassifier(_LandmarkClassifier, HandPredictor):
    """Classifies the landmarks of `hands`."""


class PostureClassifier(_LandmarkClassifier, PosePredictor):
    """Classifies the landmarks of `pose`."""
