"""The CSV, MOT and COCO files that `lo.save` writes."""

import csv
import json

import numpy as np
import pytest

import lookonce as lo
from tests.support.results import make_box_result, make_random_result


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("seed", range(5))
def test_csv_has_named_column_for_each_scalar(seed, tmp_path):
    result = make_random_result(seed, 6)
    lo.save([(lo.Frame("a.jpg"), result[[]]), (lo.Frame("b.jpg"), result)], tmp_path / "r.csv")
    for line, row in zip(read_csv_rows(tmp_path / "r.csv"), result, strict=True):
        assert None not in line
        assert None not in line.values()
        assert (line["source"], line["name"], float(line["x2"])) == ("b.jpg", row.name, row.box[2])
        assert (line["side"] or None, float(line["matrix_2_3"])) == (row["side"], row["matrix"][2, 3])
        expected = {
            "jawOpen": result["blendshapes"]["jawOpen"][row.index],
            "hand_index_tip_y": row.points[8, 1] if row.name == "hand" else np.nan,
            "mouse_left_ear_z3d": row.points_3d[1, 2] if row.name == "mouse" else np.nan,
        }
        assert {name: float(line[name] or "nan") for name in expected} == pytest.approx(expected, nan_ok=True)


def test_csv_escapes_spreadsheet_formulas(tmp_path):
    lo.save([(lo.Frame("@cmd.jpg"), make_box_result(["=1+1", " -2", "+x"]))], tmp_path / "r.csv")
    lines = read_csv_rows(tmp_path / "r.csv")
    assert [line["source"] for line in lines] == ["'@cmd.jpg"] * 3
    assert [line["name"] for line in lines] == ["'=1+1", "' -2", "'+x"]


def test_mot_frames_count_from_one(tmp_path):
    lo.save([(lo.Frame("v.mp4", 4, 0.16), make_box_result(["cat"], ids=[7]))], tmp_path / "r.txt")
    assert (tmp_path / "r.txt").read_text() == "5,7,0.00,5.00,8.00,20.00,0.90000,-1,-1,-1\n"


def test_coco_image_ids_are_unique(tmp_path):
    sources = ["a/000139.jpg", "b/139.jpg", "COCO_val2014_000042.jpg", "cat.jpg"]
    lo.save([(lo.Frame(source), make_box_result(["dog"])) for source in sources], tmp_path / "r.json")
    entries = json.loads((tmp_path / "r.json").read_text())
    assert [entry["image_id"] for entry in entries] == [139, "b/139.jpg", 42, "cat.jpg"]
    assert (entries[0]["category_id"], entries[0]["bbox"]) == (18, [0, 5, 8, 20])


def test_coco_omits_unknown_attributes(tmp_path):
    attributes = {"yaw": np.array([np.nan]), "roll": np.array([3.0]), "eyes": np.array([None])}
    lo.save([(lo.Frame("a.jpg"), make_box_result(["a"], readings=attributes))], tmp_path / "a.json")
    (entry,) = json.loads((tmp_path / "a.json").read_text())
    assert entry.keys() & attributes.keys() == {"roll"}
