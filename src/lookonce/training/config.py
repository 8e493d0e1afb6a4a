"""The options of a training run, which are validated before anything is read or downloaded."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

from lookonce.errors import UsageError, make_unknown_name_error
from lookonce.models.trained.latent_code import MAX_CODE_SIZE
from lookonce.models.trained.metadata import GENERATIVE_TASKS, LANDMARK_MODEL_BY_TASK, TRAINING_TASKS

DEFAULT_MINUTES = 5.0
#: The minimum width and height of a generative model's images, in pixels.
MIN_GENERATED_SIZE = 8

#: Landmark classifiers converge so quickly that a longer run gains nothing.
_DEFAULT_LANDMARK_MINUTES = 0.25
_MAX_MINUTES = 7 * 24 * 60
_MAX_EPOCHS = 1_000_000
_MAX_LEARNING_RATE = 1_000_000
_MAX_SEED = 2**32 - 1
_INPUT_SIZES = range(32, 2048 + 1, 32)
_GENERATED_SIZES = range(MIN_GENERATED_SIZE, 256 + 1)
_CODE_SIZES = range(1, MAX_CODE_SIZE + 1)
_TASK_ALIASES = {
    "class": "classify",
    "box": "detect",
    "track": "detect",
    "mask": "segment",
    "obb": "oriented",
    "pose": "points",
    "landmarks": "points",
    "keypoints": "points",
    "unet": "semantic",
    "vae": "autoencoder",
    "ddpm": "diffusion",
}


@dataclass(frozen=True)
class TrainingConfig:
    """The arguments of `train` that a checkpoint stores. None selects the default.

    Raises:
        UsageError: A value is invalid. The message uses the parameter names of `train`.
    """

    task: str | None = None
    minutes: float | None = None
    epochs: int | None = None
    initial_weights: str | None = None
    input_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    included_classes: tuple[str, ...] = ()
    ignored_classes: tuple[str, ...] = ()
    code_size: int | None = None

    def __post_init__(self) -> None:
        if self.minutes is not None and self.epochs is not None:
            raise UsageError("Pass minutes or epochs, not both.")
        _check_positive("minutes", self.minutes, Real, _MAX_MINUTES)
        _check_positive("epochs", self.epochs, Integral, _MAX_EPOCHS)
        _check_positive("rate", self.learning_rate, Real, _MAX_LEARNING_RATE)
        _check_in_range("size", self.input_size, _GENERATED_SIZES if self.task in GENERATIVE_TASKS else _INPUT_SIZES)
        if self.code_size is not None and self.task != "autoencoder":
            raise UsageError("code_size is only for the task autoencoder.")
        _check_in_range("code_size", self.code_size, _CODE_SIZES)
        if not isinstance(self.seed, int) or not 0 <= self.seed <= _MAX_SEED:
            raise UsageError(f"seed must be an integer from 0 to {_MAX_SEED}, got {self.seed!r}.")
        # NumPy scalars are accepted, but cannot be serialized to JSON.
        builtin_types = {"minutes": float, "epochs": int, "input_size": int, "learning_rate": float, "code_size": int}
        for name, builtin_type in builtin_types.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, builtin_type(value))

    def to_dict(self) -> dict[str, Any]:
        """Serialize for a checkpoint. The keys are the stored format, and equal the parameter names of `train`."""
        return {
            "task": self.task,
            "minutes": self.minutes,
            "epochs": self.epochs,
            "start": self.initial_weights,
            "size": self.input_size,
            "rate": self.learning_rate,
            "seed": self.seed,
            "only": self.included_classes,
            "ignore": self.ignored_classes,
            "code_size": self.code_size,
        }

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> Self:
        """Parse the output of `to_dict`."""
        return cls(
            task=document["task"],
            minutes=document["minutes"],
            epochs=document["epochs"],
            initial_weights=document["start"],
            input_size=document["size"],
            learning_rate=document["rate"],
            seed=document["seed"],
            included_classes=tuple(document["only"]),
            ignored_classes=tuple(document["ignore"]),
            code_size=document.get("code_size"),  # absent from the oldest checkpoints
        )

    def fill_defaults(self, task: str, learning_rate: float) -> Self:
        """Return a copy for `task` with a budget and a learning rate. `learning_rate` is the task's default."""
        minutes = self.minutes
        if minutes is None and self.epochs is None:
            minutes = _DEFAULT_LANDMARK_MINUTES if task in LANDMARK_MODEL_BY_TASK else DEFAULT_MINUTES
        return replace(self, task=task, minutes=minutes, learning_rate=self.learning_rate or learning_rate)

    def check_can_resume(self, stored_config: TrainingConfig) -> None:
        """Check that these options only repeat those of the run that is resumed.

        Raises:
            UsageError: An option is set, and differs from its value in `stored_config`.
        """
        stored_options = stored_config.to_dict()
        for name, value in self.to_dict().items():
            if value and value != stored_options[name]:
                raise UsageError(
                    f"The run to resume has {name} {stored_options[name] or 'unset'}, not {value}. "
                    "Omit that option, or use --from to start a new run from its model."
                )


def parse_task_name(raw_name: str) -> str:
    """Return the member of `TRAINING_TASKS` that `raw_name` or its alias refers to.

    Raises:
        UsageError: The task is unknown.
    """
    normalized_name = str(raw_name).strip().lower()
    task = _TASK_ALIASES.get(normalized_name, normalized_name)
    if task not in TRAINING_TASKS:
        raise make_unknown_name_error("task", raw_name, TRAINING_TASKS)
    return task


def parse_class_names(raw_value: object) -> tuple[str, ...]:
    """Convert a comma-separated string, a class number or an iterable of names and numbers to class names."""
    values: Iterable[object]
    if isinstance(raw_value, str):
        values = raw_value.split(",")
    elif isinstance(raw_value, Iterable):
        values = raw_value
    else:
        values = [raw_value]
    names = (str(value).strip() for value in values)
    return tuple(name for name in names if name)


def _check_positive(name: str, value: Any, number_type: type, max_value: int) -> None:
    if value is None:
        return
    is_valid_type: bool = isinstance(value, number_type)
    if not is_valid_type or not math.isfinite(value) or not 0 < float(value) <= max_value:
        expected = "an integer" if number_type is Integral else "a number"
        raise UsageError(f"{name} must be {expected} above 0 and at most {max_value:,}, got {value!r}.")


def _check_in_range(name: str, value: int | None, valid_values: range) -> None:
    if value is not None and value not in valid_values:
        expected = "an integer" if valid_values.step == 1 else f"a multiple of {valid_values.step}"
        raise UsageError(f"{name} must be {expected} from {valid_values[0]} to {valid_values[-1]}, got {value!r}.")
