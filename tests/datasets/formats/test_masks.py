import numpy as np
import pytest

import lookonce as lo
from tests.support.dataset_files import create_dataset, write_files

COLOR_TABLE_FILES = {"class_dict.csv": "name,r,g,b\nVoid,0,0,0\nroad,128,64,128\n"}


@pytest.mark.parametrize(
    ("mask_row", "extra_files", "expected_names"),
    [
        pytest.param([0, 3, 255], {}, ["0", "3", None], id="index"),
        pytest.param([0, 255, 255], {}, ["0", "255", "255"], id="binary"),
        pytest.param([(128, 64, 128), (0, 0, 0), (255, 0, 0)], COLOR_TABLE_FILES, ["road", None, "#ff0000"], id="rgb"),
    ],
)
def test_mask_values_map_to_class_names(mask_row, extra_files, expected_names, tmp_path):
    files = {"images/a.jpg": (3, 1), "masks/a_mask.png": np.array([mask_row], np.uint8), **extra_files}
    dataset = create_dataset(tmp_path, files)
    class_indices = dataset.samples[0].load_semantic_mask()[0]
    assert [dataset.classes[index] if index >= 0 else None for index in class_indices] == expected_names


def test_cityscapes_uses_label_id_masks(tmp_path):
    files = {
        "leftImg8bit/val/x/x_1_leftImg8bit.png": (2, 1),
        "gtFine/val/x/x_1_gtFine_color.png": (2, 1),
        "gtFine/val/x/x_1_gtFine_labelIds.png": np.array([[7, 26]], np.uint8),
    }
    assert create_dataset(tmp_path, files).classes == ("7", "26")


def test_jpeg_masks_are_rejected(tmp_path):
    with pytest.raises(lo.SourceError, match="Masks should be PNG"):
        create_dataset(tmp_path, {"images/1.jpg": (9, 9), "masks/1.jpg": (9, 9)})


@pytest.mark.parametrize(("true_value", "predicted_value", "expected_miou"), [(255, 0, 0.25), (255, 1, 1), (1, 255, 1)])
@pytest.mark.parametrize("class_files", [{}, {"classes.txt": "background\ncrack"}])
def test_binary_foreground_may_be_1_or_255(class_files, true_value, predicted_value, expected_miou, tmp_path):
    ground_truth_files = {"images/a.jpg": (2, 1), "masks/a.png": np.array([[0, true_value]], np.uint8), **class_files}
    ground_truth = write_files(tmp_path / "ground_truth", ground_truth_files)
    predictions = write_files(tmp_path / "predictions", {"masks/a.png": np.array([[0, predicted_value]], np.uint8)})
    assert lo.evaluate(ground_truth, predictions)["mIoU"] == expected_miou
