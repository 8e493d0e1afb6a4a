"""Image datasets for the tasks that need no labels."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike

from lookonce.datasets.dataset import Dataset, Sample
from lookonce.datasets.file_index import FileIndex
from lookonce.datasets.loader import load_dataset
from lookonce.errors import SourceError, UsageError
from lookonce.evaluation.names import join_names
from lookonce.models.trained.metadata import CHECKPOINT_FILENAME, SAMPLES_DIRECTORY, SAMPLES_FILENAME
from lookonce.structures.found import Found
from lookonce.system.filesystem import expand_user_path

#: A segmentation dataset has up to this many image files per sample: the image and two masks.
_MAX_FILES_PER_SAMPLE = 3

logger = logging.getLogger("lookonce")


def load_image_dataset(source: str | PathLike[str]) -> Dataset:
    """Load a dataset or a plain image directory, without the sample grids of any training run inside it.

    The labels are loaded too if they cover most of the images.

    Raises:
        SourceError: `source` is unreadable or contains no images.
    """
    path = expand_user_path(source)
    if not path.is_dir():
        return load_dataset(path)
    file_index = FileIndex(path)
    output_prefixes = _find_training_output_prefixes(file_index)
    image_names = [name for name in file_index.images if not name.startswith(output_prefixes)]
    try:
        dataset = load_dataset(path)
    except SourceError:
        if not image_names:
            raise SourceError(f"{path}: this directory contains no images") from None
        return _build_unlabeled_dataset(file_index, image_names)

    samples = tuple(sample for sample in dataset.samples if not sample.name.startswith(output_prefixes))
    labeled_names = {sample.name for sample in samples}
    unlabeled_names = [name for name in image_names if name not in labeled_names]
    if dataset.format == "folders":
        if 2 * len(samples) <= len(image_names):
            return _build_unlabeled_dataset(file_index, image_names)
        if unlabeled_names:
            logger.warning(
                "These images are in no class directory, so they are excluded: %s", join_names(sorted(unlabeled_names))
            )
    elif _MAX_FILES_PER_SAMPLE * len(samples) < len(image_names):
        return _build_unlabeled_dataset(file_index, image_names)
    elif not {"class", "semantic"}.intersection(dataset.annotation_types):
        # Images that are next to the labeled ones but not labeled yet are equally useful.
        image_directories = set(map(_get_directory, labeled_names))
        sibling_names = [name for name in unlabeled_names if _get_directory(name) in image_directories]
        samples += _build_unlabeled_dataset(file_index, sibling_names).samples
    return replace(dataset, samples=samples)


def filter_images_by_class(
    dataset: Dataset, samples: Sequence[Sample], included_classes: set[str], ignored_classes: set[str]
) -> list[Sample]:
    """Select the labeled `samples` that contain one of `included_classes`, if any, and none of `ignored_classes`.

    If both sets are empty, all samples are returned, including unlabeled ones.

    Raises:
        UsageError: `dataset` has semantic masks.
    """
    if not included_classes and not ignored_classes:
        return list(samples)
    if "semantic" in dataset.annotation_types:
        raise UsageError("only and ignore cannot select entire images from a semantic segmentation dataset.")
    selected_samples = []
    for sample in samples:
        names = set(sample.annotations.names.tolist())
        is_labeled = bool(sample.label_file or names)
        is_included = not included_classes or not names.isdisjoint(included_classes)
        if is_labeled and is_included and names.isdisjoint(ignored_classes):
            selected_samples.append(sample)
    return selected_samples


def _find_training_output_prefixes(file_index: FileIndex) -> tuple[str, ...]:
    """Return the prefixes of the relative paths that training runs wrote."""
    prefixes = [
        name.removesuffix(CHECKPOINT_FILENAME) for name in file_index.files if name.endswith(f"/{CHECKPOINT_FILENAME}")
    ]
    if CHECKPOINT_FILENAME in file_index.files:  # the image directory itself was the output directory
        prefixes += [SAMPLES_FILENAME, f"{SAMPLES_DIRECTORY}/step-"]
    return tuple(prefixes)


def _get_directory(relative_path: str) -> str:
    return relative_path.rpartition("/")[0]


def _build_unlabeled_dataset(file_index: FileIndex, image_names: Iterable[str]) -> Dataset:
    no_annotations = Found(width=0, height=0, names=(), scores=(), boxes=())  # type: ignore[arg-type]
    samples = tuple(
        Sample(name, no_annotations, (file_index.root / name).absolute(), file_index.infer_split(name))
        for name in image_names
    )
    return Dataset("images", file_index.root, samples, classes=(), annotation_types=())
