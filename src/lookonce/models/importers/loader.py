"""Identification of a user's model file by its content. Nothing in a file is ever executed."""

import hashlib
import shlex
from os import PathLike
from pathlib import Path

from lookonce.errors import ModelError, UsageError
from lookonce.models.model_files import (
    MODEL_FILENAME,
    PICKLE_SUFFIXES,
    is_tflite,
    is_zip_archive,
    read_model_file,
    resolve_network_path,
)
from lookonce.registry.pretrained import MODEL_SPECS
from lookonce.registry.specs import ModelSpec
from lookonce.system.filesystem import expand_user_path, format_path

#: The PROTO opcode, followed by a protocol version from 2 to 5.
_PICKLE_MAGICS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_GIT_LFS_MAGIC = b"version https://git-lfs"


def open_model_file(raw_path: str | PathLike[str]) -> tuple[ModelSpec, dict[str, Path]]:
    """Identify a model file.

    Args:
        raw_path: An ONNX, `.task` or `.tflite` file under any name, or the directory of a trained model or an export.

    Returns:
        The spec of the model, and the path of each of its weights files.

    Raises:
        UsageError: If the file is a PyTorch checkpoint, or is in no supported format.
        ModelError: If the file is missing, unreadable or damaged.
    """
    requested_path = expand_user_path(raw_path)
    path = resolve_network_path(requested_path)
    if path != requested_path and not path.exists():
        raise UsageError(
            f"{format_path(requested_path)} is a directory without {MODEL_FILENAME}, so it is not a model."
        )
    has_pickle_suffix = path.suffix.lower() in PICKLE_SUFFIXES
    if has_pickle_suffix and not path.exists():  # Ultralytics would have downloaded it.
        raise _make_pickle_error(path)

    content = read_model_file(path)
    if is_tflite(content) or is_zip_archive(content):
        if b"/data.pkl" in content[:1024]:  # The first member of an archive from `torch.save`.
            raise _make_pickle_error(path)
        from lookonce.models.importers.mediapipe_bundle import open_mediapipe_model

        return open_mediapipe_model(path, content)
    if has_pickle_suffix or content.startswith(_PICKLE_MAGICS):
        raise _make_pickle_error(path)
    if content.startswith(_GIT_LFS_MAGIC):
        raise ModelError(f"{format_path(path)} is a Git LFS pointer. Run `git lfs pull` to download the model.")
    if spec := _find_pretrained_spec(content):
        return spec, dict.fromkeys(spec.weights, path.absolute())
    return _open_onnx_model(path, content)


def _find_pretrained_spec(content: bytes) -> ModelSpec | None:
    """Return the spec in the registry whose only file has this content, as for a copy of yolox_nano.onnx."""
    checksum = hashlib.sha256(content).hexdigest()
    for spec in MODEL_SPECS.values():
        if [weights.sha256 for weights in spec.weights.values()] == [checksum]:
            return spec
    return None


def _open_onnx_model(path: Path, content: bytes) -> tuple[ModelSpec, dict[str, Path]]:
    # These modules import onnx, which is slow to import and which other formats do not need.
    from lookonce.models.importers.exported_detector import read_export_metadata
    from lookonce.models.importers.ultralytics_export import UltralyticsExport
    from lookonce.models.trained.metadata_reader import read_model_metadata

    if trained_model := read_model_metadata(path, content):
        model_metadata, weights = trained_model
        return model_metadata.build_spec(path.absolute(), weights)
    files = {"network": path.absolute()}
    if exported_model := read_export_metadata(path, content):
        export_metadata, weights = exported_model
        return export_metadata.to_spec(weights), files
    return UltralyticsExport(path, content).to_spec(), files


def _make_pickle_error(path: Path) -> UsageError:
    return UsageError(
        f"{format_path(path)} is a PyTorch file. Loading one can execute arbitrary code, so lookonce never does. "
        f"Export it where Ultralytics is installed, and use the .onnx file: "
        f"yolo export model={shlex.quote(format_path(path))} format=onnx dynamic=True"
    )
