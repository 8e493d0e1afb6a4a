"""Text labels on a colored background. Each word is cached, because a video has thousands of distinct labels."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from lookonce.geometry.arrays import Array, ImageArray
from lookonce.visualization.primitives import Color, compute_line_scale

_TEXT_COLOR = np.array([16, 18, 24])
_MAX_TEXT_LENGTH = 120
# In label heights.
_FONT_SIZE = 0.74
_WORD_SPACING = 0.24
_MARGIN = 0.16
#: Text is emboldened with a stroke of the label height divided by this.
_STROKE_DIVISOR = 110
#: Smaller text is rendered at about this height and then reduced, which spaces its letters evenly.
_SUPERSAMPLED_HEIGHT = 72

# In pixels. The base height is for a line scale of 1.
_BASE_LABEL_HEIGHT = 19
_MIN_LABEL_HEIGHT = 13
#: Larger labels would fill the caches with hundreds of megabytes.
_MAX_LABEL_SCALE = 4


@lru_cache(maxsize=512)
def render_label(text: str, height: int, color: Color) -> ImageArray:
    """Render one line of dark `text` on `color`, as a (height, W, 3) uint8 array. Do not modify the cached result."""
    margin = np.zeros((height, round(height * _MARGIN)), np.uint8)
    words = [_render_word(word, height) for word in text[:_MAX_TEXT_LENGTH].split()]
    coverage = np.concatenate([margin, *words, margin], axis=1)
    return _build_color_ramp(color).take(coverage, axis=0)


class LabelPlacer:
    """Draws labels on one image, in place, so that they do not overlap.

    Attributes:
        label_height: The height of every label in pixels.
    """

    def __init__(self, canvas: ImageArray) -> None:
        self._canvas = canvas
        self._is_occupied = np.zeros(canvas.shape[:2], bool)
        scale = min(compute_line_scale(canvas), _MAX_LABEL_SCALE)
        self.label_height = max(_MIN_LABEL_HEIGHT, round(_BASE_LABEL_HEIGHT * scale))

    def measure_width(self, text: str, color: Color) -> int:
        """Return the width in pixels that the label would have on this image."""
        return min(render_label(text, self.label_height, color).shape[1], self._canvas.shape[1])

    def draw_label(self, text: str, color: Color, positions: Sequence[tuple[float, float]]) -> bool:
        """Draw a label at the first unoccupied position, shifted into the image if necessary.

        Args:
            text: The label's text.
            color: The background color.
            positions: Candidate (x, y) positions of the top-left corner.

        Returns:
            Whether the label was drawn.
        """
        canvas_height, canvas_width = self._canvas.shape[:2]
        label = render_label(text, self.label_height, color)[:canvas_height, :canvas_width]
        height, width = label.shape[:2]
        for x, y in positions:
            left = round(min(max(x, 0), canvas_width - width))
            top = round(min(max(y, 0), canvas_height - height))
            region = np.s_[top : top + height, left : left + width]
            if not np.count_nonzero(self._is_occupied[region]):
                self._canvas[region] = label
                self._is_occupied[region] = True
                return True
        return False

    def draw_list(self, entries: Iterable[tuple[str, Color]]) -> None:
        """Draw as many (text, color) entries as fit, downward from the top-left corner."""
        gap = max(1, self.label_height // 9)
        margin = 2 * gap
        for index, (text, color) in enumerate(entries):
            self.draw_label(text, color, [(margin, margin + index * (self.label_height + gap))])


@lru_cache(maxsize=32)
def _load_font(height: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(height * _FONT_SIZE)


@lru_cache(maxsize=1024)
def _render_word(word: str, height: int) -> Array:
    """Return the (height, W) uint8 glyph coverage of `word`."""
    factor = max(1, _SUPERSAMPLED_HEIGHT // height)
    font = _load_font(height * factor)
    width = math.ceil(font.getlength(word) / factor + height * _WORD_SPACING)
    image = Image.new("L", (width * factor, height * factor))
    baseline = height * 3 // 4 * factor
    ImageDraw.Draw(image).text(
        (image.width / 2, baseline), word, fill=255, font=font, anchor="ms", stroke_width=image.height / _STROKE_DIVISOR
    )
    return np.asarray(image.reduce(factor))


@lru_cache(maxsize=256)
def _build_color_ramp(color: Color) -> Array:
    """Return a (256, 3) lookup table from glyph coverage to RGB."""
    return np.linspace(color, _TEXT_COLOR, 256).round().astype(np.uint8)
