"""Box and click prompts for Segment Anything."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array, FloatArray
from lookonce.geometry.boxes import box_area, clip_boxes

#: One point or box, or several.
type Coordinates = Sequence[float] | Sequence[Sequence[float]] | Array

# Segment Anything's point labels.
_PADDING_LABEL = -1
_BACKGROUND_LABEL = 0
_FOREGROUND_LABEL = 1
_TOP_LEFT_LABEL = 2
_BOTTOM_RIGHT_LABEL = 3

_MAX_CLICK_COUNT = 1000


class PointPrompt(NamedTuple):
    """The prompt for one object: (n, 2) points in pixels, and the label of each."""

    points: FloatArray
    labels: list[int]

    @classmethod
    def from_box(cls, box: FloatArray) -> PointPrompt:
        return cls(box.reshape(2, 2), [_TOP_LEFT_LABEL, _BOTTOM_RIGHT_LABEL])

    @property
    def is_ambiguous(self) -> bool:
        """Whether it is a single click or box, which may mean a shirt as well as the person who wears it."""
        return len(self.labels) == 2


class Prompts(NamedTuple):
    """A user's prompts: one object for each box, or the one object that the clicks describe.

    Attributes:
        boxes: (n, 4): x1, y1, x2, y2.
        clicks: (n, 2) points on the object.
        negative_clicks: (n, 2) points that are not on the object.
    """

    boxes: FloatArray
    clicks: FloatArray
    negative_clicks: FloatArray

    @classmethod
    def parse(cls, box: Coordinates | None, click: Coordinates | None, avoid: Coordinates | None) -> Prompts:
        """Validate the `box`, `click` and `avoid` arguments, each of which is one position in pixels or a list.

        Raises:
            UsageError: There is no prompt, or the coordinates are malformed or are fractions of the image.
        """
        boxes = _parse_coordinates("box", box, ("x1", "y1", "x2", "y2"))
        clicks = _parse_coordinates("click", click, ("x", "y"))
        negative_clicks = _parse_coordinates("avoid", avoid, ("x", "y"))
        click_count = len(clicks) + len(negative_clicks)
        has_only_negative_clicks = len(negative_clicks) and not len(boxes)
        if not len(clicks) and (box is None or has_only_negative_clicks):
            raise UsageError("A prompt needs a box or a click, got neither.")
        if len(boxes) > 1 and click_count:
            raise UsageError(f"Clicks describe one object, so they go with one box at most, got {len(boxes)} boxes.")
        if click_count > _MAX_CLICK_COUNT:
            raise UsageError(f"The limit is {_MAX_CLICK_COUNT:,} clicks, got {click_count:,}.")
        empty_boxes = boxes[(boxes[:, 2:] <= boxes[:, :2]).any(axis=1)]
        if len(empty_boxes):
            raise UsageError(
                f"The box {_format_coordinates(empty_boxes[0])} is empty. Give two corners, x1, y1, x2, y2, not a "
                "width and height."
            )
        for positions in (boxes, clicks, negative_clicks):
            fractional_positions = positions[(positions.max(axis=1) <= 1) & (positions % 1).any(axis=1)]
            if len(fractional_positions):
                raise UsageError(
                    f"{_format_coordinates(fractional_positions[0])} must be in pixels, not in fractions of the image."
                )
        return cls(boxes, clicks, negative_clicks)

    def to_point_prompts(self, width: int, height: int) -> list[PointPrompt]:
        """Return the prompt for each object in an image of this size. Boxes are clipped to the image.

        Raises:
            UsageError: A box or a click is outside the image.
        """
        boxes = clip_boxes(self.boxes, width, height)
        points = np.concatenate([self.clicks, self.negative_clicks])
        is_point_outside = ((points < 0) | (points > (width, height))).any(axis=1)
        if outside := [*self.boxes[box_area(boxes) <= 0], *points[is_point_outside]]:
            raise UsageError(f"{_format_coordinates(outside[0])} lies outside the image, which is {width}x{height}.")
        if not len(points):
            return [PointPrompt.from_box(box) for box in boxes]
        # The network was trained with a padding point wherever there was no box.
        suffix = PointPrompt.from_box(boxes[0]) if len(boxes) else PointPrompt(np.zeros((1, 2)), [_PADDING_LABEL])
        labels = [_FOREGROUND_LABEL] * len(self.clicks) + [_BACKGROUND_LABEL] * len(self.negative_clicks)
        return [PointPrompt(np.concatenate([points, suffix.points]), labels + suffix.labels)]


def _parse_coordinates(name: str, coordinates: Coordinates | None, axis_names: tuple[str, ...]) -> FloatArray:
    error = UsageError(f"{name} must be ({', '.join(axis_names)}) in pixels, or a list of those, got {coordinates!r}.")
    try:
        values = np.array([] if coordinates is None else coordinates, np.float64)
    except TypeError, ValueError:
        raise error from None
    has_wrong_shape = values.size and (values.ndim > 2 or values.shape[-1:] != (len(axis_names),))
    if has_wrong_shape or not np.isfinite(values).all():
        raise error
    return values.reshape(-1, len(axis_names))


def _format_coordinates(coordinates: FloatArray) -> str:
    return ",".join(f"{value:g}" for value in coordinates)
