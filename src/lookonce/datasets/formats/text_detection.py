"""Distinguishing the formats that are plain text rows: YOLO, MOT, DOTA, VisDrone and detections.

These files have no signature, so the first rows are classified and the most frequent format is selected.
"""

import re
from collections import Counter
from typing import NamedTuple

from lookonce.datasets.builder import IssueCollector
from lookonce.datasets.dataset import Dataset
from lookonce.datasets.file_index import FileIndex, get_stem
from lookonce.datasets.parsers import is_number, read_text_rows
from lookonce.structures.limits import MALFORMED_DATA_ERRORS

#: Class lists, split lists and documentation. They are label files only if an image has the same stem.
_AUXILIARY_FILE_PATTERN = re.compile(
    r"(^|/)(classes|labels|labelmap|label_colors|readme|licen[cs]e|notes|requirements|train|val|valid|test|trainval)"
    r"\.[^/]*$|(^|/)(imagesets|seqmaps)/",
    re.IGNORECASE,
)
_MAX_ROWS_PER_FILE = 20
_SUFFICIENT_ROW_COUNT = 200
_MAX_EMPTY_FILE_CHECKS = 20
#: A file of this size can contain only a byte-order mark and a line ending.
_MAX_EMPTY_FILE_BYTES = 4
#: A YOLO shape may extend past the image, but a larger coordinate is in pixels.
MAX_NORMALIZED_COORDINATE = 2.0
_MAX_VISDRONE_CLASS_ID = 11
_MAX_MOT_FIELD_COUNT = 10


class TextLabelFiles(NamedTuple):
    """The name of a text format, and its label files relative to the dataset root."""

    format_name: str
    files: list[str]


def detect_text_labels(
    file_index: FileIndex, ground_truth: Dataset | None, issue_collector: IssueCollector
) -> TextLabelFiles | None:
    """Find the ".txt" label files of a dataset and determine their format.

    Args:
        file_index: The files of the dataset.
        ground_truth: If the labels are predictions, their ground truth. It determines the format of empty files.
        issue_collector: Receives the read errors if no format is detected. Otherwise the format's reader reports them.

    Returns:
        The format and its files, or None if no file contains labels.
    """
    files = [
        file
        for file in file_index.find_files(".txt")
        if file_index.is_file or not _AUXILIARY_FILE_PATTERN.search(file) or file_index.find_image_by_stem(file)
    ]
    mot_files = [file for file in files if get_stem(file).lower() == "gt" and not file_index.find_image(file, "gt")]
    if mot_files:
        return TextLabelFiles("mot", mot_files)

    row_counts: Counter[str] = Counter()
    read_errors: dict[str, Exception] = {}
    for file in files:
        try:
            rows = read_text_rows(file_index.root / file, _MAX_ROWS_PER_FILE)
            row_counts.update(filter(None, (_classify_row(fields) for _, fields in rows)))
        except (*MALFORMED_DATA_ERRORS, OSError) as error:
            read_errors[file] = error
        if row_counts.total() > _SUFFICIENT_ROW_COUNT:
            break
    if row_counts:
        return TextLabelFiles(row_counts.most_common(1)[0][0], files)
    if files and ground_truth is not None and "track" in ground_truth.annotation_types:
        return TextLabelFiles("mot", files)
    if not read_errors and any(_is_empty_label_file(file_index, file) for file in files[:_MAX_EMPTY_FILE_CHECKS]):
        return TextLabelFiles("yolo", files)
    for file, read_error in read_errors.items():
        issue_collector.add_error(file, read_error)
    return None


def _is_empty_label_file(file_index: FileIndex, file: str) -> bool:
    is_empty = (file_index.root / file).stat().st_size <= _MAX_EMPTY_FILE_BYTES
    return is_empty and file_index.find_image_by_stem(file) is not None


def _classify_row(fields: list[str]) -> str | None:
    """Return the name of the format that one row most resembles, or None if it is not a label."""
    is_numeric = list(map(is_number, fields))
    # DOTA: eight corner coordinates and a class name.
    if len(fields) >= 9 and all(is_numeric[:8]) and not is_numeric[8]:
        return "dota"
    if len(fields) < 5 or not all(is_numeric[-4:]):
        return None
    values = [float(field) for field in fields if is_number(field)]

    # Detections: class, score, x1, y1, x2, y2. A six-column MOT row has an integer id instead of the score.
    if len(fields) > 5 and len(values) in (5, 6):
        score, x1, y1, x2, y2 = values[-5:]
        has_fractional_score = bool(score % 1)
        if 0 <= score <= 1 and y2 > MAX_NORMALIZED_COORDINATE and (has_fractional_score or y2 > y1):
            has_ordered_corners = x2 >= x1 and y2 >= y1
            return "detections" if has_ordered_corners or has_fractional_score else "mot"

    # YOLO: a class id and normalized coordinates.
    if len(fields) == 5 or max(map(abs, values[1:])) <= MAX_NORMALIZED_COORDINATE:
        return "yolo"
    # VisDrone: x, y, width, height, score, class id, truncation, occlusion.
    if len(fields) == 8 and 0 <= values[4] <= 1 and 0 <= values[5] <= _MAX_VISDRONE_CLASS_ID:
        return "visdrone"
    # MOT: a 1-based frame number and an integer id come first.
    if len(fields) <= _MAX_MOT_FIELD_COUNT and values[0] >= 1 and values[1].is_integer():
        return "mot"
    return "yolo"
