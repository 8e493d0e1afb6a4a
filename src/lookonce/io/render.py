"""Rendering a result on the image that it was computed from."""

from collections.abc import Callable

from PIL import Image

from lookonce.errors import UsageError
from lookonce.geometry.arrays import ImageArray
from lookonce.media.images import ImageInput, to_rgb_array
from lookonce.structures.found import Found, Row
from lookonce.structures.frame import Frame
from lookonce.visualization.annotator import annotate_image
from lookonce.visualization.trails import TrackHistory, iterate_trail_points

type FrameRenderer = Callable[[Frame, Found], ImageArray]


def draw(picture: ImageInput, found: Found | Row, *, color: str | None = None) -> Image.Image:
    """Draw boxes, labels, keypoints and masks on a copy of an image.

    Args:
        picture: A path, the bytes of an image file, a PIL image, a `Frame`, or a (height, width, channels) array.
        found: A result for that image, or one of its rows.
        color: The channel order of a color array: "rgb" or "bgr".

    Returns:
        A new, upright RGB image.

    Raises:
        UsageError: The image's size differs from the result's, or `picture` is a color array and `color` is missing.
        SourceError: The image cannot be read.
    """
    result = found.found[[found.index]] if isinstance(found, Row) else found
    return Image.fromarray(render_result(picture, result, color))


def render_result(image: ImageInput, result: Found, color: str | None = None) -> ImageArray:
    """Return `image` with `result` drawn on it, as a (height, width, 3) uint8 RGB array."""
    rgb_image = to_rgb_array(image, color)
    check_result_size(rgb_image, result)
    return annotate_image(rgb_image, result)


def create_trail_renderer(trail_seconds: float) -> FrameRenderer:
    """Return a renderer for consecutive video frames that also draws the last `trail_seconds` of each track.

    Raises:
        UsageError: `trail_seconds` is negative or not finite.
    """
    track_history = TrackHistory(trail_seconds)

    def render_frame(frame: Frame, result: Found) -> ImageArray:
        image = to_rgb_array(frame)
        check_result_size(image, result)
        trails = track_history(frame, result, iterate_trail_points(result))
        return annotate_image(image, result, trails)

    return render_frame


def check_result_size(image: ImageArray, result: Found) -> None:
    """Raise a `UsageError` unless `image` has the width and height of `result`."""
    height, width = image.shape[:2]
    if (width, height) != (result.width, result.height):
        raise UsageError(
            f"The result belongs to an image of {result.width}x{result.height}, but this image is {width}x{height}."
        )
