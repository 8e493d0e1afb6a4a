"""Loading of COCO results files (a JSON list of detections) with the semantics of pycocotools.

Files with only boxes can hold millions of entries, so they have a fast path that parses them into columns.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from lookonce.datasets.dataset import Dataset, Sample
from lookonce.datasets.formats.coco_results import load_coco_results
from lookonce.datasets.polygons import rasterize_polygons
from lookonce.geometry.arrays import Array
from lookonce.structures.found import Found
from lookonce.structures.limits import exceeds_coordinate_limit

_REQUIRED_KEYS = ("image_id", "category_id", "score", "bbox")
_FAST_PATH_KEYS = {*_REQUIRED_KEYS, "id", "area", "iscrowd"}
#: The objects parsed from a chunk of this size fit in the CPU cache, and are freed before the next chunk is parsed.
_CHUNK_BYTES = 40_000
_HEADER_BYTES = 4096
_BOM_AND_WHITESPACE = b"\xef\xbb\xbf \t\r\n"
_NONEMPTY_BOX_PATTERN = rb'"bbox"\s*:\s*\[\s*[-0-9]'


def is_coco_results_file(path: Path) -> bool:
    """Return whether `path` is a .json file that holds a list."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES).lstrip(_BOM_AND_WHITESPACE).startswith(b"[")


def load_coco_predictions(path: Path, ground_truth: Dataset) -> Dataset:
    """Load a COCO results file whose image and category ids are those of `ground_truth`."""
    # Anything unusual or malformed falls through to the general reader, which reports the entry and the reason.
    with suppress(ValueError, TypeError, LookupError, OverflowError):
        return _load_box_results(path, ground_truth)
    dataset = load_coco_results(path, ground_truth)
    has_boxes = re.search(_NONEMPTY_BOX_PATTERN, path.read_bytes()) is not None
    samples = (replace(sample, annotations=_reset_areas(sample.annotations, has_boxes)) for sample in dataset.samples)
    return replace(dataset, samples=tuple(samples))


def _reset_areas(result: Found, has_boxes: bool) -> Found:
    """As in pycocotools, a result's area is that of its box, or that of its mask if the file has no boxes."""
    attributes = {name: column for name, column in result.readings.items() if name != "area"}
    masks = None if has_boxes else rasterize_polygons(result).masks
    if masks is not None:
        attributes["area"] = np.array([mask.area if mask else np.nan for mask in masks], float)
    return result.replace(readings=attributes)


def _load_box_results(path: Path, ground_truth: Dataset) -> Dataset:
    index_by_image_id = {
        sample.image_id: index for index, sample in enumerate(ground_truth.samples) if sample.image_id is not None
    }
    index_by_class_id = {class_id: index for index, class_id in enumerate(ground_truth.class_ids.values())}
    chunks = [
        _parse_columns(entries, index_by_image_id, index_by_class_id) for entries in _iterate_chunks(path.read_bytes())
    ]
    image_indices, class_indices, scores, boxes = map(np.concatenate, zip(*chunks, strict=True))
    if np.isnan(boxes).any() or exceeds_coordinate_limit(boxes) or not np.isfinite(scores).all():
        raise ValueError("a box or a score is not finite or is out of range")
    boxes[:, 2:] += boxes[:, :2]

    class_names = np.array(list(ground_truth.class_ids))
    order = np.argsort(image_indices, kind="stable")
    names = class_names[class_indices[order]]
    scores = scores[order]
    boxes = boxes[order]
    offsets = np.searchsorted(image_indices[order], np.arange(len(ground_truth.samples) + 1)).tolist()
    samples = []
    for target, (start, stop) in zip(ground_truth.samples, pairwise(offsets), strict=True):
        if stop == start:
            continue
        result = Found(
            width=target.annotations.width,
            height=target.annotations.height,
            names=names[start:stop],
            scores=scores[start:stop],
            boxes=boxes[start:stop],
        )
        samples.append(Sample(target.name, result, split=target.split, image_id=target.image_id, label_file=str(path)))
    is_predicted = np.bincount(class_indices, minlength=len(class_names)) > 0
    return Dataset("coco results", path.parent, tuple(samples), tuple(class_names[is_predicted].tolist()), ("box",))


def _iterate_chunks(content: bytes) -> Iterator[list[dict[str, Any]]]:
    """Parse a JSON list in chunks. A split inside an entry gives invalid JSON, and so raises `ValueError`."""
    start = content.index(b"[") + 1
    while (stop := content.find(b"},", start + _CHUNK_BYTES)) > 0:
        yield orjson.loads(b"[%b]" % content[start : stop + 1])
        start = stop + 2
    yield orjson.loads(b"[" + content[start:])


def _parse_columns(
    entries: list[dict[str, Any]], index_by_image_id: Mapping[Any, int], index_by_class_id: Mapping[int, int]
) -> list[Array]:
    """Return the image indices, class indices, scores and xywh boxes of `entries`."""
    image_ids, class_ids, scores, boxes = (list(map(itemgetter(key), entries)) for key in _REQUIRED_KEYS)
    entry_count = len(entries)
    has_extra_keys = sum(map(len, entries)) != len(_REQUIRED_KEYS) * entry_count
    if has_extra_keys and not _FAST_PATH_KEYS.issuperset(chain.from_iterable(entries)):
        raise ValueError("an entry has a key that the fast path does not read")
    if set(map(len, boxes)) != {4}:
        raise ValueError("a box does not have 4 values")
    return [
        np.fromiter(map(index_by_image_id.__getitem__, image_ids), int, entry_count),
        np.fromiter(map(index_by_class_id.__getitem__, class_ids), int, entry_count),
        np.fromiter(scores, float, entry_count),
        np.fromiter(chain.from_iterable(boxes), float, 4 * entry_count).reshape(-1, 4),
    ]
