import pytest

import lookonce as lo
from tests.support.evaluation_files import make_annotation, write_coco_dataset


@pytest.fixture
def scores(tmp_path):
    labels_path = write_coco_dataset(tmp_path / "labels.json", [make_annotation()])
    return lo.evaluate(labels_path, labels_path, kind="voc")


def test_repr_aligns_percentages_under_metric_names(scores):
    assert repr(scores).splitlines() == [
        "labels.json: boxes by PASCAL VOC's rules, on 1 image",
        "   AP   AP50   AP11  APs    APm  APl",
        "100.0  100.0  100.0    -  100.0    -",
    ]


def test_unknown_metric_is_key_error(scores):
    assert "mIoU" not in scores
    with pytest.raises(KeyError, match="voc metric 'mIoU'"):
        scores["mIoU"]
