import pickle

import numpy as np
import pytest

import lookonce as lo
from lookonce.geometry.boxes import box_iou, points_to_boxes
from tests.support.command import run_command
from tests.support.media import load_photo, write_video
from tests.support.paths import TEST_DATA_DIRECTORY


def test_every_detected_face_gets_mesh(load_model, shared_data):
    path = shared_data / "dlib-faces-68/2007_007763.jpg"
    detections = load_model("yunet")(path)
    result = load_model("yunet", then=load_model("face-mesh-v2"))(path)
    assert len(load_model("face-mesh-v2")(path)) < len(detections) == len(result) == 7
    assert result.model == "yunet+face-mesh-v2"
    np.testing.assert_array_equal(result.boxes, detections.boxes)
    for detection, mesh in zip(detections, result, strict=True):
        face_width = detection.box[2] - detection.box[0]
        assert np.linalg.norm(detection.point("nose_tip") - mesh.point("nose_tip")) < 0.25 * face_width
    assert np.isfinite(result["matrix"]).all()


def test_small_person_in_large_image_uses_full_resolution(load_model, shared_data):
    person = load_photo(shared_data / "stills/bodies/arms-out.jpg", 500)
    image = np.full((1500, 2000, 3), 128, np.uint8)
    image[900 : 900 + len(person), 1400:1900] = person[:600]
    expected = load_model("pose-full")(person, color="rgb")[0]
    row = load_model("yolox-nano", only="person", then=load_model("pose-full"), masks=True)(image, color="rgb")[0]
    distances = np.linalg.norm(row.points - (1400, 900) - expected.points, axis=1)
    assert np.median(distances[expected.point_scores > 0.9]) < 5
    nose_x, nose_y = row.point("nose").astype(int)
    assert np.asarray(row.mask)[nose_y, nose_x]


@pytest.mark.parametrize(
    ("second_stage", "part_name", "parts_per_person"),
    [("hands-full", "hand", 2), ("face-mesh-v2", "face", 1), ("yunet", "face", 1)],
)
def test_parts_are_owned_by_enclosing_person(load_model, shared_data, second_stage, part_name, parts_per_person):
    person = load_photo(shared_data / "stills/hands/two-thumbs-up.jpg" if part_name == "hand" else lo.SAMPLE, 500)
    image = np.hstack([person, np.zeros_like(person[:, :200]), person])
    result = load_model("yolox-nano", only="person", then=load_model(second_stage))(image, color="rgb")
    is_part = result.names == part_name
    owners = result.owners[is_part]
    assert is_part.sum() == 2 * parts_per_person
    assert (result.names[owners] == "person").all()
    assert ((result.boxes[is_part, 0] > 600) == (result.boxes[owners, 0] > 600)).all()


@pytest.mark.parametrize("second_stage", ["pose-full", "hands-full", "yunet", "face-mesh-v2"])
def test_empty_result_has_same_columns(load_model, second_stage):
    model = load_model("yolox-nano", then=load_model(second_stage))
    result = model(lo.SAMPLE)
    empty = model(np.zeros((90, 70), np.uint8))
    assert len(result) > len(empty) == 0
    assert empty.width == 70
    assert empty.model == f"yolox-nano+{second_stage}"
    assert empty.skeletons == result.skeletons
    assert empty.columns.keys() == result.columns.keys()
    assert empty.readings.keys() == result.readings.keys()


@pytest.mark.parametrize("second_stage", ["pose-full", "hands-full", "yunet", "face-mesh-v2"])
def test_model_pickles_and_result_saves(load_model, second_stage, tmp_path):
    model = load_model("yolox-nano", then=load_model(second_stage))
    result = model(lo.SAMPLE)
    assert pickle.loads(pickle.dumps(model))(lo.SAMPLE) == result
    lo.save([(lo.Frame("a.jpg"), result)], tmp_path / "results.jsonl")
    ((_, saved),) = lo.read(tmp_path / "results.jsonl")
    np.testing.assert_array_equal(saved.points, result.points)


def test_mirrored_applies_to_both_stages(load_model):
    model = load_model("yunet", then=load_model("face-mesh-v2"))
    image = load_photo()
    expected_x = image.shape[1] - model(image, color="rgb")[0].point("left_iris")[0]
    mirrored = model(image[:, ::-1], color="rgb", mirrored=True)[0]
    assert mirrored.point("left_iris")[0] == pytest.approx(expected_x, abs=0.01)


def test_command_keeps_ids_in_video(load_model, tmp_path):
    load_model("yolox-nano")
    load_model("pose-full")
    video = write_video(tmp_path / "clip.mp4", [np.roll(load_photo(), 3 * index, axis=1) for index in range(5)])
    output_path = tmp_path / "results.jsonl"
    arguments = ["--only", "person", "--then", "pose", "--then-threshold", "0.4", "-o", output_path]
    assert run_command("find", "yolox-nano", video, *arguments).returncode == 0
    results = [result for _, result in lo.read(output_path)]
    assert [result.ids.tolist() for result in results] == [[1]] * 5
    assert all(box_iou(result.boxes, points_to_boxes(result.points[:, :25])) > 0.3 for result in results)


def test_invalid_second_stage_is_rejected(load_model):
    for options, message in [
        ({"then": "poze"}, "Did you mean 'pose'"),
        ({"then": 3}, "a model, its name or its path"),
        ({"then": load_model("yunet", tile=True)}, "Give them to the first"),
        ({"then": load_model("yunet"), "masks": True}, "gives no masks"),
        ({"then": TEST_DATA_DIRECTORY / "autoencoder-v1"}, "cannot be a second stage"),
    ]:
        with pytest.raises(lo.UsageError, match=message):
            load_model("yolox-nano", **options)


def test_false_removes_second_stage(load_model):
    assert load_model("yolox-nano", then=load_model("yunet")).using(then=False).is_single_pass


def test_command_rejects_second_stage_option_without_second_stage(load_model):
    load_model("yolox-nano")
    assert run_command("find", "yolox-nano", "--sample", "--then-only", "face").returncode == 2


def test_classifier_keeps_first_stage_name_as_attribute(load_model, shared_data):
    model = load_model("yolox-nano", only="dog", then=load_model("mobilenetv3-large"))
    (dog,) = model(shared_data / "stills/bodies/couple-hands-down-and-dog.jpg")
    assert dog["proposed"] == "dog"
    assert dog.name in model.classes
    assert dog.name.endswith(("terrier", "spaniel", "retriever"))
    assert list(model(np.zeros((64, 64), np.uint8)).readings) == ["proposed"]
