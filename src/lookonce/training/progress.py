"""The progress of a training run: the state that a checkpoint stores, and the summary that callers receive."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

#: Pairs of the completed fraction of the run and a value at that time.
type History = list[tuple[float, float]]


class TrainingProgress(NamedTuple):
    """The argument of `on_progress`.

    Attributes:
        done: The completed fraction of the run, from 0 to 1.
        seconds: The elapsed time, including that before the run was resumed.
        steps: The number of optimizer steps.
        epochs: The number of epochs, with a fractional part.
        loss: The mean loss of the most recent steps.
        scores: The validation metrics if the model was validated after this step, else None.
        failures: The number of images in the dataset that could not be used.
        samples: The sample grid that a generative model wrote after this step, else None.
    """

    done: float
    seconds: float
    steps: int
    epochs: float
    loss: float
    scores: dict[str, float | None] | None
    failures: int
    samples: Path | None = None


@dataclass
class TrainerState:
    """Everything apart from tensors that a resumed run needs.

    Attributes:
        step: The number of completed steps.
        completed_fraction: The fraction of the budget that is used, from 0 to 1.
        elapsed_seconds: The time that the run had used when its checkpoint was written.
        validation_seconds: The duration of the latest validation.
        last_validation_fraction: `completed_fraction` at the latest scheduled validation.
        validation_count: The number of scheduled validations so far.
        best_metric: The highest primary metric so far, or None if the next validation has nothing to beat.
        loss_history: Mean losses.
        metric_history: The primary metric of every validation.
    """

    step: int = 0
    completed_fraction: float = 0.0
    elapsed_seconds: float = 0.0
    validation_seconds: float = 0.0
    last_validation_fraction: float = 0.0
    validation_count: int = 0
    best_metric: float | None = None
    loss_history: History = field(default_factory=list)
    metric_history: History = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Serialize for a checkpoint. The keys are the stored format."""
        return {
            "step": self.step,
            "done": self.completed_fraction,
            "seconds": self.elapsed_seconds,
            "scoring_s": self.validation_seconds,
            "scored_at": self.last_validation_fraction,
            "scorings": self.validation_count,
            "best": self.best_metric,
            "losses": self.loss_history,
            "scores": self.metric_history,
        }

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        """Parse the output of `to_dict`."""
        return cls(
            step=document["step"],
            completed_fraction=document["done"],
            elapsed_seconds=document["seconds"],
            validation_seconds=document["scoring_s"],
            last_validation_fraction=document["scored_at"],
            validation_count=document["scorings"],
            best_metric=document["best"],
            loss_history=[(fraction, loss) for fraction, loss in document["losses"]],
            metric_history=[(fraction, metric) for fraction, metric in document["scores"]],
        )
