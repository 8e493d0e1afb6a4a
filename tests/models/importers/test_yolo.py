"""Inference with graphs that have the signatures of Ultralytics' exports, and known outputs."""

import logging
import math
import pickle

import numpy as np
import pytest
from onnx import helper

import lookonce as lo
from lookonce.geometry.rotated_boxes import rotated_box_iou
from tests.support.ultralytics_exports import CAT_AND_DOG_OUTPUT, WIDE_IMAGE, make_grid_output, write_ultralytics_export

SQUARE_IMAGE = WIDE_IMAGE[:, :100]
#: 400 positions, 3 pixels apart.
GRID_POSITIONS = [(x * 3 + 2, y * 3 + 2) for x in range(20) for y in range(20)]


def predict(model, image=WIDE_IMAGE, **options):
    return model(image, color="rgb", **options)


@pytest.fixture
def load_export(onnx_path):
    def load_export(*outputs, **options):
        return lo.load(str(write_ultralytics_export(onnx_path, *outputs, **options)))

    return load_export


@pytest.fixture(
    params=[{}, {"dtype": np.float16}, {"input_shape": (3, 3, 64, 64)}, {"input_shape": (1, 1, 64, 64)}],
    ids=["float32", "float16", "batch", "grayscale"],
)
def detector(request, load_export):
    return load_export(CAT_AND_DOG_OUTPUT, **request.param)


def test_nms_is_per_class(detector):
    result = predict(detector)
    assert result.names.tolist() == ["cat", "dog"]
    assert result.scores == pytest.approx([0.9, 0.7], abs=1e-3)


def test_boxes_are_mapped_to_the_image(detector):
    assert predict(detector).boxes[0].tolist() == [25, 37.5, 75, 62.5]
    assert predict(detector, WIDE_IMAGE.swapaxes(0, 1)).boxes[0].tolist() == [0, 87.5, 25, 112.5]
    assert len(predict(detector, WIDE_IMAGE[:1, :1])) == 2


def test_options_filter_the_rows(detector):
    assert len(predict(detector, iou=0.95)) == 3
    assert len(predict(detector, threshold=0.1)) == 3
    assert len(predict(detector, threshold=1)) == 0
    assert len(predict(detector, only="dog")) == 1


def test_pickled_model_gives_the_same_result(detector):
    assert predict(pickle.loads(pickle.dumps(detector))) == predict(detector)


def test_static_export_rejects_size(detector):
    with pytest.raises(lo.UsageError, match=r"size .* cannot be changed"):
        predict(detector, size=128)


@pytest.mark.parametrize(
    ("input_shape", "size", "padding_fraction"),
    [
        ((1, 3, 64, 64), None, 1 / 2),
        ((1, 3, 32, 128), None, 1 / 2),
        ((None, 3, None, None), None, 0),
        ((1, 3, None, None), 96, 1 / 4),
    ],
)
def test_input_is_rgb_from_0_to_1_with_gray_padding(input_shape, size, padding_fraction, load_export):
    # The score is the mean of the first channel.
    nodes = [
        helper.make_node("Gather", ["images", "channel_index"], ["red"], axis=1),
        helper.make_node("ReduceMean", ["red"], ["mean"], keepdims=0),
        helper.make_node("Mul", ["mean", "score_selector"], ["score"]),
        helper.make_node("Add", ["constant0", "score"], ["output0"]),
    ]
    constants = {"channel_index": 0, "score_selector": np.eye(6, dtype=np.float32)[4][:, None]}
    output = make_grid_output([40, 20, 20, 20, 0, 0])
    model = load_export(output, input_shape=input_shape, nodes=nodes, constants=constants)

    result = predict(model, WIDE_IMAGE + np.uint8([255, 9, 0]), size=size)

    assert result.scores[0] == pytest.approx(1 - padding_fraction + padding_fraction * 114 / 255, abs=1e-4)


def test_raw_export_has_no_row_limit(load_export, caplog):
    model = load_export(make_grid_output(*([x, y, 2, 2, 0.9, 0] for x, y in GRID_POSITIONS)))
    assert len(predict(model, SQUARE_IMAGE)) == 400
    assert not caplog.records


@pytest.fixture
def full_output():
    """An end-to-end output in which all 300 rows are dogs."""
    return np.array([[x, y, x + 2, y + 2, 0.9, 1] for x, y in GRID_POSITIONS[:300]])


def test_end_to_end_export_drops_unused_rows(full_output, load_export, caplog):
    full_output[-1] = 0
    assert len(predict(load_export(full_output), SQUARE_IMAGE, threshold=0)) == 299
    assert not caplog.records


def test_end_to_end_export_warns_at_its_row_limit(full_output, load_export, caplog):
    with caplog.at_level(logging.WARNING):
        assert predict(load_export(full_output, end2end=True), SQUARE_IMAGE).counts() == {"dog": 300}
    assert "limit of 300" in caplog.text


def test_end_to_end_export_rejects_iou(full_output, load_export):
    with pytest.raises(lo.UsageError, match=r"iou .* cannot be changed"):
        load_export(full_output, end2end=True).using(iou=0.5)


def test_threshold_in_the_graph_can_be_lowered(load_export):
    nodes = [
        helper.make_node("Mul", ["constant0", "score_selector"], ["scores"]),
        helper.make_node("ReduceMax", ["scores"], ["max_scores"], axes=[2]),
        helper.make_node("Greater", ["max_scores", "threshold"], ["keep_mask"]),
        helper.make_node("Where", ["keep_mask", "constant0", "zero"], ["output0"]),
    ]
    constants = {"score_selector": np.eye(6, dtype=np.float32)[4], "threshold": np.float32(0.4), "zero": np.float32(0)}
    rows = [[0, 20, 9, 30, 0.9, 0], [20, 20, 29, 30, 0.3, 1], [0] * 6]
    model = load_export(rows, nodes=nodes, constants=constants, args={"nms": True})

    assert model.options.threshold == 0.4
    assert len(predict(model)) == 1
    assert len(predict(model, threshold=0.1)) == 2


def test_thin_image_is_padded_to_enough_cells_for_top_k(load_export):
    nodes = [
        helper.make_node("MaxPool", ["images"], ["cells"], kernel_shape=[12, 12], strides=[12, 12]),
        helper.make_node("Flatten", ["cells"], ["flat_cells"]),
        helper.make_node("TopK", ["flat_cells", "k"], ["top_values", "top_indices"]),
        helper.make_node("ReduceMax", ["top_values"], ["max_value"], keepdims=0),
        helper.make_node("Mul", ["constant0", "max_value"], ["output0"]),
    ]
    rows = [[0, 0, 999, 999, 0.9, 0]]
    model = load_export(rows, input_shape=(1, 3, None, None), nodes=nodes, constants={"k": [300]})
    assert predict(model, WIDE_IMAGE[:10] + 255).boxes.tolist() == [[0, 0, 200, 10]]


def test_masks_are_cropped_to_their_boxes(load_export):
    left_half = np.where(np.arange(16) < 8, 1.0, -1.0) * np.ones((16, 1))
    output = make_grid_output(
        [32, 32, 32, 16, 0.9, 0, 1, 0],
        [32, 32, 32, 16, 0, 0.8, 0, 1],
        [56, 32, 8, 8, 0.7, 0, 1, 0],  # Its mask is outside its box.
    )
    model = load_export(output, [left_half, -left_half], task="segment")

    masks = predict(model).masks

    assert [mask.window for mask in masks] == [np.s_[25:75, 50:100], np.s_[25:75, 100:150]]
    assert [mask.area for mask in masks] == [2500, 2500]
    assert predict(model, threshold=1).masks.shape == (0,)


@pytest.fixture
def pose_model(load_export):
    """Its one body has a raised left wrist, and a right ankle outside the image."""
    keypoints = np.tile([32.0, 32, 0.9], (17, 1))
    keypoints[9, 1] = 20
    keypoints[16, 1] = 60
    return load_export(make_grid_output([32, 32, 20, 20, 0.9, 0, *keypoints.ravel()]), task="pose", kpt_shape=[17, 3])


def test_17_keypoints_have_the_coco_skeleton_and_attributes(pose_model):
    (row,) = predict(pose_model)
    assert row.point("left_wrist").tolist() == [100, 12.5]
    assert np.isnan(row.point("right_ankle")).all()
    assert row["hands_up"] is True
    assert row.point_scores[0] == 0.9
    assert len(predict(pose_model, threshold=1)) == 0


def test_pose_result_round_trips_through_jsonl(pose_model, tmp_path):
    result = predict(pose_model)
    lo.save([(lo.Frame("a.jpg"), result)], tmp_path / "results.jsonl")
    _, loaded_result = next(lo.read(tmp_path / "results.jsonl"))
    assert loaded_result == result


@pytest.mark.parametrize(
    ("keypoint_names", "expected_name"),
    [(None, "p1"), ({0: ["0", "1"], 1: ["0", "1"]}, "p1"), ({0: ["nose", "left_ear"], 1: ["paw", "tail"]}, "tail")],
)
def test_other_keypoints_are_named_by_the_metadata(keypoint_names, expected_name, load_export):
    rows = [[10, 20, 30, 40, 0.9, 1, 0, 16, 32, 32], [0] * 10]
    (dog,) = predict(load_export(rows, task="pose", kpt_shape=[2, 2], kpt_names=keypoint_names))
    assert dog.point(expected_name).tolist() == [100, 50]
    assert dog.point_scores.tolist() == [1, 1]


def test_rotated_nms_keeps_perpendicular_boxes(load_export):
    output = make_grid_output(
        [64, 64, 100, 10, 0.9, 0, math.pi / 4],
        [64, 64, 100, 10, 0.8, 0, -math.pi / 4],
        [64, 64, 100, 10, 0.7, 0, math.pi / 4 + 0.01],
    )
    model = load_export(output, task="obb", input_shape=(1, 3, 128, 128))

    result = predict(model, np.zeros((128, 128, 3), np.uint8), iou=0.2)

    assert result.scores.tolist() == [0.9, 0.8]
    assert rotated_box_iou(result.corners[:1], result.corners[1:]).item() == pytest.approx(1 / 19, abs=1e-4)
    assert result.corners[0, 0] == pytest.approx([64 + 45 / 2**0.5, 64 + 55 / 2**0.5], abs=1e-3)
    assert predict(model, threshold=1).corners.shape == (0, 4, 2)


def test_classifier_output_is_used_as_probabilities(load_export):
    result = predict(load_export([0.25, 0.75], task="classify"))
    assert [(row.name, row.score, row.box.tolist()) for row in result] == [
        ("dog", 0.75, [0, 0, 200, 100]),
        ("cat", 0.25, [0, 0, 200, 100]),
    ]
