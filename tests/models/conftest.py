import pytest

import lookonce as lo
from lookonce.models.families import FAMILIES
from lookonce.registry.pretrained import MODEL_SPECS
from tests.support.sam import cache_embeddings
from tests.support.toy_family import write_toy_weights


@pytest.fixture
def sam(load_model, monkeypatch):
    cache_embeddings(monkeypatch)
    return load_model("sam-vit-b")


@pytest.fixture
def toy_model(tmp_path_factory, monkeypatch):
    """The toy family, registered in the only two places that a new family needs."""
    directory = tmp_path_factory.mktemp("toy")
    spec = write_toy_weights(directory)
    monkeypatch.setenv("LOOKONCE_MODELS", str(directory))
    monkeypatch.setitem(FAMILIES, spec.family, "tests.support.toy_family:BrightCellDetector")
    monkeypatch.setitem(MODEL_SPECS, spec.name, spec)
    return lo.load(spec.name)
