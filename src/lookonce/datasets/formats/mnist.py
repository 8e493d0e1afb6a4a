"""MNIST and similar datasets, which store small grayscale images and their classes in IDX or CSV files."""

import math
import zlib
from pathlib import Path
from typing import override

import numpy as np

from lookonce.datasets.annotations import ObjectAnnotation, annotations_to_found
from lookonce.datasets.builder import DatasetBuilder
from lookonce.datasets.dataset import Dataset, Sample, parse_split_name
from lookonce.datasets.file_index import get_file_name
from lookonce.datasets.formats.base import DatasetFormat, DatasetSource, LabelFileType
from lookonce.datasets.parsers import (
    LabelError,
    is_header_row,
    is_number,
    iterate_csv_rows,
    open_maybe_gzipped,
    parse_float,
)
from lookonce.geometry.arrays import Array

_LABEL_COLUMN_NAMES = ("label", "class", "target", "digit", "y")
#: A narrower CSV file is not a table of pixels.
_MIN_CSV_COLUMN_COUNT = 61
#: The first three bytes of an IDX file of uint8 values. The fourth is the number of dimensions.
_IDX_UINT8_MAGIC = b"\0\0\x08"
_READ_CHUNK_BYTES = 1 << 20
#: Without a header, a column is a corner pixel if it has this fraction of zeros or reaches this value.
_MAX_LABEL_ZERO_FRACTION = 0.75
_MAX_LABEL_VALUE = 100


class MnistFormat(DatasetFormat):
    """A pair of IDX files or one CSV file per split, optionally gzipped."""

    name = "mnist"
    title = "MNIST"
    file_type = LabelFileType.TABLE

    @override
    def detect(self, source: DatasetSource) -> list[str]:
        idx_files = [file for file in source.file_index.files if "idx3" in get_file_name(file).lower()]
        if idx_files:
            # torchvision keeps an archive next to the extracted file.
            return [file for file in idx_files if not (file.endswith(".gz") and file.removesuffix(".gz") in idx_files)]
        return [
            file
            for file, rows in source.csv_previews.items()
            if rows and len(rows[-1]) >= _MIN_CSV_COLUMN_COUNT and is_number(rows[-1][0].strip())
        ]

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        class_ids: set[int] = set()
        for file in label_files:
            path = source.file_index.root / file
            with builder.collect_errors(file):
                images, labels = _read_idx_pair(path) if "idx" in path.name.lower() else _read_csv(path)
                _add_samples(builder, file, images, labels.tolist())
                class_ids.update(labels.tolist())
        class_id_by_name = {str(class_id): class_id for class_id in sorted(class_ids)}
        return builder.build("mnist", class_id_by_name.keys(), class_id_by_name, ("class",))


def _add_samples(builder: DatasetBuilder, file: str, images: Array, labels: list[int]) -> None:
    """Add one sample per (H, W) image. `Found` is immutable, so the samples of a class share one instance."""
    height, width = images.shape[1:3]
    annotations_by_label = {
        label: annotations_to_found([ObjectAnnotation(str(label), (0, 0, width, height))], width, height, {})
        for label in set(labels)
    }
    base_name = get_file_name(file).partition(".")[0]
    label_file = str(builder.file_index.root / file)
    split = parse_split_name(base_name) or builder.file_index.infer_split(file)
    for index, label in enumerate(labels):
        name = f"{base_name}/{index:05d}.png"
        builder.add_sample(
            Sample(name, annotations_by_label[label], split=split, label_file=label_file, embedded_image=images[index])
        )


def _read_idx_pair(images_path: Path) -> tuple[Array, Array]:
    """Return the (N, H, W) images in `images_path`, and the (N,) labels in the corresponding label file."""
    labels_name = images_path.name.replace("images", "labels").replace("idx3", "idx1").replace("IMAGES", "LABELS")
    labels_path = images_path.with_name(labels_name)
    if labels_path == images_path or not labels_path.is_file():
        raise LabelError(f"the label file {labels_name} is not in the same directory")
    images = _read_idx(images_path)
    labels = _read_idx(labels_path)
    if images.ndim != 3 or labels.shape != (len(images),):
        raise LabelError(f"the images have the shape {images.shape}, but {labels_name} has the shape {labels.shape}")
    if "emnist" in images_path.name.lower():
        images = images.swapaxes(1, 2)  # EMNIST stores transposed images
    return images, labels


def _read_idx(path: Path) -> Array:
    try:
        with open_maybe_gzipped(path, "rb") as file:
            header = file.read(4)
            if len(header) < 4 or not header.startswith(_IDX_UINT8_MAGIC):
                raise LabelError(f"{path.name} is not an IDX file of uint8 values")
            shape = np.frombuffer(file.read(4 * header[3]), ">u4").tolist()
            expected_size = math.prod(shape)
            # Chunks bound the memory use, whatever the header declares and the archive decompresses to.
            content = bytearray()
            while len(content) <= expected_size and (chunk := file.read(_READ_CHUNK_BYTES)):
                content += chunk
    except EOFError, zlib.error:
        raise LabelError(f"{path.name} is damaged or truncated") from None
    if len(content) != expected_size or not content:
        actual_size = "more" if len(content) > expected_size else f"{len(content):,}"
        raise LabelError(f"{path.name} declares {expected_size:,} values, but contains {actual_size}")
    return np.frombuffer(content, np.uint8).reshape(shape)


def _read_csv(path: Path) -> tuple[Array, Array]:
    """Return (N, S, S) images and (N,) labels. A row is a square image, with the label first or last."""
    header: list[str] = []
    rows: list[Array] = []
    for line, cells in iterate_csv_rows(path):
        while not cells[-1].strip():
            cells.pop()
        if not rows and _is_csv_header(cells):
            header = [cell.strip().lower() for cell in cells]
            continue
        if rows and len(cells) != len(rows[0]):
            raise LabelError(f"the row has {len(cells)} values, but the preceding rows have {len(rows[0])}", line)
        rows.append(_parse_uint8_row(cells, line))
    table = np.array(rows)
    pixel_count = table.shape[1] - 1
    image_size = math.isqrt(pixel_count)
    if image_size**2 != pixel_count:
        raise LabelError(f"a row must be a label and a square number of pixels, got {table.shape[1]} values")
    label_column = _find_label_column(table, header)
    return np.delete(table, label_column, axis=1).reshape(-1, image_size, image_size), table[:, label_column]


def _is_csv_header(cells: list[str]) -> bool:
    """The pixel columns of a header may have numeric names."""
    return is_header_row(cells) or cells[0].lower() in _LABEL_COLUMN_NAMES or cells[-1].lower() in _LABEL_COLUMN_NAMES


def _parse_uint8_row(cells: list[str], line: int) -> Array:
    try:
        values = np.array(cells, float)
    except ValueError:
        values = np.array([parse_float(cell.strip(), "a value", line) for cell in cells])
    is_valid = (values >= 0) & (values <= 255) & (values == values.round())
    if not is_valid.all():
        raise LabelError(f"pixels and labels must be integers from 0 to 255, got {values[~is_valid][0]:g}", line)
    return values.astype(np.uint8)


def _find_label_column(table: Array, header: list[str]) -> int:
    if len(header) == table.shape[1]:
        for name in _LABEL_COLUMN_NAMES:
            if name in header:
                return header.index(name)
    candidates = [
        column
        for column in (0, -1)
        if np.mean(table[:, column] == 0) < _MAX_LABEL_ZERO_FRACTION and table[:, column].max() < _MAX_LABEL_VALUE
    ]
    if len(candidates) != 1:
        raise LabelError('the label could be the first or the last column. Add a header row that names it "label".')
    return candidates[0]
