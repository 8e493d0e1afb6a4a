"""`Frame`: an image with its source and timestamp."""

from dataclasses import dataclass, field

from lookonce.geometry.arrays import ImageArray, ImageSource, LazyImage


@dataclass(frozen=True, eq=False)
class Frame:
    """A still image, or one frame of a video or live source.

    Attributes:
        source: The file name as passed, the path within a directory, "camera 0", or a URL without its credentials.
        index: The frame number in the source, from 0. It is 0 for a still image.
        time: Seconds since the source's first frame, or None for a still image.
        image: A read-only, upright (height, width, 3) uint8 RGB array. None for a frame read from saved results.
        path: The file that was opened, if the source is a file.
        duration: The display duration in seconds, if the container states it.
        live: Whether the source is a camera or a network stream.
        dropped: The number of live frames skipped since the previous one to keep up with the source.
        gap: Seconds for which a live source delivered nothing just before this frame.
        fingerprint: In saved results, a checksum that shows whether the source file has changed since.
    """

    source: str
    index: int = 0
    time: float | None = None
    image: ImageArray | None = field(default=None, repr=False)
    path: str | None = None
    duration: float | None = None
    live: bool = False
    dropped: int = 0
    gap: float = 0.0
    fingerprint: str | None = None

    @property
    def raw_image(self) -> ImageSource | None:
        """The image as stored. A large video frame stays in YUV until `image` is first read."""
        return vars(self)["image"]


def _get_image(frame: Frame) -> ImageArray | None:
    raw_image = frame.raw_image
    if isinstance(raw_image, LazyImage):
        _set_image(frame, raw_image.to_rgb())
    return vars(frame)["image"]


def _set_image(frame: Frame, image: ImageSource | None) -> None:
    if image is not None and not isinstance(image, LazyImage):
        view = image.view()
        view.flags.writeable = False  # worker threads may still be reading it
        image = view
    vars(frame)["image"] = image


# Installed after the dataclass is built, which would otherwise take the property for the field's default value.
Frame.image = property(_get_image, _set_image)  # type: ignore[assignment]
