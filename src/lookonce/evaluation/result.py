"""The metrics that an evaluation computes, and their formatting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from lookonce.geometry.arrays import Array, IntArray
from lookonce.metrics.matches import AveragePrecisionResult

#: Metric values by row name (a class, keypoint or sequence), then by metric name.
type MetricTable = dict[str, dict[str, float]]

_NON_FRACTION_METRICS = ("pixel_error", "IDSW", "FP", "FN")


class MisclassifiedImage(NamedTuple):
    """An image with a classification or semantic segmentation error, and its caption in the report."""

    image_index: int
    title: str
    detail: str


@dataclass(frozen=True)
class EvaluationResult:
    """The output of one evaluation protocol.

    Attributes:
        metrics: The overall metrics.
        tables: Per-row metrics, under the keys "classes", "points" and "sequences".
        average_precision: Curves and matches, for the protocols that compute AP.
        confusion_matrix: For classification and semantic segmentation, (C, C + 1) counts by true and predicted class.
            The last column counts predictions of no class.
        misclassified_images: For the same two protocols, the images with errors, worst first.
    """

    metrics: dict[str, float]
    tables: dict[str, MetricTable]
    average_precision: AveragePrecisionResult | None = None
    confusion_matrix: IntArray | None = None
    misclassified_images: list[MisclassifiedImage] = field(default_factory=list)


def build_metric_table(row_names: tuple[str, ...], columns: Mapping[str, Array]) -> MetricTable:
    """Transpose `columns`, which have one value per row name, into a table of Python numbers."""
    return {
        row_name: {metric: column[row].item() for metric, column in columns.items()}
        for row, row_name in enumerate(row_names)
    }


def is_fraction_metric(name: str, value: float) -> bool:
    """Return whether the metric is a fraction of 1, rather than a count or a distance."""
    return isinstance(value, float) and name not in _NON_FRACTION_METRICS


def format_metric(name: str, value: float) -> str:
    """Format a metric for display: a fraction as a percentage without the sign, and NaN as "-"."""
    if math.isnan(value):
        return "-"
    if is_fraction_metric(name, value):
        return f"{100 * value:.1f}"
    if name == "pixel_error":
        return f"{value:.2f}"
    return f"{value:,.0f}"
