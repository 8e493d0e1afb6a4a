"""Compares `lookonce.mediapipe` with the recorded results of MediaPipe 0.10.21 for the same programs."""

import json
from pathlib import PurePath

import numpy as np
import pytest

import lookonce.mediapipe as mp
from tests.support import mediapipe_programs as programs

REFERENCE = json.loads(programs.REFERENCE_PATH.read_text())
TOLERANCES = {"points": 0.003, "depths": 0.003, "metres": 0.003, "scores": 0.03, "masks": 0.02, "matrices": 0.2}


def assert_results_match(actual, expected, tolerance_factor):
    assert expected["points"] or expected["masks"]
    assert actual["names"] == expected["names"]
    for key, tolerance in TOLERANCES.items():
        np.testing.assert_allclose(actual[key], expected[key], atol=tolerance * tolerance_factor, err_msg=key)


def format_case_id(case):
    return f"{case.program_name}-{PurePath(case.image_path).name}-{case.rotation_degrees}"


@pytest.mark.parametrize("case", programs.IMAGE_CASES, ids=format_case_id)
def test_image_result_matches_mediapipe(case):
    tolerance_factor = 3 if case.rotation_degrees else 1
    assert_results_match(programs.run_image_case(mp, case), REFERENCE[case.reference_key], tolerance_factor)


@pytest.mark.parametrize("name", programs.VIDEO_PROGRAMS)
def test_video_tracking_and_smoothing_match_mediapipe(name):
    assert_results_match(programs.run_video_case(mp, name), REFERENCE[f"{name} | video"], tolerance_factor=2)


def test_enums_connections_and_styles_match_mediapipe():
    assert programs.describe_constants(mp) == REFERENCE["facts"]


def test_connection_sets_have_mediapipe_iteration_order():
    face_mesh = mp.solutions.face_mesh
    names = [name for name in dir(face_mesh) if name.startswith("FACEMESH") and "NUM" not in name]
    connection_sets = [getattr(face_mesh, name) for name in names]
    connection_sets += [mp.solutions.holistic.HAND_CONNECTIONS, mp.solutions.holistic.POSE_CONNECTIONS]
    assert programs.compute_checksum([list(connections) for connections in connection_sets]) == "a5fe1655c00e"
