"""The training loop. Validation, periodic checkpoints, the report and progress output are hooks."""

import math
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Any

from lookonce.backends.pytorch import autocast_bfloat16, seed_device
from lookonce.errors import LookonceError
from lookonce.models.trained.metadata import ModelMetadata
from lookonce.system.interrupts import defer_interrupts
from lookonce.system.resources import get_cpu_count
from lookonce.training.budget import EpochBudget, TimeBudget, TrainingBudget
from lookonce.training.checkpoint import (
    StateDict,
    TrainingCheckpoint,
    check_tensor_shapes,
    get_tensor_shapes,
    load_network_weights,
    write_checkpoint,
)
from lookonce.training.config import TrainingConfig
from lookonce.training.data_loader import StepDataset, open_batch_stream
from lookonce.training.networks.cpu_optimization import optimize_for_training
from lookonce.training.optimizer import ScheduledAdamW
from lookonce.training.progress import TrainerState
from lookonce.training.tasks.base import AnyTrainingTask

#: The run fails after this many consecutive steps with a non-finite loss or gradient.
_MAX_NON_FINITE_STEPS = 10
#: With fewer cores, a data loading thread only slows the network down.
_CPUS_PER_LOADER_WORKER = 4
#: A prime, so that the torch seeds of runs with different seeds do not coincide for the first million steps.
_SEED_STRIDE = 1_000_003


class DivergenceError(LookonceError):
    """The loss is no longer finite."""


class TrainerHook:
    """Extends `Trainer.train`. The hooks of a trainer run in their order, and every method defaults to nothing.

    KeyboardInterrupt is deferred in all methods but `report_progress`, so it never leaves inconsistent state.
    """

    def after_step(self, trainer: Trainer) -> None:
        """Called after every optimizer step."""

    def report_progress(self, trainer: Trainer) -> None:
        """Called when all hooks have finished `after_step`. It may raise KeyboardInterrupt to stop the run."""

    def after_interrupt(self, trainer: Trainer) -> None:
        """Called when KeyboardInterrupt stops a run that has completed at least one step."""

    def after_train(self, trainer: Trainer) -> None:
        """Called when the budget is used, before the final checkpoint marks the run as finished."""


class Trainer:
    """Optimizes the network of a `TrainingTask` until the budget is used.

    The batch and the random numbers of a step depend only on the seed and the step number, so a resumed run by epochs
    ends with the same weights as an uninterrupted one.

    Args:
        task: The task, with its network on the training device.
        config: The options, including a budget.
        metadata: The metadata of the model before its first validation.
        output_directory: The model directory, which the caller has locked.
        start_time: The `time.monotonic` value at which a time budget started.

    Attributes:
        state: The progress of the run.
        metadata: The metadata of the best model so far.
        best_weights: The weights of the best model so far. Empty before the first validation.
        last_loss: The loss of the latest step, which may be non-finite.
        last_checkpoint_time: The `time.monotonic` value at the latest checkpoint.
    """

    def __init__(
        self,
        task: AnyTrainingTask,
        config: TrainingConfig,
        metadata: ModelMetadata,
        output_directory: Path,
        start_time: float,
    ) -> None:
        self.task = task
        self.config = config
        self.metadata = metadata
        self.output_directory = output_directory
        self.state = TrainerState()
        self.best_weights: StateDict = {}
        self.last_loss = math.nan
        self.last_checkpoint_time = monotonic()
        self.dataset = StepDataset(task, config.seed)
        self.budget: TrainingBudget
        if config.minutes:
            self.budget = TimeBudget(config.minutes)
        else:
            assert config.epochs
            self.budget = EpochBudget(config.epochs, task.steps_per_epoch)
        optimize_for_training(task.network)
        learning_rate = config.learning_rate or task.learning_rate
        self.optimizer = ScheduledAdamW(task.network, learning_rate, task.beta1, task.get_learning_rate_multiplier)
        self._start_time = start_time
        self._non_finite_step_count = 0

    @property
    def elapsed_seconds(self) -> float:
        """The time that the run has used, including that before it was resumed."""
        return monotonic() - self._start_time

    def train(self, hooks: Sequence[TrainerHook] = ()) -> None:
        """Run the remaining steps, and write the final checkpoint.

        Raises:
            DivergenceError: The loss stayed non-finite for several steps.
        """
        try:
            self._run_loop(hooks)
        except KeyboardInterrupt:
            if self.state.step:
                with defer_interrupts():
                    for hook in hooks:
                        hook.after_interrupt(self)
            raise
        with defer_interrupts():
            for hook in hooks:
                hook.after_train(self)
            self.save_checkpoint(finished=True)

    def run_step(self, batch: Any) -> None:
        """Run the forward pass, the backward pass and, if the loss and the gradient are finite, the update."""
        step = self.state.step
        seed_device(self.task.device, self.config.seed * _SEED_STRIDE + step)
        if not self.task.network.training:
            self.task.network.train()
        self.optimizer.zero_grad()
        with autocast_bfloat16(self.task.device):
            loss = self.task.compute_loss(batch)
        loss.backward()  # type: ignore[no-untyped-call]
        gradient_norm = self.optimizer.clip_gradients()
        self.last_loss = loss.item()
        self.state.step += 1
        if math.isfinite(self.last_loss + gradient_norm):
            self._non_finite_step_count = 0
            self.optimizer.update_parameters(step, self.state.completed_fraction)
            return
        self._non_finite_step_count += 1
        if self._non_finite_step_count >= _MAX_NON_FINITE_STEPS:
            raise DivergenceError(
                f"The loss diverged at step {self.state.step:,}. Start a new run with a lower --rate."
            )

    def save_checkpoint(self, *, finished: bool = False) -> None:
        """Write the checkpoint. That of a `finished` run has only the best weights, and cannot be resumed."""
        self.state.elapsed_seconds = self.elapsed_seconds
        checkpoint = TrainingCheckpoint(
            metadata=self.metadata,
            config=self.config,
            state=self.state,
            validation_names=tuple(sample.name for sample in self.task.data.validation_samples),
            best_weights=self.best_weights,
            last_weights={} if finished else self.task.network.state_dict(),
            optimizer_state={} if finished else self.optimizer.get_state(),
        )
        write_checkpoint(checkpoint, self.output_directory)
        self.last_checkpoint_time = monotonic()

    def load_checkpoint(self, checkpoint: TrainingCheckpoint) -> None:
        """Restore an unfinished run. The time spent on loading the data again does not count toward its budget.

        Raises:
            ModelError: The checkpoint lacks a tensor, or has one that the network or the optimizer does not.
        """
        load_network_weights(self.task.network, checkpoint.last_weights)
        if checkpoint.best_weights:
            check_tensor_shapes(checkpoint.best_weights, get_tensor_shapes(checkpoint.last_weights), "weights")
        self.optimizer.load_state(checkpoint.optimizer_state)
        self.state = checkpoint.state
        self.metadata = checkpoint.metadata
        self.best_weights = checkpoint.best_weights
        self._start_time = monotonic() - self.state.elapsed_seconds

    def _run_loop(self, hooks: Sequence[TrainerHook]) -> None:
        state = self.state
        worker_count = get_cpu_count() // _CPUS_PER_LOADER_WORKER
        with open_batch_stream(self.dataset, state.step, worker_count) as batches:
            while state.completed_fraction < 1:
                step_start_time = monotonic()
                batch = next(batches)
                with defer_interrupts():
                    self.run_step(batch)
                    step_seconds = monotonic() - step_start_time
                    state.completed_fraction = self.budget.compute_completed_fraction(
                        state, step_seconds, self.elapsed_seconds
                    )
                    for hook in hooks:
                        hook.after_step(self)
                for hook in hooks:
                    hook.report_progress(self)
