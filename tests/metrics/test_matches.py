"""The matches that the report shows must be those behind the metrics."""

import numpy as np
import pytest

import lookonce as lo


@pytest.fixture(scope="module", params=["bbox", "segm"])
def scores(request, shared_data):
    directory = shared_data / "coco-eval-val2014"
    results_path = directory / f"instances_val2014_fake{request.param}100_results.json"
    return lo.evaluate(directory / "instances_val2014_100.json", results_path)


def rank_predictions(matches, class_index):
    """Return the rows of a class's true and false positives by descending score, and whether each is a true one."""
    predictions = matches.predictions
    is_true_positive = np.isin(np.arange(len(predictions)), matches.matched_rows)
    is_counted = (predictions.class_indices == class_index) & (is_true_positive | matches.is_false_positive)
    order = np.argsort(-predictions.scores, kind="stable")
    rows = order[is_counted[order]]
    return rows, is_true_positive[rows]


def test_matches_reproduce_ap50(scores):
    matches = scores.result.average_precision.compute_matches()
    for class_name, metrics in scores.classes.items():
        rows, is_true_positive = rank_predictions(matches, scores.datasets.classes.index(class_name))
        true_positive_counts = np.cumsum(is_true_positive)
        precision = true_positive_counts / np.arange(1, len(rows) + 1)
        recall = true_positive_counts / metrics["labels"]
        envelope = [precision[recall >= min_recall].max(initial=0) for min_recall in np.linspace(0, 1, 101)]
        assert np.mean(envelope) == pytest.approx(metrics["AP50"])


def test_confusion_matrix_sums_to_label_and_prediction_counts(scores):
    matches = scores.result.average_precision.compute_matches()
    matrix = matches.compute_confusion_matrix(0.5, len(scores.datasets.classes))
    for class_name, metrics in scores.classes.items():
        class_index = scores.datasets.classes.index(class_name)
        rows, _ = rank_predictions(matches, class_index)
        assert matrix[class_index].sum() == metrics["labels"]
        assert matrix[:, class_index].sum() == (matches.predictions.scores[rows] >= 0.5).sum()
