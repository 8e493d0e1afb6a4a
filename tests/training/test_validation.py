from dataclasses import replace

import pytest

import lookonce as lo
from lookonce.training.data import prepare_training_data
from lookonce.training.validation import select_validation_indices
from tests.support.shape_datasets import write_noise_yolo_dataset
from tests.support.training import read_metadata_json


def test_validation_subset_includes_rare_labeled_image(tmp_path):
    data = prepare_training_data(write_noise_yolo_dataset(tmp_path, ["0 .5 .5 .2 .2"] * 3 + [""] * 7))
    empty_sample = next(sample for sample in data.train_samples if not len(sample.annotations))
    data = replace(data, validation_samples=(empty_sample,) * 500 + data.validation_samples)
    assert any(len(data.validation_samples[index].annotations) for index in select_validation_indices(data, 5))


def test_stored_metrics_equal_evaluation_of_the_onnx_file(detector_directory):
    data = prepare_training_data(detector_directory.parent / "data", "detect")
    scores = lo.evaluate(replace(data.dataset, samples=data.validation_samples), detector_directory, kind="box")
    assert read_metadata_json(detector_directory)["scores"]["AP"] == pytest.approx(scores["AP"], abs=1e-3)
