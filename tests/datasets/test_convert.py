from dataclasses import replace

import numpy as np
import pytest

import lookonce as lo
from lookonce.datasets.convert import convert_dataset
from lookonce.datasets.images import load_sample_image
from lookonce.datasets.loader import load_dataset
from lookonce.datasets.polygons import rasterize_polygons
from lookonce.geometry.masks import Mask
from tests.support.dataset_files import YOLO_DATASET_FILES, create_dataset, make_coco_document

MAX_ROUND_TRIP_SAMPLES = 30


def list_boxes(dataset):
    return sorted(
        (sample.split or "", row.name, *row.box.round(6)) for sample in dataset.samples for row in sample.annotations
    )


def has_readable_first_image(dataset):
    sample = dataset.samples[0]
    has_image = sample.path is not None or sample.embedded_image is not None
    return has_image and load_sample_image(sample).size > 0


def get_first_masks(dataset):
    return rasterize_polygons(dataset.samples[0].annotations).masks.tolist()


@pytest.fixture
def ring_mask():
    mask = np.zeros((30, 40), bool)
    mask[5:25, 5:25] = True
    mask[10:20, 10:20] = False
    return mask


@pytest.fixture
def segmentation_dataset(ring_mask, tmp_path):
    """One image with a run-length mask that has a hole, and a polygon that has two parts."""
    polygons = [[1, 1, 9, 1, 9, 9, 1, 9], [20, 20, 30, 20, 30, 28, 20, 28]]
    annotations = [{"segmentation": Mask.from_array(ring_mask).to_coco()}, {"segmentation": polygons}]
    return create_dataset(tmp_path / "input", {"a.json": make_coco_document(annotations), "a.jpg": (40, 30)})


@pytest.mark.parametrize(
    ("name", "format_names"),
    [
        ("bccd", ["voc", "coco"]),
        ("camvid-small", ["masks"]),
        ("coco-eval-val2014", ["coco"]),
        ("dlib-faces-68", ["coco", "yolo"]),
        ("dota-sample", ["dota", "coco"]),
        ("dota8", ["yolo", "coco"]),
        ("mnist-5k", ["folders"]),
        ("mot15/train/TUD-Campus", ["mot", "coco"]),
        ("mouse-openfield", ["yolo", "coco"]),
    ],
)
def test_real_dataset_round_trips_without_loss(name, format_names, shared_data, tmp_path):
    dataset = load_dataset(shared_data / name)
    if "track" not in dataset.annotation_types:
        stride = max(1, len(dataset.samples) // MAX_ROUND_TRIP_SAMPLES)
        dataset = replace(dataset, samples=dataset.samples[::stride])
    for format_name in format_names:
        assert convert_dataset(dataset, format_name, tmp_path / format_name) == {}
        converted = load_dataset(tmp_path / format_name)
        assert list_boxes(converted) == list_boxes(dataset)
        assert has_readable_first_image(converted) == has_readable_first_image(dataset)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("format_name", ["coco", "yolo", "voc", "dota", "mot"])
def test_random_boxes_round_trip(format_name, seed, tmp_path):
    rng = np.random.default_rng(seed)
    boxes = np.hstack([rng.uniform(0, 300, (8, 2)), rng.uniform(2, 300, (8, 2))]).round(3)
    annotations = [{"bbox": box, "category_id": 1 + index % 3} for index, box in enumerate(boxes.tolist())]
    document = make_coco_document(annotations, ("no", "<b>", "été"), (641, 617))
    dataset = create_dataset(tmp_path / "input", {"a.json": document, "a.jpg": (641, 617)})

    losses = convert_dataset(dataset, format_name, tmp_path / "output")

    assert losses.keys() <= {"COCO's ids for classes (their names are kept)"}
    (original,) = dataset.samples
    (converted,) = load_dataset(tmp_path / "output").samples
    assert converted.annotations.names.tolist() == original.annotations.names.tolist()
    assert converted.annotations.boxes == pytest.approx(original.annotations.boxes, abs=1e-6)


@pytest.mark.parametrize("format_name", ["coco", "voc", "yolo", "dota"])
def test_dataset_and_its_conversion_evaluate_as_equal(format_name, tmp_path):
    convert_dataset(create_dataset(tmp_path / "input", YOLO_DATASET_FILES), format_name, tmp_path / "output")
    assert lo.evaluate(tmp_path / "input", tmp_path / "output")["AP"] == 1
    assert lo.evaluate(tmp_path / "output", tmp_path / "input")["AP"] == 1


@pytest.mark.parametrize(("format_name", "joins_parts"), [("coco", False), ("yolo", True)])
def test_holes_and_polygon_parts_keep_their_pixels(format_name, joins_parts, segmentation_dataset, ring_mask, tmp_path):
    masks = get_first_masks(segmentation_dataset)
    assert np.array_equal(masks[0], ring_mask)
    assert masks[1].area == 64 + 80

    losses = convert_dataset(segmentation_dataset, format_name, tmp_path / "output")

    assert get_first_masks(load_dataset(tmp_path / "output")) == masks
    assert any("separate parts" in description for description in losses) == joins_parts


def test_box_only_format_reports_lost_masks(segmentation_dataset, tmp_path):
    losses = convert_dataset(segmentation_dataset, "voc", tmp_path / "output")
    assert losses["masks and polygons (only boxes are kept)"] == 2


def test_instances_convert_to_semantic_mask_with_background(segmentation_dataset, ring_mask, tmp_path):
    convert_dataset(segmentation_dataset, "masks", tmp_path / "output")
    converted = load_dataset(tmp_path / "output")
    expected = ring_mask | np.asarray(get_first_masks(segmentation_dataset)[1])
    assert converted.classes == ("background", "cat")
    assert np.array_equal(converted.samples[0].load_semantic_mask(), expected)


def test_names_cannot_escape_output_directory(tmp_path):
    annotations = [{"bbox": [1, 2, 9, 9]}, {"bbox": [1, 2, 9, 9], "category_id": 2}]
    document = make_coco_document(annotations, ("../x", "<b>"))
    document["images"][0]["file_name"] = "../../a.jpg"
    dataset = create_dataset(tmp_path / "input/nested", {"a.json": document, "a.jpg": (40, 30)})
    (sample,) = dataset.samples
    single_class_sample = replace(sample, annotations=sample.annotations[:1])
    classification_dataset = replace(dataset, annotation_types=("class",), samples=(single_class_sample,))

    format_names = {"yolo", "voc", "dota", "mot", "coco"}
    for format_name in format_names:
        convert_dataset(dataset, format_name, tmp_path / "output" / format_name)
    convert_dataset(classification_dataset, "folders", tmp_path / "output/folders")

    assert {path.name for path in tmp_path.iterdir()} == {"input", "output"}
    assert {path.name for path in (tmp_path / "output").iterdir()} == {*format_names, "folders"}


@pytest.mark.parametrize(("format_name", "output_name"), [("coco", "a.json"), ("yolo", ".")])
def test_convert_does_not_overwrite_input(format_name, output_name, tmp_path):
    dataset = create_dataset(tmp_path, {"a.json": make_coco_document([{"bbox": [1, 2, 3, 4]}])})
    with pytest.raises(lo.UsageError):
        convert_dataset(dataset, format_name, tmp_path / output_name)
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]


def test_convert_rejects_read_only_format(tmp_path):
    dataset = create_dataset(tmp_path / "input", YOLO_DATASET_FILES)
    with pytest.raises(lo.UsageError, match="output format 'labelme'"):
        convert_dataset(dataset, "labelme", tmp_path / "output")
