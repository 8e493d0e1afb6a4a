"""Data for the SVG chart macros in templates/charts.html. Both axes of a chart run from 0 to 1."""

import math
from typing import NamedTuple

from lookonce.geometry.arrays import FloatArray


class ChartSeries(NamedTuple):
    """One line of a chart.

    Attributes:
        label: Text in the legend.
        style: Space-separated CSS classes from templates/page.css, such as "primary dashed".
        x: (N,) horizontal coordinates, from 0 to 1.
        y: (N,) vertical coordinates, from 0 at the bottom to 1 at the top.
    """

    label: str
    style: str
    x: FloatArray
    y: FloatArray

    def format_points(self, left: float, top: float, width: float, height: float) -> str:
        """Return the `points` attribute of an SVG polyline in the given plot area. Non-finite points are skipped."""
        svg_x = (left + self.x * width).tolist()
        svg_y = (top + (1 - self.y) * height).tolist()
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(svg_x, svg_y, strict=True) if math.isfinite(x + y))


class ChartMarker(NamedTuple):
    """A highlighted point of a chart, with a vertical rule and a caption."""

    x: float
    y: float
    caption: str
