import pytest
from pycocotools.coco import COCO

import lookonce as lo
from lookonce.datasets.convert import convert_dataset
from lookonce.datasets.loader import load_dataset
from tests.support.dataset_files import create_dataset


@pytest.fixture
def sparse_id_dataset(tmp_path):
    """A dataset with a string image id, and category ids that are unsorted, not contiguous and include 0."""
    document = {
        "images": [{"id": "first", "file_name": "a.jpg", "width": 40, "height": 30}],
        "categories": [{"id": 200, "name": "c"}, {"id": 0, "name": "a"}, {"id": 12, "name": "b"}],
        "annotations": [
            {"image_id": "first", "category_id": category_id, "bbox": [1, 2, 3, 4]} for category_id in (0, 12, 200)
        ],
    }
    return create_dataset(tmp_path / "input", {"a.json": document, "a.jpg": (40, 30)})


def test_write_preserves_category_ids(sparse_id_dataset, tmp_path):
    assert convert_dataset(sparse_id_dataset, "coco", tmp_path / "output.json") == {}
    assert COCO(tmp_path / "output.json").getCatIds() == [0, 12, 200]


def test_class_names_survive_renumbering(sparse_id_dataset, tmp_path):
    convert_dataset(sparse_id_dataset, "yolo", tmp_path / "output")
    assert load_dataset(tmp_path / "output").samples[0].annotations.names.tolist() == ["a", "b", "c"]


def test_hand_keypoints_with_other_names_are_all_evaluated(shared_data, load_model):
    scores = lo.evaluate(shared_data / "landmark-samples/onehand10k", load_model("hands-full"))
    assert len(scores.as_dict()["points"]) == 21
    assert scores["PCK20"] > 0.5
