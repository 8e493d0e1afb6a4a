from tests.support.dataset_files import create_dataset


def test_shapes_with_same_group_id_form_one_object(tmp_path):
    shapes = [
        {"label": "cat", "shape_type": "rectangle", "points": [[9, 8], [1, 2]], "group_id": 1},
        {"label": "nose", "shape_type": "point", "points": [[5, 6]], "group_id": 1},
        {"label": "dog", "shape_type": "polygon", "points": [[0, 0], [4, 0], [4, 4]]},
    ]
    dataset = create_dataset(tmp_path, {"a.jpg": (20, 10), "a.json": {"shapes": shapes, "imagePath": "..\\x\\a.jpg"}})
    cat, dog = dataset.samples[0].annotations
    assert cat.box.tolist() == [1, 2, 9, 8]
    assert cat.point("nose").tolist() == [5, 6]
    assert dog.box.tolist() == [0, 0, 4, 4]
