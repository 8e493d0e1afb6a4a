"""Reading a model file that the user supplies, and the errors for files that cannot be used."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from lookonce.errors import ModelError, UsageError
from lookonce.registry.pretrained import MODEL_ALIASES, MODEL_SPECS
from lookonce.registry.specs import ModelSpec, WeightsFile
from lookonce.registry.timm_hub import is_timm_name
from lookonce.system.filesystem import format_path

#: The network in the directory of a trained model or of an export.
MODEL_FILENAME = "model.onnx"
#: The size limit of both protocol buffers and flat buffers.
MAX_MODEL_BYTES = 2**31 - 1
SUPPORTED_FORMATS_HINT = (
    "lookonce runs what it trains or exports, Ultralytics' ONNX exports, and MediaPipe's .task and .tflite files."
)

#: Every ONNX file starts with the protobuf tag of its `ir_version` field.
ONNX_MAGIC = b"\x08"
PICKLE_SUFFIXES = (".pt", ".pth")
_MODEL_SUFFIXES = (".onnx", ".task", ".tflite", *PICKLE_SUFFIXES)
#: MediaPipe pads the start of a bundle, which is a zip archive.
_BUNDLE_MAGIC = b"\0\0PK"
_HEADER_LENGTH = 8
_MAX_REASON_LENGTH = 300


def is_tflite(content: bytes) -> bool:
    """Return whether `content` starts like a TensorFlow Lite flat buffer."""
    return content[4:8] == b"TFL3"


def is_zip_archive(content: bytes) -> bool:
    """Return whether `content` starts like a zip archive, with or without the padding of a MediaPipe bundle."""
    return b"PK\x03\x04" in content[:_HEADER_LENGTH]


def is_model_file(model: object) -> bool:
    """Return whether `model` is a string that holds a path. A name in the registry is never a path."""
    if not isinstance(model, str):
        return False
    name = model.strip().lower()
    if name in MODEL_SPECS or name in MODEL_ALIASES:
        return False
    path = Path(model)
    has_directory = path.name != model and not is_timm_name(model)
    has_model_suffix = path.suffix.lower() in _MODEL_SUFFIXES
    return has_directory or has_model_suffix or os.path.exists(model)  # noqa: PTH110  (It never raises.)


def is_model_path(path: Path) -> bool:
    """Return whether `path` refers to a model, as opposed to saved results."""
    if path.is_dir():
        return resolve_network_path(path).is_file()
    if path.suffix.lower() in _MODEL_SUFFIXES:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(_HEADER_LENGTH)
    return is_tflite(header) or header.startswith((ONNX_MAGIC, _BUNDLE_MAGIC))


def resolve_network_path(path: Path) -> Path:
    """Return the ONNX file in `path` if that is a directory, and otherwise `path`."""
    return path / MODEL_FILENAME if path.is_dir() else path


def read_model_file(path: Path) -> bytes:
    """Return the content of a model file.

    Raises:
        ModelError: If `path` is missing, unreadable, empty, larger than `MAX_MODEL_BYTES`, or not a regular file.
    """
    display_path = format_path(path)
    if not path.is_file():
        if path.exists():
            raise ModelError(f"{display_path} is not a file. {SUPPORTED_FORMATS_HINT}")
        raise ModelError(f"{display_path}: there is no such file")
    byte_count = path.stat().st_size
    if byte_count == 0:
        raise ModelError(f"{display_path} is empty")
    if byte_count > MAX_MODEL_BYTES:
        raise make_oversized_model_error(path)
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"{display_path}: {error.strerror}") from error


def read_verified_network(spec: ModelSpec, files: Mapping[str, Path]) -> bytes:
    """Return the content of `files["network"]`. Callers keep it in memory, as training or export may replace the file.

    Raises:
        ModelError: If the file cannot be read, or its checksum differs from the one in `spec`.
    """
    path = files["network"]
    content = read_model_file(path)
    check_network_checksum(spec, path, hashlib.sha256(content).hexdigest())
    return content


def check_network_checksum(spec: ModelSpec, path: Path, sha256: str) -> None:
    """Raise `ModelError` unless `sha256`, the current checksum of `path`, is the one that `spec` was created with."""
    if sha256 != spec.weights["network"].sha256:
        raise ModelError(f"{format_path(path)} has changed since it was loaded as {spec.name}")


def describe_weights(name: str, content: bytes) -> WeightsFile:
    """Return the name, size and checksum of a weights file."""
    return WeightsFile(format_path(name), len(content), hashlib.sha256(content).hexdigest())


def format_versioned_name(weights: WeightsFile, name: str | None = None) -> str:
    """Return a name such as "best.onnx@3fa9c2d1". The checksum distinguishes training runs that use one file name.

    `name` replaces the file name, as in "cells@3fa9c2d1" for a trained model.
    """
    return f"{weights.name if name is None else name}@{weights.sha256[:8]}"


def make_unknown_graph_error(path: Path, signature: str, reason: str = SUPPORTED_FORMATS_HINT) -> UsageError:
    return UsageError(f"{format_path(path)} is not a model that lookonce supports. {reason} {signature}")


def make_not_a_model_error(path: Path) -> UsageError:
    return UsageError(f"{format_path(path)} is not a model. {SUPPORTED_FORMATS_HINT}")


def make_corrupt_model_error(path: Path, reason: object) -> ModelError:
    return ModelError(f"{format_path(path)} is damaged or truncated ({str(reason).strip()[:_MAX_REASON_LENGTH]})")


def make_oversized_model_error(path: Path) -> ModelError:
    return ModelError(f"{format_path(path)} is over the limit of 2 GB for a model")
