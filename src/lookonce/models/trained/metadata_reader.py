"""Reading of the metadata in a trained model's ONNX file."""

from pathlib import Path

from lookonce.errors import ModelError
from lookonce.models.model_files import ONNX_MAGIC
from lookonce.models.onnx_files import read_graph
from lookonce.models.trained.metadata import METADATA_KEY, ModelMetadata
from lookonce.registry.specs import WeightsFile
from lookonce.system.filesystem import format_path


def read_model_metadata(path: Path, content: bytes) -> tuple[ModelMetadata, WeightsFile] | None:
    """Return the metadata and the description of the file at `path`, or None if lookonce did not train it.

    Raises:
        ModelError: The metadata is incomplete, or needs a newer version of lookonce.
    """
    if not content.startswith(ONNX_MAGIC) or METADATA_KEY.encode() not in content:
        return None
    model, weights = read_graph(path, content)
    text = next((entry.value for entry in model.metadata_props if entry.key == METADATA_KEY), None)
    if text is None:
        return None
    try:
        return ModelMetadata.from_json(text), weights
    except ValueError as error:
        raise ModelError(f"{format_path(path)} cannot be used: {error}") from error
