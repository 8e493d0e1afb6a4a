"""Validation against labels, with the preprocessing, postprocessing and metrics that `lookonce eval` uses."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lookonce.backends.session import InferenceSession
from lookonce.evaluation.evaluate import compute_scores
from lookonce.evaluation.scores import Scores
from lookonce.metrics.matches import ThresholdSweep
from lookonce.models.factory import create_model
from lookonce.models.model_files import MODEL_FILENAME
from lookonce.models.trained.metadata import ModelMetadata
from lookonce.registry.specs import WeightsFile
from lookonce.training.data import ANNOTATION_TYPE_BY_TASK, TrainingData
from lookonce.training.previews import Preview

#: Thresholds whose F1 is at least this fraction of the maximum count as equally good.
_F1_PLATEAU_FRACTION = 0.97
_MIN_THRESHOLD = 0.05
_MAX_THRESHOLD = 0.7
_MAX_METRIC_TOLERANCE = 0.05


class ValidationResult(NamedTuple):
    """The outcome of one validation.

    Attributes:
        metadata: The model's metadata, with its metrics and its selected confidence threshold.
        tolerance: How far the primary metric may drop by chance.
        scores: The full evaluation of a supervised model.
        previews: The image grids of a generative model. The first one shows its samples.
    """

    metadata: ModelMetadata
    tolerance: float
    scores: Scores | None = None
    previews: Sequence[Preview] = ()


def evaluate_session(
    session: InferenceSession, metadata: ModelMetadata, data: TrainingData, max_images: int
) -> ValidationResult:
    """Evaluate a supervised network on the validation set, and select a detector's confidence threshold.

    Args:
        session: Runs the network.
        metadata: Describes the network.
        data: The training data.
        max_images: The maximum number of validation images. Every call uses the same ones.
    """
    indices = select_validation_indices(data, max_images)
    samples = tuple(replace(data.validation_samples[index], split="val") for index in indices)
    # The session replaces the ONNX file, so the spec has no checksum and the path is never opened.
    spec, files = metadata.build_spec(Path(MODEL_FILENAME), WeightsFile(MODEL_FILENAME, 0, ""))
    model = create_model(replace(spec, name=metadata.name), files, session=session)
    annotation_type = ANNOTATION_TYPE_BY_TASK[metadata.task]
    scores = compute_scores(replace(data.dataset, samples=samples), model, "val", annotation_type, data.ignored_classes)
    if scores.result.average_precision:
        sweep = scores.result.average_precision.compute_matches().sweep_thresholds()
        metadata = replace(metadata, threshold=_select_threshold(sweep))
    tolerance = min(_MAX_METRIC_TOLERANCE, 1.01 / len(samples))  # just above the contribution of one image
    return ValidationResult(attach_metrics(metadata, scores, len(samples)), tolerance, scores)


def select_validation_indices(data: TrainingData, max_images: int) -> list[int]:
    """Select up to `max_images` validation samples, round-robin by class so that rare classes are represented.

    A sample counts toward its rarest class. Samples without any class form one more group.
    """
    sample_classes = [
        sorted(set(sample.annotations.names.tolist()).intersection(data.classes)) for sample in data.validation_samples
    ]
    image_counts = Counter(name for classes in sample_classes for name in classes)
    group_sizes: Counter[str | None] = Counter()
    rank_by_index = {}
    for index in np.random.default_rng(0).permutation(len(sample_classes)).tolist():
        rarest_class = min(sample_classes[index], key=image_counts.__getitem__, default=None)
        group_sizes[rarest_class] += 1
        rank_by_index[index] = group_sizes[rarest_class]
    ranked_indices = sorted(rank_by_index, key=rank_by_index.__getitem__)
    return sorted(ranked_indices[:max_images])


def attach_metrics(metadata: ModelMetadata, metrics: Mapping[str, float | None], image_count: int) -> ModelMetadata:
    """Return `metadata` with `metrics`, which were measured on `image_count` images. NaN becomes None."""
    scores = {name: None if value is None or math.isnan(value) else round(value, 4) for name, value in metrics.items()}
    return replace(metadata, scores=scores, scored_images=image_count)


def _select_threshold(sweep: ThresholdSweep) -> float:
    """Return the middle of the F1 plateau. F1 is flat around its maximum, which few images locate poorly."""
    plateau = sweep.thresholds[sweep.f1 >= _F1_PLATEAU_FRACTION * sweep.f1[sweep.best_index]]
    lower_bound = sweep.thresholds[sweep.thresholds < plateau.min()].max(initial=0)
    midpoint = (lower_bound + plateau.max()) / 2
    return round(float(np.clip(midpoint, _MIN_THRESHOLD, _MAX_THRESHOLD)), 3)
