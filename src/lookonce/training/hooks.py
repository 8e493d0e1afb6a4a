"""The hooks of a standard training run."""

import logging
import math
from collections.abc import Callable, Sequence
from time import monotonic

from lookonce.models.trained.metadata import GENERATIVE_TASKS, SAMPLES_FILENAME
from lookonce.training.budget import compute_max_validation_images
from lookonce.training.checkpoint import StateDict
from lookonce.training.model_directory import get_sample_grid_path, write_model, write_sample_grid
from lookonce.training.progress import TrainingProgress
from lookonce.training.report import write_training_report
from lookonce.training.snapshot import NetworkSnapshot
from lookonce.training.trainer import Trainer, TrainerHook
from lookonce.training.validation import ValidationResult

#: The completed fractions at which to validate. All but the last are skipped if the budget cannot afford them.
_VALIDATION_FRACTIONS = (0.1, 0.3, 0.5, 0.7, 0.85, 1.0)
_CHECKPOINT_INTERVAL_SECONDS = 15.0
_LOSS_HISTORY_LENGTH = 200
_MAX_REPORT_SAMPLES = 12
#: Generated images whose novelty is below this value may be copies of training images.
_MIN_NOVELTY = 0.7

logger = logging.getLogger("lookonce")

type ProgressCallback = Callable[[TrainingProgress], object]


class LossHistoryHook(TrainerHook):
    """Appends the mean of the recent finite losses to the loss history, at evenly spaced points of the run."""

    def __init__(self) -> None:
        self._recent_losses: list[float] = []

    def after_step(self, trainer: Trainer) -> None:
        state = trainer.state
        if math.isfinite(trainer.last_loss):
            self._recent_losses.append(trainer.last_loss)
        if self._recent_losses and len(state.loss_history) < state.completed_fraction * _LOSS_HISTORY_LENGTH:
            state.loss_history.append((state.completed_fraction, sum(self._recent_losses) / len(self._recent_losses)))
            self._recent_losses.clear()


class ValidationHook(TrainerHook):
    """Validates the network on schedule, and keeps the best model in the output directory.

    Attributes:
        step_result: The result of the validation after the latest step, or None if there was none.
    """

    def __init__(self, trainer: Trainer) -> None:
        task = trainer.task
        self.step_result: ValidationResult | None = None
        self._best_result: ValidationResult | None = None
        self._snapshot = NetworkSnapshot(task.network, task.device)
        self._max_images = compute_max_validation_images(task.data, task.input_size, trainer.config.minutes)

    def after_step(self, trainer: Trainer) -> None:
        state = trainer.state
        self.step_result = None
        is_due = any(
            state.last_validation_fraction < fraction <= state.completed_fraction for fraction in _VALIDATION_FRACTIONS
        )
        if is_due and (state.completed_fraction >= 1 or trainer.budget.allows_intermediate_validation(state)):
            state.last_validation_fraction = state.completed_fraction
            state.validation_count += 1
            self.step_result = self._validate_latest_weights(trainer)

    def after_interrupt(self, trainer: Trainer) -> None:
        """Leave a usable model, without letting the interrupt influence the outcome of a run by epochs."""
        state = trainer.state
        if state.best_metric is None:
            self._validate_latest_weights(trainer, is_provisional=True)
        elif trainer.config.minutes and state.completed_fraction > state.last_validation_fraction:
            self._validate_latest_weights(trainer)

    def get_best_result(self, trainer: Trainer) -> ValidationResult:
        """Return the result of the best model. If that predates a resume, it is validated and written again."""
        if self._best_result is None:
            self._best_result = self._validate_weights(trainer, trainer.best_weights)
            self._write_model(trainer, self._snapshot.export_onnx(self._best_result.metadata), self._best_result)
        return self._best_result

    def _validate_latest_weights(self, trainer: Trainer, *, is_provisional: bool = False) -> ValidationResult:
        """Validate and checkpoint. A provisional model is replaced by the next one, whatever their metrics are."""
        state = trainer.state
        start_time = monotonic()
        trainer.task.calibrate()
        weights = {name: tensor.clone() for name, tensor in trainer.task.network.state_dict().items()}
        result = self._validate_weights(trainer, weights)
        metric = result.metadata.scores[trainer.task.primary_metric] or 0.0
        state.metric_history.append((state.completed_fraction, metric))
        onnx_content = None
        # Longer training is nearly always better, so a small lead of an earlier model is attributed to chance.
        if state.best_metric is None or metric >= state.best_metric - result.tolerance:
            state.best_metric = None if is_provisional else max(metric, state.best_metric or 0.0)
            trainer.metadata = result.metadata
            trainer.best_weights = weights
            self._best_result = result
            onnx_content = self._snapshot.export_onnx(result.metadata)
        state.validation_seconds = monotonic() - start_time

        trainer.save_checkpoint()  # before the model, so that a directory with a model can always be resumed
        if result.previews:
            write_sample_grid(get_sample_grid_path(trainer.output_directory, state.step), result.previews[0].image)
        if onnx_content is not None:
            self._write_model(trainer, onnx_content, result)
        return result

    def _validate_weights(self, trainer: Trainer, weights: StateDict) -> ValidationResult:
        self._snapshot.load_weights(weights)
        return trainer.task.validate(self._snapshot, trainer.metadata, self._max_images)

    def _write_model(self, trainer: Trainer, onnx_content: bytes, result: ValidationResult) -> None:
        write_model(trainer.output_directory, onnx_content, result.metadata)
        if result.previews:
            write_sample_grid(trainer.output_directory / SAMPLES_FILENAME, result.previews[0].image)


class CheckpointHook(TrainerHook):
    """Writes a checkpoint periodically, so that a killed run can be resumed, and after an interrupt."""

    def after_step(self, trainer: Trainer) -> None:
        if monotonic() - trainer.last_checkpoint_time > _CHECKPOINT_INTERVAL_SECONDS:
            trainer.save_checkpoint()

    def after_interrupt(self, trainer: Trainer) -> None:
        trainer.save_checkpoint()


class ReportHook(TrainerHook):
    """Writes `report.html` when the run finishes or is interrupted."""

    def __init__(self, validation_hook: ValidationHook) -> None:
        self._validation_hook = validation_hook

    def after_interrupt(self, trainer: Trainer) -> None:
        self.after_train(trainer)

    def after_train(self, trainer: Trainer) -> None:
        result = self._validation_hook.get_best_result(trainer)
        samples = [*trainer.dataset[0], *trainer.dataset[1]][:_MAX_REPORT_SAMPLES]
        write_training_report(
            trainer.output_directory,
            result,
            primary_metric=trainer.task.primary_metric,
            state=trainer.state,
            progress=_summarize_progress(trainer),
            sample_images=[trainer.task.draw_sample(sample) for sample in samples],
        )


class QualityWarningHook(TrainerHook):
    """Warns at the end of a run whose model is useless, or may have memorized its training images."""

    def after_train(self, trainer: Trainer) -> None:
        if trainer.metadata.task not in GENERATIVE_TASKS:
            if not trainer.state.best_metric:
                logger.warning(
                    "The model makes no correct prediction on the validation set. See its report, or train longer."
                )
            return
        metrics = trainer.metadata.scores
        novelty = metrics.get("novelty")
        if novelty is not None and novelty < _MIN_NOVELTY:
            logger.warning("The generated images are very similar to the training images. Check the report for copies.")
        if metrics.get("explained") == 0:
            logger.warning(
                "The latent codes explain none of the validation set's variance. Train longer, or add images."
            )


class ProgressHook(TrainerHook):
    """Passes a `TrainingProgress` to `callbacks` after every step."""

    def __init__(self, validation_hook: ValidationHook, callbacks: Sequence[ProgressCallback]) -> None:
        self._validation_hook = validation_hook
        self._callbacks = callbacks

    def report_progress(self, trainer: Trainer) -> None:
        progress = _summarize_progress(trainer, self._validation_hook.step_result)
        for callback in self._callbacks:
            callback(progress)


def build_default_hooks(trainer: Trainer, progress_callbacks: Sequence[ProgressCallback]) -> list[TrainerHook]:
    """Return the hooks of `train`. Validation precedes the checkpoint, and the checkpoint precedes the report."""
    validation_hook = ValidationHook(trainer)
    return [
        LossHistoryHook(),
        validation_hook,
        CheckpointHook(),
        ReportHook(validation_hook),
        QualityWarningHook(),
        ProgressHook(validation_hook, progress_callbacks),
    ]


def _summarize_progress(trainer: Trainer, result: ValidationResult | None = None) -> TrainingProgress:
    state = trainer.state
    has_sample_grid = result is not None and bool(result.previews)
    return TrainingProgress(
        done=state.completed_fraction,
        seconds=trainer.elapsed_seconds,
        steps=state.step,
        epochs=state.step / trainer.task.steps_per_epoch,
        loss=state.loss_history[-1][1] if state.loss_history else math.nan,
        scores=None if result is None else result.metadata.scores,
        failures=trainer.task.data.unusable_count,
        samples=get_sample_grid_path(trainer.output_directory, state.step) if has_sample_grid else None,
    )
