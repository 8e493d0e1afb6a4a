import pytest

import lookonce as lo
from tests.support.shape_datasets import write_classification_dataset
from tests.support.training import read_metadata_json

pytest.importorskip("timm")


@pytest.mark.parametrize(("size", "initial_weights", "epochs"), [(32, "scratch", 150), (64, "mobilenetv3-large", 3)])
def test_classifier_learns_from_default_weights_for_image_size(size, initial_weights, epochs, load_model, tmp_path):
    if initial_weights != "scratch":
        load_model(initial_weights)
    dataset = write_classification_dataset(tmp_path / "data", size=size)
    model_directory = lo.train(dataset, tmp_path / "model", epochs=epochs)
    assert read_metadata_json(model_directory)["start"] == initial_weights
    new_dataset = write_classification_dataset(tmp_path / "new", seed=1, size=size)
    assert lo.evaluate(new_dataset, model_directory)["accuracy"] > 0.9
