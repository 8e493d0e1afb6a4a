"""The arguments of `lo.watch`, and its handling of in-memory images."""

import numpy as np
import pytest

import lookonce as lo


@pytest.fixture(scope="module")
def model(load_model):
    return load_model("blazeface-full")


@pytest.mark.parametrize("every", [0, -1, 1.5, "2"])
def test_watch_rejects_invalid_frame_stride(every, model):
    with pytest.raises(lo.UsageError, match=f"every must be an integer of at least 1, got {every!r}"):
        lo.watch(lo.SAMPLE, model, every=every)


def test_watch_rejects_frame_stride_without_video(model):
    with pytest.raises(lo.UsageError, match="every=2 applies to videos"):
        lo.watch(lo.SAMPLE, model, every=2)


def test_watch_rejects_color_without_array(model):
    with pytest.raises(lo.UsageError, match="color='bgr' is only for arrays"):
        lo.watch(lo.SAMPLE, model, color="bgr")


def test_missing_color_raises_despite_on_error(face_crop, model):
    errors = []
    with pytest.raises(lo.UsageError, match="color"):
        list(lo.watch([face_crop], model, on_error=errors.append))
    assert not errors


def test_invalid_array_goes_to_on_error(face_crop, model):
    errors = []
    arrays = [face_crop, np.zeros(5, np.uint8), face_crop]
    row_counts = [len(result) for _, result in lo.watch(arrays, model, color="rgb", on_error=errors.append)]
    assert row_counts == [1, 1]
    assert len(errors) == 1


def test_caller_may_reuse_image_buffer(face_crop, model):
    def generate_images():
        buffer = np.empty_like(face_crop)
        for _ in range(3):
            buffer[:] = face_crop
            yield buffer
            buffer[:] = 0
            yield buffer

    assert [len(result) for _, result in lo.watch(generate_images(), model, color="rgb")] == [1, 0] * 3
