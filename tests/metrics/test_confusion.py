import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_allclose

from lookonce.errors import UsageError
from lookonce.metrics.confusion import (
    compute_classification_metrics,
    compute_confusion_matrix,
    compute_semantic_metrics,
)


@pytest.fixture
def matrix():
    """Class 2 is only predicted, class 3 is only predicted on void, and class 4 is never predicted."""
    ground_truth = np.array([[0, 0, 0, 0], [1, 1, 4, -1]])
    predictions = np.array([[0, 0, 1, -1], [1, 2, 0, 3]])
    return compute_confusion_matrix(ground_truth, predictions, 5)


def test_matrix_excludes_void_and_counts_no_class_in_last_column(matrix):
    assert matrix.tolist() == [
        [2, 1, 0, 0, 0, 1],
        [0, 1, 1, 0, 0, 0],
        [0, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0],
        [1, 0, 0, 0, 0, 0],
    ]


def test_semantic_metrics(matrix):
    overall, per_class = compute_semantic_metrics(matrix)
    assert overall == pytest.approx({"mIoU": (2 / 5 + 1 / 3) / 4, "accuracy": 3 / 7})
    assert_allclose(per_class["IoU"], [2 / 5, 1 / 3, 0, nan, 0])


def test_classification_metrics(matrix):
    overall, per_class = compute_classification_metrics(matrix)
    assert overall == pytest.approx({"accuracy": 3 / 7, "balanced_accuracy": 1 / 3})
    assert_allclose(per_class["precision"], [2 / 3, 1 / 2, 0, nan, nan])
    assert_allclose(per_class["recall"], [1 / 2, 1 / 2, nan, nan, 0])
    assert_allclose(per_class["F1"], [4 / 7, 1 / 2, 0, nan, 0])
    assert per_class["count"].tolist() == [4, 2, 0, 0, 1]


def test_uint8_class_indices_do_not_overflow():
    values = np.array([199], np.uint8)
    assert compute_confusion_matrix(values, values, 200)[199, 199] == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("compute_metrics", [compute_semantic_metrics, compute_classification_metrics])
@pytest.mark.parametrize("ground_truth", [[], [-1, -1]])
def test_metrics_without_ground_truth_are_nan(compute_metrics, ground_truth):
    predictions = np.zeros(len(ground_truth), int)
    overall, _ = compute_metrics(compute_confusion_matrix(np.array(ground_truth), predictions, 2))
    assert np.isnan(list(overall.values())).all()


@pytest.mark.parametrize(
    ("ground_truth", "predictions", "message"),
    [
        ([0, 1], [0], "same shape"),
        ([255], [0], "ground_truth must .* got 255"),
        ([0], [2], "predictions must .* got 2"),
        ([0], [-2], "predictions must .* got -2"),
        ([0], [0.5], "predictions must contain integers"),
    ],
)
def test_matrix_rejects_invalid_input(ground_truth, predictions, message):
    with pytest.raises(UsageError, match=message):
        compute_confusion_matrix(np.array(ground_truth), np.array(predictions), 2)
