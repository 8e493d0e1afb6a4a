import pytest

import lookonce as lo
from tests.support.shape_datasets import write_classification_dataset, write_coco_dataset


@pytest.fixture
def tiny_dataset(tmp_path):
    """The 8x8 images of two classes that tests/data/model-v1 and tests/data/checkpoint-v2 were trained on."""
    return write_classification_dataset(tmp_path / "data", size=8)


@pytest.fixture(scope="session")
def detector_directory(load_model, tmp_path_factory):
    """A trained detector of discs and bars. Its dataset is the sibling directory "data"."""
    pytest.importorskip("timm")
    load_model("yolox-nano")
    root = tmp_path_factory.mktemp("detector")
    return lo.train(write_coco_dataset(root / "data"), root / "shapes", task="detect", epochs=30, size=128)
