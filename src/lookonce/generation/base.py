"""The interface between `generate` and the models that produce images."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lookonce.backends.devices import CPU
from lookonce.geometry.arrays import Array, ImageArray

#: The maximum number of images in a strip of denoising steps.
MAX_STRIP_LENGTH = 10
NON_FINITE_OUTPUT_MESSAGE = "The model's output is not finite. Its weights may be corrupt."


@dataclass(frozen=True, eq=False)
class GenerationSettings:
    """The settings that all images of a run share. Each field is named after its option, and None means unset."""

    steps: int | None = None
    scheduler: str | None = None
    #: Whether to return the intermediate images too.
    strip: bool = False
    prompt: str | None = None
    negative_prompt: str | None = None
    guidance: float | None = None
    #: (width, height) in pixels.
    size: tuple[int, int] | None = None
    #: The initial RGB image.
    image: ImageArray | None = None
    #: The denoising strength, from 0 (keep `image`) to 1 (replace it).
    strength: float | None = None
    #: A boolean array with the height and width of `image`, true in the region to inpaint.
    mask: Array | None = None
    #: The two RGB images to interpolate between.
    between: tuple[ImageArray, ImageArray] | None = None
    #: "cpu" or "cuda:N".
    device: str = CPU


@dataclass(frozen=True)
class SampleRequest:
    """The parameters of one image. With the settings they determine it: the count and the batch size must not."""

    seed: int
    #: An index into the generator's `classes`, if it has any.
    label: int | None = None
    #: With `between`, the weight of the second image, from 0 to 1.
    interpolation_weight: float = 0.0


@dataclass(frozen=True, eq=False)
class GeneratedImage:
    """A generator's output for one request."""

    #: A uint8 array of shape (height, width, 3), or (height, width) for grayscale.
    image: ImageArray
    #: With `strip`, the intermediate images from noise to the final one, in the same format.
    strip_images: Sequence[ImageArray] = ()
    #: Whether the model's safety checker replaced the image with a black one.
    is_blocked: bool = False


class ImageGenerator(ABC):
    """A model that produces images. Construction is cheap, because the weights are not loaded until `prepare`."""

    #: Stored in each image's metadata. After `prepare` it also identifies the version of the weights.
    name: str
    #: The fields of `GenerationSettings` that the model applies. "device" means that it supports a GPU.
    supported_settings: frozenset[str] = frozenset()
    classes: tuple[str, ...] = ()
    #: The maximum number of requests in one call to `generate_batch`.
    batch_size: int = 1
    #: The number of threads that call `generate_batch` concurrently. They share the CPUs evenly.
    worker_count: int = 1
    #: Set by `GenerationJob`. An iterative generator calls it at each step with the number of images in the batch. It
    #: advances the progress bar, and raises `CancelledError` if the job has been stopped.
    on_step: Callable[[int], None] = staticmethod(lambda _: None)

    def prepare(self, settings: GenerationSettings, count: int) -> GenerationSettings:
        """Validate `settings` and load the model for a run of `count` images.

        Returns:
            `settings` with the model's defaults filled in.

        Raises:
            UsageError: The model cannot apply one of the values.
        """
        return settings

    @abstractmethod
    def generate_batch(self, requests: Sequence[SampleRequest], settings: GenerationSettings) -> list[GeneratedImage]:
        """Return one image for each of `requests`. `settings` is the value that `prepare` returned."""


def sample_normal_noise(seeds: Sequence[int], shape: Sequence[int]) -> Array:
    """Return float32 standard normal noise of shape (len(seeds), *shape). Each row depends only on its own seed."""
    return np.stack([np.random.default_rng(seed).standard_normal(shape, np.float32) for seed in seeds])


def to_uint8_images(images: Array) -> ImageArray:
    """Convert (..., channels, height, width) floats in [-1, 1] to (..., height, width, channels) uint8.

    Grayscale images lose their channel axis.
    """
    intensities = np.clip(images / 2 + 0.5, 0, 1)
    channels_last = np.moveaxis((intensities * 255).round().astype(np.uint8), -3, -1)
    if channels_last.shape[-1] == 1:
        channels_last = channels_last[..., 0]
    return np.ascontiguousarray(channels_last)
