import csv
import json
import os
import re

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from tests.support.command import run_command
from tests.support.counting import VERTICAL_LINE, make_video_results
from tests.support.media import read_frame_times, write_video

LINE_ARGUMENTS = ("--line", "100,-10,100,210")


@pytest.fixture
def results_path(tmp_path):
    """Results and their video. A white box moves right, and a class whose name needs escaping moves left."""
    x_positions = range(40, 160, 4)
    images = np.full((len(x_positions), 200, 200, 3), 60, np.uint8)
    for image, x in zip(images, x_positions, strict=True):
        image[55:100, x - 10 : x + 10] = 255
    video_path = write_video(tmp_path / "clip.mp4", images)
    rows_by_frame = [[(1, x, 100), (2, 200 - x, 180, "=<b>")] for x in x_positions]
    lo.save(make_video_results(rows_by_frame, source=str(video_path)), tmp_path / "results.jsonl")
    return tmp_path / "results.jsonl"


def test_command_writes_every_event_to_each_output(results_path, tmp_path):
    region_arguments = (*LINE_ARGUMENTS, "--line", "-5,150.5,300,150.5", "--zone", "room=80,0,120,0,120,120,80,120")
    output_arguments = ("-o", "events.csv", "-o", "sheet.html", "-o", "sheet.png", "-o", "video.mp4")

    process = run_command("count", results_path, *region_arguments, "--json", *output_arguments, cwd=tmp_path)

    counts = json.loads(process.stdout)
    assert [counts[direction] for direction in ("left_to_right", "right_to_left", "downward", "upward")] == [1, 1, 0, 0]
    assert [list(event.values())[1:] for event in counts["events"]] == [
        [0.4, 10, 1, "person", "room", "in", 0.4],
        [0.64, 16, 1, "person", "line 1", "left_to_right", None],
        [0.64, 16, 2, "=<b>", "line 1", "right_to_left", None],
    ]
    with (tmp_path / "events.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)] == ["person", "person", "'=<b>"]
    html = (tmp_path / "sheet.html").read_text("utf-8")
    assert html.count("<img") == 3
    assert re.findall(r"<figcaption><b>(.*?)</b>", html) == [
        "person #1 in for 0.4 s",
        "person #1 left to right",
        "=&lt;b&gt; #2 right to left",
    ]
    assert len(read_frame_times(tmp_path / "video.mp4")) == 30


def test_command_prints_events_and_totals(results_path):
    process = run_command("count", results_path, *LINE_ARGUMENTS, "--only", "person")

    assert [" ".join(line.split()) for line in process.stdout.splitlines()] == [
        "time frame id class place direction",
        "0.64 16 1 person line 1 left_to_right",
        "",
        "line 1 left_to_right right_to_left",
        "person 1 0",
        "all 1 0",
    ]


def test_contact_sheet_shows_object_before_and_after_crossing(results_path, tmp_path):
    lo.count(results_path, line=(100, -10, 100, 210), only="person").save(tmp_path / "sheet.png")

    is_white = np.asarray(Image.open(tmp_path / "sheet.png"))[110].min(axis=1) > 240
    assert np.flatnonzero(is_white[15:205]).mean() < 70
    assert np.flatnonzero(is_white[220:410]).mean() > 120


def test_contact_sheet_without_events_says_so(results_path, tmp_path):
    lo.count(results_path, line=(190, 0, 190, 200)).save(tmp_path / "sheet.html")

    html = (tmp_path / "sheet.html").read_text("utf-8")
    assert "Nothing was counted." in html
    assert "<img" not in html


@pytest.mark.parametrize(
    ("output_name", "message"), [("results.jsonl", r"does not write \.jsonl"), ("clip.mp4", "one of the sources")]
)
def test_invalid_output_prevents_all_outputs(results_path, tmp_path, output_name, message):
    with pytest.raises(lo.UsageError, match=message):
        lo.count(results_path, line=VERTICAL_LINE).save(tmp_path / "events.csv", tmp_path / output_name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clip.mp4", "results.jsonl"]


def test_contact_sheet_requires_results_file(results_path, tmp_path):
    with pytest.raises(lo.UsageError, match="from a results file"):
        lo.count(lo.read(results_path), line=VERTICAL_LINE).save(tmp_path / "sheet.jpg")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clip.mp4", "results.jsonl"]


@pytest.mark.parametrize("sheet_name", ["sheet.jpg", "sheet.html"])
def test_changed_video_prevents_all_outputs(results_path, tmp_path, sheet_name):
    counts = lo.count(results_path, line=VERTICAL_LINE)
    write_video(tmp_path / "clip.mp4", np.zeros((30, 100, 200, 3), np.uint8))

    with pytest.raises(lo.SourceError, match="has changed"):
        counts.save(tmp_path / "events.csv", tmp_path / sheet_name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clip.mp4", "results.jsonl"]


@pytest.mark.parametrize(
    ("command", "arguments"), [("count", [*LINE_ARGUMENTS, "-o", "sheet.jpg"]), ("draw", ["-o", "video.mp4"])]
)
def test_command_imports_no_model_or_runtime(command, arguments, results_path, tmp_path):
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}

    process = run_command(command, results_path, *arguments, cwd=tmp_path, env=environment)

    assert process.returncode == 0
    assert "lookonce.replay.player" in process.stderr
    assert not re.search(r"lookonce\.(models|backends|registry)|onnxruntime|litert", process.stderr)
