import numpy as np
import pytest
from PIL import ExifTags, Image

import lookonce as lo
from lookonce.datasets.loader import load_dataset
from tests.support.dataset_files import (
    YOLO_BOX_ROW,
    YOLO_DATASET_FILES,
    create_dataset,
    make_coco_document,
    write_files,
)


def load_single_row(root, text, extra_files=None):
    dataset = create_dataset(root, {"a.jpg": (100, 50), "a.txt": text, **(extra_files or {})})
    return dataset.require_valid_labels().samples[0].annotations[0]


def test_coordinates_use_upright_size_without_decoding_image(tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotated by 90 degrees
    Image.new("RGB", (120, 60)).save(tmp_path / "a.jpg", exif=exif)
    write_files(tmp_path, {"b.png": (5, 5), "b.txt": "", "a.txt": "0 0.5 0.25 0.5 0.1"})
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", None)

    annotations = load_dataset(tmp_path).samples[0].annotations

    assert (annotations.width, annotations.height) == (60, 120)
    assert annotations.boxes.tolist() == [[15, 24, 45, 36]]


@pytest.mark.parametrize(
    "text",
    [
        "2.0 0.5 0.5 0.2 0.4",
        "\ufeff2\t0.5\t0.5\t0.2\t0.4\r\n\r\n",
        "2;0,5;0,5;0,2;0,4\n;;;;\n",
        "2 0,5 0,5 0,2 0,4",
        "2, 0.5, 0.5, 0.2, 0.4,",
        'My labels 2024\n\nclass,x,y,w,h\n"2","0.5","0.5","0.2","0.4"\n# checked',
    ],
)
def test_read_accepts_delimiter_and_header_variants(text, tmp_path):
    files = {
        "Images/train/a.JPG": (100, 50),
        "Labels/train/A.TXT": text,
        "data.yaml": "\ufeffnames: [yes, '1', no]\r\n",
    }
    (sample,) = create_dataset(tmp_path, files).require_valid_labels().samples
    assert sample.split == "train"
    assert sample.annotations.names.tolist() == ["no"]
    assert sample.annotations.boxes.tolist() == [[40, 15, 60, 35]]


def test_read_polygon(tmp_path):
    row = load_single_row(tmp_path, "0 0 0 .5 0 .5 .5")
    assert row["polygons"][0].tolist() == [[0, 0], [50, 0], [50, 25]]


def test_read_oriented_box(tmp_path):
    row = load_single_row(tmp_path, "0 .5 -.1 1 .5 .5 1 0 .5")
    assert row.corners.tolist() == [[50, -5], [100, 25], [50, 50], [0, 25]]


def test_read_keypoints_with_visibility(tmp_path):
    row = load_single_row(tmp_path, "0 .5 .5 1 1 .1 .2 2 0 0 0 .3 .4 1")
    assert row.point_scores.tolist() == [1, 0, 0.5]
    assert row.points[0].tolist() == [10, 10]
    assert np.isnan(row.points[1, 0])


def test_read_keypoints_without_visibility(tmp_path):
    row = load_single_row(tmp_path, "0 .5 .5 1 1 .1 .2 .3 .4", {"data.yaml": "names: [a]\nkpt_shape: [2, 2]"})
    assert row.points[1].tolist() == [30, 20]


def test_yaml_tags_are_not_executed(tmp_path):
    config = f"names: [cat]\nx: !!python/object/apply:os.mkdir ['{tmp_path}/executed']"
    dataset = create_dataset(tmp_path, {"a.jpg": (9, 9), "a.txt": "0 .5 .5 1 1", "data.yaml": config})
    assert dataset.classes == ("cat",)
    assert not (tmp_path / "executed").exists()


def test_explicit_yaml_file_takes_precedence(tmp_path):
    write_files(tmp_path, YOLO_DATASET_FILES | {"data.yaml": "names: [x, y]", "other.yaml": "names: [crane, crane]"})
    assert load_dataset(tmp_path / "other.yaml").classes == ("crane", "crane-1")


def test_prediction_class_ids_index_coco_categories_from_zero(tmp_path):
    document = make_coco_document([{"bbox": [16, 12, 8, 6]}], ("cat", "dog"))
    ground_truth = write_files(tmp_path / "ground_truth", {"a.json": document})
    predictions = write_files(tmp_path / "predictions", {"labels/a.txt": f"{YOLO_BOX_ROW} 0.9"})
    assert lo.evaluate(ground_truth, predictions)["AP"] == pytest.approx(1)


def test_concave_oriented_box_matches_itself(tmp_path):
    write_files(tmp_path, {"a.jpg": (99, 99), "a.txt": "0 .1 .1 .9 .5 .1 .9 .4 .5"})
    assert lo.evaluate(tmp_path, tmp_path)["AP"] == pytest.approx(1)
