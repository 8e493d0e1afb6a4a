"""The `.code` file format: one image as the quantized latent vector of an autoencoder."""

import struct
from binascii import crc_hqx
from dataclasses import dataclass
from typing import Self

import numpy as np

from lookonce.errors import SourceError
from lookonce.geometry.arrays import Array
from lookonce.media.images import MAX_PIXELS

FORMAT_VERSION = 1
CODE_SUFFIX = ".code"
#: The bound on the absolute value of a latent. Its int8 quantization error is far below the noise added in training.
LATENT_LIMIT = 5.0
#: The maximum width and height of an encoded image, in pixels.
MAX_IMAGE_SIZE = 2**16 - 1
#: The maximum length of a latent vector.
MAX_CODE_SIZE = 1024

_MAGIC = b"LOC"
#: Magic, version, model digest, width, height and error. The latents follow, then a CRC-16 of all preceding bytes.
_HEADER = struct.Struct("<3sB4sHHH")
_CHECKSUM = struct.Struct("<H")
#: The header stores the error in hundredths of a gray level.
_ERROR_SCALE = 100
_INT8_MAX = 127

MAX_FILE_BYTES = _HEADER.size + MAX_CODE_SIZE + _CHECKSUM.size


@dataclass(frozen=True)
class LatentCode:
    """An image that an autoencoder has encoded. `bytes(code)` is the content of its file.

    Attributes:
        model_digest: The 8 hex digits after "@" in the name of the model that encoded the image.
        width: The width of the original image, in pixels.
        height: The height of the original image, in pixels.
        quantized: One signed byte per latent.
        error: The root mean square difference between the decoded image and the original, in gray levels.
    """

    model_digest: str
    width: int
    height: int
    quantized: bytes
    error: float

    @property
    def numbers(self) -> Array:
        """The latent vector: (code_size,) float32."""
        return dequantize_latent(self.quantized)

    def __bytes__(self) -> bytes:
        digest = bytes.fromhex(self.model_digest)
        scaled_error = round(self.error * _ERROR_SCALE)
        payload = _HEADER.pack(_MAGIC, FORMAT_VERSION, digest, self.width, self.height, scaled_error) + self.quantized
        return payload + _compute_checksum(payload)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Parse the content of a code file.

        Raises:
            SourceError: `content` is not a code file, is corrupt, or is in a newer format. The caller adds the path.
        """
        if not content.startswith(_MAGIC) or len(content) == len(_MAGIC):
            raise SourceError("it is not a code file")
        version = content[len(_MAGIC)]
        if version > FORMAT_VERSION:
            raise SourceError(f"it is in format version {version}, which needs a newer lookonce")
        payload = content[: -_CHECKSUM.size]
        if len(payload) <= _HEADER.size or content[-_CHECKSUM.size :] != _compute_checksum(payload):
            raise SourceError("it is damaged or truncated")
        _, _, digest, width, height, scaled_error = _HEADER.unpack_from(payload)
        if not 0 < width * height <= MAX_PIXELS:
            raise SourceError(f"its image size is {width}x{height}, and the limit is {MAX_PIXELS:,} pixels")
        return cls(digest.hex(), width, height, payload[_HEADER.size :], scaled_error / _ERROR_SCALE)


def quantize_latent(latent: Array) -> bytes:
    """Convert a vector with values in [-LATENT_LIMIT, LATENT_LIMIT] to one signed byte per value."""
    return (latent * (_INT8_MAX / LATENT_LIMIT)).round().astype(np.int8).tobytes()


def dequantize_latent(quantized: bytes) -> Array:
    """Convert the output of `quantize_latent` back to a float32 vector."""
    return np.frombuffer(quantized, np.int8) * np.float32(LATENT_LIMIT / _INT8_MAX)


def _compute_checksum(payload: bytes) -> bytes:
    return _CHECKSUM.pack(crc_hqx(payload, 0))
