"""Chart data of the evaluation report: the threshold sweep and the confusion matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lookonce.geometry.arrays import IntArray
from lookonce.metrics.matches import Matches
from lookonce.visualization.charts import ChartMarker, ChartSeries

_THRESHOLD_CHART_POINTS = 300
#: A confusion matrix with more classes shows those with the most errors, and merges the others.
_MAX_MATRIX_CLASSES = 24


class ThresholdChart(NamedTuple):
    """F1, precision and recall against the confidence threshold, and the statistics at the best F1."""

    series: list[ChartSeries]
    x_label: str
    marker: ChartMarker
    best_threshold: float
    metrics: dict[str, float]


class ConfusionChart(NamedTuple):
    """A confusion matrix reduced for display. Row `i` of `counts` is the class `names[i]`."""

    names: list[str]
    counts: list[list[int]]


def build_threshold_chart(matches: Matches, style: str) -> ThresholdChart:
    """Sweep the confidence threshold over `matches`. `style` is the CSS class of the F1 curve."""
    sweep = matches.sweep_thresholds()
    best_index = sweep.best_index
    best_threshold = float(sweep.thresholds[best_index])
    # Saved scores need not be between 0 and 1.
    x_min = min(0, sweep.thresholds[-1])
    x_max = max(1, sweep.thresholds[0])
    x = (sweep.thresholds - x_min) / (x_max - x_min)
    sampled_rows = np.searchsorted(-sweep.thresholds, -np.linspace(x_max, x_min, _THRESHOLD_CHART_POINTS))
    rows = np.union1d(sampled_rows.clip(max=len(x) - 1), [best_index])

    false_negatives, false_positives = matches.find_errors(best_threshold)
    return ThresholdChart(
        series=[
            ChartSeries("F1", style, x[rows], sweep.f1[rows]),
            ChartSeries("precision", "precision", x[rows], sweep.precision[rows]),
            ChartSeries("recall", "recall", x[rows], sweep.recall[rows]),
        ],
        x_label="threshold" if (x_min, x_max) == (0, 1) else f"threshold, from {x_min:g} to {x_max:g}",
        marker=ChartMarker(float(x[best_index]), float(sweep.f1[best_index]), f"best: {best_threshold:.3f}"),
        best_threshold=best_threshold,
        metrics={
            "F1": float(sweep.f1[best_index]),
            "Precision": float(sweep.precision[best_index]),
            "Recall": float(sweep.recall[best_index]),
            "True positives": int(matches.is_required.sum()) - len(false_negatives),
            "False negatives": len(false_negatives),
            "False positives": len(false_positives),
        },
    )


def build_confusion_chart(counts: IntArray, class_names: Sequence[str], background_name: str) -> ConfusionChart:
    """Drop the unused classes of a confusion matrix, and merge those beyond the 24 with the most errors.

    Args:
        counts: (C, C + 1) or (C + 1, C + 1) counts by true and predicted class. Index C is the background.
        class_names: The C class names.
        background_name: The heading of index C.
    """
    size = len(class_names) + 1
    matrix = np.zeros((size, size), int)
    matrix[: len(counts)] = counts
    totals = (matrix.sum(axis=0) + matrix.sum(axis=1))[:-1]
    error_counts = totals - 2 * matrix.diagonal()[:-1]
    used_classes = np.flatnonzero(totals)
    ranked_classes = used_classes[np.argsort(-error_counts[used_classes], kind="stable")]
    shown_classes = np.sort(ranked_classes[:_MAX_MATRIX_CLASSES])

    names = [class_names[index] for index in shown_classes]
    merged_count = len(used_classes) - len(shown_classes)
    if merged_count:
        names.append(f"{merged_count} others")
    names.append(background_name)

    output_indices = np.full(size, len(shown_classes))
    output_indices[shown_classes] = np.arange(len(shown_classes))
    output_indices[-1] = len(names) - 1
    reduced = np.zeros((len(names), len(names)), int)
    np.add.at(reduced, (output_indices[:, None], output_indices), matrix)
    if len(counts) < size:
        reduced = reduced[:-1]
    return ConfusionChart(names, reduced.tolist())


def abbreviate_count(count: int) -> str:
    """Format `count` to fit in a matrix cell: "9999", "12k" or "1.2M"."""
    if count < 10_000:
        return str(count)
    if count < 1_000_000:
        return f"{count / 1e3:.0f}k"
    return f"{count / 1e6:.1f}M"
