import pickle
from dataclasses import replace

import numpy as np
import pytest

import lookonce as lo
from lookonce.models.factory import create_model, load_prompted_model
from lookonce.models.prompts import Prompts
from lookonce.models.segmentation.sam import Sam
from tests.support.sample_photo import FACE_POINT, HELMET_BOX, SUIT_POINT, assert_mask_is_astronaut, mask_contains


def test_rows_are_detections_with_masks(sam, load_model):
    options = {"only": "person", "threshold": 0.9, "size": 480}
    result = load_model("masks-vit-b", **options)(lo.SAMPLE)
    assert result.model == "masks-vit-b"
    assert result.replace(masks=None, model="detr-r50") == load_model("detr-r50", **options)(lo.SAMPLE)
    assert_mask_is_astronaut(result[0])
    assert pickle.loads(pickle.dumps(result)) == result

    empty = load_model("masks-vit-b", **options)(np.zeros((40, 30), np.uint8))
    assert not empty
    assert empty.columns.keys() == result.columns.keys()


def test_tiling_applies_to_detector_and_image_is_encoded_once(sam, load_model, monkeypatch):
    detector = load_model("yolox-nano")
    components = {"detector": detector, "segmenter": sam}
    spec = replace(detector.spec, family="outlines", parts={role: model.spec for role, model in components.items()})
    files = {f"{role}/{name}": path for role, model in components.items() for name, path in model.files.items()}
    encoder_inputs = []
    run_encoder = Sam.run_encoder
    monkeypatch.setattr(
        Sam, "run_encoder", lambda self, image: encoder_inputs.append(image) or run_encoder(self, image)
    )

    options = {"only": "person", "tile": 400, "threshold": 0.5}
    result = create_model(spec, files)(lo.SAMPLE, **options)

    assert result.replace(masks=None) == detector(lo.SAMPLE, **options)
    assert len(encoder_inputs) == 1
    assert mask_contains(result[0], FACE_POINT)
    assert mask_contains(result[0], SUIT_POINT)


def test_prompts_go_to_segmenter(sam, load_model):
    expected = sam.encode(lo.SAMPLE).outline(HELMET_BOX)
    assert load_model("masks-vit-b").encode(lo.SAMPLE).outline(HELMET_BOX) == expected
    assert load_prompted_model(load_model("masks-vit-b"), Prompts.parse(HELMET_BOX, None, None))(lo.SAMPLE) == expected


def test_second_stage_adds_no_classes(sam, load_model):
    assert load_model("yunet", then=load_model("masks-vit-b"), masks=True).classes == ("face",)
    assert load_model("yunet", then=sam).classes == ("face",)


@pytest.mark.parametrize("options", [{"only": "dog"}, {"threshold": 0.9}, {"size": 480}])
def test_second_stage_rejects_detector_options(options, load_model):
    with pytest.raises(lo.UsageError, match="detector does not run"):
        load_model("yunet", then=load_model("masks-vit-b", **options))
