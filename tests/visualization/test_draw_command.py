"""Drawing of saved results on their sources, with `lookonce draw` and with `lo.save`."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from lookonce.media.images import read_image
from lookonce.media.video_reader import read_video
from tests.support.command import run_command
from tests.support.media import make_noise_images, read_frame_times, write_video

BACKGROUND = 90
GRAY_IMAGE = np.full((120, 160, 3), BACKGROUND, np.uint8)
#: A larger difference from the background is a drawn pixel, not a compression artifact.
MIN_DRAWN_CONTRAST = 30
IMAGE_NAMES = ["1.bmp", "2.bmp", "day/1.bmp"]


def make_result(left=20, **columns):
    boxes = [[left, 40, left + 20, 100]]
    return lo.Found(width=160, height=120, names=["person"], scores=[0.9], boxes=boxes, model="synthetic", **columns)


def make_video_results(path, every=1):
    """Return (frame, result) pairs with a tracked box that moves right by 5 pixels per frame."""
    return [(frame, make_result(5 * frame.index, ids=[1])) for frame in read_video(path, str(path), every)]


def read_frames(path):
    return np.array([frame.image for frame in read_video(Path(path), "")], int)


def remove_fingerprints(path):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for line in lines:
        assert line.pop("fingerprint")
        assert line["version"] == 1
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """The current directory, with clip.mp4 and its results in out/r.jsonl."""
    directory = tmp_path / "job"
    directory.mkdir()
    monkeypatch.chdir(directory)
    write_video("clip.mp4", [GRAY_IMAGE] * 20, rate=10, audio=("aac", 0, 1.0))
    lo.save(make_video_results(Path("clip.mp4")), "out/r.jsonl")
    return directory


@pytest.fixture
def image_directory(working_directory):
    """The directory images/ with `IMAGE_NAMES`, whose results are in images.jsonl."""
    directory = working_directory / "images"
    (directory / "day").mkdir(parents=True)
    results = []
    for index, name in enumerate(IMAGE_NAMES):
        Image.fromarray(GRAY_IMAGE + index).save(directory / name)
        results.append((lo.Frame(name, image=read_image(directory / name), path=f"images/{name}"), make_result()))
    lo.save(results, "images.jsonl")
    return directory


@pytest.mark.parametrize("has_fingerprints", [True, False])
@pytest.mark.parametrize("every", [1, 3])
def test_drawing_saved_results_equals_drawing_directly(every, has_fingerprints, working_directory):
    lo.save(make_video_results(working_directory / "clip.mp4", every), "r.jsonl", "direct.mp4")
    if not has_fingerprints:
        remove_fingerprints(Path("r.jsonl"))

    assert run_command("draw", "r.jsonl", "-o", "command.mp4", "--trails", 0).returncode == 0
    lo.save(lo.read("r.jsonl"), "api.mp4")

    assert Path("command.mp4").read_bytes() == Path("direct.mp4").read_bytes()
    assert Path("api.mp4").read_bytes() == Path("direct.mp4").read_bytes()
    with av.open("command.mp4") as container:
        assert container.streams.audio
        assert container.duration / av.time_base == pytest.approx(2, abs=0.05)


def test_trail_follows_bottom_of_box_for_requested_seconds():
    assert run_command("draw", "out/r.jsonl", "-o", "d.mp4", "--trails", 1).returncode == 0

    bottom_strip = read_frames("d.mp4")[-1, 98:102]
    drawn_columns = np.flatnonzero(np.abs(bottom_strip - BACKGROUND).max(axis=(0, 2)) > MIN_DRAWN_CONTRAST)
    assert drawn_columns[0] == pytest.approx(55, abs=3)
    assert len(drawn_columns) > 55


def test_source_is_located_after_directory_is_copied(working_directory, tmp_path):
    copied_directory = shutil.copytree(working_directory, tmp_path / "copy")
    os.utime(copied_directory / "clip.mp4", (0, 0))
    write_video(tmp_path / "clip.mp4", make_noise_images(20, 160, 120), rate=10)  # Another video of the same name.
    lo.save(lo.read("out/r.jsonl"), "expected.mp4", trails=2)

    assert run_command("draw", copied_directory / "out/r.jsonl", "-o", "d.mp4", cwd=tmp_path).returncode == 0

    assert np.median(read_frames(tmp_path / "d.mp4")) == pytest.approx(BACKGROUND, abs=2)
    assert (tmp_path / "d.mp4").read_bytes() == Path("expected.mp4").read_bytes()


def test_missing_source_suggests_source_option():
    Path("clip.mp4").rename("moved.mp4")

    process = run_command("draw", "out/r.jsonl", "-o", "d.mp4")

    assert process.returncode == 1
    assert "--source" in process.stderr
    assert not Path("d.mp4").exists()


def test_source_option_accepts_file_or_directory(working_directory, tmp_path):
    lo.save(lo.read("out/r.jsonl"), "expected.mp4", trails=2)
    copied_directory = shutil.copytree(working_directory, tmp_path / "copy")
    Path("clip.mp4").rename("moved.mp4")

    lo.save(lo.read("out/r.jsonl"), "from_file.mp4", source="moved.mp4", trails=2)
    assert run_command("draw", "out/r.jsonl", "-o", "from_directory.mp4", "--source", copied_directory).returncode == 0

    assert Path("from_file.mp4").read_bytes() == Path("expected.mp4").read_bytes()
    assert Path("from_directory.mp4").read_bytes() == Path("expected.mp4").read_bytes()


@pytest.mark.parametrize(
    ("images", "fps", "has_fingerprints", "reason"),
    [
        ([GRAY_IMAGE + 9] * 20, 10, True, "content differs"),
        ([GRAY_IMAGE[:60]] * 20, 10, False, "160x60, not 160x120"),
        ([GRAY_IMAGE] * 15, 10, False, "ends before frame 15"),
        ([GRAY_IMAGE] * 21, 10, False, "continues after frame 19"),
        ([GRAY_IMAGE] * 20, 20, False, "frame 1 is at 0.05 s"),
    ],
)
def test_changed_video_gives_error_and_no_output(images, fps, has_fingerprints, reason, working_directory):
    if not has_fingerprints:
        remove_fingerprints(Path("out/r.jsonl"))
    write_video("clip.mp4", images, rate=fps)

    process = run_command("draw", "out/r.jsonl", "-o", "d.mp4", "-o", "drawn/")
    with pytest.raises(lo.SourceError, match=reason):
        lo.save(lo.read("out/r.jsonl"), "d.mp4")

    assert process.returncode == 1
    assert "clip.mp4 has changed" in process.stderr
    assert reason in process.stderr
    assert sorted(path.name for path in working_directory.rglob("*") if path.is_file()) == ["clip.mp4", "r.jsonl"]


def test_partial_results_give_partial_video():
    lo.save(list(lo.read("out/r.jsonl"))[:8], "partial.jsonl")
    assert run_command("draw", "partial.jsonl", "-o", "d.mp4").returncode == 0
    assert len(read_frame_times("d.mp4")) == 8


def test_directory_output_keeps_layout_and_skips_changed_image(image_directory):
    changed_image = GRAY_IMAGE + 1
    changed_image[60, 80] = 0
    Image.fromarray(changed_image).save(image_directory / "2.bmp")  # The file size stays the same.

    process = run_command("draw", "images.jsonl", "-o", "drawn/")

    assert process.returncode == 1
    assert "2.bmp has changed" in process.stderr
    assert not Path("drawn/2.bmp").exists()
    for name in ("1.bmp", "day/1.bmp"):
        assert Image.open(f"drawn/{name}").tobytes() == lo.draw(image_directory / name, make_result()).tobytes()


def test_changed_source_is_not_overwritten(image_directory):
    lo.save(list(lo.read("images.jsonl"))[:2], "two.jsonl")
    Image.fromarray(GRAY_IMAGE + 9).save(image_directory / "2.bmp")
    original_bytes = (image_directory / "2.bmp").read_bytes()

    process = run_command("draw", "two.jsonl", "-o", "images/2.bmp")

    assert process.returncode == 2
    assert "one of the sources" in process.stderr
    assert (image_directory / "2.bmp").read_bytes() == original_bytes


@pytest.mark.usefixtures("image_directory")
def test_images_become_video_at_requested_fps():
    assert run_command("draw", "images.jsonl", "-o", "d.mp4", "--fps", 2).returncode == 0
    assert read_frame_times("d.mp4") == [0, 0.5, 1]


@pytest.mark.usefixtures("image_directory")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("images.jsonl -o images/", "one of the sources"),
        ("images.jsonl -o one.jpg", "holds one image"),
        ("images.jsonl -o drawn/ --source images/1.bmp", "several files"),
        ("out/r.jsonl -o clip.mp4", "one of the sources"),
        ("out/r.jsonl -o out/r.jsonl", "none of those"),
        ("out/r.jsonl -o d.mp4 --fps 5", "own timestamps"),
        ("out/r.jsonl -o d.mp4 --trails -1", "number of seconds"),
        ("clip.mp4 -o d.mp4", "not saved results"),
    ],
)
def test_usage_error_modifies_no_file(arguments, message, working_directory):
    modification_times = get_modification_times(working_directory)

    process = run_command("draw", *arguments.split())

    assert process.returncode == 2
    assert message in process.stderr
    assert get_modification_times(working_directory) == modification_times


@pytest.fixture
def mot_path(image_directory):
    """MOT text with one box, in the second frame."""
    path = image_directory.with_name("tracks.txt")
    path.write_text("2,7,20,40,20,60,1,-1,-1,-1\n")
    return path


@pytest.mark.parametrize(("arguments", "message"), [([], "--source"), (["--source", "images/1.bmp"], "single image")])
def test_mot_text_requires_video_or_directory_source(mot_path, arguments, message):
    assert message in run_command("draw", mot_path, "-o", "d.mp4", *arguments).stderr


@pytest.mark.parametrize(("source", "expected_times"), [("clip.mp4", np.arange(20) / 10), ("images", [0, 1 / 30])])
def test_mot_text_is_drawn_on_its_frame(mot_path, source, expected_times):
    assert run_command("draw", mot_path, "-o", "d.mp4", "--source", source).returncode == 0

    assert read_frame_times("d.mp4") == pytest.approx(expected_times)
    edge_contrasts = np.abs(read_frames("d.mp4")[:, 70, 20] - BACKGROUND).max(axis=1)
    assert np.flatnonzero(edge_contrasts > MIN_DRAWN_CONTRAST).tolist() == [1]


def test_saved_results_of_live_source_cannot_be_drawn():
    results = [(replace(frame, source="camera 0", live=True), result) for frame, result in lo.read("out/r.jsonl")]
    with pytest.raises(lo.SourceError, match="was live"):
        lo.save(results, "d.mp4")


def test_repeated_frames_are_rejected():
    with pytest.raises(lo.UsageError, match="once and in order"):
        lo.save(list(lo.read("out/r.jsonl")) * 2, "d.mp4")
