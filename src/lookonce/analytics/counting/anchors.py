"""The rows that are counted, and the point that represents the box of each."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

import numpy as np

from lookonce.analytics.counting.regions import Point
from lookonce.errors import make_unknown_name_error
from lookonce.structures.found import Found
from lookonce.structures.owners import get_top_level_mask

#: "centre" is an alternative spelling of "center".
type Anchor = Literal["bottom", "center", "centre"]

#: Points are clamped this many pixels inside the image, so that a region drawn up to the last pixel reaches them.
_BORDER_MARGIN = 1.5


def check_anchor(anchor: Anchor) -> None:
    """Raise a `UsageError` unless `anchor` is a valid name."""
    if anchor not in ("bottom", "center", "centre"):
        raise make_unknown_name_error("anchor", anchor, ("bottom", "center"))


def iterate_anchor_points(result: Found, anchor: Anchor) -> Iterator[tuple[int, Point]]:
    """Yield the index and (x, y) anchor point of each top-level row whose track id is unique in `result`."""
    if result.ids is None:
        return
    valid_mask = get_top_level_mask(result) & (result.ids >= 0) & np.isfinite(result.boxes).all(axis=1)
    row_indices = np.flatnonzero(valid_mask).tolist()
    track_ids = result.ids[valid_mask].tolist()
    boxes = result.boxes[valid_mask].tolist()
    id_counts = Counter(track_ids)
    for row_index, track_id, (x1, y1, x2, y2) in zip(row_indices, track_ids, boxes, strict=True):
        if id_counts[track_id] > 1:
            continue
        x = (x1 + x2) / 2
        y = y2 if anchor == "bottom" else (y1 + y2) / 2
        if result.width:
            x = min(max(x, _BORDER_MARGIN), result.width - _BORDER_MARGIN)
            y = min(max(y, _BORDER_MARGIN), result.height - _BORDER_MARGIN)
        yield row_index, (x, y)
