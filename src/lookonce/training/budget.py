"""The length of a run, in epochs or in time, and how much of it validation may take."""

import math
from typing import Protocol

from lookonce.training.data import TrainingData
from lookonce.training.progress import TrainerState

#: A run by epochs validates at most once per this many steps.
_MIN_STEPS_PER_VALIDATION = 100
#: A timed run spends at most this fraction of its time on intermediate validations, and has none near its end.
_MAX_VALIDATION_TIME_FRACTION = 0.06
_LAST_INTERMEDIATE_VALIDATION_FRACTION = 0.9
#: A timed run reserves a multiple of the latest validation's duration for the final one, and time to write the report.
_FINAL_VALIDATION_MARGIN = 1.3
_SHUTDOWN_SECONDS = 1.5
#: The fraction of a time budget that training steps get, even if loading the data has used all of it.
_MIN_TRAINING_TIME_FRACTION = 0.15

_MAX_VALIDATION_IMAGES = 2000
_MIN_TIMED_VALIDATION_IMAGES = 50
_VALIDATION_TIME_FRACTION = 1 / 70
#: The budget that sizes the validation set of a run by epochs.
_NOMINAL_MINUTES = 60
#: The total pixel count of the validation masks that may be in memory, and the image count that is always allowed.
_MAX_MASK_PIXELS = 2e8
_MIN_MASK_IMAGES = 10


class TrainingBudget(Protocol):
    """Decides when a run ends."""

    def compute_completed_fraction(self, state: TrainerState, step_seconds: float, elapsed_seconds: float) -> float:
        """Return the completed fraction of the run after a step.

        Args:
            state: The state, whose `step` already counts the step and whose `completed_fraction` does not.
            step_seconds: The duration of the step, including data loading.
            elapsed_seconds: The time that the run has used.
        """

    def allows_intermediate_validation(self, state: TrainerState) -> bool:
        """Return whether the run can afford a validation now."""


class EpochBudget:
    """A fixed number of steps. The clock has no influence, so runs are reproducible."""

    def __init__(self, epochs: int, steps_per_epoch: float) -> None:
        self._total_steps = math.ceil(epochs * steps_per_epoch)

    def compute_completed_fraction(self, state: TrainerState, step_seconds: float, elapsed_seconds: float) -> float:
        return min(1.0, state.step / self._total_steps)

    def allows_intermediate_validation(self, state: TrainerState) -> bool:
        return state.step >= _MIN_STEPS_PER_VALIDATION * (state.validation_count + 1)


class TimeBudget:
    """A fixed wall-clock time, which includes data loading, validation, export and the report."""

    def __init__(self, minutes: float) -> None:
        self._total_seconds = 60 * minutes
        self._first_step_start_seconds: float | None = None

    def compute_completed_fraction(self, state: TrainerState, step_seconds: float, elapsed_seconds: float) -> float:
        step_start_seconds = elapsed_seconds - step_seconds
        if self._first_step_start_seconds is None:
            self._first_step_start_seconds = step_start_seconds
        remaining_fraction = 1 - state.completed_fraction
        reserved_seconds = _FINAL_VALIDATION_MARGIN * state.validation_seconds + _SHUTDOWN_SECONDS
        min_training_seconds = self._total_seconds * _MIN_TRAINING_TIME_FRACTION * remaining_fraction
        deadline = max(self._total_seconds - reserved_seconds, self._first_step_start_seconds + min_training_seconds)
        available_seconds = max(deadline - step_start_seconds, 1e-9)
        return min(1.0, state.completed_fraction + remaining_fraction * step_seconds / available_seconds)

    def allows_intermediate_validation(self, state: TrainerState) -> bool:
        total_validation_seconds = state.validation_seconds * (state.validation_count + 1)
        allowed_seconds = self._total_seconds * _MAX_VALIDATION_TIME_FRACTION * state.completed_fraction
        is_near_end = state.completed_fraction >= _LAST_INTERMEDIATE_VALIDATION_FRACTION
        return total_validation_seconds <= allowed_seconds and not is_near_end


def compute_max_validation_images(data: TrainingData, input_size: int, minutes: float | None) -> int:
    """Return how many images a validation may use, given its estimated time and, for masks, its memory.

    Args:
        data: The training data.
        input_size: The longer side of the network's input, in pixels.
        minutes: The time budget, or None for a run by epochs.
    """
    image_pixels = data.median_image_size**2
    inference_seconds = 0.02 * (input_size / 416) ** 2
    decoding_seconds = image_pixels * 3e-9
    seconds_per_image = 0.001 + inference_seconds + decoding_seconds
    available_seconds = 60 * (minutes or _NOMINAL_MINUTES) * _VALIDATION_TIME_FRACTION
    max_images = min(_MAX_VALIDATION_IMAGES, max(_MIN_TIMED_VALIDATION_IMAGES, available_seconds / seconds_per_image))
    if data.task in ("segment", "semantic"):
        max_images = min(max_images, max(_MIN_MASK_IMAGES, _MAX_MASK_PIXELS / image_pixels))
    return round(max_images)
