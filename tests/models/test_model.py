import dataclasses
import io
import pickle

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from lookonce.backends.devices import GPU_BATCH_SIZE
from lookonce.backends.onnx_cuda import CudaSession
from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.models.factory import get_model
from tests.support.gpu import simulate_gpu
from tests.support.media import load_photo
from tests.support.toy_family import draw_white_boxes


def test_model_is_immutable(toy_model):
    with pytest.raises(dataclasses.FrozenInstanceError):
        toy_model.options = None


def test_using_shares_predictor_and_leaves_original_unchanged(toy_model):
    variant = toy_model.using(threshold=0.1)
    assert variant.predictor is toy_model.predictor
    assert variant.options.threshold == 0.1
    assert toy_model.options.threshold == 0.9


def test_pickled_model_and_result_round_trip(load_model):
    model = load_model("face-mesh-v1", threshold=0.4)
    restored_model, result = pickle.loads(pickle.dumps((model, model(lo.SAMPLE))))
    assert restored_model.options == model.options
    assert restored_model(lo.SAMPLE) == result
    assert not result.points.flags.writeable
    assert "face" in result
    assert result[0] in result


def test_call_options_apply_to_that_call_only(shared_data, load_model):
    model = load_model("yolox-nano")
    path = shared_data / "coco-val2017/val2017/000000000139.jpg"
    result = model(path)
    assert model(path, only="TV, dining_table") == result[np.isin(result.names, ["tv", "dining table"])]
    assert model(path, threshold=0.5) == result[result.scores >= 0.5]
    assert len(model(path, iou=0.01)) < len(result) < len(model(path, iou=0.99))
    assert len(model(path, size=128)) < len(result) < len(model(path, size=832))
    assert model(path) == result


@pytest.mark.parametrize("options", [{}, {"tile": 300}, {"mirrored": True}])
def test_list_gives_result_of_each_image_in_order(options, load_model):
    model = load_model("yunet", **options)
    images = [load_photo(), np.zeros((40, 30, 3), np.uint8), load_photo(width=300)]
    assert model(images, color="rgb") == [model(image, color="rgb") for image in images]


def test_empty_list_gives_empty_list(toy_model):
    assert toy_model([]) == []


def test_color_describes_arrays_of_mixed_list(load_model):
    model = load_model("yunet")
    expected = model(Image.fromarray(load_photo()))
    assert model((load_photo()[..., ::-1], Image.fromarray(load_photo())), color="bgr") == [expected, expected]


def test_color_is_rejected_for_list_without_arrays(toy_model):
    with pytest.raises(lo.UsageError, match="color"):
        toy_model([lo.SAMPLE], color="rgb")


def test_unreadable_image_in_list_raises(toy_model, tmp_path):
    with pytest.raises(lo.SourceError, match=r"absent\.jpg"):
        toy_model([lo.SAMPLE, tmp_path / "absent.jpg"])


def test_bytes_are_decoded_as_image_file(toy_model):
    image = draw_white_boxes([(32, 32, 64, 64)])
    file = io.BytesIO()
    Image.fromarray(image).save(file, "PNG")
    assert toy_model(file.getvalue()) == toy_model(image, color="rgb")


@pytest.mark.parametrize("method_name", ["encode", "decode", "denoise", "confidence"])
def test_family_specific_method_is_rejected_by_other_models(method_name, toy_model):
    with pytest.raises(lo.UsageError, match=f"does not support {method_name}"):
        getattr(toy_model, method_name)(lo.SAMPLE)


def test_device_moves_both_stages_and_leaves_original_on_cpu(load_model):
    model = load_model("yolox-nano", then=load_model("yunet"))
    moved = model.using(device="cuda")
    for gpu_model in (moved, pickle.loads(pickle.dumps(moved))):
        assert type(gpu_model.predictor.session) is CudaSession
        assert type(gpu_model.second_stage.predictor.session) is CudaSession
    assert type(model.predictor.session) is OnnxSession
    assert moved.using(device="cpu").predictor.session is model.predictor.session


def test_litert_model_is_rejected_on_gpu_in_either_stage(load_model):
    objects = load_model("yolox-nano")
    hands = load_model("hands-full")
    for attempt in (
        lambda: hands.using(device="cuda"),
        lambda: objects.using(then=hands, device="cuda"),
        lambda: objects.using(then=hands).using(device="cuda"),
        lambda: objects.using(device="cuda").using(then=hands),
    ):
        with pytest.raises(lo.UsageError, match="CPU-only"):
            attempt()


@pytest.mark.parametrize(("name", "video_name"), [("yolox-nano", "TUD-Campus.mp4"), ("yunet", "bbaf2n.mpg")])
def test_gpu_batches_of_video_frames_match_cpu_results(name, video_name, load_model, shared_data, monkeypatch):
    batch_sizes = simulate_gpu(monkeypatch)
    load_model(name)
    model = get_model(name, size=320)  # Its simulated GPU sessions must not outlive this test.
    video = next(shared_data.glob(f"**/{video_name}"))
    expected_results = [result for _, result in lo.watch(video, model, every=3)]
    results = [result for _, result in lo.watch(video, model, every=3, device="cuda")]
    assert max(batch_sizes) == GPU_BATCH_SIZE
    assert sum(map(len, expected_results)) > 20
    for expected, result in zip(expected_results, results, strict=True):
        assert result.ids.tolist() == expected.ids.tolist()
        assert result.boxes == pytest.approx(expected.boxes, abs=0.02)


def test_gpu_batches_tiles_of_one_image(toy_model, monkeypatch):
    batch_sizes = simulate_gpu(monkeypatch)
    image = draw_white_boxes([(640, 832, 672, 864)], size=1024)
    assert toy_model(image, color="rgb", tile=256, device="cuda") == toy_model(image, color="rgb", tile=256)
    assert max(batch_sizes) == GPU_BATCH_SIZE


def test_live_frame_is_not_delayed_to_fill_gpu_batch(toy_model, monkeypatch):
    batch_sizes = simulate_gpu(monkeypatch)
    stream = lo.Stream(toy_model, device="cuda")
    assert len(stream(draw_white_boxes([(32, 32, 64, 64)]), 0.0, color="rgb")) == 1
    assert not batch_sizes
