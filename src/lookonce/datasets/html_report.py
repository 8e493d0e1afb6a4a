"""The HTML report of `data check`: issues, class statistics and a gallery of annotated images."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from lookonce.datasets.dataset import Sample
from lookonce.datasets.images import iterate_sample_images
from lookonce.datasets.polygons import rasterize_polygons
from lookonce.datasets.validation import MINOR_ISSUE_TYPES, DatasetReport
from lookonce.errors import SourceError
from lookonce.geometry.affine import resize_image
from lookonce.geometry.arrays import Array, ImageArray
from lookonce.geometry.masks import Mask
from lookonce.structures.found import Found
from lookonce.visualization.annotator import annotate_image
from lookonce.visualization.pages import render_page
from lookonce.visualization.primitives import PALETTE

_MAX_ISSUES = 500
_MAX_GALLERY_IMAGES = 48
#: The limit for images with issues, and separately for examples of rare classes.
_MAX_PRIORITY_IMAGES = _MAX_GALLERY_IMAGES // 3
#: The longer side of a gallery image in pixels.
_THUMBNAIL_SIZE = 360


class _DatasetGalleryEntry(NamedTuple):
    sample: Sample
    thumbnail: ImageArray
    issue_type: str | None


def render_dataset_report(report: DatasetReport) -> str:
    """Return a self-contained HTML page for `report`. Up to 48 images are decoded for its gallery."""
    return render_page(
        "datasets/templates/check_report.html",
        title=report.dataset.root.resolve().name,
        summary=report.to_json(),
        root_prefix=f"{report.dataset.root}/",
        issues=report.issues,
        max_issues=_MAX_ISSUES,
        minor_issue_types=MINOR_ISSUE_TYPES,
        class_statistics=report.class_statistics,
        gallery=list(_create_gallery(report)),
    )


def _select_gallery_indices(report: DatasetReport) -> list[int]:
    """Select samples with issues, then one for each of the rarest classes, then evenly spaced ones."""
    samples = report.dataset.samples
    issue_indices = list(report.issue_type_by_sample)[:_MAX_PRIORITY_IMAGES]
    index_by_class = {name: index for index, sample in enumerate(samples) for name in sample.annotations.names.tolist()}
    classes_by_rarity = sorted(index_by_class, key=lambda name: report.class_statistics[name]["images"])
    rare_class_indices = [index_by_class[name] for name in classes_by_rarity[:_MAX_PRIORITY_IMAGES]]
    spaced_count = min(len(samples), _MAX_GALLERY_IMAGES)
    spaced_indices = np.linspace(0, len(samples) - 1, spaced_count).round().astype(int).tolist()
    # Every second index comes first, so that a truncated selection still spans the dataset.
    indices = list(dict.fromkeys([*issue_indices, *rare_class_indices, *spaced_indices[::2], *spaced_indices]))
    return sorted(indices[:_MAX_GALLERY_IMAGES], key=lambda index: (index not in report.issue_type_by_sample, index))


def _create_gallery(report: DatasetReport) -> Iterator[_DatasetGalleryEntry]:
    indices = _select_gallery_indices(report)
    samples = [report.dataset.samples[index] for index in indices]
    for index, sample, image in zip(indices, samples, iterate_sample_images(samples), strict=True):
        if not isinstance(image, SourceError):
            yield _DatasetGalleryEntry(sample, _draw_thumbnail(sample, image), report.issue_type_by_sample.get(index))


def _draw_thumbnail(sample: Sample, image: ImageArray) -> ImageArray:
    annotations = sample.annotations
    if not annotations.width:
        annotations = annotations.replace(width=image.shape[1], height=image.shape[0])
    scale = _THUMBNAIL_SIZE / max(annotations.width, annotations.height)
    width = max(1, round(annotations.width * scale))
    height = max(1, round(annotations.height * scale))
    thumbnail, _ = resize_image(image, width, height)
    if sample.load_semantic_mask:
        colors, _ = resize_image(_colorize_semantic_mask(sample.load_semantic_mask()), width, height)
        return cv2.addWeighted(thumbnail, 0.5, colors, 0.5, 0)
    return annotate_image(thumbnail, _resize_annotations(annotations, scale, width, height))


def _colorize_semantic_mask(class_indices: Array) -> ImageArray:
    colors = np.array(PALETTE, np.uint8)[class_indices % len(PALETTE)]
    colors[class_indices < 0] = 0
    return colors


def _resize_annotations(annotations: Found, scale: float, width: int, height: int) -> Found:
    columns: dict[str, Any] = {
        name: annotations[name] * scale for name in ("boxes", "points", "corners") if name in annotations.columns
    }
    if (masks := rasterize_polygons(annotations).masks) is not None:
        columns["masks"] = [None if mask is None else _resize_mask(mask, width, height) for mask in masks]
    return annotations.replace(width=width, height=height, **columns)


def _resize_mask(mask: Mask, width: int, height: int) -> Mask:
    resized = cv2.resize(np.asarray(mask).view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)
    return Mask.from_array(resized)
