"""Conversions, checked against the real pandas package."""

import numpy as np
import pytest

import lookonce as lo
from lookonce.structures.skeletons import Skeleton
from tests.support.results import make_people_result

pandas = pytest.importorskip("pandas")


@pytest.fixture
def result():
    return make_people_result()


@pytest.fixture
def video_results(result):
    results = [result[[]], result, result[[1]]]
    return [(lo.Frame("v.mp4", index, index / 25), frame_result) for index, frame_result in enumerate(results)]


def test_data_frame_equals_csv_file_plus_masks(result, video_results, tmp_path):
    lo.save(video_results, tmp_path / "r.csv")
    table = lo.to_pandas(iter(video_results))
    assert table.pop("mask").tolist() == [*result.masks, result.masks[1]]
    pandas.testing.assert_frame_equal(table, pandas.read_csv(tmp_path / "r.csv", dtype=table.dtypes.to_dict()))


def test_unknown_values_use_nullable_dtypes(video_results):
    table = lo.to_pandas(video_results)
    assert table[table.hands_up].id.tolist() == [4]
    assert table.owner.tolist() == [pandas.NA, 0, pandas.NA, pandas.NA]


def test_each_scalar_has_named_column(result, video_results):
    table = lo.to_pandas(video_results)
    assert table.hand_wrist_x[1] == result[1].point("wrist")[0]
    assert table.person_left_wrist_x.isna()[1]
    assert table.angles_left_knee[0] == 90
    assert table.corner4_y[2] == result.corners[2, 3, 1]


def test_columns_do_not_depend_on_row_count(result, video_results):
    column_names = list(lo.to_pandas(video_results))
    assert list(result.to_pandas()) == list(result[[]].to_pandas()) == column_names[3:]
    assert list(lo.to_pandas([])) == column_names[:13]


def test_duplicate_column_name_gets_suffix(result):
    skeleton = Skeleton("sheet", ("corner1", "middle"))
    table = result.replace(points=np.ones((3, 2, 2)), skeletons={"person": skeleton, "hand": skeleton}).to_pandas()
    assert table.columns.is_unique
    assert table.corner1_x_.tolist() == table.middle_y.tolist() == [1, 1, 1]


def test_attribute_unknown_in_first_frame_keeps_its_column(result, tmp_path):
    results = [
        (lo.Frame("v.mp4"), result[[0]].replace(readings={"depth": np.ones(1), "speed": np.array([speed])}))
        for speed in (None, 2.5)
    ]
    lo.save(results, tmp_path / "r.csv")
    for table in (pandas.read_csv(tmp_path / "r.csv"), lo.to_pandas(results)):
        assert table.speed[1] == 2.5
        assert table.depth.tolist() == [1, 1]
