"""Semantic segmentation masks: one index or color image per image, matched by name.

A mask value is a class index, or `_COLOR_OFFSET + 0xRRGGBB` for a color.
"""

import re
from collections import defaultdict
from collections.abc import Container
from functools import partial
from pathlib import Path
from typing import override

import numpy as np
from PIL import Image

from lookonce.datasets.annotations import annotations_to_found
from lookonce.datasets.builder import DatasetBuilder
from lookonce.datasets.dataset import ORPHAN_LABEL_ISSUE, Dataset, Sample, parse_split_name
from lookonce.datasets.file_index import FileIndex, get_parent, get_stem, get_suffix
from lookonce.datasets.formats.base import DatasetFormat, DatasetSource, LabelFileType
from lookonce.datasets.formats.class_names import load_class_names
from lookonce.datasets.formats.voc import read_image_sets
from lookonce.datasets.output_files import (
    copy_images_by_split,
    ensure_parent_directory,
    require_image_sizes,
    write_class_names,
)
from lookonce.datasets.parsers import LabelError, read_text
from lookonce.datasets.polygons import rasterize_polygons
from lookonce.errors import SourceError, UsageError
from lookonce.geometry.arrays import Array
from lookonce.media.images import apply_exif_orientation, get_exif_orientation, validate_image_size
from lookonce.structures.found import Found
from lookonce.structures.limits import check_mask_size

#: The index of pixels that belong to no class.
VOID_VALUE = 255
#: Matches the lowercase name of a directory that contains images, not masks.
IMAGE_DIRECTORY_PATTERN = re.compile(r"^(images?|imgs?|jpegimages|img_dir|leftimg8bit)$")

_MASK_DIRECTORY_PATTERN = re.compile(
    r"(^|[_ -])(masks?|labels?|gt|segs?|ann|annotations?)$|annot$"
    r"|^segmentation(class)?$|^(ann_dir|gtfine|ground_?truths?)$"
)
_MASK_STEM_SUFFIX_PATTERN = re.compile(
    r"[_.-](mask|label|labels|gt|seg|l|segmentation|gtFine_labelIds)$", re.IGNORECASE
)
#: VOC and Cityscapes include other encodings of the same labels.
_ALTERNATIVE_MASK_PATTERN = re.compile(
    r"segmentationobject/|_gtFine_(color|instanceIds|labelTrainIds)\.", re.IGNORECASE
)
_LOSSLESS_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif")
_COLOR_TABLE_FILES = ("class_dict.csv", "labelmap.txt", "label_colors.txt")
_RGB_PATTERN = re.compile(r"(?<![\w.])(\d{1,3})[,; \t]+(\d{1,3})[,; \t]+(\d{1,3})\b")
_ROBOFLOW_CLASS_PATTERN = re.compile(r"^(\d+) *[,;](.+)", re.MULTILINE)
_COLOR_OFFSET = 1 << 24
_MAX_DISTINCT_VALUES = 1000


class SemanticMasksFormat(DatasetFormat):
    """Masks in a directory such as `masks`, or with a name such as `NAME_mask.png`."""

    name = "masks"
    title = "semantic masks"
    file_type = LabelFileType.IMAGE
    is_writable = True
    supports_semantic_masks = True

    @override
    def detect(self, source: DatasetSource) -> list[str]:
        file_index = source.file_index
        if mask_files := find_mask_files(file_index):
            return mask_files
        if source.expects_semantic_masks and file_index.images == file_index.find_files(".png"):
            return file_index.images
        return []

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        mask_files = set(label_files)
        images_by_stem = defaultdict(list)
        for name in source.file_index.images:
            if name not in mask_files and not _ALTERNATIVE_MASK_PATTERN.search(name):
                images_by_stem[_get_image_stem(name)].append(name)
        split_by_stem = read_image_sets(builder, "segmentation")
        size_by_mask, mask_values = _scan_masks(builder, label_files)

        if any(value >= _COLOR_OFFSET for value in mask_values):
            name_by_value = _name_colors(builder, label_files[0], mask_values)
        else:
            name_by_value = _name_indices(builder, label_files[0], mask_values)
        classes = list(dict.fromkeys(name_by_value.values()))
        class_index_by_value = {value: classes.index(name) for value, name in name_by_value.items()}

        for mask_file, (width, height) in size_by_mask.items():
            image = _match_image(mask_file, images_by_stem)
            if images_by_stem and image is None:
                builder.add_issue(ORPHAN_LABEL_ISSUE, mask_file, "no image has this name")
                continue
            name = image or mask_file
            sample = builder.create_sample(
                mask_file,
                name,
                source.file_index.get_absolute_path(image) if image else None,
                annotations_to_found([], width, height, {}),
                split=split_by_stem.get(get_stem(name)),
                load_semantic_mask=partial(
                    _load_class_indices, source.file_index.root / mask_file, class_index_by_value
                ),
            )
            builder.add_sample(sample)
        builder.report_unlabeled_images(exclude=mask_files)
        class_ids = {name: value for value, name in name_by_value.items() if value < _COLOR_OFFSET}
        return builder.build("masks", classes, class_ids, ("semantic",))

    @override
    def write(self, dataset: Dataset, output_directory: Path) -> list[Sample]:
        """Write index masks. For instances, 0 is the background and smaller objects cover larger ones."""
        require_image_sizes(dataset, self.name)
        if "semantic" in dataset.annotation_types:
            classes = list(dataset.classes)
            values = [dataset.class_ids.get(name, index) for index, name in enumerate(classes)]
        elif "mask" in dataset.annotation_types:
            classes = ["background", *dataset.classes]
            values = list(range(len(classes)))
        else:
            raise UsageError(f"The format {self.name!r} requires masks or polygons, and the dataset has none.")
        if len(classes) > VOID_VALUE or max(values, default=0) > VOID_VALUE:
            raise UsageError(
                f"An index mask supports {VOID_VALUE} classes with values up to {VOID_VALUE}, "
                f"got {len(classes)} with values up to {max(values)}."
            )

        # The class index -1 selects the last entry.
        value_by_class_index = np.array([*values, VOID_VALUE], np.uint8)
        for sample in dataset.samples:
            if sample.load_semantic_mask:
                class_indices = sample.load_semantic_mask()
            else:
                class_indices = _rasterize_instances(sample.annotations, classes)
            path = output_directory / "masks" / (sample.split or "") / f"{get_stem(sample.name)}.png"
            Image.fromarray(value_by_class_index[class_indices]).save(ensure_parent_directory(path))
        if classes != list(map(str, values)):
            name_by_value = dict(zip(values, classes, strict=True))
            names = [name_by_value.get(value, str(value)) for value in range(max(values) + 1)]
            write_class_names(output_directory / "classes.txt", names)
        copy_images_by_split(dataset.samples, output_directory / "images")
        return list(dataset.samples)


def find_mask_files(file_index: FileIndex) -> list[str]:
    """Return the image files that are semantic masks according to their names and directories."""
    files = [name for name in file_index.images if not _ALTERNATIVE_MASK_PATTERN.search(name)]
    mask_files = [name for name in files if _has_mask_name(name)]
    image_stems = {_get_image_stem(name) for name in set(files) - set(mask_files)}
    if not image_stems:
        # Predictions have no images. Directories that differ only in their mask-like names, such as "with_mask" and
        # "without_mask", are classes instead.
        layout_count = len({_get_distinguishing_directories(name) for name in mask_files})
        return mask_files if layout_count >= len(set(map(get_parent, mask_files))) else []
    # A class can be named "mask" too, but its images do not share their names with those of other classes.
    match_count = sum(_get_matching_stem(name, image_stems) in image_stems for name in mask_files)
    return mask_files if match_count > len(mask_files) / 2 else []


def _has_mask_name(name: str) -> bool:
    if get_suffix(name) not in _LOSSLESS_SUFFIXES:
        return False
    if _MASK_STEM_SUFFIX_PATTERN.search(get_stem(name)):
        return True
    return any(_MASK_DIRECTORY_PATTERN.search(directory) for directory in name.lower().split("/")[:-1])


def _get_image_stem(name: str) -> str:
    """Return the stem without the suffix that Cityscapes gives its images."""
    return get_stem(name).removesuffix("_leftImg8bit")


def _get_matching_stem(mask_file: str, image_stems: Container[str]) -> str:
    stem = get_stem(mask_file)
    return stem if stem in image_stems else _MASK_STEM_SUFFIX_PATTERN.sub("", stem)


def _get_distinguishing_directories(name: str) -> tuple[str, ...]:
    """Return the parent directories with normalized split names, except those that only mean images or masks."""
    directories = []
    for directory in name.lower().split("/")[:-1]:
        if split := parse_split_name(directory):
            directories.append(split)
        elif not (_MASK_DIRECTORY_PATTERN.search(directory) or IMAGE_DIRECTORY_PATTERN.search(directory)):
            directories.append(directory)
    return tuple(directories)


def _match_image(mask_file: str, images_by_stem: dict[str, list[str]]) -> str | None:
    """Return the image with the stem of `mask_file` whose directories differ least from those of the mask."""
    mask_directories = set(_get_distinguishing_directories(mask_file))
    candidates = images_by_stem.get(_get_matching_stem(mask_file, images_by_stem), [])
    return min(
        candidates, key=lambda name: len(mask_directories ^ set(_get_distinguishing_directories(name))), default=None
    )


def _scan_masks(builder: DatasetBuilder, mask_files: list[str]) -> tuple[dict[str, tuple[int, int]], set[int]]:
    """Return the width and height of every readable mask, and the values that occur in any of them."""
    size_by_mask = {}
    mask_values: set[int] = set()
    for mask_file in mask_files:
        with builder.collect_errors(mask_file):
            mask = _read_mask_values(builder.file_index.root / mask_file)
            # Every value occurs in the first column or at the start of a run, and there are far fewer runs than pixels.
            run_values = np.unique(mask[:, 1:][mask[:, 1:] != mask[:, :-1]])
            if len(run_values) > _MAX_DISTINCT_VALUES:
                raise LabelError(
                    f"the mask has over {_MAX_DISTINCT_VALUES:,} colors. "
                    "Save masks without interpolation or JPEG compression."
                )
            mask_values.update(run_values.tolist(), mask[:, 0].tolist())
            size_by_mask[mask_file] = (mask.shape[1], mask.shape[0])
    return size_by_mask, mask_values


def _name_colors(builder: DatasetBuilder, mask_file: str, mask_values: set[int]) -> dict[int, str]:
    """Return the class name of every value that is not void. A color without a name is named like "#804080"."""
    name_by_value = {}
    if table_path := next(builder.file_index.find_sidecar_files(mask_file, *_COLOR_TABLE_FILES), None):
        with builder.collect_errors(str(table_path)):
            for line in read_text(table_path).splitlines():
                if not line.startswith("#") and (match := _RGB_PATTERN.search(line)):
                    red, green, blue = map(int, match.groups())
                    name = line.replace(match[0], "").strip(':,; \t"')
                    name_by_value[_COLOR_OFFSET + (red << 16 | green << 8 | blue)] = name
    for value in sorted(mask_values):
        # A color mask that contains only grays was read as indices.
        color_value = value if value >= _COLOR_OFFSET else _COLOR_OFFSET + value * 0x010101
        name_by_value[value] = name_by_value.setdefault(color_value, f"#{color_value - _COLOR_OFFSET:06x}")
    return {value: name for value, name in name_by_value.items() if name.lower() != "void"}


def _name_indices(builder: DatasetBuilder, mask_file: str, mask_values: set[int]) -> dict[int, str]:
    """Return the class name of every value that is not void. An index without a name is named by its number."""
    names = load_class_names(builder, mask_file)
    for table_path in builder.file_index.find_sidecar_files(mask_file, "_classes.csv"):
        with builder.collect_errors(str(table_path)):
            names = {int(value): name.strip() for value, name in _ROBOFLOW_CLASS_PATTERN.findall(read_text(table_path))}
    if not names and builder.ground_truth and builder.ground_truth.format == "masks":
        names = {value: name for name, value in builder.ground_truth.class_ids.items()}
    # Binary masks use 0 and 1, or 0 and 255. In the latter, 255 is the foreground and not void.
    if mask_values - {0} == {VOID_VALUE} and names.keys() <= {0, 1, VOID_VALUE}:
        foreground_name = names.get(VOID_VALUE) or names.get(1, str(VOID_VALUE))
        return {0: names.get(0, "0"), VOID_VALUE: foreground_name} | names
    if mask_values <= {0, 1} and names.keys() == {0, VOID_VALUE}:
        return {0: names[0], 1: names[VOID_VALUE]}
    default_names = {value: str(value) for value in mask_values - {VOID_VALUE}}
    return dict(sorted((default_names | names).items()))


def _read_mask_values(path: Path) -> Array:
    """Return the upright (H, W) int32 mask values. An RGB image that contains only grays is read as indices."""
    try:
        with Image.open(path) as image:
            check_mask_size(*image.size)
            values = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image).astype(np.int32)
            orientation = get_exif_orientation(image)
    except (SyntaxError, EOFError, Image.DecompressionBombError) as error:  # Pillow's errors for damaged files
        raise LabelError(f"the image is damaged ({error})") from None
    if values.ndim == 3:
        red, green, blue = values.transpose(2, 0, 1)
        is_gray = np.array_equal(red, green) and np.array_equal(red, blue)
        values = red.copy() if is_gray else _COLOR_OFFSET + (red << 16 | green << 8 | blue)
    return apply_exif_orientation(values, orientation)


def _load_class_indices(path: Path, class_index_by_value: dict[int, int]) -> Array:
    """Return the (H, W) int32 class indices of a mask file, with -1 for values that belong to no class."""
    try:
        values = _read_mask_values(path)
    except (OSError, ValueError) as error:
        raise SourceError(f"{path}: {error}") from error
    known_values = np.array(sorted(class_index_by_value) or [-1])
    class_indices = np.array([class_index_by_value.get(value, -1) for value in known_values.tolist()], np.int32)
    positions = np.minimum(np.searchsorted(known_values, values), len(known_values) - 1)
    return np.where(known_values[positions] == values, class_indices[positions], -1)


def _rasterize_instances(annotations: Found, classes: list[str]) -> Array:
    """Return (H, W) int32 indices into `classes`, whose first entry is the background."""
    validate_image_size(annotations.width, annotations.height)
    class_indices = np.zeros((annotations.height, annotations.width), np.int32)
    instances = [(row.mask, row.name) for row in rasterize_polygons(annotations) if row.mask]
    for mask, class_name in sorted(instances, key=lambda instance: -instance[0].area):
        class_indices[mask.window][mask.crop] = classes.index(class_name, 1)
    return class_indices
