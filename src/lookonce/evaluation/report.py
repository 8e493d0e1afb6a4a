"""The HTML report of one evaluation, or of two side by side. The layout is in templates/report.html."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from lookonce.errors import UsageError
from lookonce.evaluation.charts import (
    ConfusionChart,
    ThresholdChart,
    abbreviate_count,
    build_confusion_chart,
    build_threshold_chart,
)
from lookonce.evaluation.gallery import ErrorExample, InstanceErrorGallery, build_image_examples
from lookonce.evaluation.matching import MatchedDatasets
from lookonce.evaluation.result import EvaluationResult, format_metric, is_fraction_metric
from lookonce.metrics.instances import average_finite
from lookonce.metrics.matches import MATCH_IOU_THRESHOLD, RECALL_THRESHOLDS
from lookonce.system.filesystem import format_path, get_file_id
from lookonce.visualization.charts import ChartSeries
from lookonce.visualization.pages import write_page

REPORT_TEMPLATE = "evaluation/templates/report.html"

#: The CSS classes of the compared evaluations, and of the precision-recall curves at increasing IoU thresholds.
_ENTRY_STYLES = ("primary", "secondary")
_CURVE_STYLES = ("solid", "dashed", "dotted")
#: A table is sorted by the first of these metrics that it has.
_SORT_METRICS = ("AP", "IoU", "F1", "PCK", "HOTA")


class ReportInput(Protocol):
    """The members of `Scores` that the report reads."""

    name: str
    kind: str
    split: str | None
    datasets: MatchedDatasets
    result: EvaluationResult

    @property
    def description(self) -> str: ...

    @property
    def warnings(self) -> list[str]: ...


@dataclass
class _ReportEntry:
    """The charts and galleries of one evaluation."""

    scores: ReportInput
    name: str
    style: str
    formatted_metrics: dict[str, str]
    threshold_chart: ThresholdChart | None = None
    confusion_chart: ConfusionChart | None = None
    galleries: dict[str, list[ErrorExample]] = field(default_factory=dict)


class _ReportRow(NamedTuple):
    name: str
    #: For each metric, its value in each evaluation.
    values: dict[str, list[float]]
    curves: list[ChartSeries]


class _ReportTable(NamedTuple):
    title: str
    metric_names: list[str]
    sort_metric: str
    has_curves: bool
    rows: list[_ReportRow]


def check_report_path(output_path: Path, input_paths: Iterable[Path | str]) -> None:
    """Check that a report may be written to `output_path`.

    Raises:
        UsageError: If it is not an HTML file, or is the same file as one of `input_paths`.
    """
    if output_path.suffix.lower() not in (".html", ".htm") or output_path.is_dir():
        raise UsageError(f"The report path must be a file that ends in .html, got {format_path(output_path)}.")
    file_id = get_file_id(output_path)
    if file_id and file_id in map(get_file_id, input_paths):
        raise UsageError(f"{format_path(output_path)} is an input, so the report cannot be written there.")


def write_evaluation_report(
    output_path: Path, evaluations: Sequence[ReportInput], template_name: str = REPORT_TEMPLATE, **context: object
) -> None:
    """Write a self-contained HTML report.

    Args:
        output_path: The HTML file, which is replaced atomically.
        evaluations: One `Scores`, or two to compare.
        template_name: `REPORT_TEMPLATE`, or a template that extends it and defines the block `extra_sections`.
        **context: The variables of that block.

    Raises:
        UsageError: If `check_report_path` rejects the path, or the evaluations differ in kind, ground truth or split.
    """
    check_report_path(output_path, _iterate_input_paths(evaluations))
    settings = {(scores.kind, scores.split, get_file_id(scores.datasets.ground_truth.root)) for scores in evaluations}
    if len(settings) > 1:
        raise UsageError("Scores can be compared only if they have the same kind, ground truth and split.")

    has_duplicate_names = len({scores.name for scores in evaluations}) < len(evaluations)
    entries = []
    for index, scores in enumerate(evaluations):
        name = f"{scores.name} ({index + 1})" if has_duplicate_names else scores.name
        entries.append(_build_entry(scores, name, _ENTRY_STYLES[index]))
    first = evaluations[0]
    write_page(
        output_path,
        template_name,
        entries=entries,
        dataset_name=format_path(first.datasets.ground_truth.root.name),
        mean_curves=_build_mean_curves(entries),
        metric_tables=[_build_table(entries, title) for title in first.result.tables],
        format_metric=format_metric,
        format_cell_values=_format_cell_values,
        abbreviate_count=abbreviate_count,
        **context,
    )


def _iterate_input_paths(evaluations: Sequence[ReportInput]) -> Iterator[Path | str]:
    for scores in evaluations:
        for dataset in (scores.datasets.ground_truth, scores.datasets.predictions):
            yield dataset.root
            yield from {path for sample in dataset.samples for path in (sample.path, sample.label_file) if path}


def _build_entry(scores: ReportInput, name: str, style: str) -> _ReportEntry:
    datasets = scores.datasets
    result = scores.result
    formatted_metrics = {metric: format_metric(metric, value) for metric, value in result.metrics.items()}
    entry = _ReportEntry(scores, name, style, formatted_metrics)
    if result.average_precision:
        matches = result.average_precision.compute_matches()
        entry.threshold_chart = build_threshold_chart(matches, style)
        threshold = entry.threshold_chart.best_threshold
        counts = matches.compute_confusion_matrix(threshold, len(datasets.classes))
        entry.confusion_chart = build_confusion_chart(counts, datasets.classes, "background")
        gallery = InstanceErrorGallery(datasets, matches, threshold)
        entry.galleries["false_negatives"] = gallery.build_false_negatives()
        entry.galleries["false_positives"] = gallery.build_false_positives()
    elif result.confusion_matrix is not None:
        entry.confusion_chart = build_confusion_chart(result.confusion_matrix, datasets.classes, "none")
        is_semantic = scores.kind == "semantic"
        entry.galleries["images"] = build_image_examples(datasets, result.misclassified_images, is_semantic=is_semantic)
    return entry


def _build_mean_curves(entries: Sequence[_ReportEntry]) -> list[ChartSeries]:
    """Return the precision-recall curves averaged over the classes, for each evaluation and IoU threshold."""
    series = []
    for entry in entries:
        average_precision = entry.scores.result.average_precision
        if average_precision is None:
            continue
        prefix = f"{entry.name}, " if len(entries) > 1 else ""
        similarity_name = "OKS" if entry.scores.kind == "points" else "IoU"
        for (iou, curves), curve_style in zip(average_precision.precision_curves.items(), _CURVE_STYLES, strict=False):
            label = f"{prefix}{similarity_name} {iou}"
            style = f"{entry.style} {curve_style}"
            series.append(ChartSeries(label, style, RECALL_THRESHOLDS, average_finite(curves, 0)))
    return series


def _build_table(entries: Sequence[_ReportEntry], title: str) -> _ReportTable:
    """Merge the table `title` of each evaluation, in ascending order of the first one's main metric."""
    tables = [entry.scores.result.tables[title] for entry in entries]
    first_table = tables[0]
    first_row = next(iter(first_table.values()))
    metric_names = [name for name in first_row if not name.startswith("AR")]
    sort_metric = next(name for name in _SORT_METRICS if name in metric_names)
    has_curves = title == "classes" and entries[0].scores.result.average_precision is not None

    rows = []
    for row_name in sorted(first_table, key=lambda name: np.nan_to_num(first_table[name][sort_metric])):
        table_rows = [table.get(row_name, {}) for table in tables]
        values = {metric: [row.get(metric, math.nan) for row in table_rows] for metric in metric_names}
        curves = _build_class_curves(entries, row_name) if has_curves else []
        rows.append(_ReportRow(row_name, values, curves))
    return _ReportTable(title, metric_names, sort_metric, has_curves, rows)


def _build_class_curves(entries: Sequence[_ReportEntry], class_name: str) -> list[ChartSeries]:
    series = []
    for entry in entries:
        result = entry.scores.result
        if result.average_precision and class_name in result.tables["classes"]:
            class_index = entry.scores.datasets.target_class_indices[class_name]
            precision = result.average_precision.precision_curves[MATCH_IOU_THRESHOLD][class_index]
            # Every second point is enough at the size of a table cell.
            series.append(ChartSeries(class_name, entry.style, RECALL_THRESHOLDS[::2], precision[::2]))
    return series


def _format_cell_values(metric: str, values: Sequence[float]) -> list[str]:
    """Format one value per evaluation. A count that is the same in all of them is shown once."""
    if not is_fraction_metric(metric, values[0]) and len(set(values)) == 1:
        values = values[:1]
    return [format_metric(metric, value) for value in values]
