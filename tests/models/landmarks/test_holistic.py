"""The `people` models on still images: bodies, and the faces and hands that belong to them."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from lookonce.structures.skeletons import POSE
from tests.support.command import run_command

GROUP_IMAGE = "stills/bodies/three-people-one-hand-up.jpg"
POINTING_IMAGE = "stills/hands/pointing-up.jpg"
MODEL_NAMES = ["people-movenet", "people-yolox", "people-blaze"]


def select_people(result):
    return result[result.names == "person"]


def paste_on_4k_canvas(path, size, position):
    canvas = Image.new("RGB", (3840, 2160), "gray")
    canvas.paste(Image.open(path).resize(size), position)
    return canvas


@pytest.fixture(scope="module")
def output_directory(load_model, shared_data, tmp_path_factory):
    """A directory in which `lookonce find people` has written `result.*` in each format."""
    load_model("people-movenet")
    directory = tmp_path_factory.mktemp("outputs")
    arguments = []
    for suffix in ("jsonl", "csv", "json", "txt", "jpg"):
        arguments += ["-o", directory / f"result.{suffix}"]
    assert run_command("find", "people", shared_data / POINTING_IMAGE, *arguments).returncode == 0
    return directory


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_every_person_has_body_face_and_attributes(model_name, load_model, shared_data):
    result = load_model(model_name)(shared_data / GROUP_IMAGE)
    people = select_people(result)
    assert result.model == model_name
    assert result[0].skeleton is POSE
    assert result.counts()["face"] == len(people) == 3
    assert people["facing"].tolist() == ["front"] * 3


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_hand_has_gesture(model_name, load_model, shared_data):
    result = load_model(model_name)(shared_data / POINTING_IMAGE)
    assert result[result.names == "hand"]["gesture"].tolist() == ["pointing"]


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_raised_arm_of_single_person_is_detected(model_name, load_model, shared_data):
    image = Image.open(shared_data / GROUP_IMAGE).crop((0, 0, 700, 330))
    assert select_people(load_model(model_name)(image))["hands_up"].tolist() == [True]


# Without MoveNet, the arms of overlapping people are unstable: noise of one gray level, or another CPU, changes them.
def test_raised_arm_in_group_belongs_to_one_person(load_model, shared_data):
    result = load_model("people-movenet")(shared_data / GROUP_IMAGE)
    people = select_people(result)
    left_to_right = people.boxes[:, 0].argsort()
    assert [bool(is_up) for is_up in people["hands_up"][left_to_right]] == [True, False, False]
    assert "open_palm" in result["gesture"].tolist()


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_parts_are_near_their_owners(model_name, load_model, shared_data):
    result = load_model(model_name)(shared_data / GROUP_IMAGE)
    for part in list(result)[len(select_people(result)) :]:
        if part.name == "face":
            part_point = part.points[1]  # The nose tip.
            anchor_name = "nose"
        else:
            part_point = part.points[0]  # The wrist.
            anchor_name = f"{part['side']}_wrist"
        anchor = result[part.owner].points[POSE.index(anchor_name)]
        assert np.linalg.norm(part_point - anchor) < 0.06 * result.width


def test_distant_person_has_face_and_hand(load_model, shared_data):
    image = paste_on_4k_canvas(shared_data / POINTING_IMAGE, (600, 600), (2900, 1300))
    assert len(load_model("face-mesh-v2")(image)) == 0

    person, face, hand = load_model("people-movenet")(image)

    assert (face.owner, face["eyes"]) == (0, "open")
    assert (hand.owner, hand["side"], hand["gesture"]) == (0, "left", "pointing")
    assert person["gesture"] is None
    assert person["blendshapes"] is None


@pytest.mark.parametrize("only", ["person", "person,face", "hand"])
def test_only_selects_parts(only, load_model, shared_data):
    result = load_model("people-movenet", only=only)(shared_data / POINTING_IMAGE)
    assert result.names.tolist() == only.split(",")
    assert result[0].owner is None


def test_masks_option_adds_body_mask(load_model, shared_data):
    result = load_model("people-movenet", masks=True)(shared_data / POINTING_IMAGE)
    assert result[0].mask.area > 0.2 * result.width * result.height


def test_points_outside_image_are_not_visible(load_model, shared_data):
    frame, _ = next(lo.watch(shared_data / "videos/grid/bbaf2n.mpg", load_model("yunet")))
    person = load_model("people-movenet")(frame)[0]
    assert (person.point_scores[POSE.index("left_wrist") :] < 0.5).all()
    assert person["hands_up"] is None
    assert np.isnan(person.angle("left_knee"))


def test_keypoint_ap_on_coco(load_model, shared_data):
    scores = lo.evaluate(shared_data / "coco-val2017", load_model("people-movenet", only="person"), kind="points")
    assert scores["AP"] > 0.38


def test_tiling_yields_each_person_once(load_model, shared_data):
    image = paste_on_4k_canvas(shared_data / GROUP_IMAGE, (609, 500), (2500, 1200))
    result = load_model("people-movenet")(image, tile=True)
    assert result.names.tolist()[:7] == ["person"] * 3 + ["face"] * 3 + ["hand"]
    assert sorted(result.owners[3:6].tolist()) == [0, 1, 2]


def test_jsonl_output_has_attributes(output_directory):
    person, _, hand = json.loads((output_directory / "result.jsonl").read_text())["found"]
    assert "hands_up" in person
    assert (hand["gesture"], hand["owner"], len(hand["points"])) == ("pointing", 0, 21)


def test_csv_output_has_attributes(output_directory):
    person, face, hand = csv.DictReader((output_directory / "result.csv").read_text("utf-8-sig").splitlines())
    assert person["facing"] == "front"
    assert 20 < float(person["angles_left_elbow"]) < 70
    assert (face["eyes"], face["gesture"]) == ("open", "")
    assert hand["fingers"] == "1.0"


def test_coco_output_has_categories_and_attributes(output_directory):
    person, face, hand = json.loads((output_directory / "result.json").read_text())
    assert len({row["category_id"] for row in (person, face, hand)}) == 3
    assert hand["gesture"] == "pointing"


def test_text_output_has_one_line_for_each_row(output_directory):
    assert len((output_directory / "result.txt").read_text().splitlines()) == 3
