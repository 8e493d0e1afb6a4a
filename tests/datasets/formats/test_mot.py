import pytest

import lookonce as lo
from tests.support.dataset_files import create_dataset, write_files

SEQUENCE_FILES = {
    "gt/gt.txt": "1,1,5,5,9,9,1,1,1\n2,1,6,5,9,9,1,1,1",
    "gt/labels.txt": "fish",
    "img1/frame_000000.PNG": (40, 30),
    "img1/frame_000001.PNG": (40, 30),
}


def test_image_names_may_be_zero_based(tmp_path):
    dataset = create_dataset(tmp_path, SEQUENCE_FILES)
    assert [sample.path.name for sample in dataset.samples] == ["frame_000000.PNG", "frame_000001.PNG"]


def test_tracks_of_custom_class_are_evaluated(tmp_path):
    ground_truth = write_files(tmp_path / "ground_truth", SEQUENCE_FILES)
    predictions = tmp_path / "predictions.txt"
    predictions.write_text("1,7,5,5,9,9,0.9,-1,-1,-1\n2,7,6,5,9,9,0.9,-1,-1,-1")
    assert lo.evaluate(ground_truth, predictions)["HOTA"] == pytest.approx(1)


@pytest.mark.parametrize(
    "name",
    [
        "mot15/train/TUD-Campus/gt/gt.txt",
        "mot15/train/TUD-Campus/det/det.txt",
        "mot17/train/MOT17-05-FRCNN/gt/gt.txt",
    ],
)
def test_vectorized_parser_equals_row_parser(name, shared_data, tmp_path):
    path = shared_data / name
    text = "".join(path.read_text().splitlines(keepends=True)[:1500])
    vectorized = create_dataset(tmp_path / "vectorized", {path.name: text})
    # A comment disables the vectorized parser.
    row_by_row = create_dataset(tmp_path / "row_by_row", {path.name: f"{text}# a comment\n"})

    assert vectorized.classes == row_by_row.classes
    assert vectorized.class_ids == row_by_row.class_ids
    for vectorized_sample, row_sample in zip(vectorized.samples, row_by_row.samples, strict=True):
        assert vectorized_sample.annotations == row_sample.annotations
        assert vectorized_sample.line_numbers == row_sample.line_numbers
