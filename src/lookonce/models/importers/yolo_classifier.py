"""Ultralytics' classification exports."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lookonce.errors import ModelError
from lookonce.geometry.arrays import Array, FloatArray, ImageArray
from lookonce.models.classification import Classifier
from lookonce.models.importers.ultralytics_export import UltralyticsExport
from lookonce.models.importers.ultralytics_session import UltralyticsSession
from lookonce.registry.specs import ModelSpec


class YoloClassifier(Classifier):
    """The network normalizes its own input, and outputs probabilities."""

    session: UltralyticsSession

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        super().__init__(spec, files, UltralyticsSession(UltralyticsExport.from_spec(spec, files)))

    def convert_crop(self, crop: ImageArray) -> tuple[Array, ...]:
        return self.session.create_inputs(np.ascontiguousarray(crop))

    def compute_probabilities(self, outputs: list[Array]) -> FloatArray:
        (probabilities,) = outputs
        class_count = len(self.spec.classes)
        if probabilities.shape != (class_count,):
            raise ModelError(f"{self.name} outputs {probabilities.size} scores, but has {class_count} class names")
        return probabilities.astype(np.float64)
