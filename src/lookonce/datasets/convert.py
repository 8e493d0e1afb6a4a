"""Converting a dataset to another format. The output is published only when it is complete."""

import shutil
from dataclasses import replace
from pathlib import Path

from lookonce.datasets.conversion_report import count_conversion_losses
from lookonce.datasets.dataset import Dataset, Sample
from lookonce.datasets.file_index import get_stem
from lookonce.datasets.formats.base import DatasetFormat
from lookonce.datasets.formats.coco import CocoFormat, write_coco_file
from lookonce.datasets.formats.registry import WRITABLE_FORMATS
from lookonce.datasets.loader import load_dataset
from lookonce.datasets.output_files import flatten_sample_names
from lookonce.errors import SourceError, UsageError, make_unknown_name_error
from lookonce.system.filesystem import get_file_id, make_temp_path, replace_file, translate_disk_full_error


def check_conversion(dataset: Dataset, format_name: str, output_path: Path) -> None:
    """Check the arguments of `convert_dataset` without writing anything.

    Raises:
        UsageError: If the format is unknown or cannot store semantic masks, the dataset is empty, or writing to
            `output_path` would overwrite the dataset or mix with existing files.
    """
    if format_name not in WRITABLE_FORMATS:
        raise make_unknown_name_error("output format", format_name, WRITABLE_FORMATS)
    if "semantic" in dataset.annotation_types and not WRITABLE_FORMATS[format_name].supports_semantic_masks:
        raise UsageError(f"The format {format_name!r} cannot store semantic masks. Use --to masks.")
    if not dataset.samples:
        raise UsageError(f"{dataset.root} has no labeled images to write.")
    if _is_json_path(output_path):
        _check_output_file(dataset, format_name, output_path)
    elif output_path.exists() and (not output_path.is_dir() or any(output_path.iterdir())):
        raise UsageError(f"{output_path} already exists. Pass a new or empty directory, so that no files are mixed.")


def convert_dataset(dataset: Dataset, format_name: str, output_path: Path) -> dict[str, int]:
    """Write `dataset` in another format, then read it back to determine what the format could not store.

    Args:
        dataset: The dataset to write.
        format_name: A key of `WRITABLE_FORMATS`.
        output_path: A new or empty directory for the labels and copies of the images. For COCO it may instead be a
            ".json" file, which is written without images.

    Returns:
        A count for every description of lost or changed information. It is empty for a lossless conversion.

    Raises:
        UsageError: If `check_conversion` fails, or the format cannot represent the labels.
        DiskFullError: If the disk is full. No partial output remains.
    """
    check_conversion(dataset, format_name, output_path)
    dataset_format = WRITABLE_FORMATS[format_name]
    with translate_disk_full_error(output_path):
        temp_directory = make_temp_path(output_path)
        temp_directory.mkdir()
        try:
            if _is_json_path(output_path):
                temp_path = temp_directory / "labels.json"
                written_samples = write_coco_file(dataset, temp_path)
            else:
                temp_path = temp_directory
                renamed = flatten_sample_names(
                    dataset, unique_across_splits=dataset_format.requires_globally_unique_stems
                )
                written_samples = dataset_format.write(renamed, temp_path)
            losses = _verify_output(dataset, dataset_format, written_samples, temp_path)
            _publish_output(temp_path, output_path)
        finally:
            shutil.rmtree(temp_directory, ignore_errors=True)
    return losses


def _is_json_path(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _check_output_file(dataset: Dataset, format_name: str, output_path: Path) -> None:
    if format_name != CocoFormat.name:
        raise UsageError(f"Only COCO can be written as one .json file. For {format_name!r}, pass a directory.")
    if output_path.is_dir():
        raise UsageError(f"{output_path} is a directory, but a .json output must be a file.")
    if output_path.exists():
        label_files = {sample.label_file for sample in dataset.samples if sample.label_file}
        if get_file_id(output_path) in map(get_file_id, label_files):
            raise UsageError(f"{output_path} is a label file of the input dataset. Choose another output path.")


def _verify_output(
    dataset: Dataset, dataset_format: DatasetFormat, written_samples: list[Sample], path: Path
) -> dict[str, int]:
    """Load the output at `path` and count its differences from `dataset`."""
    # Normalized coordinates need the image sizes, and the images may be missing, so the sizes are passed separately.
    size_samples = tuple(replace(sample, name=f"{get_stem(sample.name)}.jpg") for sample in written_samples)
    image_sizes = replace(dataset, format="", annotation_types=(), samples=size_samples)
    annotation_type = "semantic" if dataset_format.supports_semantic_masks else None
    try:
        reloaded = load_dataset(path, annotation_type=annotation_type, ground_truth=image_sizes).require_valid_labels()
    except SourceError as error:
        if "class" not in dataset.annotation_types and any(len(sample.annotations) for sample in dataset.samples):
            raise UsageError(
                f"The format {dataset_format.name!r} cannot represent these labels, so nothing was written: {error}"
            ) from error
        # No format can be detected from a single class directory, or from no annotations.
        return {}
    return count_conversion_losses(dataset, written_samples, reloaded, match_by_index=path.is_file())


def _publish_output(temp_path: Path, output_path: Path) -> None:
    if not output_path.is_dir():
        replace_file(temp_path, output_path)
        return
    # The existing, empty directory is kept, because it may be the user's working directory.
    for path in list(temp_path.iterdir()):
        path.rename(output_path / path.name)
