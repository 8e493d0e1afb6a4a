"""The COCO results format: one JSON list of detections, which pycocotools can evaluate."""

import math
import re
from pathlib import PurePosixPath
from typing import Any, TextIO

import numpy as np
import orjson

from lookonce.geometry.boxes import xyxy_to_xywh
from lookonce.structures.class_names import COCO_IDS_BY_NAME
from lookonce.structures.found import Found, Row
from lookonce.structures.frame import Frame
from lookonce.structures.skeletons import COCO_POINTS

#: Matches "000000000139" and "COCO_val2014_000000000139". 18 digits fit in an int64.
_NUMBERED_STEM_PATTERN = re.compile(r"(?:COCO_[a-z]+\d+_)?([0-9]{1,18})")
#: The only category of the face and hand keypoint datasets that use this format.
_FACE_OR_HAND_CATEGORY_ID = 1
#: Above every COCO id, so that no other class is mistaken for one of COCO's.
_FIRST_CUSTOM_CATEGORY_ID = 101
_BOX_DECIMALS = 6


class CocoWriter:
    """Writes one entry for each row. The file is valid JSON only after `finish`."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._separator = "\n"
        self._sources_by_image_id: dict[int, str] = {}
        self._custom_category_ids: dict[str, int] = {}
        file.write("[")

    def write(self, frame: Frame, result: Found) -> None:
        image_id = self._assign_image_id(frame)
        boxes = xyxy_to_xywh(result.boxes).round(_BOX_DECIMALS).tolist()
        for row, box in zip(result, boxes, strict=True):
            entry: dict[str, Any] = {
                "image_id": image_id,
                "file_name": frame.source,
                "category_id": self._assign_category_id(row),
                "category_name": row.name,
                "bbox": box,
                "score": row.score,
            }
            if row.id is not None:
                entry["track_id"] = row.id
            if row.mask is not None:
                entry["segmentation"] = row.mask.to_coco()
            if keypoints := _flatten_keypoints(row):
                entry["keypoints"] = keypoints
            for name in result.readings:
                value = row[name]
                if not _is_missing(value):
                    entry.setdefault(name, value)
            self._file.write(self._separator + orjson.dumps(entry, default=np.ndarray.tolist).decode())
            self._separator = ",\n"

    def finish(self) -> None:
        self._file.write("\n]\n")

    def _assign_image_id(self, frame: Frame) -> int | str:
        """Use the number in an image's file name, as COCO does, unless another image has it. Otherwise use a name."""
        if frame.time is not None:
            return f"{frame.source}#{frame.index}"
        if match := _NUMBERED_STEM_PATTERN.fullmatch(PurePosixPath(frame.source).stem):
            image_id = int(match[1])
            if self._sources_by_image_id.setdefault(image_id, frame.source) == frame.source:
                return image_id
        return frame.source

    def _assign_category_id(self, row: Row) -> int:
        result = row.found
        if row.name in ("face", "hand") and list(result.skeletons) == [row.name] and result.owners is None:
            return _FACE_OR_HAND_CATEGORY_ID
        if row.name in COCO_IDS_BY_NAME:
            return COCO_IDS_BY_NAME[row.name]
        next_id = _FIRST_CUSTOM_CATEGORY_ID + len(self._custom_category_ids)
        return self._custom_category_ids.setdefault(row.name, next_id)


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _flatten_keypoints(row: Row) -> list[float]:
    """Return x, y and score of each point, with zeros for a missing one. A body gives COCO's 17, for evaluation."""
    if row.points is None or row.skeleton is None:
        return []
    scores = np.ones(len(row.points)) if row.point_scores is None else row.point_scores
    keypoints = np.column_stack([row.points, scores])  # (K, 3)
    if set(COCO_POINTS) <= set(row.skeleton.points):
        keypoints = keypoints[[row.skeleton.index(name) for name in COCO_POINTS]]
    is_missing = np.isnan(keypoints).any(axis=1, keepdims=True)
    return np.where(is_missing, 0.0, keypoints).ravel().tolist()
