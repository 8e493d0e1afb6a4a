"""Image classification datasets with the layout `CLASS/IMAGE` or `SPLIT/CLASS/IMAGE`."""

from pathlib import Path
from typing import override

from lookonce.datasets.annotations import ObjectAnnotation, annotations_to_found
from lookonce.datasets.dataset import UNLABELED_IMAGE_ISSUE, Dataset, Sample, parse_split_name
from lookonce.datasets.file_index import get_parent
from lookonce.datasets.formats.base import DatasetFormat, DatasetSource, LabelFileType, NoLabelsError
from lookonce.datasets.formats.masks import IMAGE_DIRECTORY_PATTERN
from lookonce.datasets.output_files import copy_images, sanitize_file_name
from lookonce.errors import UsageError
from lookonce.media.sources import natural_sort_key

_SPLIT_DIRECTORY_NAMES = ("train", "val", "valid", "test")


class ClassDirectoriesFormat(DatasetFormat):
    """One directory per class. The images themselves are the label files."""

    name = "folders"
    title = "one directory per class"
    file_type = LabelFileType.NONE
    is_writable = True

    @override
    def detect(self, source: DatasetSource) -> list[str]:
        """Return all images if there are at least two classes.

        Raises:
            NoLabelsError: If a class would be named like an image directory, which indicates unrecognized masks.
        """
        images = source.file_index.images
        directories = set(map(get_parent, images))
        if len(directories) < 2:
            return []
        class_names = {class_name for class_name, _ in map(_parse_directory, directories) if class_name}
        if any(IMAGE_DIRECTORY_PATTERN.search(class_name.lower()) for class_name in class_names):
            raise NoLabelsError(
                f"{source.file_index.input_path}: no labels were found for the images. Masks should be PNG, TIFF or "
                "BMP files with the names of their images, in a directory such as `masks`."
            )
        return images if len(class_names) > 1 else []

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        class_names = set()
        for name in label_files:
            class_name, split = _parse_directory(get_parent(name))
            if class_name is None:
                builder.add_issue(UNLABELED_IMAGE_ISSUE, name, "the image is in no class directory, so it is excluded")
                continue
            class_names.add(class_name)
            image_path = source.file_index.get_absolute_path(name)
            width, height = builder.get_image_size(image_path)
            annotations = annotations_to_found([ObjectAnnotation(class_name, (0, 0, width, height))], width, height, {})
            builder.add_sample(Sample(name, annotations, Path(image_path), split))
        return builder.build("folders", sorted(class_names, key=natural_sort_key), annotation_types=("class",))

    @override
    def write(self, dataset: Dataset, output_directory: Path) -> list[Sample]:
        if "class" not in dataset.annotation_types:
            raise UsageError(
                f"The format {self.name!r} requires one class per image, "
                f"but the annotation types are: {', '.join(dataset.annotation_types)}."
            )
        for sample in dataset.samples:
            if (class_count := len(sample.annotations.counts())) != 1:
                raise UsageError(
                    f"The format {self.name!r} requires one class per image, but {sample.name} has {class_count}."
                )

        def get_output_path(sample: Sample) -> Path:
            class_directory = sanitize_file_name(sample.annotations[0].name)
            return output_directory / (sample.split or "") / class_directory / sample.name

        copy_images(dataset.samples, get_output_path)
        return list(dataset.samples)


def _parse_directory(directory: str) -> tuple[str | None, str | None]:
    """Return the class name and the split for the images in `directory`. The class is None if there is none."""
    parts = directory.split("/")
    for index, part in enumerate(parts[:-1]):
        if split := parse_split_name(part):
            return parts[index + 1], split
    if not directory or directory.lower() in _SPLIT_DIRECTORY_NAMES:
        return None, None
    return parts[0], None
