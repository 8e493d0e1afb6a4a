"""A trained autoencoder, which scores how unusual an image is, encodes it, and decodes codes."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np
from onnx import ModelProto
from onnx.utils import Extractor
from PIL import Image

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.backends.session import InferenceSession
from lookonce.errors import SourceError, UsageError
from lookonce.geometry.arrays import Array, ImageArray, ImageSource
from lookonce.models.base import NetworkInput, NetworkPredictor
from lookonce.models.capabilities import Capabilities
from lookonce.models.onnx_files import get_value_shape, read_graph
from lookonce.models.options import InferenceOptions
from lookonce.models.preprocessing import materialize_image, resize_with_pillow
from lookonce.models.trained.image_tensors import images_to_tensor, resize_to_input_shape, tensor_to_images
from lookonce.models.trained.latent_code import (
    MAX_FILE_BYTES,
    MAX_IMAGE_SIZE,
    LatentCode,
    dequantize_latent,
    quantize_latent,
)
from lookonce.models.trained.metadata import ANOMALY_CLASS, NORMAL_CLASS
from lookonce.registry.specs import ModelSpec
from lookonce.structures.found import Found
from lookonce.system.filesystem import expand_user_path, format_path

#: The number of cells along each side of a result's heat map.
HEAT_MAP_SIZE = 16
_ANOMALY_THRESHOLD = 0.5
_DIGEST_LENGTH = 8


class AutoencoderSessions(NamedTuple):
    """The four networks of an autoencoder.

    Attributes:
        scorer: From images to anomaly scores and heat maps.
        encoder: From images to latent vectors.
        decoder: From latent vectors to images.
        sampler: From (n, 1 + code_size) Gaussian noise to latent vectors.
        shape: The channels, height and width of the images.
        code_size: The length of a latent vector.
    """

    scorer: InferenceSession
    encoder: InferenceSession
    decoder: InferenceSession
    sampler: InferenceSession
    shape: list[int]
    code_size: int

    @classmethod
    def from_file(cls, path: Path) -> AutoencoderSessions:
        """Split the ONNX file into four graphs, because ONNX Runtime would run all of it for any output."""
        extractor = Extractor(read_graph(path, path.read_bytes())[0])
        scorer = extractor.extract_model(["images"], ["unusualness", "heat"])
        encoder = extractor.extract_model(["images"], ["encoded"])
        decoder = extractor.extract_model(["codes"], ["decoded"])
        sampler = extractor.extract_model(["noise"], ["drawn"])
        return cls(
            OnnxSession(scorer.SerializeToString()),
            OnnxSession(encoder.SerializeToString()),
            OnnxSession(decoder.SerializeToString()),
            OnnxSession(sampler.SerializeToString()),
            _get_sample_shape(encoder),
            _get_sample_shape(decoder)[0],
        )


class Autoencoder(NetworkPredictor):
    """A result has one row for the full image. Its score is the anomaly score, which the attribute "heat" locates.

    Args:
        spec: The model's spec.
        files: The path of the file "network".
        sessions: Networks that replace that file.
    """

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path], sessions: AutoencoderSessions | None = None) -> None:
        sessions = sessions or AutoencoderSessions.from_file(files["network"])
        super().__init__(spec, files, sessions.scorer)
        self.encoder = sessions.encoder
        self.decoder = sessions.decoder
        self.sampler = sessions.sampler
        self.shape = sessions.shape
        self.code_size = sessions.code_size

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(
            output_type="anomaly_score",
            nms="none",
            tiling="none",
            second_stage="none",
            supports_gpu=True,
            supports_batching=True,
        )

    def to_device(self, device: str) -> Self:
        moved = super().to_device(device)
        moved.encoder = self.encoder.to_device(device)
        moved.decoder = self.decoder.to_device(device)
        moved.sampler = self.sampler.to_device(device)
        return moved

    def preprocess(self, image: ImageSource, options: InferenceOptions) -> NetworkInput:
        return NetworkInput((self.preprocess_image(materialize_image(image)),), image.shape[1], image.shape[0])

    def postprocess(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Found:
        (score,), (heat_map,) = outputs
        _, width, height, _ = network_input
        name = ANOMALY_CLASS if score >= _ANOMALY_THRESHOLD else NORMAL_CLASS
        heat_map = cv2.resize(heat_map, (HEAT_MAP_SIZE, HEAT_MAP_SIZE), interpolation=cv2.INTER_AREA)
        attributes = {"heat": heat_map.astype(np.float64).round(2)[None]}
        result = self.create_result(
            width, height, names=[name], scores=[score], boxes=[(0, 0, width, height)], readings=attributes
        )
        is_selected = score >= options.threshold and name in (options.only or self.spec.classes)
        return result if is_selected else result[:0]

    def preprocess_image(self, image: ImageArray) -> Array:
        """Return the (1, channels, height, width) input tensor for an RGB image."""
        return images_to_tensor([resize_to_input_shape(image, self.shape)], self.shape[0])

    def decode_latent(self, latent: Array, width: int, height: int) -> ImageArray:
        """Return the RGB image of `width` and `height` for one latent vector."""
        return resize_with_pillow(tensor_to_images(self.decoder(latent[None])[0][0]), width, height, "bicubic")

    def encode_image(self, image: ImageArray, options: InferenceOptions | None = None) -> LatentCode:
        """Return the code of an RGB image, with its reconstruction error. No option affects it.

        Raises:
            SourceError: A side of the image exceeds what a code file can store.
        """
        height, width = image.shape[:2]
        if max(width, height) > MAX_IMAGE_SIZE:
            raise SourceError(f"{width}x{height} is over the limit of {MAX_IMAGE_SIZE:,} pixels a side for a code")
        quantized = quantize_latent(self.encoder(self.preprocess_image(image))[0][0])
        reconstruction = self.decode_latent(dequantize_latent(quantized), width, height)
        rms_error = cv2.norm(image, reconstruction) / image.size**0.5
        return LatentCode(self._model_digest, width, height, quantized, round(rms_error, 2))

    def decode_code(self, code: LatentCode | bytes | str | PathLike[str]) -> Image.Image:
        """Return the image for anything that `read` accepts, at the size of the original."""
        code = self.read(code)
        image = self.decode_latent(code.numbers, code.width, code.height)
        return Image.fromarray(image[..., 0] if self.shape[0] == 1 else image)

    def denoise_image(self, image: ImageArray) -> Image.Image:
        """Return the reconstruction of an RGB image, at its own size."""
        return self.decode_code(self.encode_image(image))

    def read(self, code: LatentCode | bytes | str | PathLike[str]) -> LatentCode:
        """Return a code, given it, its bytes or the path of its file.

        Raises:
            SourceError: The code cannot be read, or another model produced it.
            UsageError: `code` has another type.
        """
        if isinstance(code, str | PathLike):
            return self._read_file(code)
        if isinstance(code, bytes):
            code = LatentCode.from_bytes(code)
        if not isinstance(code, LatentCode):
            raise UsageError(f"Expected a code, its bytes or its path, got {type(code).__name__}.")
        if code.model_digest != self._model_digest or len(code.quantized) != self.code_size:
            raise SourceError(f"it was made by the model @{code.model_digest}, so {self.name} cannot decode it")
        return code

    def _read_file(self, path: str | PathLike[str]) -> LatentCode:
        try:
            with expand_user_path(path).open("rb") as file:
                return self.read(file.read(MAX_FILE_BYTES + 1))
        except OSError as error:  # This includes the `SourceError` of an invalid code.
            raise SourceError(f"{format_path(Path(path))}: {error.strerror or error}") from error

    @property
    def _model_digest(self) -> str:
        return self.spec.weights["network"].sha256[:_DIGEST_LENGTH]


def _get_sample_shape(model: ModelProto) -> list[int]:
    """Return the shape of the first input without its batch axis."""
    return get_value_shape(model.graph.input[0])[1:]
