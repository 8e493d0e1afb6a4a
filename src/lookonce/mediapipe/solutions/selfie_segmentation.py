"""`mp.solutions.selfie_segmentation`."""

from typing import Any

from lookonce.geometry.arrays import ImageArray
from lookonce.mediapipe.landmark_runner import prepare_sessions
from lookonce.mediapipe.solutions.base import SolutionBase, fetch_model
from lookonce.mediapipe.validation import validate_index
from lookonce.models.segmentation.selfie import SelfieSegmenter

__all__ = ["SelfieSegmentation"]

_MODEL_NAMES = ("selfie-general", "selfie-landscape")


class SelfieSegmentation(SolutionBase):
    """Separates people from the background. Its output is `segmentation_mask`, a (height, width) float32 array.

    Args:
        model_selection: 0 for the general model, or 1 for the landscape model.
    """

    def __init__(self, model_selection: int = 0) -> None:
        name = _MODEL_NAMES[validate_index("model_selection", model_selection, len(_MODEL_NAMES))]
        self._predictor = SelfieSegmenter(*fetch_model(name))
        prepare_sessions([self._predictor.session])

    def _predict_outputs(self, image: ImageArray) -> dict[str, Any]:
        return {"segmentation_mask": self._predictor.predict_confidence(image)}
