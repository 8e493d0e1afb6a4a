"""`lookonce find`, run as a user runs it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from tests.support.command import COMMAND, run_command
from tests.support.media import load_photo, read_frame_times, write_video

pytestmark = pytest.mark.usefixtures("workspace")

MODEL = "blazeface-full"


def read_lines(path):
    return Path(path).read_text("utf-8").splitlines()


def read_json_lines(path):
    return [json.loads(line) for line in read_lines(path)]


def test_find_without_output_prints_class_counts():
    process = run_command("find", MODEL, "clip.mp4")
    assert process.returncode == 0
    assert process.stdout.splitlines()[1].split() == ["face", "10", "10", "1", "1"]
    assert len(process.stderr.splitlines()) == 1


def test_find_writes_every_output_type_in_one_run():
    outputs = [f"--output={name}" for name in ("r.jsonl", "r.CSV", "r.json", "r.txt", "new/r.mp4", "annotated/")]
    assert run_command("find", MODEL, "--every", 2, *outputs, "clip.mp4").returncode == 0
    line = read_json_lines("r.jsonl")[1]
    assert list(line)[:7] == ["source", "frame", "time", "width", "height", "model", "found"]
    assert list(line.values())[:6] == ["clip.mp4", 2, 0.08, 160, 160, MODEL]
    assert line["found"][0]["id"] == 1
    assert len(read_lines("r.CSV")) == 6
    assert len(json.loads(Path("r.json").read_text())) == len(read_lines("r.txt")) == 5
    for video in ("new/r.mp4", "annotated/clip.mp4"):
        assert read_frame_times(video) == pytest.approx([0, 0.08, 0.16, 0.24, 0.32])


def test_find_reports_unreadable_files_and_writes_the_rest():
    Path("photos/empty.jpg").touch()
    Path("photos/half.jpg").write_bytes(lo.SAMPLE.read_bytes()[:30_000])
    Path("photos/page\x1b[2J.jpg").write_text("<html>Not found</html>")
    Path("photos/notes.txt").write_text("skipped")
    process = run_command("find", MODEL, "photos", "-o", "r.jsonl", "-o", "annotated", "-o", "r.txt")
    assert process.returncode == 1
    assert "notes" not in process.stderr
    assert "\x1b" not in process.stderr
    causes = dict(line.removeprefix("lookonce: ").split(": ", 1) for line in process.stderr.splitlines()[:3])
    assert "empty" in causes["photos/empty.jpg"]
    assert "truncated" in causes["photos/half.jpg"]
    assert "web page" in causes[r"photos/page\x1b[2J.jpg"]
    assert [line["source"] for line in read_json_lines("r.jsonl")] == ["a.jpg", "sub/a.jpg"]
    assert sorted(Path().glob("annotated/**/*.*")) == [Path("annotated/a.jpg"), Path("annotated/sub/a.jpg")]
    assert [line.split(",")[0] for line in read_lines("r.txt")] == ["1", "5"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("facse photos", "Did you mean 'faces'"),
        (f"{MODEL} photos --only fase", "Did you mean 'face'"),
        (f"{MODEL} photos --every 2", "only still images"),
        (f"{MODEL} clip.mp4 --every 0", "at least 1"),
        (f"{MODEL} photos --threshold nan", "0 and 1"),
        (f"{MODEL} photos --size 640", "cannot be changed"),
        (MODEL, "Name a source"),
        (f"{MODEL} photos -o r.xlsx", "does not write .xlsx"),
        (f"{MODEL} photos -o r.jpg", "holds one image"),
        (f"{MODEL} photos -o r.mp4", "holds one video"),
        (f"{MODEL} photos clip.mp4 -o r.txt", "MOT text holds one"),
        (f"{MODEL} photos -o r.csv -o ./r.csv", "twice"),
        (f"{MODEL} clip.mp4 -o photos/../clip.mp4", "never overwrites"),
        (f"{MODEL} photos -o photos", "never overwrites"),
        (f"{MODEL} photos -o photos/sub", "never overwrites"),
    ],
)
def test_usage_error_exits_with_2_and_modifies_no_file(arguments, message):
    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}

    expected_times = get_modification_times()
    process = run_command("find", *arguments.split())
    assert process.returncode == 2
    assert message in process.stderr
    assert get_modification_times() == expected_times


def test_run_without_results_keeps_existing_output():
    Path("r.jsonl").write_text("existing")
    process = run_command("find", MODEL, "missing.jpg", "-o", "r.jsonl")
    assert process.returncode == 1
    assert "missing.jpg: there is no such file" in process.stderr
    assert Path("r.jsonl").read_text() == "existing"


@pytest.mark.parametrize("output", ["r.jsonl", "r.mp4"])
def test_full_disk_keeps_existing_output(output):
    resource = pytest.importorskip("resource")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))

    Path(output).write_text("existing")
    process = run_command("find", MODEL, "clip.mp4", "-o", output, preexec_fn=limit_file_size)
    assert process.returncode == 1
    assert "too large" in process.stderr
    assert Path(output).read_text() == "existing"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGHUP])
def test_interrupt_finalizes_new_outputs_and_keeps_existing_ones(signal_number):
    write_video("long.mp4", [load_photo(width=128)] * 4000, audio=("aac", 0, 1))
    Path("old.csv").write_text("existing")
    arguments = f"find {MODEL} long.mp4 -o r.jsonl -o r.json -o r.mp4 -o old.csv".split()
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(path.stat().st_size > 20_000 for path in Path().glob(".lookonce-*")):
            time.sleep(0.01)
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 1
    frame_count = len(list(lo.read("r.jsonl")))
    assert 0 < frame_count < 4000
    assert len(read_frame_times("r.mp4")) == len(json.loads(Path("r.json").read_text())) == frame_count
    assert Path("old.csv").read_text() == "existing"
    assert len(read_lines("old.partial.csv")) == frame_count + 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such file names")
def test_file_name_that_is_not_utf8_is_escaped():
    shutil.copy(lo.SAMPLE, os.fsdecode(b"photos/caf\xe9.jpg"))
    assert run_command("find", MODEL, "photos", "-o", "r.jsonl", "-o", "r.csv", "-o", "annotated/").returncode == 0
    assert read_json_lines("r.jsonl")[1]["source"] == r"caf\xe9.jpg"


@pytest.mark.skipif(not all(map(shutil.which, ("Xvfb", "xdotool"))), reason="needs Xvfb and xdotool")
def test_show_displays_annotated_image_until_q_is_pressed():
    from PIL import ImageGrab

    xvfb_command = ["Xvfb", "-displayfd", "1", "-screen", "0", "800x700x24"]
    with subprocess.Popen(xvfb_command, stdout=subprocess.PIPE, text=True) as xvfb:
        display = f":{xvfb.stdout.readline().strip()}"
        environment = os.environ | {"DISPLAY": display}
        process = subprocess.Popen([*COMMAND, "find", MODEL, "--sample", "--show", "-o", "out.png"], env=environment)
        try:
            wait_command = ["xdotool", "search", "--sync", "--onlyvisible", "--name", "sample.jpg"]
            subprocess.run(wait_command, env=environment, timeout=60)
            time.sleep(0.5)
            screenshot = ImageGrab.grab((0, 0, 512, 512), xdisplay=display)
            subprocess.run(["xdotool", "mousemove", "50", "50", "key", "q"], env=environment)
            assert process.wait(30) == 0
        finally:
            process.kill()
            xvfb.terminate()
    assert np.array_equal(screenshot, Image.open("out.png"))
