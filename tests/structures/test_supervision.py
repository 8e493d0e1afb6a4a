"""Conversions, checked against the real supervision package."""

import numpy as np
import pytest

import lookonce as lo
from tests.support.results import make_people_result

sv = pytest.importorskip("supervision")


@pytest.fixture
def result():
    return make_people_result().replace(owners=None)


@pytest.fixture
def foreign_detections():
    return sv.Detections(np.float32([[1, 2, 3, 4]]), class_id=np.array([1]), data={"zone": ["door"]})


def test_to_supervision_fills_standard_fields(result):
    detections = result.to_supervision()
    assert detections.tracker_id.tolist() == [4, -1, 2]
    assert detections["class_name"].tolist() == result.names.tolist()
    assert detections.area.tolist() == [mask.area for mask in result.masks]


def test_round_trip_preserves_result(result):
    detections = result.to_supervision()
    assert lo.Found.from_supervision(detections, model="test") == result
    assert lo.Found.from_supervision(detections[detections.confidence > 0.75], model="test") == result[:2]
    assert len(lo.Found.from_supervision(result[[]].to_supervision())) == 0


def test_round_trip_preserves_missing_mask(result):
    result = result.replace(masks=[None, *result.masks[1:]])
    assert lo.Found.from_supervision(result.to_supervision()).masks.tolist() == result.masks.tolist()


def test_conversions_copy_arrays(result):
    detections = result.to_supervision()
    detections.xyxy += 1
    assert lo.Found.from_supervision(detections).boxes[0, 0] == result.boxes[0, 0] + 1
    assert detections.xyxy.flags.writeable


@pytest.mark.parametrize("annotator", ["BoxAnnotator", "LabelAnnotator", "MaskAnnotator", "OrientedBoxAnnotator"])
def test_supervision_annotators_accept_detections(annotator, result):
    assert getattr(sv, annotator)().annotate(np.zeros((30, 40, 3), np.uint8), result.to_supervision()).any()


def test_non_coco_class_id_is_stable_across_images(result):
    assert result[[1]].to_supervision().class_id[0] == result.to_supervision().class_id[1] > 80


@pytest.mark.parametrize(
    ("classes", "expected_ids"), [(["hand", "person"], [1, 0, 1]), ({7: "hand", 3: "person"}, [3, 7, 3])]
)
def test_classes_define_class_ids(classes, expected_ids, result):
    assert result.to_supervision(classes).class_id.tolist() == expected_ids


@pytest.mark.parametrize("classes", [["person"], {3: "person"}])
def test_name_missing_from_classes_is_rejected(classes, result):
    with pytest.raises(lo.UsageError, match="no class 'hand'"):
        result.to_supervision(classes)


def test_from_supervision_reads_foreign_detections(foreign_detections):
    result = lo.Found.from_supervision(foreign_detections, (40, 30), classes=["cat", "dog"])
    (row,) = result
    assert (row.name, row["zone"], row.id, result.width) == ("dog", "door", None, 40)
    assert np.isnan(row.score)


def test_from_supervision_names_classes_by_id_by_default(foreign_detections):
    assert lo.Found.from_supervision(foreign_detections, (40, 30)).names.tolist() == ["1"]


def test_from_supervision_reads_empty_detections():
    assert len(lo.Found.from_supervision(sv.Detections.empty(), (40, 30))) == 0


def test_from_supervision_reads_compact_masks(result):
    detections = result.to_supervision()
    detections.mask = sv.CompactMask.from_dense(detections.mask, np.array([[0, 0, 39, 29]] * 3), (30, 40))
    assert lo.Found.from_supervision(detections).masks.tolist() == result.masks.tolist()


def test_from_supervision_requires_size_without_masks(foreign_detections):
    with pytest.raises(lo.UsageError, match="size="):
        lo.Found.from_supervision(foreign_detections)


def test_from_supervision_rejects_unnamed_class_id(foreign_detections):
    with pytest.raises(lo.UsageError, match="class_id 1"):
        lo.Found.from_supervision(foreign_detections, (40, 30), classes=["cat"])


def test_from_supervision_rejects_size_that_contradicts_masks(result):
    with pytest.raises(lo.UsageError, match="masks are 40 wide"):
        lo.Found.from_supervision(result.to_supervision(), (30, 40))


def test_from_supervision_rejects_other_types(result):
    with pytest.raises(lo.UsageError, match="not Found"):
        lo.Found.from_supervision(result)
