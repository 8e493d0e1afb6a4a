"""Runs the programs in examples/ on real images and videos. The expected values are model-labelled from the frames."""

import runpy
import sys

import pytest
from PIL import Image

import lookonce as lo
from lookonce.media.video_reader import read_video
from tests.support.paths import REPOSITORY_ROOT


@pytest.fixture
def run_example(load_model, monkeypatch, capsys, tmp_path):
    """A function that runs an example offline in `tmp_path`, and returns the lines that it prints.

    Its `model_name` is the model to which the example's task name, such as "objects", is expected to resolve.
    """

    def run_script(script_name, model_name, *arguments):
        load_model(model_name)
        monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
        monkeypatch.setattr(sys, "argv", [script_name, *map(str, arguments)])
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(REPOSITORY_ROOT / "examples" / f"{script_name}.py"))
        return capsys.readouterr().out.splitlines()

    return run_script


def parse_events(lines):
    """Split lines such as "1.5 s: message" into their times and their messages."""
    times, messages = zip(*(line.split(" s: ") for line in lines), strict=True)
    return [float(time) for time in times], list(messages)


def parse_counts(lines):
    return [int(line.rpartition(": ")[2]) for line in lines]


def test_count_apples_counts_apples_by_default(run_example, shared_data):
    # A pile of fruit, which COCO labels as apples.
    lines = run_example("count_apples", "yolox-nano", shared_data / "coco-val2017/val2017/000000128598.jpg")
    assert 1 <= parse_counts(lines)[0] <= 6


# The images show a person with outstretched arms, a couple with a dog, a seated person, and three people.
@pytest.mark.parametrize(
    ("arguments", "expected_counts"),
    [([], [0, 0, 0, 0]), (["person"], [1, 2, 1, 3]), (["dog"], [0, 1, 0, 0])],
    ids=["apple", "person", "dog"],
)
def test_count_apples_counts_only_requested_class(run_example, shared_data, arguments, expected_counts):
    lines = run_example("count_apples", "yolox-nano", shared_data / "stills/bodies", *arguments)
    assert parse_counts(lines) == expected_counts


def test_blink_counter_reports_each_blink(run_example, shared_data):
    times, messages = parse_events(run_example("blink_counter", "face-mesh-v2", shared_data / "videos/grid/bbaf2n.mpg"))
    assert messages == ["face 1, blink 1", "face 1, blink 2"]
    assert times == pytest.approx([45 / 25, 54 / 25], abs=0.1)


def test_gesture_control_ignores_brief_gestures(run_example, shared_data):
    # Between these commands, the hand passes through other gestures for a few frames each.
    lines = run_example("gesture_control", "hands-full", shared_data / "videos/tfjs/asl_hand.25fps.mp4")
    times, commands = parse_events(lines)
    assert commands == ["next", "pause", "next", "pause"]
    assert times == pytest.approx([1, 4.2, 5.7, 7.3], abs=0.3)


def test_squat_counter_counts_completed_squats(run_example, shared_data):
    # The video ends during the third squat.
    times, messages = parse_events(
        run_example("squat_counter", "pose-full", shared_data / "videos/tfjs/pose_squats.mp4")
    )
    assert messages == ["person 1, squat 1", "person 1, squat 2"]
    assert times == pytest.approx([3.4, 8.2], abs=0.5)


def test_door_counter_matches_ground_truth_crossings(run_example, shared_data):
    sequence_directory = shared_data / "mot15/train/TUD-Campus"
    line = (160, 0, 160, 480)
    expected_events = lo.count(sequence_directory / "gt/gt.txt", line=line).events
    video_path = sequence_directory / "TUD-Campus.mp4"
    *event_lines, summary = run_example("door_counter", "yolox-nano", video_path, "--line", *line)
    times, messages = parse_events(event_lines)
    assert summary == "3 crossings"
    assert [message.split()[-1] for message in messages] == [event.direction for event in expected_events]
    assert times == pytest.approx([event.time for event in expected_events], abs=0.15)


def test_label_train_run_trains_detector_on_proposals(run_example, shared_data, tmp_path):
    pytest.importorskip("timm")
    for frame in read_video(shared_data / "videos/tfjs/pose_squats.mp4", "", frame_stride=4):
        directory = tmp_path / ("images" if frame.index < 48 else "unseen")
        directory.mkdir(exist_ok=True)
        Image.fromarray(frame.image).resize((90, 160)).save(directory / f"{frame.index}.jpg")
    lines = run_example("label_train_run", "yolox-nano", "images", "unseen", "--propose", "person", "--epochs", 15)
    assert "lookonce serve images" in lines[0]
    assert lo.load(tmp_path / "images-model").classes == ("person",)
    assert [line.partition(": ")[2] for line in lines[2:]] == ["{'person': 1}"] * 5
