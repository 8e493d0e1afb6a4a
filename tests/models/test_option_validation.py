import pickle

import numpy as np
import pytest

import lookonce as lo


@pytest.mark.parametrize("name", ["threshold", "iou"])
@pytest.mark.parametrize("value", [-0.1, 1.5, float("nan"), "0.5"])
def test_fraction_outside_unit_interval_is_rejected(name, value, toy_model):
    with pytest.raises(lo.UsageError, match=f"{name} must be a number between 0 and 1, got {value!r}"):
        toy_model.using(**{name: value})


def test_size_is_rejected_for_fixed_input(toy_model):
    with pytest.raises(lo.UsageError, match="takes 256 only"):
        toy_model.using(size=320)


def test_invalid_option_fails_before_download(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    monkeypatch.setenv("LOOKONCE_CACHE", str(tmp_path))
    monkeypatch.setenv("LOOKONCE_MODELS", str(tmp_path))
    with pytest.raises(lo.UsageError, match="size must be a multiple of 32 from 64 to 2048"):
        lo.load("yolox-s", size=100)


@pytest.mark.parametrize("tile", ["640,320", " 320, 640 ", [640, 320], np.array([320, 640])])
def test_tile_sizes_are_parsed_and_sorted(tile, toy_model):
    assert toy_model.using(tile=tile).options.tile == (320, 640)


@pytest.mark.parametrize("tile", [0, 8, -640, 640.5, "640x480", "", []])
def test_invalid_tile_is_rejected(tile, toy_model):
    with pytest.raises(lo.UsageError, match="tile must be"):
        toy_model.using(tile=tile)


def test_tile_survives_pickling(toy_model):
    assert pickle.loads(pickle.dumps(toy_model.using(tile=320))).options.tile == (320,)


def test_false_removes_tiling(toy_model):
    assert toy_model.using(tile=True).using(tile=False).is_single_pass
