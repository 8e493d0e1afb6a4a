"""Class statistics of a dataset, and checks of its images, boxes and splits."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lookonce.datasets.dataset import (
    MISSING_IMAGE_ISSUE,
    UNLABELED_IMAGE_ISSUE,
    UNREAD_FIELD_ISSUE,
    UNREAD_SHAPE_ISSUE,
    UNREADABLE_IMAGE_ISSUE,
    WRONG_SIZE_ISSUE,
    Dataset,
    Issue,
    Sample,
)
from lookonce.datasets.similarity import ImageFingerprints, compute_image_fingerprints
from lookonce.errors import SourceError
from lookonce.geometry.arrays import Array
from lookonce.geometry.boxes import box_area

_NO_IMAGES_ISSUE = "no images"
_BOX_PAST_EDGE_ISSUE = "box past the edge"
_IMPOSSIBLE_BOX_ISSUE = "impossible box"
#: Issue types that are informational and do not prevent training.
MINOR_ISSUE_TYPES = frozenset(
    {UNLABELED_IMAGE_ISSUE, _BOX_PAST_EDGE_ISSUE, _NO_IMAGES_ISSUE, UNREAD_SHAPE_ISSUE, UNREAD_FIELD_ISSUE}
)

#: COCO's object sizes, and the areas in square pixels that separate them.
_SIZE_NAMES = ("small", "medium", "large")
_SIZE_BOUNDARIES = (32**2, 96**2)
#: Formats in which a box may be derived from keypoints, so that a single keypoint has an empty box.
_KEYPOINT_BOX_FORMATS = ("deeplabcut", "labelme", "cvat")
_EDGE_TOLERANCE_PIXELS = 1


@dataclass(frozen=True)
class DatasetReport:
    """The result of `validate_dataset`.

    Attributes:
        dataset: The validated dataset.
        class_statistics: For every class, the counts "labels", "images", "small", "medium" and "large". For semantic
            masks, "images" and "% of pixels".
        issues: The issues from loading and from validation, most severe first.
        issue_type_by_sample: The type of the first validation issue of every affected sample, by sample index.
    """

    dataset: Dataset
    class_statistics: dict[str, dict[str, float]]
    issues: list[Issue]
    issue_type_by_sample: dict[int, str]

    def to_json(self) -> dict[str, Any]:
        """Return the object that `data check --json` prints. Its keys are a public contract."""
        samples = self.dataset.samples
        return {
            "format": self.dataset.format,
            "kinds": self.dataset.annotation_types,
            "images": len(samples),
            "labels": sum(sample.label_count for sample in samples),
            "splits": dict(Counter(sample.split for sample in samples if sample.split)),
            "classes": self.class_statistics,
            "problems": [
                {"kind": issue.issue_type, "file": issue.file, "line": issue.line, "message": issue.message}
                for issue in self.issues
            ],
        }


def validate_dataset(dataset: Dataset, fingerprints: ImageFingerprints | None = None) -> DatasetReport:
    """Check for missing, unreadable and wrongly sized images, invalid boxes, and duplicates across splits.

    Args:
        dataset: The dataset to check. No file is modified.
        fingerprints: The fingerprints of `dataset.samples`. If None, all images are decoded to compute them.
    """
    fingerprints = fingerprints or compute_image_fingerprints(dataset.samples)
    issues = list(dataset.issues)
    has_images = any(size is not None for size in fingerprints.sizes)
    if dataset.samples and not has_images:
        message = "none of the images exists, so only the labels were checked"
        issues.append(Issue(_NO_IMAGES_ISSUE, str(dataset.root), None, message))

    indexed_issues = []
    for index, sample in enumerate(dataset.samples):
        if has_images and (image_issue := _check_image(sample, fingerprints.sizes[index])):
            indexed_issues.append((index, image_issue))
        indexed_issues += [(index, issue) for issue in _check_boxes(sample, dataset.format)]
    indexed_issues += _check_split_leakage(dataset, fingerprints)

    issue_type_by_sample: dict[int, str] = {}
    for index, issue in indexed_issues:
        issues.append(issue)
        issue_type_by_sample.setdefault(index, issue.issue_type)
    issues.sort(key=lambda issue: (issue.issue_type in MINOR_ISSUE_TYPES, not issue.is_fatal, issue.issue_type))
    count_statistics = _count_pixels if "semantic" in dataset.annotation_types else _count_annotations
    return DatasetReport(dataset, count_statistics(dataset), issues, issue_type_by_sample)


def _check_image(sample: Sample, actual_size: tuple[int, int] | SourceError | None) -> Issue | None:
    file = sample.label_file or sample.name
    if actual_size is None:
        line = sample.line_numbers[0] if sample.line_numbers else None
        return Issue(MISSING_IMAGE_ISSUE, file, line, f"{sample.name} does not exist")
    if isinstance(actual_size, SourceError):
        return Issue(UNREADABLE_IMAGE_ISSUE, str(sample.path), None, str(actual_size).removeprefix(f"{sample.path}: "))
    width = sample.annotations.width
    height = sample.annotations.height
    if not (width and height) or actual_size == (width, height):
        return None
    message = f"{sample.name} is {actual_size[0]}x{actual_size[1]}, but the labels declare {width}x{height}"
    if actual_size == (height, width):
        message += "; it may have been labeled without its EXIF orientation"
    return Issue(WRONG_SIZE_ISSUE, file, None, message)


def _check_boxes(sample: Sample, format_name: str) -> Iterator[Issue]:
    annotations = sample.annotations
    if not len(annotations):
        return
    x1, y1, x2, y2 = annotations.boxes.T
    width = annotations.width or math.inf
    height = annotations.height or math.inf
    is_empty = (x2 <= x1) | (y2 <= y1) | ((x2 - x1 <= 1) & (y2 - y1 <= 1))
    if format_name in _KEYPOINT_BOX_FORMATS and annotations.points is not None:
        is_empty[:] = False
    is_outside = (x2 <= 0) | (y2 <= 0) | (x1 >= width) | (y1 >= height)

    # Tracks are meant to leave the image, and oriented boxes to cross its edge.
    is_invalid = is_empty if sample.clip else is_empty | is_outside
    if not sample.clip and annotations.corners is None:
        margin = _EDGE_TOLERANCE_PIXELS
        is_invalid = is_invalid | (x1 < -margin) | (y1 < -margin) | (x2 > width + margin) | (y2 > height + margin)

    for index in np.flatnonzero(is_invalid):
        issue_type = _IMPOSSIBLE_BOX_ISSUE
        if x2[index] < x1[index] or y2[index] < y1[index]:
            defect = "has x2 < x1 or y2 < y1"
        elif is_empty[index]:
            defect = "has no size"
        elif is_outside[index]:
            defect = f"is outside the {width}x{height} image"
        else:
            issue_type = _BOX_PAST_EDGE_ISSUE
            defect = f"extends past the edge of the {width}x{height} image"
        coordinates = ", ".join(f"{value:g}" for value in annotations.boxes[index].round(2))
        message = f"the {annotations.names[index]} at {coordinates} in {sample.name} {defect}"
        line = sample.line_numbers[index] if sample.line_numbers else None
        yield Issue(issue_type, sample.label_file or sample.name, line, message)


def _check_split_leakage(dataset: Dataset, fingerprints: ImageFingerprints) -> Iterator[tuple[int, Issue]]:
    """Yield the sample index and an issue for every image that duplicates an earlier image in another split."""
    if len(dataset.splits) < 2:
        return
    for pair in fingerprints.find_duplicates([sample.split for sample in dataset.samples]):
        original = dataset.samples[pair.original_index]
        duplicate = dataset.samples[pair.duplicate_index]
        relation = "duplicate" if pair.is_exact else "near-duplicate"
        message = f"the image is in {duplicate.split}, and is a {relation} of {original.name} in {original.split}"
        issue = Issue(f"{relation} across splits", str(duplicate.path or duplicate.name), None, message)
        yield pair.duplicate_index, issue


def _count_annotations(dataset: Dataset) -> dict[str, dict[str, float]]:
    statistics: dict[str, dict[str, float]] = {
        name: dict.fromkeys(["labels", "images", *_SIZE_NAMES], 0) for name in dataset.classes
    }
    for sample in dataset.samples:
        names = sample.annotations.names.tolist()
        size_indices = np.searchsorted(_SIZE_BOUNDARIES, box_area(sample.annotations.boxes), "right").tolist()
        for name, size_index in zip(names, size_indices, strict=True):
            statistics[name]["labels"] += 1
            statistics[name][_SIZE_NAMES[size_index]] += 1
        for name in set(names):
            statistics[name]["images"] += 1
    return statistics


def _count_pixels(dataset: Dataset) -> dict[str, dict[str, float]]:
    pixel_counts = np.zeros(len(dataset.classes))
    image_counts = np.zeros(len(dataset.classes), int)
    for sample in dataset.samples:
        assert sample.load_semantic_mask
        counts = count_class_pixels(sample.load_semantic_mask(), len(dataset.classes))
        pixel_counts += counts
        image_counts += counts > 0
    percentages = 100 * pixel_counts / max(float(pixel_counts.sum()), 1)
    return {
        name: {"images": int(image_counts[index]), "% of pixels": float(percentages[index])}
        for index, name in enumerate(dataset.classes)
    }


def count_class_pixels(class_indices: Array, class_count: int) -> Array:
    """Return the (class_count,) pixel counts of a semantic mask. Void pixels, with the index -1, are not counted."""
    return np.bincount(class_indices.ravel() + 1, minlength=class_count + 1)[1:]
