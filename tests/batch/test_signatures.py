from dataclasses import fields

from lookonce.batch.signatures import get_job_settings
from lookonce.models.factory import load_prompted_model
from lookonce.models.options import InferenceOptions
from lookonce.models.prompts import Prompts


def test_settings_have_version_1_keys_in_order(load_model):
    second_stage = load_model("pose-full", threshold=0.4, masks=True)
    model = load_model("yolox-nano", threshold=0.3, iou=0.5, only="person", mirrored=True, tile=320, then=second_stage)
    assert list(get_job_settings(model, 2).items()) == [
        ("model", "yolox-nano"),
        ("threshold", 0.3),
        ("iou", 0.5),
        ("size", 416),
        ("only", ["person"]),
        ("mirrored", True),
        ("tile", [320]),
        ("then model", "pose-full"),
        ("then threshold", 0.4),
        ("then iou", second_stage.options.iou),
        ("then size", second_stage.options.size),
        ("then masks", True),
        ("every", 2),
    ]


def test_settings_include_prompts(load_model):
    model = load_prompted_model(load_model("sam-vit-b"), Prompts.parse([10, 10, 90, 90], [20, 30], [40, 50]))
    assert get_job_settings(model, 1)["boxes and clicks"] == [[[10, 10, 90, 90]], [[20, 30]], [[40, 50]]]


def test_settings_cover_every_inference_option():
    """A new option must be added to `get_job_settings`, or a job could be resumed with another value of it."""
    covered_names = {"threshold", "iou", "size", "only", "mirrored", "masks", "tile", "device", "then", "prompts"}
    assert {field.name for field in fields(InferenceOptions)} == covered_names
