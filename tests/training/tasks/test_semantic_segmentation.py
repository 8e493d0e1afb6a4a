import pytest

import lookonce as lo
from tests.support.shape_datasets import write_semantic_dataset
from tests.support.training import assert_accepts_extreme_image_sizes, read_metadata_json

pytest.importorskip("timm")


def test_task_is_inferred_from_masks_and_learned(load_model, tmp_path):
    load_model("mobilenetv3-large")
    model_directory = lo.train(write_semantic_dataset(tmp_path / "data"), tmp_path / "model", epochs=60, size=128)
    assert read_metadata_json(model_directory)["task"] == "semantic"
    assert lo.evaluate(write_semantic_dataset(tmp_path / "new", seed=1), model_directory)["mIoU"] > 0.8
    model = lo.load(model_directory)
    assert model.classes == ("0", "3", "7")
    assert_accepts_extreme_image_sizes(model)
