"""The contract that every model family implements."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from lookonce.attributes.estimators import add_attributes
from lookonce.backends.devices import CPU, GPU_BATCH_SIZE
from lookonce.backends.session import InferenceSession
from lookonce.geometry.affine import Affine
from lookonce.geometry.arrays import Array, ImageArray, ImageSource
from lookonce.models.box_refinement import attach_results, predict_in_crops, select_valid_boxes
from lookonce.models.capabilities import Capabilities
from lookonce.models.options import InferenceOptions
from lookonce.registry.specs import ModelSpec
from lookonce.structures.found import Found

if TYPE_CHECKING:
    from lookonce.models.tracing.box_ops import TracedDetections
    from lookonce.models.tracing.context import ExportContext

_BLANK_IMAGE_SHAPE = (64, 64, 3)


class Predictor(ABC):
    """The networks of one model, with the code that turns images into results.

    A predictor holds no options and no video state, so threads, streams and variants of a model share it. A family
    implements `get_capabilities`, `get_sessions` and `predict_batch`. The other methods have defaults.

    Results are raw: in the coordinates of the image that was passed, neither clipped nor rounded. `Model` handles
    mirroring and finalizes them.

    Args:
        spec: The model's spec.
        files: The path of each of `spec.weights`.
    """

    #: The authors of the published weights, which an export credits.
    attribution: ClassVar[str] = ""

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        self.spec = spec
        self.files = files
        self.capabilities = self.get_capabilities(spec)
        self.class_names = np.array(spec.classes)
        self._empty_result_cache: tuple[InferenceOptions, Found] | None = None

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        """Return the capabilities of this family's model `spec`. It is called before any file is downloaded."""
        return Capabilities()

    @property
    def name(self) -> str:
        """The versioned name that results record."""
        return self.spec.name

    @abstractmethod
    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        """Return the sessions that run with `options`, so that they can be initialized in advance."""

    @abstractmethod
    def predict_batch(self, images: Sequence[ImageSource], options: InferenceOptions) -> list[Found]:
        """Return one raw result for each image.

        Args:
            images: (height, width, 3) uint8 RGB arrays of any sizes. Video pipelines pass a `LazyImage`
                instead if `capabilities.accepts_lazy_images` is set.
            options: Validated options. The predictor applies `threshold` and `only`, as `get_keep_mask` does, and
                `iou`, `size` and `masks` if it supports them. The caller applies `then`, `mirrored` and
                normally `tile`.
        """

    def predict_image(self, image: ImageSource, options: InferenceOptions) -> Found:
        """Return the raw result for one image."""
        return self.predict_batch([image], options)[0]

    def predict_in_boxes(self, image: ImageArray, detections: Found, options: InferenceOptions) -> Found:
        """Run as a second stage on the boxes of `detections`, which is a raw result for `image`.

        Returns:
            The rows of `detections` in their order, followed by any new rows. An empty result has the same columns
            as any other.
        """
        predictor = self.get_crop_predictor()
        valid_detections = select_valid_boxes(detections)
        if len(valid_detections):
            predict_batch = partial(predictor.predict_batch, options=options)
            batch_size = self.get_batch_size(options)
            result = predict_in_crops(predict_batch, image, valid_detections, batch_size, options.iou)
        else:
            result = self._get_empty_result(options).replace(width=detections.width, height=detections.height)
        return attach_results(detections, result)

    def get_batch_size(self, options: InferenceOptions) -> int:
        """Return the number of images that a caller should pass to `predict_batch` at once."""
        return GPU_BATCH_SIZE if options.device != CPU and self.capabilities.supports_batching else 1

    def get_crop_predictor(self) -> Predictor:
        """Return the predictor for tiles and for a first stage's boxes, which may show only part of an object."""
        return self

    def get_prompt_predictor(self) -> Predictor:
        """Return the predictor for a user's boxes and clicks. It accepts them if it `requires_prompts`."""
        return self

    def postprocess_tiled(self, result: Found) -> Found:
        """Return the merged result of all tiles, after any deduplication that is specific to the family."""
        return result

    def check_second_stage_options(self, options: InferenceOptions) -> None:  # noqa: B027  (optional for a family)
        """Raise a `UsageError` if `predict_in_boxes` would ignore some of `options`."""

    def to_device(self, device: str) -> Self:
        """Return a predictor whose sessions are on `device`. Required with `capabilities.supports_gpu`."""
        raise NotImplementedError(f"{type(self).__name__} does not implement to_device.")

    def trace_decoder(self, context: ExportContext) -> TracedDetections:
        """Add `predict_batch` for one image to an ONNX graph. Required with `capabilities.supports_export`."""
        raise NotImplementedError(f"{type(self).__name__} does not implement trace_decoder.")

    def create_result(self, width: int, height: int, **columns: Any) -> Found:
        """Return a `Found` with `columns`, this model's name and skeleton, and the attributes that follow from them."""
        skeletons = dict.fromkeys(self.spec.classes, self.spec.skeleton) if self.spec.skeleton else {}
        return add_attributes(Found(width=width, height=height, model=self.name, skeletons=skeletons, **columns))

    def _get_empty_result(self, options: InferenceOptions) -> Found:
        """Return a result with no rows and the columns that `options` produce."""
        cached = self._empty_result_cache
        if cached is None or cached[0] != options:
            blank_image = np.zeros(_BLANK_IMAGE_SHAPE, np.uint8)
            cached = (options, self.get_crop_predictor().predict_image(blank_image, options)[:0])
            self._empty_result_cache = cached
        return cached[1]


class NetworkInput(NamedTuple):
    """One preprocessed image.

    Attributes:
        tensors: The inputs of the session.
        width: The width of the original image.
        height: The height of the original image.
        transforms: For each resized image in `tensors`, the map from its pixels to those of the original image.
    """

    tensors: tuple[Array, ...]
    width: int
    height: int
    transforms: tuple[Affine, ...] = ()


class NetworkPredictor(Predictor):
    """A predictor with one network, in three steps: `preprocess`, `forward` and `postprocess`.

    Args:
        spec: The model's spec.
        files: The path of each of `spec.weights`.
        session: The network.
    """

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path], session: InferenceSession) -> None:
        super().__init__(spec, files)
        self.session = session

    @abstractmethod
    def preprocess(self, image: ImageSource, options: InferenceOptions) -> NetworkInput:
        """Return the network's input for one image."""

    def forward(self, batch: Sequence[NetworkInput]) -> list[list[Array]]:
        """Return the network's outputs for each element of `batch`."""
        return self.session.run_batch([network_input.tensors for network_input in batch])

    @abstractmethod
    def postprocess(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Found:
        """Return the raw result for one image, given the network's `outputs` for `network_input`."""

    def predict_batch(self, images: Sequence[ImageSource], options: InferenceOptions) -> list[Found]:
        batch = [self.preprocess(image, options) for image in images]
        return [
            self.postprocess(outputs, network_input, options)
            for outputs, network_input in zip(self.forward(batch), batch, strict=True)
        ]

    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        return [self.session]

    def to_device(self, device: str) -> Self:
        moved = copy.copy(self)
        moved.session = self.session.to_device(device)
        return moved
