import shutil

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from tests.support.media import write_video

pytest.importorskip("timm")


def test_gestures_are_learned_from_few_images_and_tracked_in_video(load_model, shared_data, tmp_path):
    load_model("hands-full")
    for digit in "1358":
        for index, path in enumerate(sorted((shared_data / "sign-digits" / digit).iterdir())[:16]):
            class_directory = tmp_path / ("data" if index < 6 else "new") / f"sign {digit}"
            class_directory.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, class_directory)
    model_directory = lo.train(tmp_path / "data", tmp_path / "model", task="gesture", epochs=200)
    assert lo.evaluate(tmp_path / "new", model_directory)["accuracy"] > 0.9

    image = np.asarray(Image.open(shared_data / "stills/hands/pointing-up.jpg"))[:400, :400]
    video_path = write_video(tmp_path / "hand.mp4", [image] * 3)
    hands = [hand for _, result in lo.watch(video_path, model_directory) for hand in result]
    assert [(hand.name, hand.id, hand["side"]) for hand in hands] == [("sign 1", 1, "left")] * 3


def test_postures_are_learned(load_model, shared_data, tmp_path):
    for frame, bodies in lo.watch(shared_data / "videos/tfjs/pose_squats.mp4", load_model("pose-full")):
        knee_angle = bodies[0].angle("left_knee")
        if 110 < knee_angle < 160:
            continue
        class_directory = tmp_path / ("data" if frame.index < 45 else "new") / ("down" if knee_angle < 120 else "up")
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame.image[::3, ::3]).save(class_directory / f"{frame.index}.jpg")
    model_directory = lo.train(tmp_path / "data", tmp_path / "model", task="posture", epochs=60)
    assert lo.evaluate(tmp_path / "new", model_directory)["accuracy"] == 1
