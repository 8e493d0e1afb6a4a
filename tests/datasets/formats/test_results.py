import shutil

import lookonce as lo
from lookonce.datasets.images import load_sample_image
from lookonce.datasets.loader import load_dataset
from tests.support.command import run_command
from tests.support.media import load_photo, write_video


def test_image_and_video_results_convert_to_labels(tmp_path, load_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(lo.SAMPLE, "a.jpg")
    video_path = write_video("video.mp4", [load_photo(width=256)] * 3)
    lo.save(lo.watch(["a.jpg", video_path], load_model("blazeface-full")), "results.jsonl")

    process = run_command("data", "convert", "results.jsonl", "--to", "YOLO", "--kind", "box", "-o", "output")

    assert process.returncode == 0
    assert "4 scores" in process.stderr
    assert "4 points" in process.stderr
    samples = load_dataset("output").samples
    assert [sample.annotations.counts() for sample in samples] == [{"face": 1}] * 4
    assert load_sample_image(samples[3]).shape == (256, 256, 3)
