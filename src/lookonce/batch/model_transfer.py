"""Serializing a loaded model for a worker, with its weight files, so that the worker downloads nothing."""

import hashlib
import io
import pickle
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from lookonce.errors import ModelError
from lookonce.models.model import Model
from lookonce.registry.cache import compute_sha256, store_weights
from lookonce.structures.skeletons import SKELETONS, Skeleton

#: The name of a built-in skeleton, or the absolute path, name and SHA-256 of a file.
type _PersistentId = str | tuple[str, str, str]


@dataclass(frozen=True)
class SerializedModel:
    pickled_model: bytes
    #: The contents of the model's files, by SHA-256. Empty for workers that share this machine's disk.
    files: dict[str, bytes]


def serialize_model(model: Model, *, include_files: bool) -> SerializedModel:
    """Pickle `model`.

    Raises:
        ModelError: A weight file has changed since `model` was loaded, as after training into its directory again.
    """
    buffer = io.BytesIO()
    pickler = _ModelPickler(buffer, model, include_files)
    pickler.dump(model)
    return SerializedModel(buffer.getvalue(), pickler.files)


def deserialize_model(serialized: SerializedModel) -> Model:
    """Load a model from this machine's files where their checksums match, and otherwise from copies in the cache.

    Raises:
        ModelError: A file differs from the one that was serialized, and `serialized` has no copy of it.
    """
    return _ModelUnpickler(serialized).load()


@cache
def get_code_checksum() -> str:
    """Return a checksum of lookonce's source code. Two builds can differ under one version number."""
    package_directory = Path(__file__).parents[1]
    names = [path.relative_to(package_directory).as_posix() for path in package_directory.rglob("*.py")]
    digest = hashlib.sha256()
    for name in sorted(names):
        digest.update((package_directory / name).read_bytes())
    return digest.hexdigest()[:8]


class _ModelPickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], model: Model, include_files: bool) -> None:
        super().__init__(file)
        self.files: dict[str, bytes] = {}
        self._include_files = include_files
        stages = [stage for stage in (model, model.second_stage) if stage]
        self._weights_files = [weights for stage in stages for weights in stage.spec.weights.values()]

    def persistent_id(self, value: object) -> _PersistentId | None:
        if isinstance(value, Skeleton) and SKELETONS.get(value.name) is value:  # These are compared by identity.
            return value.name
        if not isinstance(value, Path):
            return None
        if self._include_files:
            content = value.read_bytes()
            sha256 = hashlib.sha256(content).hexdigest()
            self.files[sha256] = content
        else:
            sha256 = compute_sha256(value)
        expected_checksums = [weights.sha256 for weights in self._weights_files if weights.name == value.name]
        if expected_checksums and sha256 not in expected_checksums:
            raise _make_changed_file_error(value)
        return str(value.absolute()), value.name, sha256


class _ModelUnpickler(pickle.Unpickler):
    def __init__(self, serialized: SerializedModel) -> None:
        super().__init__(io.BytesIO(serialized.pickled_model))
        self._files = serialized.files

    def persistent_load(self, persistent_id: _PersistentId) -> Skeleton | Path:
        if isinstance(persistent_id, str):
            return SKELETONS[persistent_id]
        raw_path, name, sha256 = persistent_id
        path = Path(raw_path)
        if _has_checksum(path, sha256):
            return path
        if sha256 not in self._files:
            raise _make_changed_file_error(path)
        return store_weights(name, sha256, self._files[sha256])


def _make_changed_file_error(path: Path) -> ModelError:
    return ModelError(f"{path} has changed since the model was loaded. Load the model again.")


def _has_checksum(path: Path, sha256: str) -> bool:
    try:
        return path.is_file() and compute_sha256(path) == sha256
    except OSError:
        return False
