"""The assembly of a training run: its directory, data, initial weights, task and trainer."""

import logging
import shlex
from os import PathLike
from pathlib import Path

import torch

from lookonce.backends.pytorch import configure_torch_process, fork_rng, get_torch_device
from lookonce.datasets.dataset import Dataset
from lookonce.errors import UsageError
from lookonce.generation.dependencies import require_diffusers
from lookonce.models.trained.metadata import (
    CHECKPOINT_FILENAME,
    GENERATIVE_TASKS,
    LANDMARK_MODEL_BY_TASK,
    ModelMetadata,
)
from lookonce.system.filesystem import format_path
from lookonce.system.progress import create_progress_bar
from lookonce.training.checkpoint import TrainingCheckpoint, read_checkpoint
from lookonce.training.config import TrainingConfig
from lookonce.training.data import TrainingData, prepare_training_data
from lookonce.training.hooks import ProgressCallback, build_default_hooks
from lookonce.training.initialization import (
    check_can_fine_tune,
    read_source_checkpoint,
    resolve_initial_weights,
    transfer_weights,
)
from lookonce.training.model_directory import check_no_sample_grids, find_unused_directory, lock_model_directory
from lookonce.training.networks.pretrained import InitialWeights
from lookonce.training.progress import TrainingProgress
from lookonce.training.tasks.base import AnyTrainingTask, TaskOptions
from lookonce.training.tasks.factory import create_task
from lookonce.training.trainer import Trainer

_MAX_LOGGED_CLASSES = 8

logger = logging.getLogger("lookonce")


def run_training(
    source: str | PathLike[str] | Dataset,
    output_directory: Path | None,
    config: TrainingConfig,
    *,
    resume: bool,
    device_name: str,
    start_time: float,
    on_progress: ProgressCallback | None,
) -> Path:
    """Run or resume training, and return the model directory. `train` documents the arguments and the errors.

    `start_time` is the `time.monotonic` value at which a time budget started.
    """
    device = get_torch_device(device_name)
    if output_directory is None:
        output_directory = find_unused_directory(source.root if isinstance(source, Dataset) else Path(source))
    with lock_model_directory(output_directory, resume=resume), fork_rng(device), torch.enable_grad():
        checkpoint = None
        if resume and (output_directory / CHECKPOINT_FILENAME).exists():
            checkpoint = read_checkpoint(output_directory)
            config.check_can_resume(checkpoint.config)
            config = checkpoint.config
            if checkpoint.is_finished:
                logger.warning(
                    "The run in %s has already finished. --from starts a new run from its model.",
                    format_path(output_directory),
                )
                return output_directory
        elif resume:
            logger.warning("%s has no checkpoint, so a new run starts.", format_path(output_directory))
        configure_torch_process()
        trainer = build_trainer(source, output_directory, config, device, start_time, checkpoint)
        _train_with_progress_bar(trainer, on_progress)
    return output_directory


def build_trainer(
    source: str | PathLike[str] | Dataset,
    output_directory: Path,
    config: TrainingConfig,
    device: torch.device,
    start_time: float,
    resumed_checkpoint: TrainingCheckpoint | None = None,
) -> Trainer:
    """Load the data and the initial weights, and return a trainer that is ready for its next step.

    Args:
        source: A dataset or its path.
        output_directory: The model directory.
        config: The options of the run.
        device: The device to train on.
        start_time: The `time.monotonic` value at which a time budget started.
        resumed_checkpoint: The checkpoint of the unfinished run to continue, or None for a new run.
    """
    # The model whose architecture and weights this run takes over, by `--resume` or by `--from`.
    parent = resumed_checkpoint or read_source_checkpoint(config.initial_weights)
    task_name = config.task
    if not task_name and parent and parent.metadata.task in (*LANDMARK_MODEL_BY_TASK, *GENERATIVE_TASKS):
        task_name = parent.metadata.task  # these tasks are never inferred from labels
    if task_name == "diffusion":
        require_diffusers()
    if task_name in GENERATIVE_TASKS and not resumed_checkpoint:
        check_no_sample_grids(output_directory)

    data = prepare_training_data(
        source,
        task_name,
        included_classes=config.included_classes,
        ignored_classes=config.ignored_classes,
        seed=config.seed,
        validation_names=set(resumed_checkpoint.validation_names) if resumed_checkpoint else None,
    )
    if config.input_size and data.task in LANDMARK_MODEL_BY_TASK:
        raise UsageError(f"The task {data.task} takes no size, got {config.input_size}.")
    if resumed_checkpoint:
        _check_labels_unchanged(data, resumed_checkpoint.metadata)
    elif parent:
        check_can_fine_tune(parent, data.task)

    if parent:
        options = _inherit_task_options(parent.metadata, config, data.task, is_resumed=resumed_checkpoint is not None)
    else:
        initial_weights = resolve_initial_weights(config.initial_weights, data)
        options = TaskOptions(initial_weights, input_size=config.input_size, code_size=config.code_size)
    torch.default_generator.manual_seed(config.seed)
    task = create_task(data, options)
    metadata = task.build_metadata(format_path(output_directory.resolve().name))
    if parent is None:
        task.initialize_from_data()
    elif resumed_checkpoint is None:
        transfer_weights(parent, task, metadata)
    _log_run_summary(task, parent.metadata.name if parent else options.initial_weights.name, output_directory)

    task.move_to_device(device)
    trainer = Trainer(task, config.fill_defaults(data.task, task.learning_rate), metadata, output_directory, start_time)
    if resumed_checkpoint:
        trainer.load_checkpoint(resumed_checkpoint)
    return trainer


def _check_labels_unchanged(data: TrainingData, metadata: ModelMetadata) -> None:
    if data.classes != metadata.classes or (data.skeleton and data.skeleton != metadata.skeleton):
        raise UsageError(
            "The dataset's classes or keypoints differ from those of the run to resume. Use --from for a new run."
        )


def _inherit_task_options(
    parent: ModelMetadata, config: TrainingConfig, task_name: str, *, is_resumed: bool
) -> TaskOptions:
    """Return the options that reproduce the architecture of `parent`."""
    input_size = config.input_size
    if is_resumed or task_name in ("classify", *GENERATIVE_TASKS):
        if input_size not in (None, parent.size):
            raise UsageError(
                f"The task {task_name} keeps the size of the model that it starts from, which is {parent.size}, "
                f"got {input_size}."
            )
        input_size = parent.size
    if config.code_size not in (None, parent.code_size):
        raise UsageError(
            f"An autoencoder keeps the code_size of the model that it starts from, which is {parent.code_size}, "
            f"got {config.code_size}."
        )
    return TaskOptions(
        InitialWeights(parent.initial_weights, parent.license),
        input_size=input_size,
        image_shape=parent.shape,
        code_size=parent.code_size,
    )


def _log_run_summary(task: AnyTrainingTask, initial_weights_name: str, output_directory: Path) -> None:
    data = task.data
    class_names = list(data.classes[:_MAX_LOGGED_CLASSES])
    if len(data.classes) > _MAX_LOGGED_CLASSES:
        class_names.append("...")
    logger.info(
        "Training %s%s on %s images, with %s validation images, at size %s, from %s, into %s.",
        data.task,
        f" for {', '.join(class_names)}" if class_names else "",
        len(data.train_samples),
        len(data.validation_samples),
        task.input_size,
        initial_weights_name,
        format_path(output_directory),
    )


def _train_with_progress_bar(trainer: Trainer, on_progress: ProgressCallback | None) -> None:
    with create_progress_bar("training", 100, "%") as progress_bar:

        def update_progress_bar(progress: TrainingProgress) -> None:
            progress_bar.set_postfix_str(f"loss {progress.loss:.3f}", refresh=False)
            progress_bar.update(int(100 * progress.done) - progress_bar.n)

        callbacks: list[ProgressCallback] = [update_progress_bar]
        if on_progress:
            callbacks.append(on_progress)
        try:
            trainer.train(build_default_hooks(trainer, callbacks))
        except KeyboardInterrupt:
            if (trainer.output_directory / CHECKPOINT_FILENAME).exists():
                quoted_directory = shlex.quote(format_path(trainer.output_directory))
                logger.warning(
                    "The best model so far is saved. To continue, train with: -o %s --resume", quoted_directory
                )
            raise
