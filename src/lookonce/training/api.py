"""The public `train` function."""

import os
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from time import monotonic

from lookonce.backends.devices import CPU
from lookonce.datasets.dataset import Dataset
from lookonce.errors import LookonceError, UsageError
from lookonce.system.filesystem import expand_user_path
from lookonce.training.config import TrainingConfig, parse_class_names, parse_task_name
from lookonce.training.progress import TrainingProgress


def train(
    data: str | PathLike[str] | Dataset,
    output: str | PathLike[str] | None = None,
    *,
    task: str | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    start: str | PathLike[str] | None = None,
    resume: bool = False,
    only: str | int | Iterable[str | int] = (),
    ignore: str | int | Iterable[str | int] = (),
    size: int | None = None,
    code_size: int | None = None,
    rate: float | None = None,
    seed: int = 0,
    device: str = CPU,
    on_progress: Callable[[TrainingProgress], object] | None = None,
) -> Path:
    """Train a model on a dataset in any supported format.

    Args:
        data: A dataset, or the path of its directory or annotation file.
        output: The model directory to write, which must not contain a model unless `resume` is set. Defaults to the
            name of `data` with "-model" appended, in the working directory.
        task: "classify", "detect", "oriented", "segment", "points", "semantic", "gesture" or "posture", or one of
            "autoencoder", "gan" and "diffusion", which need no labels. Defaults to the most specific task that the
            labels allow.
        minutes: The time budget, including data loading, validation and export. Defaults to 5, or to 0.25 for
            gestures and postures.
        epochs: The number of epochs, instead of `minutes`. On one machine, the same `seed` gives the same weights.
        start: The initial weights: a trained model's directory, "coco", "imagenet", "scratch", or for a classifier
            "timm/NAME".
        resume: Whether to continue the interrupted run in `output`, with its stored options.
        only: The classes to train on. A string may list several, separated by commas. Defaults to all classes.
        ignore: The classes to exclude, in the same form as `only`.
        size: The longer side of the network's input in pixels: a multiple of 32, or from 8 to 256 for the tasks that
            need no labels. Defaults to a size that is derived from the data.
        code_size: The length of an autoencoder's latent code.
        rate: The peak learning rate.
        seed: The seed of the validation split, the random initial weights, the sample order and the augmentation.
        device: "cpu", "cuda" or "cuda:N".
        on_progress: Called with a `TrainingProgress` after every step.

    Returns:
        The model directory, which `load` accepts.

    Raises:
        UsageError: An argument is invalid, or `output` already contains a model.
        SourceError: The dataset cannot be read, or has too few usable labels.
        ModelError: The initial weights or the checkpoint cannot be loaded.
        LookonceError: The `train` extra is not installed, or the loss diverged.
    """
    start_time = monotonic()
    config = TrainingConfig(
        task=task and parse_task_name(task),
        minutes=minutes,
        epochs=epochs,
        initial_weights=None if start is None else os.fspath(start),
        input_size=size,
        learning_rate=rate,
        seed=seed,
        included_classes=parse_class_names(only),
        ignored_classes=parse_class_names(ignore),
        code_size=code_size,
    )
    if resume and output is None:
        raise UsageError("resume needs the output directory of the run to resume.")
    if not (find_spec("torch") and find_spec("timm")):
        raise LookonceError('Training needs torch and timm. Install them with: pip install "lookonce[train]"')
    # OpenMP reads this when torch is imported. With its default, idle threads spin for so long that one other busy
    # process makes training ten times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    from lookonce.training.runner import run_training

    return run_training(
        data,
        None if output is None else expand_user_path(output),
        config,
        resume=resume,
        device_name=device,
        start_time=start_time,
        on_progress=on_progress,
    )
