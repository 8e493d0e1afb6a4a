"""The base class of the solutions, and the loading and configuration of their models."""

from abc import ABC, abstractmethod
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from lookonce.backends.litert import LiteRTSession
from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array, ImageArray
from lookonce.media.images import to_rgb_array
from lookonce.mediapipe.landmark_runner import LandmarkRunner
from lookonce.mediapipe.validation import validate_fraction
from lookonce.models.base import Predictor
from lookonce.models.landmarks.cascade import Cascade, CascadePolicy
from lookonce.registry.cache import fetch_weights
from lookonce.registry.pretrained import MODEL_SPECS
from lookonce.registry.specs import ModelSpec, WeightsFile

#: In every solution, two ROIs with a higher IoU than this are the same instance.
_MAX_ROI_OVERLAP = 0.5


class SolutionOutputs(SimpleNamespace):
    """The result of `process`, with an attribute for each output. An output is None if nothing was detected."""

    @property
    def _fields(self) -> tuple[str, ...]:
        """The names of the outputs. MediaPipe's result is a named tuple, and programs iterate over this."""
        return tuple(vars(self))


class SolutionBase(ABC):
    """A model that processes one image or video frame per call. It is a context manager that calls `close`."""

    _runner: LandmarkRunner | None = None
    _is_closed = False

    @abstractmethod
    def _predict_outputs(self, image: ImageArray) -> dict[str, Any]:
        """Return the outputs for an RGB image, by name, in MediaPipe's order."""

    def process(self, image: Array) -> SolutionOutputs:
        """Run the solution on an image, or on the next frame of a video.

        Args:
            image: A (height, width, 3) uint8 array in RGB order.

        Raises:
            TypeError: If `image` is not a numpy array.
            UsageError: If `image` has another shape or dtype, or the solution is closed.
        """
        if self._is_closed:
            raise UsageError(f"This {type(self).__name__} has been closed.")
        if not isinstance(image, np.ndarray):
            raise TypeError(f"image must be an RGB numpy array, got {type(image).__name__}.")
        if image.shape[2:] != (3,) or image.dtype != np.uint8:
            raise UsageError(
                f"Input image must contain three channel rgb data, got {image.dtype} of shape {image.shape}."
            )
        return SolutionOutputs(**self._predict_outputs(to_rgb_array(image, "rgb")))

    def reset(self) -> None:
        """Discard the state of the previous frames, so that the next frame starts a new video."""
        if self._runner:
            self._runner.reset()

    def close(self) -> None:
        """Release the networks. Other attributes, such as those of a subclass, are kept."""
        self._is_closed = True
        for name, value in list(vars(self).items()):
            if isinstance(value, LandmarkRunner | Predictor | Cascade | LiteRTSession):
                delattr(self, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()


def configure_cascade(
    cascade: Cascade,
    max_instances: int = 1,
    min_detection_confidence: float = 0.5,
    min_tracking_confidence: float = 0.5,
) -> Cascade:
    """Apply a solution's options. In this API, `min_tracking_confidence` is the landmark network's threshold."""
    policy = CascadePolicy(
        is_tasks_api=False,
        detection_threshold=validate_fraction("min_detection_confidence", min_detection_confidence),
        max_instances=max_instances,
        max_roi_overlap=_MAX_ROI_OVERLAP,
    )
    threshold = validate_fraction("min_tracking_confidence", min_tracking_confidence)
    return cascade.with_options(threshold=threshold).with_policy(policy)


def fetch_model(name: str, **overrides: WeightsFile | None) -> tuple[ModelSpec, dict[str, Path]]:
    """Return the spec of a model in the registry and the paths of its files, which are downloaded if necessary.

    Args:
        name: The versioned name of the model.
        overrides: Replacements for entries of `ModelSpec.weights`. None omits an entry.
    """
    spec = MODEL_SPECS[name]
    weights_by_key = {**spec.weights, **overrides}
    return spec, {key: fetch_weights(weights) for key, weights in weights_by_key.items() if weights is not None}
