import cv2
import numpy as np
import pytest

import lookonce as lo
from lookonce.geometry.boxes import box_contains, box_iou
from lookonce.models.factory import load_prompted_model
from lookonce.models.prompts import Prompts
from lookonce.models.segmentation.sam import _assign_windows
from tests.support.media import load_photo
from tests.support.sam import run_command_in_process
from tests.support.sample_photo import ASTRONAUT_BOX, FACE_POINT, HELMET_BOX, SUIT_POINT, mask_contains


@pytest.fixture
def encoded(sam):
    return sam.encode(lo.SAMPLE)


def test_each_box_gives_one_row(encoded):
    result = encoded.outline([ASTRONAUT_BOX, HELMET_BOX])
    assert result.names.tolist() == ["object"] * 2
    assert result[1:] == encoded.outline(np.array(HELMET_BOX))
    assert (box_iou(result.boxes, np.array([ASTRONAUT_BOX, HELMET_BOX])).diagonal() > 0.85).all()
    assert (result.scores > 0.8).all()


def test_mask_contains_every_click(encoded):
    assert mask_contains(encoded.outline(click=FACE_POINT)[0], FACE_POINT)
    (person,) = encoded.outline(click=[FACE_POINT, SUIT_POINT])
    assert mask_contains(person, FACE_POINT)
    assert mask_contains(person, SUIT_POINT)


def test_mask_excludes_negative_click(encoded):
    (head,) = encoded.outline(click=[FACE_POINT, (225, 40)], avoid=SUIT_POINT)
    assert mask_contains(head, FACE_POINT)
    assert not mask_contains(head, SUIT_POINT)


def test_empty_box_list_gives_empty_result_with_same_columns(encoded):
    result = encoded.outline([])
    assert not result
    assert result.columns.keys() == encoded.outline(HELMET_BOX).columns.keys()


def test_prompts_refer_to_given_image_when_mirrored(sam, encoded):
    expected = encoded.outline(HELMET_BOX)
    assert sam.using(mirrored=True).encode(lo.SAMPLE).outline(HELMET_BOX) == expected
    assert load_prompted_model(sam, Prompts.parse(HELMET_BOX, None, None), mirrored=True)(lo.SAMPLE) == expected
    assert sam.prompts is None


def test_threshold_drops_low_scoring_mask(sam):
    assert not sam.using(threshold=1).encode(lo.SAMPLE).outline(click=(60, 60))


def test_call_without_prompts_is_rejected(sam):
    with pytest.raises(lo.UsageError, match="only what it is prompted with"):
        sam(lo.SAMPLE)


def test_second_stage_keeps_every_row(sam, encoded):
    boxes = [HELMET_BOX, (9, 9, 9, 20), (np.nan,) * 4]
    detections = lo.Found(width=512, height=512, names=list("abc"), scores=[0.1] * 3, boxes=boxes)
    result = sam.predictor.predict_in_boxes(load_photo(), detections, sam.options)
    assert result.replace(masks=None) == detections
    assert result.masks.tolist() == [encoded.outline(HELMET_BOX)[0].mask, None, None]


def test_small_box_in_huge_image_is_segmented_at_full_resolution(sam):
    image = np.zeros((9000, 9000, 3), np.uint8)
    cv2.circle(image, (7000, 2000), 15, (255, 200, 0), -1)
    detections = lo.Found(width=9000, height=9000, names=["ball"], scores=[1], boxes=[(6985, 1985, 7016, 2016)])
    (mask,) = sam.predictor.predict_in_boxes(image, detections, sam.options).masks
    intersection = (mask.crop & (image[mask.window][..., 0] > 0)).sum()
    union = mask.area + np.count_nonzero(image[..., 0]) - intersection
    assert intersection / union > 0.85


@pytest.mark.parametrize("seed", range(20))
def test_each_box_is_assigned_to_one_window_that_contains_it(seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(300, 12_000, 2).tolist()
    corners = rng.uniform(0, 1, (60, 2)) * (width, height)
    boxes = np.hstack([corners, np.minimum(corners + 2 ** rng.uniform(1, 9, (60, 2)), (width, height))])
    assignments = list(_assign_windows(boxes, 1024, width, height))
    assert sorted(index for _, indices in assignments for index in indices) == list(range(60))
    assert all(box_contains(np.array(window), boxes[indices]).all() for window, indices in assignments)
    assert len(assignments) == 1 or max(width, height) >= 2048


@pytest.mark.parametrize(
    ("arguments", "prompts"),
    [
        (["--box", "278,343,505,511"], {"box": HELMET_BOX}),
        (["--click", "225,130", "--avoid", "130,330"], {"click": FACE_POINT, "avoid": SUIT_POINT}),
    ],
)
def test_find_command_saves_prompted_masks(arguments, prompts, encoded, tmp_path, monkeypatch):
    output_path = tmp_path / "results.jsonl"
    assert run_command_in_process(monkeypatch, "find", "sam-vit-b", *arguments, lo.SAMPLE, "-o", output_path) == 0
    assert [result for _, result in lo.read(output_path)] == [encoded.outline(**prompts)]


@pytest.mark.parametrize("arguments", [["selfie"], ["sam-vit-b", "--tile"], ["sam-vit-b", "--only", "object"]])
def test_find_command_rejects_click_with_incompatible_arguments(arguments, sam, monkeypatch):
    assert run_command_in_process(monkeypatch, "find", *arguments, "--click", "225,130", lo.SAMPLE) == 2
