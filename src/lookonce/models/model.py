"""The public model object: a predictor with options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, Unpack, cast, overload, runtime_checkable

import cv2
import numpy as np

from lookonce.backends.devices import CPU
from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array, ImageArray, ImageSource
from lookonce.media.images import ImageInput, to_rgb_array
from lookonce.models.base import Predictor
from lookonce.models.capabilities import Capabilities
from lookonce.models.families import create_predictor
from lookonce.models.lookup import find_model_files
from lookonce.models.option_validation import apply_overrides, check_first_stage_overrides, select_overrides
from lookonce.models.options import InferenceOptions, OptionOverrides
from lookonce.models.postprocessing import finalize_result
from lookonce.models.tiling import TiledPredictor
from lookonce.models.two_stage import TwoStagePredictor
from lookonce.registry.specs import ModelSpec
from lookonce.structures.found import Found
from lookonce.system.concurrency import get_threads_per_worker, get_worker_count, map_in_threads

if TYPE_CHECKING:
    from PIL import Image

    from lookonce.models.prompts import Prompts
    from lookonce.models.trained.latent_code import LatentCode

#: Without batching, a GPU is kept busy by this many times more workers, since each mostly waits for it.
_UNBATCHED_GPU_WORKER_FACTOR = 4


@runtime_checkable
class _SupportsEncode(Protocol):
    def encode_image(self, image: ImageArray, options: InferenceOptions) -> Any: ...


@runtime_checkable
class _SupportsDecode(Protocol):
    def decode_code(self, code: LatentCode | bytes | str | PathLike[str]) -> Image.Image: ...

    def denoise_image(self, image: ImageArray) -> Image.Image: ...


@runtime_checkable
class _SupportsConfidence(Protocol):
    def predict_confidence(self, image: ImageArray) -> Array: ...


@dataclass(frozen=True, eq=False, repr=False)
class Model[Encoding = Any]:
    """A loaded model. Call it with an image to get a `Found`, or with a list of images to get a list.

    It is immutable and keeps no state between calls, so threads can share it. Pickling stores the paths of its files,
    from which another process loads it again. `Encoding` is the return type of `encode`.

    Attributes:
        predictor: The networks and the decoder of the model's family, on `options.device`.
        options: The validated options. Use `using` to change them.
    """

    predictor: Predictor
    options: InferenceOptions

    @classmethod
    def from_predictor(cls, predictor: Predictor) -> Self:
        """Return the model for a CPU `predictor`, with the default options of its spec."""
        return cls(predictor, InferenceOptions.from_spec(predictor.spec))

    @property
    def name(self) -> str:
        """The versioned name, or the names of both stages joined by "+"."""
        return self._composed_predictor.name

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names that result rows can have."""
        second_stage = self.second_stage
        if second_stage is None or second_stage.capabilities.second_stage == "adds_masks":
            return self.spec.classes
        return tuple(dict.fromkeys(self.spec.classes + second_stage.classes))

    @property
    def spec(self) -> ModelSpec:
        """The spec of the model, or of its first stage."""
        return self.predictor.spec

    @property
    def files(self) -> Mapping[str, Path]:
        """The path of each of `spec.weights`."""
        return self.predictor.files

    @property
    def capabilities(self) -> Capabilities:
        """The capabilities with `tile` and `then` applied. `predictor.capabilities` has those of the family alone."""
        return self._composed_predictor.capabilities

    @property
    def second_stage(self) -> Model | None:
        """The model of the `then` option."""
        return cast("Model | None", self.options.then)

    @property
    def prompts(self) -> Prompts | None:
        """The boxes and clicks that are applied to every image."""
        return self.options.prompts

    @property
    def fallback_notices(self) -> list[str]:
        """For each stage that is not the first choice of its short name, which model runs and why."""
        stages = [self, self.second_stage] if self.second_stage else [self]
        return [stage.spec.fallback_notice for stage in stages if stage.spec.fallback_notice]

    @property
    def is_single_pass(self) -> bool:
        """Whether there is neither tiling nor a second stage."""
        return self.options.tile is None and self.options.then is None

    @property
    def max_workers(self) -> int:
        """The maximum number of frames of one video that it is useful to process concurrently on CPUs."""
        return self.capabilities.max_workers

    @property
    def batch_size(self) -> int:
        """The number of images that a pipeline passes to `predict_raw_batch` at once. It is 1 on the CPU."""
        return self._composed_predictor.get_batch_size(self.options)

    @property
    def worker_count(self) -> int:
        """The number of batches that a pipeline processes concurrently."""
        if self.options.device == CPU:
            return get_worker_count(self.max_workers)
        return self.max_workers if self.batch_size > 1 else _UNBATCHED_GPU_WORKER_FACTOR * self.max_workers

    @cached_property
    def _composed_predictor(self) -> Predictor:
        predictor = self.predictor
        if self.options.tile is not None and predictor.capabilities.tiling == "windows":
            predictor = TiledPredictor(predictor)
        if self.second_stage:
            predictor = TwoStagePredictor(predictor, self.second_stage.predictor)
        return predictor

    def __repr__(self) -> str:
        return f"<Model {self.name}, threshold {self.options.threshold}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_model, (type(self.predictor), self.spec, self.files, self.options)

    @overload
    def __call__[Element: ImageInput](
        self,
        picture: list[Element] | tuple[Element, ...],
        *,
        color: str | None = None,
        **options: Unpack[OptionOverrides],
    ) -> list[Found]: ...
    @overload
    def __call__(
        self, picture: ImageInput, *, color: str | None = None, **options: Unpack[OptionOverrides]
    ) -> Found: ...
    def __call__(
        self, picture: Any, *, color: str | None = None, **options: Unpack[OptionOverrides]
    ) -> Found | list[Found]:
        """Run the model on one image, or on a list of images.

        Args:
            picture: A path, the bytes of an image file, a PIL image, a `Frame`, or a (height, width, channels)
                array. A list or tuple of those is processed concurrently, and in batches on a GPU.
            color: The channel order of color arrays: "rgb" or "bgr".
            **options: Options for this call only, as for `load`.

        Returns:
            A `Found`, or for a list one `Found` for each image, in order.

        Raises:
            UsageError: An option or an array is invalid.
            SourceError: An image cannot be read.
        """
        model = self.using(**options)
        if isinstance(picture, list | tuple):
            return model._predict_list(picture, color)
        return model.predict_batch([to_rgb_array(picture, color)])[0]

    def using(self, **options: Unpack[OptionOverrides]) -> Self:
        """Return a model that shares these networks and has other options.

        Args:
            **options: As for `load`. None leaves an option unchanged, and False removes `tile` or `then`.

        Raises:
            UsageError: An option is unknown or invalid, or the model does not support it.
        """
        overrides = select_overrides(options)
        if not overrides:
            return self
        second_stage = self._resolve_second_stage(overrides)
        if second_stage:
            if "masks" in overrides and second_stage.capabilities.supports_masks:
                second_stage = second_stage.using(masks=overrides.pop("masks"))
            if "device" in overrides or self.options.device != CPU:
                second_stage = second_stage.using(device=overrides.get("device", self.options.device))
        overrides["then"] = second_stage
        new_options = apply_overrides(self.options, overrides, self.spec, self.predictor.capabilities)
        if new_options.device == self.options.device:
            return type(self)(self.predictor, new_options)
        return type(self)(self.predictor.to_device(new_options.device), new_options)

    def prepare(self) -> None:
        """Initialize the sessions that a video would use, so that its first frames do not wait for them."""
        worker_count = self.worker_count
        for session in self._composed_predictor.get_sessions(self.options):
            session.prepare(worker_count, get_threads_per_worker(worker_count))

    def encode(self, picture: ImageInput, *, color: str | None = None) -> Encoding:
        """Run the encoder of `sam`, `masks` or a trained autoencoder.

        Args:
            picture: One image, as for a call.
            color: The channel order of a color array: "rgb" or "bgr".

        Returns:
            For `sam` and `masks`, an `EncodedImage`, whose `outline` method answers any number of boxes and clicks.
            For an autoencoder, the `LatentCode` of the image.

        Raises:
            UsageError: The model has no encoder.
        """
        if not isinstance(self.predictor, _SupportsEncode):
            raise self._make_unsupported_error("encode", "`sam`, `masks` and trained autoencoders")
        encoding: Encoding = self.predictor.encode_image(to_rgb_array(picture, color), self.options)
        return encoding

    def decode(self, code: LatentCode | bytes | str | PathLike[str]) -> Image.Image:
        """Return the image for an autoencoder's code, at the size of the original.

        Args:
            code: The result of `encode`, its bytes, or the path of a code file.

        Raises:
            UsageError: The model is not an autoencoder.
            SourceError: The code is corrupt, or another model produced it.
        """
        if not isinstance(self.predictor, _SupportsDecode):
            raise self._make_unsupported_error("decode", "trained autoencoders")
        return self.predictor.decode_code(code)

    def denoise(self, picture: ImageInput, *, color: str | None = None) -> Image.Image:
        """Return an autoencoder's reconstruction of an image, at the image's own size.

        Args:
            picture: One image, as for a call.
            color: The channel order of a color array: "rgb" or "bgr".

        Raises:
            UsageError: The model is not an autoencoder.
        """
        if not isinstance(self.predictor, _SupportsDecode):
            raise self._make_unsupported_error("denoise", "trained autoencoders")
        return self.predictor.denoise_image(to_rgb_array(picture, color))

    def confidence(self, picture: ImageInput, *, color: str | None = None) -> Array:
        """Return `selfie`'s probability that each pixel belongs to a person.

        Args:
            picture: One image, as for a call.
            color: The channel order of a color array. The default is "rgb", as for `Frame.image`.

        Returns:
            A (height, width) float32 array from 0 to 1, equal to MediaPipe's confidence mask.

        Raises:
            UsageError: The model is not a selfie segmenter.
        """
        if not isinstance(self.predictor, _SupportsConfidence):
            raise self._make_unsupported_error("confidence", "the selfie models")
        if not color and isinstance(picture, np.ndarray) and picture.ndim > 2:
            color = "rgb"
        return self.predictor.predict_confidence(to_rgb_array(picture, color))

    def predict_batch(self, images: Sequence[ImageArray]) -> list[Found]:
        """Return the final result for each (height, width, 3) uint8 RGB array, in the calling thread."""
        raw_results = self.predict_raw_batch([self.undo_mirroring(image) for image in images])
        return [self.finalize_result(result) for result in raw_results]

    def undo_mirroring(self, image: ImageArray) -> ImageArray:
        """Return `image` flipped if the `mirrored` option is set, so that no predictor has to swap left and right."""
        return cv2.flip(image, 1) if self.options.mirrored else image

    def predict_raw(self, image: ImageSource) -> Found:
        """Return the raw result for one output of `undo_mirroring`."""
        return self.predict_raw_batch([image])[0]

    def predict_raw_batch(self, images: Sequence[ImageSource]) -> list[Found]:
        """Return the raw results for outputs of `undo_mirroring`, with tiling and the second stage applied."""
        return self._composed_predictor.predict_batch(images, self.options)

    def finalize_result(self, result: Found) -> Found:
        """Return a raw result in the coordinates of the image as it was given, clipped and rounded."""
        return finalize_result(result, mirrored=self.options.mirrored)

    def _predict_list(self, images: Sequence[ImageInput], color: str | None) -> list[Found]:
        has_arrays = any(isinstance(image, np.ndarray) for image in images)

        def read_image(image: ImageInput) -> ImageArray:
            # In a mixed list `color` describes the arrays. Without arrays it is rejected, as for a single image.
            return to_rgb_array(image, None if has_arrays and not isinstance(image, np.ndarray) else color)

        def predict(batch: Sequence[ImageInput]) -> list[Found]:
            return self.predict_batch([read_image(image) for image in batch])

        batches = list(batched(images, self.batch_size, strict=False))
        # The windows of one tiled image already use all CPUs, and the image may be huge.
        max_workers = self.max_workers if self.options.tile is None else 1
        return list(chain.from_iterable(map_in_threads(predict, batches, max_workers)))

    def _resolve_second_stage(self, overrides: Mapping[str, Any]) -> Model | None:
        if "then" not in overrides:
            return self.second_stage
        second_stage = overrides["then"]
        if second_stage is False:
            return None
        if isinstance(second_stage, str | PathLike):
            check_first_stage_overrides(self.options, overrides, self.spec, self.predictor.capabilities)
            second_stage = load_default_model(second_stage, {})
        if not isinstance(second_stage, Model):
            raise UsageError(f"then must be a model, its name or its path, got {second_stage!r}.")
        if not second_stage.is_single_pass or second_stage.options.mirrored:
            raise UsageError(
                f"A second stage cannot have tile, mirrored or then, as {second_stage.name} has. Give them to the "
                "first stage."
            )
        if second_stage.capabilities.second_stage == "none":
            raise UsageError(f"Model {second_stage.name!r} scores whole images, so it cannot be a second stage.")
        second_stage.predictor.check_second_stage_options(second_stage.options)
        return second_stage

    def _make_unsupported_error(self, method_name: str, supporting_models: str) -> UsageError:
        return UsageError(f"Model {self.name!r} does not support {method_name}(). Only {supporting_models} do.")


def load_default_model(name: str | PathLike[str], overrides: Mapping[str, Any], *, refresh: bool = False) -> Model:
    """Return the model for a name or a path, with its default options. The arguments are as for `find_model_files`."""
    spec, files = find_model_files(name, overrides, _run_known_answer_check, refresh=refresh)
    return Model.from_predictor(create_predictor(spec, files))


def _run_known_answer_check(spec: ModelSpec, files: Mapping[str, Path]) -> str | None:
    from lookonce.models.known_answer import check_known_answer

    return check_known_answer(Model.from_predictor(create_predictor(spec, files)), spec.task)


def _restore_model(
    predictor_class: type[Predictor], spec: ModelSpec, files: Mapping[str, Path], options: InferenceOptions
) -> Model:
    predictor = predictor_class(spec, files)
    return Model(predictor if options.device == CPU else predictor.to_device(options.device), options)
