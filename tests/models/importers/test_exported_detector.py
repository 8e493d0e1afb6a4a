"""The stored format of an exported detector's metadata."""

import json

import onnx
import pytest

from lookonce.models.importers.exported_detector import EXPORT_METADATA_KEY, ExportMetadata
from tests.support.paths import TEST_DATA_DIRECTORY


@pytest.fixture
def version_1_document():
    model = onnx.load(TEST_DATA_DIRECTORY / "export-v1/model.onnx")
    (text,) = (entry.value for entry in model.metadata_props if entry.key == EXPORT_METADATA_KEY)
    return json.loads(text)


def test_version_1_metadata_round_trips(version_1_document):
    metadata = ExportMetadata.from_json(json.dumps(version_1_document))
    assert json.loads(metadata.to_json()) == version_1_document


def test_from_json_rejects_newer_version(version_1_document):
    with pytest.raises(ValueError, match="version 2, which needs a newer lookonce"):
        ExportMetadata.from_json(json.dumps(version_1_document | {"version": 2}))
