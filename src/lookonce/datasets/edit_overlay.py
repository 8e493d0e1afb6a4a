"""Applying the edits from the app on top of a dataset's original labels.

Paths are handled with `os.path`, which is faster than pathlib and does not raise for names that are too long.
"""
# ruff: noqa: PTH100, PTH110, PTH113, PTH118

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from lookonce.datasets.annotations import annotations_to_found
from lookonce.datasets.builder import DatasetBuilder
from lookonce.datasets.dataset import (
    ORPHAN_LABEL_ISSUE,
    PENDING_PROPOSALS_ISSUE,
    UNLABELED_IMAGE_ISSUE,
    UNREAD_LABEL_ISSUE,
    UNSEEN_IMAGES_ISSUE,
    Dataset,
    Issue,
    Sample,
)
from lookonce.datasets.edit_store import (
    LABEL_LAYERS,
    ClassDefinition,
    ImageEdit,
    LabelLayer,
    LabelState,
    begin_read_transaction,
)
from lookonce.datasets.file_index import EDIT_STORE_FILENAME, FileIndex, get_suffix
from lookonce.datasets.formats.masks import find_mask_files
from lookonce.datasets.images import is_video_frame
from lookonce.datasets.label_rows import (
    compute_rows_digest,
    found_to_rows,
    get_label_state,
    rows_to_found,
    rows_to_semantic_mask,
    sample_to_rows,
)
from lookonce.errors import SourceError
from lookonce.structures.found import Found
from lookonce.structures.limits import MALFORMED_DATA_ERRORS
from lookonce.structures.skeletons import Skeleton
from lookonce.system.filesystem import format_path

#: A sample, and the edit that replaces its labels if there is one.
type _EditedSample = tuple[Sample, ImageEdit | None]

_NO_ANNOTATIONS = annotations_to_found([], 0, 0, {})
#: In these formats an edit replaces an entire label file, and therefore resolves its fatal issues.
_PER_IMAGE_FILE_FORMATS = ("yolo", "voc", "labelme", "dota", "visdrone")
_RESULT_SUFFIXES = (".jsonl", ".parquet")
_UNREAD_EDIT_ISSUE = "unread edit"
#: The issue type and the description of the states that exclude an image from the dataset.
_EXCLUDED_STATES: dict[LabelState, tuple[str, str]] = {
    "unseen": (UNSEEN_IMAGES_ISSUE, "not yet labeled or marked as empty"),
    "proposed": (PENDING_PROPOSALS_ISSUE, "with proposals that are not yet accepted"),
}
#: Issues that are derived again from the label states after edits are applied.
_STATE_ISSUE_TYPES = (UNLABELED_IMAGE_ISSUE, UNSEEN_IMAGES_ISSUE, PENDING_PROPOSALS_ISSUE)
#: The part of a key that is not a path.
_KEY_FRAGMENT_PATTERN = re.compile(r"^#.*|#\d+$")


class EditKeyResolver:
    """Computes the keys under which an edit store identifies images and label files.

    A key is a path relative to the store's directory, so it remains valid when the dataset is moved. A video frame has
    the key "PATH#FRAME_INDEX", and a sample without a file has "#NAME".

    Attributes:
        directory: The absolute directory of the edit store.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._directory_prefix = os.path.join(directory, "")

    def get_file_key(self, path: str | Path) -> str:
        """Return the key of a file."""
        absolute_path = os.path.abspath(path)
        if absolute_path.startswith(self._directory_prefix):
            key = absolute_path.removeprefix(self._directory_prefix)
        else:
            key = os.path.relpath(absolute_path, self.directory)
        if key.isascii():
            return key.replace(os.sep, "/")
        # macOS stores file names in NFD.
        return unicodedata.normalize("NFC", format_path(key))

    def get_sample_key(self, sample: Sample) -> str:
        """Return the key of an image or video frame."""
        if sample.path is None:
            return f"#{sample.name}"
        file_key = self.get_file_key(sample.path)
        return f"{file_key}#{sample.frame}" if is_video_frame(sample) else file_key

    def get_label_file_key(self, sample: Sample) -> str | None:
        """Return the key of the label file of `sample`, if it has one."""
        return sample.label_file and self.get_file_key(sample.label_file)

    def is_for_other_label_file(self, edit: ImageEdit, sample: Sample) -> bool:
        """Return whether `edit` replaces another existing set of labels, such as COCO's keypoints, not its instances.

        An edit of a model's results always applies, because result files are temporary and the edit is not.
        """
        if edit.label_file is None or edit.label_file == self.get_label_file_key(sample):
            return False
        return get_suffix(edit.label_file) not in _RESULT_SUFFIXES and os.path.exists(self.directory / edit.label_file)


def apply_edits(original: Dataset | None, file_index: FileIndex, annotation_type: str | None) -> Dataset:
    """Apply all edit stores that affect a dataset.

    Args:
        original: The original labels, or None for a directory of unlabeled images.
        file_index: The files of the dataset.
        annotation_type: "class" selects the image-level classes if objects are labeled too.

    Returns:
        The images that are labeled or marked as empty, or `original` itself if no store affects it.

    Raises:
        SourceError: If no image is labeled yet, or a store is damaged.
    """
    edit_directories = find_edit_directories(original, file_index)
    if original and not edit_directories:
        return original
    datasets = {
        layer: apply_layer_edits(select_label_layer(original, layer, file_index), file_index, layer, edit_directories)
        for layer in LABEL_LAYERS
    }
    labeled_layers = [layer for layer in LABEL_LAYERS if any(sample.label_count for sample in datasets[layer].samples)]
    if not labeled_layers:
        if original:
            return datasets[get_label_layer(original)]
        if not datasets["shapes"].samples:
            raise SourceError(f"{file_index.input_path}: no image is labeled yet. Proposals count once accepted.")
        return datasets["shapes"]
    if annotation_type == "class" and "class" in labeled_layers:
        return datasets["class"]
    dataset = datasets[labeled_layers[0]]
    if len(labeled_layers) > 1 and not annotation_type:
        message = "the image-level classes are ignored. Select them with --task classify or --kind class."
        issue = Issue(UNREAD_LABEL_ISSUE, str(file_index.input_path), None, message)
        return replace(dataset, issues=(*dataset.issues, issue))
    return dataset


def find_edit_directories(original: Dataset | None, file_index: FileIndex) -> list[Path]:
    """Return the directories whose edit stores affect a dataset, innermost first.

    A store in a parent directory may belong to a sibling dataset. It is included only if it has edits for this
    dataset's files or renames one of its classes.
    """
    directories = []
    class_names = set(original.classes if original else ())
    dataset_directories = [file_index.root, *_get_label_file_image_directories(original, file_index)]
    for directory in file_index.edit_directories:
        key_resolver = EditKeyResolver(directory)
        # The placeholder file name yields a prefix that ends with a slash, or is empty for the store's directory.
        key_prefixes = [key_resolver.get_file_key(path / "_").removesuffix("_") for path in dataset_directories]
        root_prefix = key_prefixes[0]
        is_parent = bool(root_prefix) and not root_prefix.startswith("../")
        with begin_read_transaction(directory) as store:
            classes = [entry for layer in LABEL_LAYERS for entry in store.get_classes(layer).items()]
            renames_class = any(key in class_names and key != definition.name for key, definition in classes)
            if not is_parent or renames_class or any(map(store.has_edits_under, key_prefixes)):
                directories.append(directory)
                class_names.update(definition.name for _, definition in classes)
    return directories


def get_label_layer(dataset: Dataset) -> LabelLayer:
    """Return the layer to which the labels of `dataset` belong."""
    return "class" if "class" in dataset.annotation_types else "shapes"


def select_label_layer(original: Dataset | None, layer: LabelLayer, file_index: FileIndex) -> Dataset:
    """Return `original` if its labels belong to `layer`, and otherwise its samples without labels."""
    if original and get_label_layer(original) == layer:
        if original.format == "results" and not file_index.is_file:
            root = file_index.root.absolute()
            return replace(original, samples=tuple(_relocate_image(sample, root) for sample in original.samples))
        return original
    samples = tuple(
        replace(sample, annotations=_NO_ANNOTATIONS, label_file=None, line_numbers=None, load_semantic_mask=None)
        for sample in (original.samples if original else ())
    )
    if layer == "class":
        return Dataset("folders", file_index.root, samples, classes=(), annotation_types=("class",))
    return Dataset("pictures", file_index.root, samples, classes=(), annotation_types=("box",))


def apply_layer_edits(
    dataset: Dataset, file_index: FileIndex, layer: LabelLayer, edit_directories: Sequence[Path]
) -> Dataset:
    """Apply the edits of one layer from several stores, in order.

    Args:
        dataset: The result of `select_label_layer` for `layer`.
        file_index: The files of the dataset.
        layer: The layer whose edits are applied.
        edit_directories: The directories of the stores. Later stores take precedence.

    Raises:
        SourceError: If a store is damaged.
    """
    for directory in edit_directories:
        key_resolver = EditKeyResolver(directory)
        try:
            with begin_read_transaction(directory) as store:
                edits = store.get_edits(layer)
                classes = store.get_classes(layer)
            # A results file that is passed explicitly is left unchanged, unless the edits were made on that file.
            if file_index.is_file and dataset.format.endswith("results"):
                results_key = key_resolver.get_file_key(file_index.input_path)
                if all(edit.label_file != results_key for edit in edits.values()):
                    continue
            if edits or classes:
                edited_samples, issues = _match_edits(dataset, file_index, key_resolver, edits)
                edited = _build_edited_dataset(dataset, file_index, edited_samples, classes, directory)
                dataset = replace(edited, issues=tuple(issues))
        except MALFORMED_DATA_ERRORS as error:
            raise SourceError(f"{directory / EDIT_STORE_FILENAME}: the edits are damaged ({error})") from error
    return dataset


def iterate_keyed_samples(
    dataset: Dataset, file_index: FileIndex, key_resolver: EditKeyResolver
) -> Iterator[tuple[str, Sample]]:
    """Yield every sample with its key, then an unlabeled sample for every image that `dataset` does not include."""
    sample_keys = set()
    for sample in dataset.samples:
        key = key_resolver.get_sample_key(sample)
        # Results of several models may describe one image.
        if key not in sample_keys or dataset.format != "results":
            sample_keys.add(key)
            yield key, sample
    default_split = "train" if "train" in dataset.splits else None
    root = file_index.root.absolute()
    mask_files = set(find_mask_files(file_index) if "semantic" in dataset.annotation_types else ())
    for name in file_index.images:
        key = key_resolver.get_file_key(f"{root}/{name}")
        if key not in sample_keys and name not in mask_files:
            yield key, Sample(name, _NO_ANNOTATIONS, root / name, file_index.infer_split(name) or default_split)


def get_image_file_size(sample: Sample) -> int | None:
    """Return the size of the sample's image or video file in bytes, or None if there is no such file."""
    return sample.path.stat().st_size if sample.path and os.path.isfile(sample.path) else None


def find_stale_edit_issues(edit: ImageEdit, sample: Sample, classes: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield an issue type and a message for every change to the original `sample` since `edit` was saved."""
    has_original_labels = get_label_state(sample) in ("labelled", "empty")
    if has_original_labels and edit.original_digest != compute_rows_digest(sample_to_rows(sample, classes)):
        yield "changed original", "the original labels have changed since the image was edited, and the edit is used"
    if edit.file_size != get_image_file_size(sample):
        yield "changed picture", "the image file has changed since it was labeled, so the labels may no longer match"


def _get_label_file_image_directories(dataset: Dataset | None, file_index: FileIndex) -> set[Path]:
    """Return the image directories of a dataset that was loaded from a single label file."""
    if dataset is None or not file_index.is_file:
        return set()
    return {sample.path.parent for sample in dataset.samples if sample.path}


def _relocate_image(sample: Sample, root: Path) -> Sample:
    """Prefer the image next to a results file. The stored path is stale after the directory is moved or copied."""
    if sample.clip or (sample.path is not None and sample.path.is_relative_to(root)):
        return sample
    relocated = replace(sample, path=(Path(sample.label_file or "").parent / sample.name).absolute())
    file_size = get_image_file_size(relocated)
    return relocated if file_size and get_image_file_size(sample) in (None, file_size) else sample


def _match_edits(
    dataset: Dataset, file_index: FileIndex, key_resolver: EditKeyResolver, edits: Mapping[str, ImageEdit]
) -> tuple[list[_EditedSample], list[Issue]]:
    """Return the finished samples with their edits, and the issues that remain or arise after editing."""
    # An image-level class is required, whereas an image may contain no objects.
    finished_states = ("labelled", "empty") if get_label_layer(dataset) == "shapes" else ("labelled",)
    issues = [issue for issue in dataset.issues if issue.issue_type not in _STATE_ISSUE_TYPES]
    edited_samples = []
    state_counts: Counter[LabelState] = Counter()
    unmatched_edits = dict(edits)
    replaced_label_files = set()
    used_label_files = set()
    for key, sample in iterate_keyed_samples(dataset, file_index, key_resolver):
        unmatched_edits.pop(key, None)
        edit = edits.get(key)
        if edit and key_resolver.is_for_other_label_file(edit, sample):
            message = f"the edit applies to the labels in {edit.label_file}, not to these"
            issues.append(Issue(_UNREAD_EDIT_ISSUE, key, None, message))
            edit = None
        if edit:
            replaced_label_files.add(sample.label_file)
        else:
            used_label_files.add(sample.label_file)
        state = edit.state if edit and edit.state else get_label_state(sample)
        state_counts[state] += 1
        if state not in finished_states:
            continue
        edited_samples.append((sample, edit))
        if edit:
            for issue_type, message in find_stale_edit_issues(edit, sample, dataset.classes):
                issues.append(Issue(issue_type, key, None, message))

    if dataset.format in _PER_IMAGE_FILE_FORMATS and any(issue.is_fatal for issue in issues):
        obsolete_files = {Path(file) for file in replaced_label_files - used_label_files if file}
        issues = [issue for issue in issues if not (issue.is_fatal and Path(issue.file) in obsolete_files)]
    for state, (issue_type, description) in _EXCLUDED_STATES.items():
        if count := state_counts[state]:
            message = f"{count:,} {'image' if count == 1 else 'images'} {description}: excluded"
            issues.append(Issue(issue_type, str(file_index.input_path), None, message))
    issues += _report_unmatched_edits(dataset, file_index, key_resolver.directory, unmatched_edits)
    return edited_samples, issues


def _report_unmatched_edits(
    dataset: Dataset, file_index: FileIndex, store_directory: Path, edits: Mapping[str, ImageEdit]
) -> Iterator[Issue]:
    image_directories = _get_label_file_image_directories(dataset, file_index)
    for key in sorted(edits):
        if edits[key].state not in ("labelled", "empty"):
            continue
        image_path = store_directory / _KEY_FRAGMENT_PATTERN.sub("", key)
        if not os.path.exists(image_path):
            message = f"{key} was labeled but no longer exists. Its labels apply again if the name is restored."
            yield Issue(ORPHAN_LABEL_ISSUE, str(store_directory / EDIT_STORE_FILENAME), None, message)
        elif edits[key].label_file is None and Path(os.path.normpath(image_path)).parent in image_directories:
            message = (
                f"the image is labeled, but {file_index.input_path.name} does not list it. "
                "Pass the dataset directory to include it."
            )
            yield Issue(_UNREAD_EDIT_ISSUE, key, None, message)


def _build_edited_dataset(
    original: Dataset,
    file_index: FileIndex,
    edited_samples: list[_EditedSample],
    classes: Mapping[str, ClassDefinition],
    store_directory: Path,
) -> Dataset:
    """Replace the labels of the edited samples, and apply the class definitions to all samples."""

    def get_class_name(key: str) -> str:
        return classes[key].name if key in classes else key

    edited_rows = [row for _, edit in edited_samples if edit for row in edit.rows]
    listed_keys = [key for key, definition in classes.items() if definition.listed]
    class_keys = [*original.classes, *listed_keys, *(row["name"] for row in edited_rows)]
    class_names = tuple(dict.fromkeys(map(get_class_name, class_keys)))

    keys_with_keypoints = {row["name"] for row in edited_rows if "points" in row}
    skeletons = {get_class_name(key): skeleton for key, skeleton in original.skeletons.items()}
    for key, definition in classes.items():
        if definition.skeleton and key in keys_with_keypoints:
            skeletons[definition.name] = definition.skeleton
    has_class_changes = skeletons != original.skeletons or any(get_class_name(key) != key for key in original.classes)

    builder = DatasetBuilder(file_index)
    for class_name, skeleton in skeletons.items():
        builder.set_skeleton(class_name, skeleton)
    is_semantic = "semantic" in original.annotation_types
    store_file = str(store_directory / EDIT_STORE_FILENAME)
    for sample, edit in edited_samples:
        if edit:
            rows = [row | {"name": get_class_name(row["name"])} for row in edit.rows]
            load_semantic_mask = partial(rows_to_semantic_mask, rows, edit.width, edit.height, class_names)
            sample = replace(
                sample,
                annotations=rows_to_found([] if is_semantic else rows, edit.width, edit.height, skeletons),
                load_semantic_mask=load_semantic_mask if is_semantic else None,
                label_file=sample.label_file or store_file,
                line_numbers=None,
            )
        elif has_class_changes:
            sample = replace(sample, annotations=_rename_classes(sample.annotations, get_class_name, skeletons))
        builder.add_sample(sample)

    class_ids = {get_class_name(key): class_id for key, class_id in original.class_ids.items()}
    if class_ids:
        new_names = [name for name in class_names if name not in class_ids]
        class_ids |= {name: class_id for class_id, name in enumerate(new_names, start=max(class_ids.values()) + 1)}
    # These types cannot be inferred from the annotation columns. Others are inferred again, since edits add shapes.
    has_fixed_types = not {"class", "semantic", "track"}.isdisjoint(original.annotation_types)
    return builder.build(original.format, class_names, class_ids, original.annotation_types if has_fixed_types else ())


def _rename_classes(
    annotations: Found, get_class_name: Callable[[str], str], skeletons: Mapping[str, Skeleton]
) -> Found:
    if not skeletons:
        return annotations.replace(names=list(map(get_class_name, annotations.names.tolist())))
    # The keypoint columns are rebuilt, because a new skeleton may be longer.
    rows = [row | {"name": get_class_name(row["name"])} for row in found_to_rows(annotations)]
    return rows_to_found(rows, annotations.width, annotations.height, skeletons)
