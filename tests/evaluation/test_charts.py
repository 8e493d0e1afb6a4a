import numpy as np

from lookonce.evaluation.charts import build_confusion_chart


def test_confusion_chart_drops_unused_classes():
    counts = np.array([[3, 0, 1, 0], [0, 0, 0, 0], [0, 0, 2, 5]])
    chart = build_confusion_chart(counts, ["a", "b", "c"], "none")
    assert chart.names == ["a", "c", "none"]
    assert chart.counts == [[3, 1, 0], [0, 2, 5]]


def test_confusion_chart_merges_classes_with_fewest_errors():
    class_names = [str(index) for index in range(30)]
    counts = np.eye(31, dtype=int)
    counts[:30, 30] = np.arange(30)

    chart = build_confusion_chart(counts, class_names, "background")

    assert chart.names == [*class_names[6:], "6 others", "background"]
    assert chart.counts[-2][-2:] == [6, sum(range(6))]
    assert np.sum(chart.counts) == counts.sum()
