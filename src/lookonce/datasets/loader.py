"""Detecting the format of a dataset and loading it."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

from lookonce.datasets.dataset import UNREAD_LABEL_ISSUE, Dataset, Issue
from lookonce.datasets.file_index import EDIT_STORE_FILENAME, MAX_PARENT_LEVELS, FileIndex
from lookonce.datasets.formats.base import DatasetSource, LabelFileType, NoLabelsError, create_unreadable_dataset
from lookonce.datasets.formats.registry import DATASET_FORMATS
from lookonce.errors import SourceError, UsageError
from lookonce.system.filesystem import expand_user_path, get_file_id

#: File types whose single stray file must not hide a complete dataset of a later type.
_INCONCLUSIVE_FILE_TYPES = (LabelFileType.JSON, LabelFileType.XML)
#: Formats in which two label files can describe the same image.
_MULTI_IMAGE_FILE_FORMATS = ("coco", "cvat", "dlib", "mot15", "mot17")


def load_dataset(
    path: str | PathLike[str], *, annotation_type: str | None = None, ground_truth: Dataset | None = None
) -> Dataset:
    """Load a dataset in any registered format. No image is decoded, and no file is modified.

    Edits made in the app replace the original labels. Invalid labels do not raise: they are listed in
    `Dataset.issues`, and `Dataset.require_valid_labels` raises them.

    Args:
        path: A dataset directory, a label file, or a YOLO YAML file.
        annotation_type: Selects the labels if there are several sets, such as COCO's instances and keypoints.
        ground_truth: If `path` contains predictions, the dataset that provides their missing image sizes and class
            names. Edits are not applied to predictions.

    Raises:
        SourceError: If `path` does not exist, has no labels in a known format, or has a damaged edit store.
        UsageError: If several label files describe the same image.
    """
    file_index = create_file_index(path)
    if ground_truth or not file_index.edit_directories:
        return load_original_dataset(file_index, annotation_type, ground_truth)

    from lookonce.datasets.edit_overlay import apply_edits, find_edit_directories

    with _pause_garbage_collection():
        try:
            original = load_original_dataset(file_index, annotation_type)
        except NoLabelsError:
            if not find_edit_directories(None, file_index):
                raise
            original = None
        return apply_edits(original, file_index, annotation_type)


def create_file_index(path: str | PathLike[str]) -> FileIndex:
    """Create the file index for a dataset directory, a label file, or a YOLO YAML file.

    Raises:
        SourceError: If `path` does not exist.
    """
    input_path = expand_user_path(path)
    if not input_path.exists():
        raise SourceError(f"{input_path}: no such file or directory")
    # A symlink into an edited dataset is resolved, so that the edits in its parent directories apply.
    resolved_path = input_path.resolve()
    unresolved_path = Path(os.path.abspath(input_path))  # noqa: PTH100
    if _find_edit_store_ids(resolved_path) - _find_edit_store_ids(unresolved_path):
        input_path = resolved_path
    if input_path.suffix.lower() in (".yaml", ".yml"):
        return FileIndex(input_path.parent, config_path=input_path)
    return FileIndex(input_path)


def load_original_dataset(
    file_index: FileIndex, annotation_type: str | None = None, ground_truth: Dataset | None = None
) -> Dataset:
    """Load a dataset without applying edits. `annotation_type` and `ground_truth` are as in `load_dataset`.

    Raises:
        NoLabelsError: If no registered format is detected.
        UsageError: If several label files describe the same image.
    """
    source = DatasetSource(file_index, annotation_type, ground_truth)
    candidates: list[Dataset] = []
    detection_issues: list[Issue] = []
    with _pause_garbage_collection():
        for file_type in _order_file_types(source):
            # A copy has its own parser cache, so the documents of the previous file type are released.
            dataset, issues = _read_first_detected_format(replace(source), file_type)
            if dataset is None:
                detection_issues += issues
                continue
            candidates.append(replace(dataset, issues=issues + dataset.issues))
            covers_most_images = 2 * len(dataset.samples) > len(file_index.images)
            if file_type not in _INCONCLUSIVE_FILE_TYPES or covers_most_images:
                break
        if candidates:
            return _select_largest_dataset(file_index, candidates)
        if detection_issues:
            return create_unreadable_dataset(file_index, detection_issues)
        # Directory names are the weakest evidence, so they apply only if no label file exists, valid or not.
        dataset, _ = _read_first_detected_format(source, LabelFileType.NONE)
    if dataset is None:
        format_titles = ", ".join(dataset_format.title for dataset_format in DATASET_FORMATS.values())
        raise NoLabelsError(f"{file_index.input_path}: no labels in a known format. Supported: {format_titles}.")
    return dataset


def _order_file_types(source: DatasetSource) -> list[LabelFileType]:
    """Return the label file types to try, in order of precedence."""
    if source.file_index.config_path:
        file_types = [LabelFileType.TEXT]
    else:
        file_types = [file_type for file_type in LabelFileType if file_type is not LabelFileType.NONE]
    if source.expects_semantic_masks:
        return list(dict.fromkeys([LabelFileType.IMAGE, *file_types]))
    return file_types


def _read_first_detected_format(
    source: DatasetSource, file_type: LabelFileType
) -> tuple[Dataset | None, tuple[Issue, ...]]:
    """Return the dataset of the first detected format of `file_type`, and the issues that detection found."""
    for dataset_format in DATASET_FORMATS.values():
        if dataset_format.file_type is file_type and (label_files := dataset_format.detect(source)):
            return dataset_format.read(source, label_files), source.issue_collector.issues
    return None, source.issue_collector.issues


def _select_largest_dataset(file_index: FileIndex, candidates: list[Dataset]) -> Dataset:
    """Return the candidate with the most labeled samples, with an issue for every other candidate."""
    selected = max(candidates, key=lambda dataset: sum(bool(sample.label_count) for sample in dataset.samples))
    _reject_duplicate_label_sets(file_index, selected)
    issues = list(selected.issues)
    for candidate in candidates:
        if candidate is not selected and candidate.samples:
            message = f"the file is in the format {candidate.format}, but the dataset is {selected.format}"
            issues.append(Issue(UNREAD_LABEL_ISSUE, candidate.samples[0].label_file or "", None, message))
    return replace(selected, issues=tuple(issues))


def _reject_duplicate_label_sets(file_index: FileIndex, dataset: Dataset) -> None:
    """Raise `UsageError` if two label files of one split describe the same image, since either could be intended."""
    if dataset.format not in _MULTI_IMAGE_FILE_FORMATS:
        return
    label_file_by_image: dict[tuple[str, str | None], str | None] = {}
    for sample in dataset.samples:
        first_label_file = label_file_by_image.setdefault((sample.name, sample.split), sample.label_file)
        if first_label_file != sample.label_file:
            raise UsageError(
                f"{file_index.input_path} has several sets of labels, such as {first_label_file} and "
                f"{sample.label_file}. Pass one of these files instead of the directory."
            )


def _find_edit_store_ids(path: Path) -> set[tuple[int, int] | None]:
    root = path if path.is_dir() else path.parent
    directories = (root, *root.parents[:MAX_PARENT_LEVELS])
    return {get_file_id(directory / EDIT_STORE_FILENAME) for directory in directories} - {None}


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector. Parsing allocates millions of acyclic objects, and collecting doubles its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
