"""`lookonce track` and its MOT text input."""

import json
import subprocess
import sys

import pytest

import lookonce as lo
from lookonce.replay.saved_results import read_saved_results
from tests.support.command import run_command
from tests.support.synthetic_tracks import attach_frames, make_detections

SEQUENCE = "mot15/train/TUD-Campus"


@pytest.fixture(scope="module")
def track_run(shared_data, tmp_path_factory):
    """The output directory of `track --offline`, and its process, which prints the imported modules."""
    output_directory = tmp_path_factory.mktemp("tracks")
    arguments = ["track", str(shared_data / SEQUENCE / "det/det.txt"), "--offline"]
    for suffix in (".txt", ".jsonl", ".csv", ".json"):
        arguments += ["-o", str(output_directory / f"tracks{suffix}")]
    program = f"import sys; from lookonce.cli.main import main; assert not main({arguments}); print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    return output_directory, process


def test_command_imports_no_model_or_backend(track_run):
    _, process = track_run
    assert "in 71 frames" in process.stderr
    for module_name in ("lookonce.models", "onnx", "litert"):
        assert module_name not in process.stdout


def test_mot_and_jsonl_outputs_have_equal_hota(shared_data, track_run):
    output_directory, _ = track_run
    mot_metrics, jsonl_metrics = (
        json.loads(run_command("eval", shared_data / SEQUENCE, output_directory / name, "--json").stdout)
        for name in ("tracks.txt", "tracks.jsonl")
    )
    assert mot_metrics["HOTA"] == pytest.approx(jsonl_metrics["HOTA"], abs=1e-3)
    assert mot_metrics["HOTA"] > 0.55


@pytest.fixture
def mot_path(tmp_path):
    path = tmp_path / "detections.txt"
    path.write_text("3,-1,10,10,20,20,0.9\n1,-1,10,10,20,20,0.9\n")
    return path


def test_mot_text_defaults_to_30_fps_with_warning(mot_path, caplog):
    frames = [(frame.time, len(result)) for frame, result in read_saved_results(mot_path)]
    assert frames == [(0, 1), (0.033333, 0), (0.066667, 1)]
    assert "30 is assumed" in caplog.text


@pytest.mark.parametrize(("fps", "expected_times"), [(None, [0, 0.1, 0.2, 0.3]), (2, [0, 0.5, 1, 1.5])])
def test_mot_text_uses_seqinfo_unless_fps_is_set(mot_path, fps, expected_times):
    mot_path.with_name("seqinfo.ini").write_text("[Sequence]\nframeRate=10\nseqLength=4\n")
    assert [frame.time for frame, _ in read_saved_results(mot_path, fps=fps)] == expected_times


@pytest.mark.parametrize(
    ("arguments", "exit_status", "message"),
    [
        ("r.jsonl -o r.jsonl", 2, "never overwrites"),
        ("r.jsonl -o t.mp4", 2, "lookonce draw"),
        ("r.jsonl -o t.txt --fps 0", 2, "above 0"),
        ("v.mp4 -o t.txt", 2, "not saved results"),
        ("missing.txt -o t.txt", 1, "no such file"),
        ("empty.jsonl -o t.txt", 1, "is empty"),
        ("malformed.txt -o t.txt", 1, "line 2"),
        ("truncated.jsonl -o t.txt --offline", 1, "line 9"),
    ],
)
def test_command_reports_invalid_input(tmp_path, arguments, exit_status, message):
    lo.save(attach_frames([make_detections([index]) for index in range(9)]), tmp_path / "r.jsonl")
    original_text = (tmp_path / "r.jsonl").read_text()
    (tmp_path / "truncated.jsonl").write_text(original_text[:-9])
    (tmp_path / "malformed.txt").write_text("1,-1,0,0,5,5,1\n2,-1,0,x,5,5,1\n")
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "v.mp4").touch()

    process = run_command("track", *arguments.split(), cwd=tmp_path)

    assert process.returncode == exit_status
    assert message in process.stderr
    assert (tmp_path / "r.jsonl").read_text() == original_text
    # The frames before a truncation are still written.
    assert (tmp_path / "t.txt").exists() == arguments.startswith("truncated")
