"""The initial weights of a run: published weights, or those of a previously trained model."""

import logging

from lookonce.errors import ModelError, UsageError
from lookonce.models.trained.metadata import GENERATIVE_TASKS, LANDMARK_MODEL_BY_TASK, ModelMetadata
from lookonce.registry.resolution import resolve_model
from lookonce.registry.timm_hub import is_timm_name
from lookonce.system.filesystem import expand_user_path
from lookonce.training.checkpoint import TrainingCheckpoint, check_tensor_shapes, get_tensor_shapes, read_checkpoint
from lookonce.training.data import TrainingData
from lookonce.training.networks.detector import DENSE_OUTPUT_TASKS, DETECTOR_TASKS
from lookonce.training.networks.pretrained import COCO_MODEL, IMAGENET_MODEL, SCRATCH, InitialWeights
from lookonce.training.tasks.base import AnyTrainingTask
from lookonce.training.tasks.classification import compute_median_square_size

_RANDOM_WEIGHTS = InitialWeights(SCRATCH, "none: it started from random weights")
_MODEL_BY_ALIAS = {
    "coco": COCO_MODEL,
    "imagenet": IMAGENET_MODEL,
    COCO_MODEL: COCO_MODEL,
    IMAGENET_MODEL: IMAGENET_MODEL,
    SCRATCH: SCRATCH,
}
#: ImageNet features are of little use on images of up to this many pixels per side.
_MAX_SCRATCH_IMAGE_SIZE = 40

logger = logging.getLogger("lookonce")


def read_source_checkpoint(requested: str | None) -> TrainingCheckpoint | None:
    """Read the checkpoint that the `start` argument names, or return None if it names no trained model.

    Raises:
        UsageError: `requested` is neither a known name nor an existing path.
        ModelError: The checkpoint is missing or unreadable.
    """
    if requested is None or requested.lower() in _MODEL_BY_ALIAS or is_timm_name(requested):
        return None
    path = expand_user_path(requested)
    if not path.exists():
        raise UsageError(
            f"Cannot start from {requested!r}. Expected a model directory, coco, imagenet, scratch or timm/NAME."
        )
    return read_checkpoint(path if path.is_dir() else path.parent)


def resolve_initial_weights(requested: str | None, data: TrainingData) -> InitialWeights:
    """Select the published or random weights for `data.task`, downloading them if necessary.

    Args:
        requested: "coco", "imagenet", "scratch", "timm/NAME", or None for the task's default.
        data: The training data.

    Raises:
        UsageError: The task cannot start from `requested`.
        ModelError: The weights cannot be downloaded.
    """
    if requested is None:
        return _resolve_default_weights(data)
    name = _MODEL_BY_ALIAS.get(requested.lower(), requested)
    if name == SCRATCH:
        return _RANDOM_WEIGHTS
    if data.task in GENERATIVE_TASKS:
        is_supported = False
        choices = "scratch or a trained model's directory"
    elif data.task in LANDMARK_MODEL_BY_TASK:
        is_supported = False
        choices = "scratch"
    elif data.task == "classify":
        is_supported = name != COCO_MODEL
        choices = "imagenet, timm/NAME or scratch"
    else:
        is_supported = not is_timm_name(name)
        choices = "coco, imagenet or scratch"
    if not is_supported:
        raise UsageError(f"The task {data.task} starts from {choices}, not {requested}.")
    return _fetch_published_weights(name)


def check_can_fine_tune(source: TrainingCheckpoint, task: str) -> None:
    """Check that the model in `source` can initialize a run of `task`.

    Raises:
        UsageError: It has another architecture, or was interrupted before its first validation.
    """
    metadata = source.metadata
    if task != metadata.task and not {task, metadata.task} <= DETECTOR_TASKS:
        raise UsageError(f"{metadata.name} was trained for the task {metadata.task}, so it cannot start {task}.")
    if not source.best_weights:
        raise UsageError(f"{metadata.name} was interrupted before it had a model. --resume continues its run.")


def transfer_weights(source: TrainingCheckpoint, task: AnyTrainingTask, metadata: ModelMetadata) -> None:
    """Copy the best weights of `source` into `task.network`.

    The two must have the same tensor names and shapes, with two exceptions:

    - If the classes differ, the rows of `task.class_parameter_names` are matched by class name. The other rows keep
      their initial values.
    - If a detector's task or keypoints differ, its task-specific layers keep their initial values.

    Args:
        source: The checkpoint of the trained model.
        task: The new task.
        metadata: The metadata of the new model.

    Raises:
        ModelError: Any other tensor is missing, is unknown, or has the wrong shape.
    """
    source_classes = source.metadata.classes
    skipped_prefixes = _get_task_specific_prefixes(source.metadata, metadata)
    if skipped_prefixes and source.metadata.task == metadata.task:
        logger.warning(
            "The keypoints differ from those of %s, so their layers are reinitialized.", source.metadata.name
        )
    source_weights = {
        name: tensor for name, tensor in source.best_weights.items() if not name.startswith(skipped_prefixes)
    }
    target_weights = {
        name: tensor for name, tensor in task.network.state_dict().items() if not name.startswith(skipped_prefixes)
    }
    class_parameter_names = () if metadata.classes == source_classes else task.class_parameter_names

    expected_shapes = get_tensor_shapes(target_weights)
    for name in class_parameter_names:
        row_count = task.get_class_row_count(len(source_classes))
        expected_shapes[name] = (row_count, *expected_shapes[name][1:])
    check_tensor_shapes(source_weights, expected_shapes, "weights")

    for name, target in target_weights.items():
        if name not in class_parameter_names:
            target.copy_(source_weights[name])
            continue
        for class_index, class_name in enumerate(metadata.classes):
            if class_name in source_classes:
                target[class_index] = source_weights[name][source_classes.index(class_name)]


def _get_task_specific_prefixes(source: ModelMetadata, target: ModelMetadata) -> tuple[str, ...]:
    """Return the name prefixes of the detector tensors that cannot be transferred from `source` to `target`."""
    source_keypoints = source.skeleton.points if source.skeleton else None
    target_keypoints = target.skeleton.points if target.skeleton else None
    if source.task == target.task and source_keypoints == target_keypoints:
        return ()
    if {source.task, target.task} <= DENSE_OUTPUT_TASKS:
        return ("task_heads.", "dense_decoder.head.")
    return ("task_heads.", "dense_decoder.")


def _resolve_default_weights(data: TrainingData) -> InitialWeights:
    if data.task in LANDMARK_MODEL_BY_TASK or data.task in GENERATIVE_TASKS:
        return _RANDOM_WEIGHTS
    if data.task == "classify" and compute_median_square_size(data) <= _MAX_SCRATCH_IMAGE_SIZE:
        return _RANDOM_WEIGHTS
    if data.task in DETECTOR_TASKS:
        try:
            return _fetch_published_weights(COCO_MODEL)
        except ModelError as error:
            logger.warning("Starting from ImageNet, because %s could not be downloaded (%s).", COCO_MODEL, error.reason)
    return _fetch_published_weights(IMAGENET_MODEL)


def _fetch_published_weights(name: str) -> InitialWeights:
    try:
        spec, files = resolve_model(name)
    except ModelError as error:
        raise ModelError(f"{error} Or train with --from scratch, which takes much longer.", error.reason) from error
    return InitialWeights(spec.name, spec.license, files["network"])
