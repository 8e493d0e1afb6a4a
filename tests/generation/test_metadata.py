import numpy as np

from lookonce.generation.base import GenerationSettings
from lookonce.generation.metadata import serialize_run_metadata, serialize_sample_metadata


def test_run_metadata_has_version_1_keys():
    array = np.zeros(1, np.uint8)  # The SHA-256 of one zero byte starts with 6e340b9c.
    settings = GenerationSettings(
        steps=3,
        scheduler="ddim",
        strip=True,
        prompt="a cat",
        negative_prompt="",
        guidance=0.0,
        size=(96, 64),
        image=array,
        strength=0.5,
        mask=array,
        between=(array, array),
    )
    options = {"image": "photos/dog.jpg", "replace": "dog", "grow": 0, "between": ["a.png", array]}
    assert serialize_run_metadata("model@1", settings, options) == {
        "lookonce": "1",
        "model": "model@1",
        "replace": "dog",
        "grow": "0",
        "steps": "3",
        "scheduler": "ddim",
        "prompt": "a cat",
        "negative_prompt": "",
        "guidance": "0.0",
        "size": "96x64",
        "image": "dog.jpg@6e340b9c",
        "strength": "0.5",
        "mask": "@6e340b9c",
        "between": "a.png@6e340b9c, @6e340b9c",
        "device": "cpu",
    }


def test_run_metadata_omits_unset_settings():
    assert serialize_run_metadata("m", GenerationSettings(), {}) == {"lookonce": "1", "model": "m", "device": "cpu"}


def test_sample_metadata_has_version_1_keys():
    metadata = serialize_sample_metadata(seed=0, run_seed=1, class_name="7", interpolation_weight=0.0, is_blocked=True)
    assert metadata == {"seed": "0", "run_seed": "1", "class": "7", "share": "0", "blanked": "by the safety checker"}
