"""Preparation of a dataset for training: the task, the classes, and a split of the usable images."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from os import PathLike

import numpy as np

from lookonce.datasets.dataset import (
    MISSING_IMAGE_ISSUE,
    UNREADABLE_IMAGE_ISSUE,
    WRONG_SIZE_ISSUE,
    Dataset,
    Issue,
    Sample,
)
from lookonce.datasets.loader import load_dataset
from lookonce.datasets.similarity import ImageFingerprints, compute_image_fingerprints
from lookonce.datasets.split import split_dataset
from lookonce.datasets.validation import MINOR_ISSUE_TYPES, validate_dataset
from lookonce.errors import SourceError, UsageError
from lookonce.evaluation.matching import resolve_dataset_classes
from lookonce.evaluation.names import join_names
from lookonce.geometry.arrays import Array
from lookonce.models.trained.metadata import GENERATIVE_TASKS
from lookonce.structures.skeletons import Skeleton
from lookonce.system.filesystem import expand_user_path
from lookonce.training.unlabeled import filter_images_by_class, load_image_dataset

#: The annotation type that every supervised task is trained and validated on. The first task of a type is its default.
ANNOTATION_TYPE_BY_TASK = {
    "classify": "class",
    "detect": "box",
    "oriented": "oriented",
    "segment": "mask",
    "points": "points",
    "semantic": "semantic",
    "gesture": "class",
    "posture": "class",
}

#: The fraction of the images to validate on if the dataset has no `val` split.
_VALIDATION_FRACTION = 0.12
#: The issues that make an entire image unusable.
_IMAGE_ISSUE_TYPES = (MISSING_IMAGE_ISSUE, UNREADABLE_IMAGE_ISSUE, WRONG_SIZE_ISSUE)
_MAX_LOGGED_ISSUES = 5
#: Added to the zero-size box of an instance that consists of one keypoint.
_POINT_BOX_PADDING = (-16, -16, 16, 16)

logger = logging.getLogger("lookonce")


@dataclass(frozen=True)
class TrainingData:
    """A dataset that is checked and split for one task.

    Attributes:
        task: The training task.
        dataset: The dataset, reduced to its usable samples.
        classes: The classes that the model will predict.
        ignored_classes: The classes of `dataset` that the user excluded.
        skeleton: The keypoints of every class, for the task "points".
        train_samples: The training set, which contains no copy of a validation image.
        validation_samples: The validation set.
        unusable_count: The number of images that are missing or unreadable, or that contradict their labels' size.
    """

    task: str
    dataset: Dataset
    classes: tuple[str, ...]
    ignored_classes: tuple[str, ...]
    skeleton: Skeleton | None
    train_samples: tuple[Sample, ...]
    validation_samples: tuple[Sample, ...]
    unusable_count: int

    @cached_property
    def median_image_size(self) -> int:
        """The median longer side of the training images, in pixels."""
        sizes = [max(sample.annotations.width, sample.annotations.height) for sample in self.train_samples]
        return int(np.median(sizes))

    @cached_property
    def class_indices(self) -> dict[str, int]:
        """The index of every name in `classes`."""
        return {name: index for index, name in enumerate(self.classes)}


def prepare_training_data(
    source: str | PathLike[str] | Dataset,
    task: str | None = None,
    *,
    included_classes: Collection[str] = (),
    ignored_classes: Collection[str] = (),
    seed: int = 0,
    validation_names: Collection[str] | None = None,
) -> TrainingData:
    """Load, check and split a dataset.

    Args:
        source: A dataset or its path.
        task: The training task, or None for the most specific one that the labels allow.
        included_classes: The classes to train on. Empty means all.
        ignored_classes: The classes to exclude.
        seed: The seed of the split.
        validation_names: The validation samples of the run that is resumed, which replace a new split.

    Raises:
        SourceError: A label is unreadable, or too few images or labels are usable.
        UsageError: The labels do not allow `task`, or a class name is unknown.
    """
    dataset = source if isinstance(source, Dataset) else _load_dataset_for_task(source, task)
    dataset = dataset.require_valid_labels()
    task = _resolve_task(dataset, task)
    if (included_classes or ignored_classes) and not dataset.classes:
        raise UsageError(f"{dataset.root} has no classes to select from. Put the images of each class in a directory.")
    ignored = resolve_dataset_classes(dataset, ignored_classes)
    included = resolve_dataset_classes(dataset, included_classes)
    excluded = set(ignored)
    if included:
        excluded |= set(dataset.classes) - included

    is_generative = task in GENERATIVE_TASKS
    if is_generative:
        uses_image_labels = "class" in dataset.annotation_types
    else:
        uses_image_labels = ANNOTATION_TYPE_BY_TASK[task] == "class"
    samples = [sample for sample in dataset.samples if sample.split != "test"] or list(dataset.samples)
    if uses_image_labels:
        samples = [
            sample for sample in samples if len(sample.annotations) and sample.annotations.names[0] not in excluded
        ]
    if is_generative:
        samples = filter_images_by_class(dataset, samples, included, ignored)
    elif not any(sample.label_count for sample in samples):
        raise SourceError(f"{dataset.root} has no labels to train on.")

    dataset, fingerprints, present_classes = _drop_unusable_samples(replace(dataset, samples=tuple(samples)))
    train_samples, validation_samples = _split_samples(dataset, fingerprints, excluded, seed, validation_names)
    if task == "semantic":
        classes = tuple(name for name in dataset.classes if name in present_classes and name not in excluded)
    elif is_generative and not uses_image_labels:
        classes = ()
    else:
        classes = _find_trainable_classes(dataset, train_samples, excluded)
    if not is_generative:
        _check_labels_suffice(dataset, task, classes, train_samples, validation_samples)
    elif not train_samples or not validation_samples:
        raise SourceError(f"Training needs at least two different images, but those of {dataset.root} are identical.")
    return TrainingData(
        task=task,
        dataset=dataset,
        classes=classes,
        ignored_classes=tuple(name for name in dataset.classes if name in excluded),
        skeleton=_get_shared_skeleton(dataset, classes) if task == "points" else None,
        train_samples=tuple(train_samples),
        validation_samples=tuple(validation_samples),
        unusable_count=len(samples) - len(dataset.samples),
    )


def get_trainable_mask(sample: Sample) -> Array:
    """Return a boolean per annotation: False for crowds, MOT's ignored rows, and degenerate or out-of-image boxes."""
    annotations = sample.annotations
    x1, y1, x2, y2 = annotations.boxes.T
    is_valid = (x2 > 0) & (y2 > 0) & (x1 < annotations.width) & (y1 < annotations.height)
    if annotations.points is None:
        is_valid &= (x2 > x1) & (y2 > y1) & (x2 - x1 + y2 - y1 > 2)
    return is_valid & (annotations.readings.get("crowd", 0) == 0) & (annotations.readings.get("consider", 1) != 0)


def _get_trainable_names(sample: Sample) -> set[str]:
    return set(sample.annotations.names[get_trainable_mask(sample)].tolist())


def _load_dataset_for_task(path: str | PathLike[str], task: str | None) -> Dataset:
    if task in GENERATIVE_TASKS:
        return load_image_dataset(path)
    try:
        return load_dataset(path, annotation_type=task and ANNOTATION_TYPE_BY_TASK[task])
    except SourceError as error:
        if task or not expand_user_path(path).is_dir():
            raise
        raise SourceError(f"{error} The tasks {join_names(GENERATIVE_TASKS)} need no labels.") from error


def _resolve_task(dataset: Dataset, requested_task: str | None) -> str:
    if requested_task in GENERATIVE_TASKS:
        return requested_task
    allowed_tasks = []
    for annotation_type in dataset.annotation_types:
        target_type = "box" if annotation_type == "track" else annotation_type
        allowed_tasks += [task for task, task_type in ANNOTATION_TYPE_BY_TASK.items() if task_type == target_type]
    if not allowed_tasks:
        raise SourceError(f"{dataset.root} has no labels to train on.")
    if requested_task and requested_task not in allowed_tasks:
        raise UsageError(
            f"The labels of {dataset.root} do not allow the task {requested_task}, "
            f"only {join_names(set(allowed_tasks))}."
        )
    return requested_task or allowed_tasks[0]


def _drop_unusable_samples(dataset: Dataset) -> tuple[Dataset, ImageFingerprints, set[str]]:
    """Check every image. Return the usable samples, their fingerprints, and the classes that occur in any image."""
    fingerprints = compute_image_fingerprints(dataset.samples)
    report = validate_dataset(dataset, fingerprints)
    _log_issues([issue for issue in report.issues if issue.issue_type not in MINOR_ISSUE_TYPES])
    usable_samples = {
        index: _fill_missing_sizes(dataset.samples[index], image_size)
        for index, image_size in enumerate(fingerprints.sizes)
        if isinstance(image_size, tuple) and report.issue_type_by_sample.get(index) not in _IMAGE_ISSUE_TYPES
    }
    if len(usable_samples) < 2:
        raise SourceError(f"Training needs at least two usable images, but {dataset.root} has {len(usable_samples)}.")
    present_classes = {name for name, statistics in report.class_statistics.items() if statistics["images"]}
    usable_dataset = replace(dataset, samples=tuple(usable_samples.values()))
    return usable_dataset, fingerprints.select_samples(list(usable_samples)), present_classes


def _log_issues(issues: Sequence[Issue]) -> None:
    if not issues:
        return
    for issue in issues[:_MAX_LOGGED_ISSUES]:
        logger.warning("%s", issue)
    summary = "Unusable images and boxes, and exact copies of validation images, are excluded from training."
    if len(issues) > _MAX_LOGGED_ISSUES:
        summary = f"`lookonce data check` lists {len(issues) - _MAX_LOGGED_ISSUES:,} more issues. {summary}"
    logger.warning("%s", summary)


def _fill_missing_sizes(sample: Sample, image_size: tuple[int, int]) -> Sample:
    """Set the image size if the format stores none, and enlarge the boxes of single-keypoint instances."""
    annotations = sample.annotations
    if not annotations.width:
        annotations = annotations.replace(width=image_size[0], height=image_size[1])
    if annotations.points is not None:
        is_point = (annotations.boxes[:, 2:] - annotations.boxes[:, :2] < 1).all(axis=1)
        if is_point.any():
            annotations = annotations.replace(boxes=annotations.boxes + np.outer(is_point, _POINT_BOX_PADDING))
    return sample if annotations is sample.annotations else replace(sample, annotations=annotations)


def _split_samples(
    dataset: Dataset,
    fingerprints: ImageFingerprints,
    excluded_classes: Collection[str],
    seed: int,
    validation_names: Collection[str] | None,
) -> tuple[list[Sample], list[Sample]]:
    """Return the training and the validation samples. No image content occurs in both."""
    samples = dataset.samples
    is_validation = [sample.split == "val" for sample in samples]
    has_validation_split = any(is_validation) and not all(is_validation)
    if not has_validation_split:
        if validation_names is None:
            fractions = {"train": 1 - _VALIDATION_FRACTION, "val": _VALIDATION_FRACTION}
            new_split = split_dataset(dataset, fractions, seed, fingerprints, split_sparse_clips=True)
            is_validation = [sample.split == "val" for sample in new_split.samples]
        else:
            is_validation = [sample.name in validation_names for sample in samples]

    sample_classes = [_get_trainable_names(sample).difference(excluded_classes) for sample in samples]
    extra_index = _find_extra_validation_sample(sample_classes, is_validation)
    if extra_index is not None:
        is_validation[extra_index] = True
        logger.warning(
            "No validation image has a class of the training set, so %s is moved to the validation set.",
            samples[extra_index].name,
        )
    validation_digests = set(compress(fingerprints.digests, is_validation))
    is_training = [digest not in validation_digests for digest in fingerprints.digests]
    return list(compress(samples, is_training)), list(compress(samples, is_validation))


def _find_extra_validation_sample(sample_classes: Sequence[set[str]], is_validation: Sequence[bool]) -> int | None:
    """If the two sets share no class, return the training sample whose move to validation loses the fewest classes."""
    train_indices = [index for index, flag in enumerate(is_validation) if not flag]
    image_counts = Counter(name for index in train_indices for name in sample_classes[index])
    if any(image_counts.keys() & classes for classes in compress(sample_classes, is_validation)):
        return None
    candidates = [index for index in train_indices if any(image_counts[name] > 1 for name in sample_classes[index])]

    def count_lost_classes(index: int) -> int:
        return sum(image_counts[name] == 1 for name in sample_classes[index])

    return min(reversed(candidates), key=count_lost_classes, default=None)


def _find_trainable_classes(
    dataset: Dataset, train_samples: Sequence[Sample], excluded_classes: set[str]
) -> tuple[str, ...]:
    train_classes = {name for sample in train_samples for name in _get_trainable_names(sample)}
    labeled_classes = {name for sample in dataset.samples for name in _get_trainable_names(sample)}
    if missing_classes := labeled_classes - train_classes - excluded_classes:
        logger.warning(
            "No training image has these classes, so the model will not predict them: %s",
            join_names(sorted(missing_classes)),
        )
    return tuple(name for name in dataset.classes if name in train_classes and name not in excluded_classes)


def _check_labels_suffice(
    dataset: Dataset,
    task: str,
    classes: Sequence[str],
    train_samples: Sequence[Sample],
    validation_samples: Sequence[Sample],
) -> None:
    if not classes or not train_samples:
        raise SourceError(f"{dataset.root} has no labels to train on outside the validation set.")
    if len(classes) == 1 and ANNOTATION_TYPE_BY_TASK[task] in ("class", "semantic"):
        raise SourceError(f"The task {task} needs two classes or more, but there is only {classes[0]!r}.")
    has_validation_labels = any(
        sample.load_semantic_mask or _get_trainable_names(sample).intersection(classes) for sample in validation_samples
    )
    if not has_validation_labels:
        raise SourceError(f"The validation images of {dataset.root} have no labels to evaluate. Label more images.")


def _get_shared_skeleton(dataset: Dataset, classes: Sequence[str]) -> Skeleton:
    skeletons = [dataset.skeletons[name] for name in classes if name in dataset.skeletons]
    if len(skeletons) < len(classes) or any(skeleton.points != skeletons[0].points for skeleton in skeletons):
        raise UsageError(
            f"The classes {join_names(classes)} do not share one set of keypoints. "
            "Select some of them with --only, or use --task detect."
        )
    return skeletons[0]
