import json

import pytest

from lookonce.models.trained.metadata import ModelMetadata
from lookonce.structures.skeletons import Skeleton
from tests.support.paths import TEST_DATA_DIRECTORY

SKELETON = Skeleton("s", ("a", "b"), ((0, 1),))
METADATA = ModelMetadata("é", "points", ("=a", "<b>"), 64, "scratch", "", SKELETON, 99, 0.4, {"AP": None}, 3)


def test_json_round_trips():
    assert ModelMetadata.from_json(METADATA.to_json()) == METADATA


@pytest.mark.parametrize("sample", ["autoencoder-v1", "diffusion-v1", "gan-v1"])
def test_version_1_file_is_written_back_unchanged(sample):
    text = (TEST_DATA_DIRECTORY / sample / "record.json").read_text("utf-8")
    assert ModelMetadata.from_json(text).to_json() + "\n" == text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "newer lookonce"),
        ({"task": "depth"}, "newer lookonce"),
        ({"classes": None}, "incomplete"),
        ({"treshold": 0.5}, "unknown key 'treshold'"),
    ],
)
def test_invalid_json_is_rejected(changes, message):
    document = json.loads(METADATA.to_json()) | changes
    with pytest.raises(ValueError, match=message):
        ModelMetadata.from_json(json.dumps(document))
