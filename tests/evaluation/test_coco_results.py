import numpy as np
import pytest

import lookonce as lo
from tests.support.evaluation_files import XYWH_BOX, make_annotation, write_coco_dataset, write_json

#: The last name contains the bytes at which the fast path splits a file into chunks.
IMAGE_NAMES = [*(f"{index}.jpg" for index in range(9)), "9},.jpg"]


@pytest.fixture
def ground_truth_path(tmp_path):
    return write_coco_dataset(tmp_path / "labels.json", [make_annotation(name) for name in IMAGE_NAMES], IMAGE_NAMES)


@pytest.fixture(scope="module")
def results():
    """Enough random boxes for several chunks."""
    rng = np.random.default_rng(0)
    entries = []
    for image_index, score in zip(rng.integers(0, 10, 2000), rng.random(2000), strict=True):
        category_id = 2 if rng.random() < 0.3 else 1
        box = (XYWH_BOX + rng.normal(0, 6, 4)).tolist()
        entries.append(make_annotation(IMAGE_NAMES[image_index], category_id, box, score=score))
    return entries


def test_fast_path_equals_general_reader(ground_truth_path, results, tmp_path):
    results_with_extra_key = [{**entry, "note": 1} for entry in results]

    fast_scores = lo.evaluate(ground_truth_path, write_json(tmp_path / "fast.json", results))
    general_scores = lo.evaluate(ground_truth_path, write_json(tmp_path / "general.json", results_with_extra_key))

    np.testing.assert_equal(dict(fast_scores), dict(general_scores))


@pytest.mark.parametrize(("fields", "reason"), [({"bbox": [1, 2, 3]}, "got 3 values"), ({"score": None}, "score")])
def test_malformed_entry_is_reported_with_its_number(ground_truth_path, results, tmp_path, fields, reason):
    results_path = write_json(tmp_path / "malformed.json", [*results, results[0] | fields])
    with pytest.raises(lo.SourceError, match=f"result 2001: .*{reason}"):
        lo.evaluate(ground_truth_path, results_path)
