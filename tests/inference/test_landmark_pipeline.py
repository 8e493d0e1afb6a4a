"""Hands and poses in real videos."""

import json

import numpy as np
import pytest

import lookonce as lo


@pytest.mark.parametrize(
    ("model_name", "video_name", "reference_name"),
    [
        ("hands-full", "asl_hand.25fps.mp4", "asl_hand.full.json"),
        ("pose-full", "pose_squats.mp4", "pose_squats.full.json"),
    ],
)
def test_landmarks_match_tfjs_reference(model_name, video_name, reference_name, shared_data, load_model):
    directory = shared_data / "videos/tfjs"
    expected_points = np.array(json.loads((directory / reference_name).read_text()))[:, :33, :2]

    results = [result for _, result in lo.watch(directory / video_name, load_model(model_name))]

    assert [result.ids.tolist() for result in results] == [[1]] * len(results)
    points = np.array([result.points[0] for result in results])[: len(expected_points)]
    mean_errors = np.linalg.norm(points - expected_points[: len(points)], axis=2).mean(axis=1)
    diagonals = np.linalg.norm(np.ptp(points, axis=1), axis=1)
    assert (mean_errors / diagonals).mean() < 0.02


def test_hand_keeps_id_through_motion_blur(shared_data, load_model):
    results = [result for _, result in lo.watch(shared_data / "videos/intel/yes.mkv", load_model("hands-full"))]
    assert {row.id for result in results for row in result} == {1, 2}
