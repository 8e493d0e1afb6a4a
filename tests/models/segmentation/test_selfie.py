import json
import shutil

import numpy as np
import pytest

import lookonce as lo
from tests.support.command import run_command
from tests.support.media import load_photo
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.sample_photo import assert_mask_is_astronaut

parametrize_models = pytest.mark.parametrize("name", ["selfie-general", "selfie-landscape"])


@pytest.mark.parametrize("name", ["selfie-segmenter", "selfie-general"])
def test_confidence_matches_mediapipe(name, load_model):
    expected = json.loads((TEST_DATA_DIRECTORY / "mediapipe_selfie.json").read_text())["confidence"]
    confidence = load_model(name).confidence(load_photo()[:427, 20:500])
    assert confidence.shape == (427, 480)
    assert confidence.dtype == np.float32
    assert confidence[::20, ::20] == pytest.approx(np.array(expected), abs=1e-3)


@parametrize_models
def test_mask_is_thresholded_confidence(name, load_model):
    (person,) = load_model(name)(lo.SAMPLE)
    assert person.name == "person"
    assert_mask_is_astronaut(person)
    assert np.array_equal(person.mask, load_model(name).confidence(load_photo()) > 0.5)


@parametrize_models
def test_confidence_accepts_bgr(name, load_model):
    assert np.array_equal(
        load_model(name).confidence(lo.SAMPLE), load_model(name).confidence(load_photo()[..., ::-1], color="bgr")
    )


@parametrize_models
def test_threshold_above_score_gives_no_row(name, load_model):
    (person,) = load_model(name)(lo.SAMPLE)
    assert not load_model(name, threshold=min(person.score + 0.01, 1))(lo.SAMPLE)


@parametrize_models
def test_result_round_trips(name, load_model, tmp_path):
    result = load_model(name)(lo.SAMPLE)
    lo.save([(lo.Frame("a"), result), (lo.Frame("b"), result[:0])], tmp_path / "results.jsonl")
    assert [saved for _, saved in lo.read(tmp_path / "results.jsonl")] == [result, result[:0]]


def test_face_check_rejects_most_photos_without_people(load_model, shared_data):
    coco = json.loads(next((shared_data / "coco-val2017").rglob("person_keypoints*.json")).read_text())
    ids_with_people = {annotation["image_id"] for annotation in coco["annotations"]}
    directory = shared_data / "coco-val2017/val2017"
    paths = [directory / image["file_name"] for image in coco["images"] if image["id"] not in ids_with_people]
    assert len(paths) == 97
    assert sum(len(result) for _, result in lo.watch(paths, load_model("selfie-checked"))) <= 18


@pytest.mark.parametrize(("source", "every"), [("stills/bodies", 1), ("stills/faces", 1), ("videos/intel/yes.mkv", 8)])
def test_face_check_keeps_people_near_camera(source, every, load_model, shared_data):
    for frame, result in lo.watch(shared_data / source, load_model("selfie-checked"), every=every):
        assert len(result) == 1
        assert result[0].mask == load_model("selfie-general")(frame)[0].mask


def test_second_stage_skips_face_check(load_model, shared_data):
    people = load_model("yolox-nano", only="person")
    path = shared_data / "stills/bodies/couple-hands-down-and-dog.jpg"
    masks = people(path, then=load_model("selfie-checked")).masks
    expected_masks = people(path, then=load_model("selfie-general")).masks
    assert len(masks) == 2
    assert all(np.array_equal(mask, expected) for mask, expected in zip(masks, expected_masks, strict=True))


def test_eval_command_scores_masks(load_model, tmp_path):
    (person,) = load_model("selfie-general")(lo.SAMPLE)
    shutil.copy(lo.SAMPLE, tmp_path / "a.jpg")
    annotation = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9], "segmentation": person.mask.to_coco()}
    image = {"id": 1, "file_name": "a.jpg", "width": 512, "height": 512}
    coco = {"images": [image], "annotations": [annotation], "categories": [{"id": 1, "name": "person"}]}
    (tmp_path / "labels.json").write_text(json.dumps(coco))
    metrics = json.loads(run_command("eval", tmp_path, "selfie", "--kind", "mask", "--json").stdout)
    assert metrics["AP"] == pytest.approx(1)
