from tests.support.dataset_files import create_dataset


def test_caption_files_are_not_detected_as_labels(tmp_path):
    files = {"cat/1.jpg": (9, 9), "cat/1.txt": "A cat on a mat", "dog/2.jpg": (9, 9)}
    assert create_dataset(tmp_path, files).classes == ("cat", "dog")


def test_class_names_ending_in_mask_are_not_detected_as_masks(tmp_path):
    files = {"with_mask/1.png": (9, 9), "without_mask/2.png": (9, 9)}
    assert create_dataset(tmp_path, files).format == "folders"
