"""`lo.save` never loses the user's files."""

from contextlib import closing

import pytest

import lookonce as lo
from tests.support.media import load_photo, write_video


@pytest.mark.parametrize("wrap", [iter, lambda results: (pair for pair in results)], ids=["direct", "generator"])
def test_save_refuses_to_overwrite_source(wrap, tmp_path, load_model):
    video_path = write_video(tmp_path / "clip.mp4", [load_photo(width=160)] * 10)
    original_bytes = video_path.read_bytes()
    with (
        closing(lo.watch(video_path, load_model("blazeface-full"))) as results,
        pytest.raises(lo.UsageError, match="never"),
    ):
        lo.save(wrap(results), video_path)
    assert video_path.read_bytes() == original_bytes


def test_error_in_callers_generator_keeps_existing_output(tmp_path, load_model):
    def yield_then_fail():
        yield next(lo.watch(lo.SAMPLE, load_model("blazeface-full")))
        load_model("blazeface-full")("missing.jpg")

    (tmp_path / "r.jsonl").write_text("existing")
    with pytest.raises(lo.SourceError):
        lo.save(yield_then_fail(), tmp_path / "r.jsonl")
    assert (tmp_path / "r.jsonl").read_text() == "existing"
    assert len(list(lo.read(tmp_path / "r.partial.jsonl"))) == 1
    assert not list(tmp_path.glob(".lookonce-*"))
