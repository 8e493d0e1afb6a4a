"""The HTML report of a run: learning curves, augmented samples, and the evaluation or the generated images."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lookonce.evaluation.report import write_evaluation_report
from lookonce.evaluation.result import format_metric
from lookonce.geometry.arrays import ImageArray
from lookonce.media.images import read_image
from lookonce.models.trained.metadata import REPORT_FILENAME
from lookonce.training.model_directory import list_sample_grid_paths
from lookonce.training.previews import GRID_COLUMNS, make_preview_grid
from lookonce.training.progress import TrainerState, TrainingProgress
from lookonce.training.validation import ValidationResult
from lookonce.visualization.charts import ChartMarker, ChartSeries
from lookonce.visualization.pages import write_page

_MAX_SAMPLE_GRIDS = 12
#: The loss axis ignores this initial fraction of the run, whose high losses would flatten the rest of the curve.
_IGNORED_LOSS_FRACTION = 0.02


class LearningCurves(NamedTuple):
    """The charts of a run. `loss` is divided by `loss_scale`, and `final_metric` marks the end of `metric`."""

    loss: ChartSeries
    loss_scale: float
    metric: ChartSeries
    final_metric: ChartMarker


def write_training_report(
    directory: Path,
    result: ValidationResult,
    *,
    primary_metric: str,
    state: TrainerState,
    progress: TrainingProgress,
    sample_images: Sequence[ImageArray],
) -> None:
    """Write `report.html` in the model directory `directory`.

    Args:
        directory: The model directory.
        result: The validation of the best model.
        primary_metric: The name of the metric in `state.metric_history`.
        state: The loss and metric histories.
        progress: The totals of the run.
        sample_images: Augmented training samples with their labels.
    """
    path = directory / REPORT_FILENAME
    curves = _build_learning_curves(state, primary_metric)
    if result.scores is not None:
        write_evaluation_report(
            path,
            [result.scores],
            "training/templates/supervised_report.html",
            metadata=result.metadata,
            progress=progress,
            curves=curves,
            sample_images=sample_images,
        )
        return
    grid_paths = list_sample_grid_paths(directory)[-_MAX_SAMPLE_GRIDS:]
    write_page(
        path,
        "training/templates/generative_report.html",
        metadata=result.metadata,
        progress=progress,
        curves=curves,
        previews=result.previews,
        sample_grids={grid_path.stem: read_image(grid_path) for grid_path in grid_paths},
        training_grid=make_preview_grid(sample_images[:GRID_COLUMNS]),
        format_metric=format_metric,
    )


def _build_learning_curves(state: TrainerState, primary_metric: str) -> LearningCurves:
    loss_fractions, losses = np.array(state.loss_history).reshape(-1, 2).T
    metric_fractions, metrics = np.array(state.metric_history).reshape(-1, 2).T
    loss_scale = float(losses[int(len(losses) * _IGNORED_LOSS_FRACTION) :].max(initial=1e-9))
    final_fraction, final_metric = state.metric_history[-1]
    return LearningCurves(
        loss=ChartSeries("loss", "primary", loss_fractions, np.minimum(losses / loss_scale, 1)),
        loss_scale=loss_scale,
        metric=ChartSeries(primary_metric, "primary", metric_fractions, metrics),
        final_metric=ChartMarker(final_fraction, final_metric, f"{final_metric:.3f}"),
    )
