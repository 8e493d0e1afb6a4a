"""The lines and zones at which tracks are counted, and the parsing of their coordinates."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from numbers import Real
from typing import Any, Self

import numpy as np

from lookonce.errors import UsageError

type Point = tuple[float, float]
type Segment = tuple[Point, Point]
#: One region as x, y, x, y, ..., as points or as command-line text; a list of regions; or regions by name.
type RegionsInput = str | Sequence[Any] | Mapping[str, Any] | np.ndarray[Any, Any]

_MAX_COORDINATE = 1e9
#: The numbers in text are separated by whitespace, commas, semicolons or brackets.
_NUMBER_TOKEN_PATTERN = re.compile(r"[^\s,;()\[\]]+")


@dataclass(frozen=True)
class Region:
    """A named line or polygon.

    Attributes:
        name: The value of `Event.place` for the events in this region.
        points: The (x, y) vertices in pixels, or in fractions of the image size if all are from 0 to 1.
    """

    name: str
    points: tuple[Point, ...]

    def to_pixels(self, width: int, height: int) -> Self:
        """Return the region in the pixel coordinates of an image. `width` and `height` are 0 if unknown.

        Raises:
            UsageError: The region is outside the image, or is in fractions of an unknown size.
        """
        points = np.array(self.points)
        is_normalized = ((points >= 0) & (points <= 1)).all()  # In pixels it would be too small to be intended.
        if is_normalized:
            if not width:
                raise UsageError(
                    f"{self.name} is in fractions of the image size, which these results do not have. Use pixels."
                )
            points = points * (width, height)
        is_outside = (points.min(axis=0) >= (width, height)) | (points.max(axis=0) <= 0)
        if width and is_outside.any():
            raise UsageError(f"{self.name} is not inside the image, which is {width}x{height}.")
        return replace(self, points=tuple(map(tuple, points.tolist())))


class Line(Region):
    """A line segment. No property depends on the order of its endpoints."""

    def __init__(self, name: str, points: tuple[Point, ...]) -> None:
        super().__init__(name, points)
        if len(points) != 2:
            raise UsageError(f"{name} must be four numbers, X1,Y1,X2,Y2, got {2 * len(points)}.")
        if points[0] == points[1]:
            raise UsageError(f"The two endpoints of {name} are the same point, {points[0]}.")

    @cached_property
    def directions(self) -> tuple[str, str]:
        """The names of the crossing directions along `normal` and against it."""
        return ("left_to_right", "right_to_left") if self._is_vertical else ("downward", "upward")

    @cached_property
    def normal(self) -> Point:
        """The unit normal vector that points right for a mostly vertical line, and down for any other."""
        (x1, y1), (x2, y2) = self.points
        orientation = y2 - y1 if self._is_vertical else x1 - x2
        signed_length = math.copysign(math.dist(*self.points), orientation)
        return (y2 - y1) / signed_length, (x1 - x2) / signed_length

    @property
    def _is_vertical(self) -> bool:
        (x1, y1), (x2, y2) = self.points
        return abs(y2 - y1) > abs(x2 - x1)

    def compute_signed_distance(self, point: Point) -> float:
        """Return the distance in pixels from the infinite line to `point`, along `normal`."""
        origin_x, origin_y = self.points[0]
        normal_x, normal_y = self.normal
        return (point[0] - origin_x) * normal_x + (point[1] - origin_y) * normal_y

    def is_crossed_by(self, start: Point, end: Point, tolerance: float) -> bool:
        """Return whether a move between opposite sides passes within `tolerance` pixels of the segment."""
        start_distance = self.compute_signed_distance(start)
        end_distance = self.compute_signed_distance(end)
        fraction = start_distance / (start_distance - end_distance)
        intersection = (start[0] + fraction * (end[0] - start[0]), start[1] + fraction * (end[1] - start[1]))
        return _compute_segment_distance(intersection, *self.points) <= tolerance


class Zone(Region):
    """A simple polygon. Two points are the opposite corners of a rectangle."""

    def __init__(self, name: str, points: tuple[Point, ...]) -> None:
        if len(points) == 2:
            (x1, y1), (x2, y2) = points
            points = ((x1, y1), (x2, y1), (x2, y2), (x1, y2))
        super().__init__(name, points)
        if len(points) < 3 or np.linalg.matrix_rank(np.subtract(points, points[0])) < 2:
            raise UsageError(
                f"{name} has no area. Pass three or more vertices, or two opposite corners of a rectangle."
            )
        edge_pairs = combinations(self.edges, 2)
        if any(_straddles(first, second) and _straddles(second, first) for first, second in edge_pairs):
            raise UsageError(f"The edges of {name} cross each other. List its vertices in order along the boundary.")

    @cached_property
    def edges(self) -> list[Segment]:
        """The segments between consecutive vertices, including the closing one."""
        return list(zip(self.points, (*self.points[1:], self.points[0]), strict=True))

    def contains_point(self, point: Point) -> bool:
        """Test `point` by ray casting. A point on an edge that two zones share is in exactly one of them."""
        x, y = point
        is_inside = False
        for (x1, y1), (x2, y2) in self.edges:
            if (y1 > y) != (y2 > y) and x < x1 + (y - y1) * (x2 - x1) / (y2 - y1):
                is_inside = not is_inside
        return is_inside

    def compute_boundary_distance(self, point: Point) -> float:
        """Return the distance in pixels from `point` to the nearest edge."""
        return min(_compute_segment_distance(point, *edge) for edge in self.edges)


def parse_regions[RegionType: (Line, Zone)](
    value: RegionsInput | None, region_class: type[RegionType]
) -> list[RegionType]:
    """Parse the `line` or `zone` argument of `count`. Unnamed regions are called "line 1", "line 2" and so on.

    Raises:
        UsageError: The coordinates are invalid.
    """
    if value is None:
        return []
    if isinstance(value, Mapping):
        named_coordinates = [(str(name), coordinates) for name, coordinates in value.items()]
    else:
        raw_regions = [value] if _is_single_region(value) else value
        named_coordinates = [
            _split_name(raw_region, default_name=f"{region_class.__name__.lower()} {number}")
            for number, raw_region in enumerate(raw_regions, start=1)
        ]
    return [region_class(name, _parse_points(coordinates, name)) for name, coordinates in named_coordinates]


def _is_single_region(value: Any) -> bool:
    if isinstance(value, str) or not isinstance(value, Sequence | np.ndarray):
        return True
    if not len(value):
        return False
    first = value[0]
    is_point = isinstance(first, Sequence | np.ndarray) and len(first) == 2 and isinstance(first[0], Real)
    return is_point or isinstance(first, Real)


def _split_name(raw_region: Any, default_name: str) -> tuple[str, Any]:
    """Split "door=1,2,3,4" into its name and its coordinates."""
    if not isinstance(raw_region, str):
        return default_name, raw_region
    name, _, coordinates = raw_region.rpartition("=")
    return name.strip() or default_name, coordinates


def _parse_points(coordinates: Any, name: str) -> tuple[Point, ...]:
    values = _NUMBER_TOKEN_PATTERN.findall(coordinates) if isinstance(coordinates, str) else coordinates
    try:
        points = np.array(values, float).reshape(-1, 2)
    except ValueError, TypeError:
        points = None
    if points is None or not (np.abs(points) <= _MAX_COORDINATE).all():
        raise UsageError(f"{name} must be an x and a y for each point, such as 320,0,320,480, got {coordinates!r}.")
    return tuple(map(tuple, points.tolist()))


def _compute_segment_distance(point: Point, start: Point, end: Point) -> float:
    offset_x = point[0] - start[0]
    offset_y = point[1] - start[1]
    segment_x = end[0] - start[0]
    segment_y = end[1] - start[1]
    squared_length = segment_x**2 + segment_y**2
    projection = (offset_x * segment_x + offset_y * segment_y) / (squared_length or 1)
    fraction = min(max(projection, 0), 1)
    return math.hypot(offset_x - fraction * segment_x, offset_y - fraction * segment_y)


def _straddles(segment: Segment, reference: Segment) -> bool:
    """Return whether the endpoints of `segment` are on opposite sides of the infinite line through `reference`."""
    (x1, y1), (x2, y2) = reference
    return math.prod((x2 - x1) * (y - y1) - (y2 - y1) * (x - x1) for x, y in segment) < 0
