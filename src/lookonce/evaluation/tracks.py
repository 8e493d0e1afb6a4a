"""Evaluation of multi-object tracking."""

from collections.abc import Collection

import numpy as np

from lookonce.evaluation.matching import MatchedDatasets
from lookonce.evaluation.result import EvaluationResult
from lookonce.metrics.mot import MOT_CLASSES, MotProtocol, compute_tracking_metrics
from lookonce.structures.found import Found


def evaluate_tracks(datasets: MatchedDatasets) -> EvaluationResult:
    """Compute HOTA, CLEAR MOT and identity metrics, overall and per sequence."""
    sequences: dict[str, tuple[list[Found], list[Found]]] = {}
    for target, prediction in sorted(datasets.pairs, key=lambda pair: pair[0].frame or 0):
        target_frames, predicted_frames = sequences.setdefault(target.clip or "", ([], []))
        target_rows = _select_tracked_rows(target.annotations, datasets.target_class_indices)
        target_frames.append(target_rows)
        if prediction:
            predicted_frames.append(_select_tracked_rows(prediction.annotations, datasets.predicted_class_indices))
        else:
            predicted_frames.append(target_rows[:0])

    ground_truth = datasets.ground_truth
    is_mot17 = ground_truth.format == "mot17" and set(ground_truth.classes) <= set(MOT_CLASSES)
    protocol: MotProtocol = "mot17" if is_mot17 else "mot15"
    per_sequence = {name: compute_tracking_metrics({name: sequences[name]}, protocol) for name in sorted(sequences)}
    if len(per_sequence) == 1:
        (metrics,) = per_sequence.values()
    else:
        metrics = compute_tracking_metrics(sequences, protocol)
    return EvaluationResult(metrics, {"sequences": per_sequence})


def _select_tracked_rows(result: Found, class_names: Collection[str]) -> Found:
    """Return the rows that have a track id and one of the `class_names`."""
    if result.ids is None:
        return result[:0].replace(ids=np.zeros(0, int))
    keep_mask = np.array([name in class_names for name in result.names.tolist()], bool) & (result.ids >= 0)
    return result if keep_mask.all() else result[keep_mask]
