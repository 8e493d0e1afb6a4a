import pytest

from tests.support.paths import SHARED_DIRECTORY


@pytest.fixture
def models_directory(shared_data):
    return SHARED_DIRECTORY / "models"


@pytest.fixture
def onnx_path(tmp_path):
    return tmp_path / "best.onnx"
