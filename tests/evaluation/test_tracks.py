import json

import pytest

import lookonce as lo
from tests.support.command import run_command


def test_mot15_metrics_equal_published_motmetrics_values(shared_data, tmp_path):
    tracks_path = shared_data / "mot15/trackers/motmetrics-sample/TUD-Campus.txt"

    process = run_command("eval", shared_data / "mot15", tracks_path, "--json", "-o", tmp_path / "report.html")

    metrics = json.loads(process.stdout)
    assert [metrics[name] for name in ("MOTA", "IDF1", "IDSW")] == pytest.approx([0.526462, 0.557659, 7], abs=1e-6)
    assert metrics["unmatched"] == {"labelled_sequences": ["PETS09-S2L1"]}
    assert "PETS09-S2L1" in process.stderr
    assert "<th>TUD-Campus</th>" in (tmp_path / "report.html").read_text("utf-8")


def test_model_scores_equal_those_of_its_saved_tracks(shared_data, load_model, tmp_path):
    sequence_directory = shared_data / "mot15/train/TUD-Campus"
    model = load_model("yolox-nano", threshold=0.5)
    lo.save(lo.watch(sequence_directory / "TUD-Campus.mp4", model), tmp_path / "tracks.jsonl")

    scores = lo.evaluate(sequence_directory, model)

    assert scores.kind == "track"
    assert scores["MOTA"] > 0.5
    assert lo.evaluate(shared_data / "mot15", tmp_path / "tracks.jsonl") == scores


def test_mot_detections_without_ids_are_evaluated_as_boxes(shared_data):
    sequence_directory = shared_data / "mot15/train/TUD-Campus"
    assert lo.evaluate(sequence_directory, sequence_directory / "det/det.txt").kind == "box"
