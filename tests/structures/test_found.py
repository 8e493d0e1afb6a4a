import json

import numpy as np
import pytest

import lookonce as lo
from lookonce.structures.skeletons import HAND
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.results import make_box_result, make_random_result


@pytest.fixture
def result():
    return make_box_result(ids=[7, 8, 9], owners=[-1, 2, 1], readings={"side": np.array(["a", "b", "c"], object)})


def test_mask_selects_every_column(result):
    cats = result[(result.names == "cat") & (result.scores > 0.3)]
    assert cats.ids.tolist() == [7, 9]
    assert cats["side"].tolist() == ["a", "c"]


def test_selection_renumbers_owners(result):
    assert result[[2, 1]].owners.tolist() == [1, 0]
    assert result[[0, 2]].owners.tolist() == [-1, -1]


def test_integer_index_returns_row(result):
    row = result[-1]
    assert (row.name, row.id, row["side"]) == ("cat", 9, "c")
    assert result[0].owner is None


def test_counts_returns_rows_per_class(result):
    assert result.counts() == {"cat": 2, "dog": 1}


def test_empty_result_keeps_column_shapes():
    empty = make_random_result(0, 3)[[]]
    assert (empty.boxes.shape, empty.points.shape, empty["matrix"].shape) == ((0, 4), (0, 21, 2), (0, 4, 4))
    assert not empty
    assert len(empty[empty.names == "apple"]) == 0


def test_boolean_attribute_selects_rows_known_to_be_true():
    result = make_box_result(["a", "b", "c"], readings={"hands_up": np.array([None, True, False])})
    assert result[result["hands_up"]].names.tolist() == ["b"]
    assert not len(result[:0][result[:0]["hands_up"]])


def test_string_attribute_is_rejected_as_index(result):
    with pytest.raises(lo.UsageError, match="comparing an attribute"):
        result[result["side"]]


def test_columns_are_read_only_without_freezing_input_arrays():
    scores = np.array([0.5])
    result = lo.Found(width=1, height=1, names=["a"], scores=scores, boxes=[[0, 0, 1, 1]])
    with pytest.raises(ValueError, match="read-only"):
        result.scores[0] = 1
    assert scores.flags.writeable


def test_wrong_column_shape_is_rejected():
    with pytest.raises(lo.UsageError, match=r"ids should have the shape \(3,\), not \(2,\)"):
        make_box_result(ids=[1, 2])


def test_unknown_point_name_suggests_closest():
    hand = make_box_result(["hand"], points=np.ones((1, 21, 2)), skeletons={"hand": HAND})[0]
    with pytest.raises(KeyError, match="Did you mean 'index_tip'"):
        hand.point("index_finger_tip")


@pytest.mark.parametrize("seed", range(10))
def test_json_round_trip_preserves_result(seed):
    result = make_random_result(seed, seed % 5)
    text = result.to_json()
    assert lo.Found.from_json(text) == lo.Found.from_json(text.encode()) == result
    assert len(json.loads(text, parse_constant=pytest.fail)["found"]) == len(result)


def test_from_json_parses_result_lines():
    path = TEST_DATA_DIRECTORY / "results-v1.jsonl"
    results = [lo.Found.from_json(line) for line in path.read_text("utf-8").splitlines()]
    assert results == [result for _, result in lo.read(path)]


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "not a complete JSON object"), ("[]", "not a JSON object"), ('{"width": 1, "height": 1}', "no 'found'")],
)
def test_from_json_rejects_malformed_text(text, message):
    with pytest.raises(lo.UsageError, match=message):
        lo.Found.from_json(text)
