"""Summarizes a dataset for the Train page: its label counts, and the tasks that it supports."""

from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lookonce.datasets.dataset import UNREAD_LABEL_ISSUE, Dataset
from lookonce.datasets.label_rows import get_label_state
from lookonce.datasets.loader import load_dataset
from lookonce.errors import LookonceError
from lookonce.server.errors import format_message
from lookonce.server.schemas.training import ClassLabelCount, LabelStatistics, SupportedTask, TrainingDataSummary
from lookonce.structures.found import Found


class TaskDescription(NamedTuple):
    """How the page presents a training task."""

    #: The labels that the task needs.
    annotation_type: str
    title: str
    #: What the trained model predicts.
    summary: str
    suggested_minutes: float


TASK_DESCRIPTIONS = {
    "detect": TaskDescription("box", "Boxes", "A bounding box for each object.", 5),
    "oriented": TaskDescription("oriented", "Oriented boxes", "A rotated box for each object.", 5),
    "segment": TaskDescription("mask", "Instance masks", "The exact shape of each object.", 5),
    "points": TaskDescription("points", "Landmarks", "Named keypoints on each object.", 5),
    "semantic": TaskDescription("semantic", "Semantic masks", "A class for every pixel.", 5),
    "classify": TaskDescription("class", "Image classes", "One class for each image.", 5),
    "gesture": TaskDescription("class", "Hand gestures", "A class for each hand, from its pose.", 1),
    "posture": TaskDescription("class", "Body postures", "A class for each body, from its pose.", 1),
}
_MIN_LABELED_IMAGES = 2
_MAX_LISTED_CLASSES = 200


def summarize_dataset(data_path: Path) -> TrainingDataSummary:
    """Return the tasks that the dataset supports, most suitable first, or the reason that there are none."""
    has_dependencies = find_spec("torch") and find_spec("timm")
    install_command = None if has_dependencies else 'pip install "lookonce[train]"'
    try:
        datasets = _load_label_layers(data_path)
    except LookonceError as error:
        reason = format_message(error).removeprefix(f"{data_path}: ")
        if reason.startswith("no "):
            reason = f"No {reason.removeprefix('no ')}"
        return TrainingDataSummary(tasks=[], obstacle=reason, install=install_command)

    tasks: dict[str, SupportedTask] = {}
    for dataset in datasets:
        for task in _list_supported_tasks(dataset):
            tasks.setdefault(task["task"], task)
    labeled_count = max((task["labelled"] for task in tasks.values()), default=0)
    blocking_reason = _find_blocking_reason(datasets[0], labeled_count)
    return TrainingDataSummary(
        tasks=[] if blocking_reason else list(tasks.values()), obstacle=blocking_reason, install=install_command
    )


def _load_label_layers(data_path: Path) -> list[Dataset]:
    """Return the dataset and, if it also has image-level classes that were not read, those as a second one."""
    datasets = [load_dataset(data_path).require_valid_labels()]
    if any(issue.issue_type == UNREAD_LABEL_ISSUE for issue in datasets[0].issues):
        datasets.append(load_dataset(data_path, annotation_type="class").require_valid_labels())
    return datasets


def _find_blocking_reason(dataset: Dataset, labeled_count: int) -> str | None:
    # Saved results load as labels until the first edit. The page shows them as proposals, so it must not train on them.
    if any(get_label_state(sample) == "proposed" for sample in dataset.samples):
        return "These labels are a model's proposals. Accept some on the Label page first."
    if labeled_count < _MIN_LABELED_IMAGES:
        return f"Training needs at least {_MIN_LABELED_IMAGES} labeled images, and this dataset has {labeled_count}."
    return None


def _list_supported_tasks(dataset: Dataset) -> list[SupportedTask]:
    """Return the tasks for each annotation type. Those that fewer than half of the labels support come last."""
    statistics = _compute_statistics(dataset)
    label_count = statistics["labels"] or 0
    common_tasks: list[SupportedTask] = []
    rare_tasks: list[SupportedTask] = []
    for annotation_type in dataset.annotation_types:
        usable_count = sum(_count_labels(sample.annotations, annotation_type) for sample in dataset.samples)
        is_rare = 2 * usable_count < label_count
        caveat = f" Only {usable_count:,} of the {label_count:,} labels support this task." if is_rare else ""
        required_type = "box" if annotation_type == "track" else annotation_type
        tasks = rare_tasks if is_rare else common_tasks
        for name, description in TASK_DESCRIPTIONS.items():
            if description.annotation_type == required_type:
                task = SupportedTask(
                    task=name,
                    title=description.title,
                    about=description.summary + caveat,
                    minutes=description.suggested_minutes,
                    **statistics,
                )
                tasks.append(task)
    return common_tasks + rare_tasks


def _compute_statistics(dataset: Dataset) -> LabelStatistics:
    # This is empty for semantic masks, which have no rows to count.
    class_counts = Counter(name for sample in dataset.samples for name in sample.annotations.names.tolist())
    classes_by_frequency = sorted(dataset.classes, key=lambda name: -class_counts[name])
    return LabelStatistics(
        pictures=len(dataset.samples),
        labelled=sum(sample.label_count > 0 for sample in dataset.samples),
        labels=class_counts.total() or None,
        class_count=len(classes_by_frequency),
        classes=[
            ClassLabelCount(name=name, count=class_counts[name] if class_counts else None)
            for name in classes_by_frequency[:_MAX_LISTED_CLASSES]
        ],
        left_out=dataset.unfinished_messages,
    )


def _count_labels(annotations: Found, annotation_type: str) -> int:
    """Return the number of rows that have the geometry of `annotation_type`."""
    if annotation_type == "mask":
        missing_column = [None] * len(annotations)
        polygons = annotations.readings.get("polygons", missing_column)
        masks = missing_column if annotations.masks is None else annotations.masks
        return sum(bool(polygon or mask) for polygon, mask in zip(polygons, masks, strict=True))
    if annotation_type in ("oriented", "points"):
        coordinates = annotations.corners if annotation_type == "oriented" else annotations.points
        return 0 if coordinates is None else int(np.isfinite(coordinates).any(axis=(1, 2)).sum())
    return len(annotations)
