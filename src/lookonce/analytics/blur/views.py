"""The test-time augmentations of redaction: windows at several scales and, for faces, rotations and mirrored edges."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from lookonce.models.model import Model
from lookonce.models.windows import generate_windows, get_pyramid_sizes

#: Adjacent windows share the smaller of this fraction of their size and this many of the network's input pixels. An
#: object that is larger than the overlap is found in a larger window.
_MAX_OVERLAP_FRACTION = 0.25
_MAX_OVERLAP_PIXELS = 160
#: The size ratio of successive pyramid levels.
_PYRAMID_FACTOR = 3
#: A window of more than this many times the largest pyramid size is the overview of an image with several windows.
_MIN_OVERVIEW_RATIO = 1.125
_MIN_OVERVIEW_SIZE = 320

#: Small images are also scanned upscaled, by up to `_MAX_UPSCALE` and up to these pixel counts.
_MAX_UPSCALED_IMAGE_AREA = 16_000_000
_MAX_UPSCALED_FRAME_AREA = 1_300_000
_MAX_UPSCALE = 2.0
_MIN_UPSCALE = 1.25
#: To find a face that fills the image, the image is reduced to this size and given a border.
_CLOSE_UP_SIZE = 160
_CLOSE_UP_BORDER = 0.5
#: Rotated views are reduced toward these sizes, but by no more than `_MIN_ROTATED_SCALE`.
_ROTATED_FRAME_SIZE = 480
_DIAGONAL_IMAGE_SIZE = 640
_MIN_ROTATED_SCALE = 0.5
#: The width of a mirrored strip, in the network's input pixels.
_MIRRORED_STRIP_WIDTH = 80

#: The additional views of faces add few true and many false positives, so their threshold is this many times higher.
_MODERATE_THRESHOLD_FACTOR = 1.5
_STRICT_THRESHOLD_FACTOR = 2


class ScanView(NamedTuple):
    """One transformed part of an image, and the model that runs on it.

    Attributes:
        model: The detector, with this view's threshold.
        window: Left, top, right and bottom in the image's pixels.
        scale: The resize factor of the window.
        rotation_degrees: The clockwise rotation after resizing.
        border: The width of a black border, as a fraction of the window's longer side.
        mirror_side: -1 or 1 to append a reflection at the left or right edge, which completes half a face.
        verifier: The model that must confirm each large detection on a centered crop.
    """

    model: Model
    window: list[int]
    scale: float
    rotation_degrees: int = 0
    border: float = 0.0
    mirror_side: int = 0
    verifier: Model | None = None


def generate_views(model: Model, width: int, height: int, *, is_video: bool) -> Iterator[ScanView]:
    """Yield the views in which `model` scans an image of `width` by `height` pixels. Video frames get cheaper ones."""
    yield from _generate_pyramid_views(model, width, height, scale=1.0)
    if model.classes != ("face",):
        return
    moderate_model = _raise_threshold(model, _MODERATE_THRESHOLD_FACTOR)
    strict_model = _raise_threshold(model, _STRICT_THRESHOLD_FACTOR)
    for view in _generate_rescaled_views(moderate_model, width, height, is_video):
        yield view._replace(verifier=moderate_model)
    for view in _generate_rotated_views(strict_model, width, height, is_video):
        yield view._replace(verifier=moderate_model)
    yield from _generate_mirrored_views(strict_model, width, height)


def _raise_threshold(model: Model, factor: float) -> Model:
    """Multiply the threshold by `factor`, up to the model's default. It is never lowered."""
    threshold = model.options.threshold
    return model.using(threshold=max(threshold, min(threshold * factor, model.spec.threshold)))


def _generate_pyramid_views(
    model: Model, width: int, height: int, scale: float, rotation_degrees: int = 0
) -> Iterator[ScanView]:
    """Yield the full image, and then smaller and smaller windows down to those that the network sees at `scale`."""
    is_diagonal = rotation_degrees % 90 != 0
    input_size = model.options.size / math.sqrt(2) if is_diagonal else model.options.size
    window_sizes = get_pyramid_sizes(round(input_size / scale), max(width, height), _PYRAMID_FACTOR)
    overlap = min(_MAX_OVERLAP_FRACTION, _MAX_OVERLAP_PIXELS / input_size)
    for window in generate_windows(width, height, window_sizes, overlap, shrink_to_fit=True).tolist():
        left, top, right, bottom = window
        window_size = max(right - left, bottom - top)
        target_size = input_size
        if window_size > window_sizes[-1] * _MIN_OVERVIEW_RATIO:  # An overview only has to find large objects.
            target_size = min(input_size, max(_MIN_OVERVIEW_SIZE, window_size * scale / _PYRAMID_FACTOR))
        yield ScanView(model, window, min(scale, target_size / window_size), rotation_degrees)


def _generate_rescaled_views(model: Model, width: int, height: int, is_video: bool) -> Iterator[ScanView]:
    """Yield the views for very small and very large faces."""
    max_area = _MAX_UPSCALED_FRAME_AREA if is_video else _MAX_UPSCALED_IMAGE_AREA
    upscale = min(_MAX_UPSCALE, math.sqrt(max_area / (width * height)))
    if upscale > _MIN_UPSCALE:
        yield from _generate_pyramid_views(model, width, height, upscale)
    close_up_scale = min(1.0, _CLOSE_UP_SIZE / max(width, height))
    yield ScanView(model, [0, 0, width, height], close_up_scale, border=_CLOSE_UP_BORDER)


def _generate_rotated_views(model: Model, width: int, height: int, is_video: bool) -> Iterator[ScanView]:
    """Yield views at steps of 45 degrees, which is enough since a network finds a face that is tilted by 30."""

    def get_scale(target_size: int) -> float:
        return min(1.0, max(_MIN_ROTATED_SCALE, target_size / max(width, height)))

    if is_video:
        right_angle_scale = get_scale(_ROTATED_FRAME_SIZE)
        diagonal_scale = right_angle_scale / 2
    else:
        right_angle_scale = 1.0
        diagonal_scale = get_scale(_DIAGONAL_IMAGE_SIZE)
    for degrees in (90, 180, 270):
        yield from _generate_pyramid_views(model, width, height, right_angle_scale, degrees)
    for degrees in (45, 135, 225, 315):
        yield from _generate_pyramid_views(model, width, height, diagonal_scale, degrees)


def _generate_mirrored_views(model: Model, width: int, height: int) -> Iterator[ScanView]:
    """Yield mirrored strips along the left and right edges of the image, for the faces that those edges truncate."""
    for index, view in enumerate(_generate_pyramid_views(model, width, height, scale=1.0)):
        left, top, right, bottom = view.window
        strip_width = math.ceil(min((right - left) / 2, _MIRRORED_STRIP_WIDTH / view.scale))
        if left == 0:
            yield view._replace(window=[0, top, strip_width, bottom], mirror_side=-1)
        if right == width:
            yield view._replace(window=[width - strip_width, top, width, bottom], mirror_side=1)
        is_full_image = index == 0
        if is_full_image and strip_width < width / 2:  # The largest faces need an entire half of the image.
            half_width = math.ceil(width / 2)
            scale = _CLOSE_UP_SIZE / max(width, height)
            yield ScanView(model, [0, 0, half_width, height], scale, mirror_side=-1)
            yield ScanView(model, [width - half_width, 0, width, height], scale, mirror_side=1)
