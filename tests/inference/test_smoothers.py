"""Temporal smoothing of landmarks."""

from dataclasses import replace

import numpy as np
import pytest

from lookonce.geometry.affine import Roi
from lookonce.inference.smoothers import InstanceSmoothers, LandmarkSmoother
from lookonce.models.landmarks.cascade import LandmarkInstance
from tests.support.scenes import SCENE_HEIGHT, SCENE_WIDTH, make_scene

INSTANCE = LandmarkInstance(score=1.0, points=np.zeros((4, 3)), roi=Roi(0, 0, 300, 300))


def compute_jitter(points):
    return np.abs(np.diff(points, axis=0)).mean()


@pytest.mark.parametrize("model_name", ["hands-full", "face-mesh-v1"])
def test_smoothing_reduces_jitter_without_lag(model_name, instance_crop, predict_video, load_model, tmp_path):
    model = load_model(model_name)
    rng = np.random.default_rng(0)
    displacements = np.arange(0, 240, 8)
    images = []
    for displacement in [*[0] * 30, *displacements]:
        noise = rng.normal(0, 6, (SCENE_HEIGHT, SCENE_WIDTH, 3))
        images.append((make_scene((instance_crop, 100 + displacement)) + noise).clip(0, 255).astype(np.uint8))

    points = np.array([result.points[0] for result in predict_video(model, images, 30, tmp_path)])

    unsmoothed_points = np.array([model(image, color="rgb").points[0] for image in images[10:30]])
    assert compute_jitter(points[10:30]) < 0.5 * compute_jitter(unsmoothed_points)
    center_x = points[..., 0].mean(axis=1)
    lags = displacements - (center_x[30:] - center_x[29])
    assert np.abs(lags).max() < 4  # Half of one frame's motion.


def test_handedness_ignores_one_contradicting_frame():
    smoother = LandmarkSmoother()
    smoothed_hands = [
        smoother(replace(INSTANCE, right_hand_probability=probability), index / 30)
        for index, probability in enumerate([0.9, 0.9, 0.9, 0.1, 0.9])
    ]
    assert [hand.right_hand_probability for hand in smoothed_hands] == [1.0] * 5


def test_missing_key_resets_its_smoother():
    moved_instance = replace(INSTANCE, points=INSTANCE.points + 1)
    smoothers = InstanceSmoothers()
    smoothers({"continuous": INSTANCE, "interrupted": INSTANCE}, 0.0)
    smoothers({"continuous": INSTANCE}, 0.03)

    smoothed = smoothers({"continuous": moved_instance, "interrupted": moved_instance}, 0.06)

    assert (smoothed["continuous"].points < 1).all()
    assert (smoothed["interrupted"].points == 1).all()
