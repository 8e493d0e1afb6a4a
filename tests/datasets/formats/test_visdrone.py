from tests.support.dataset_files import create_dataset


def test_read_boxes_and_ignored_regions(tmp_path):
    files = {"images/a.jpg": (99, 99), "annotations/a.txt": "10,20,30,40,1,4,0,1,\n5,5,9,9,0,0,0,0"}
    annotations = create_dataset(tmp_path, files).samples[0].annotations
    assert [(row.name, row["crowd"]) for row in annotations] == [("car", 0), ("ignored-region", 1)]
    assert annotations[0].box.tolist() == [10, 20, 40, 60]
