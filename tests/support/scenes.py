"""Synthetic videos of pasted crops, and the two ways to run a model on them."""

import numpy as np

import lookonce as lo
from tests.support.media import write_video

SCENE_WIDTH = 640
SCENE_HEIGHT = 360
_BACKGROUND_VALUE = 235
_CROP_TOP = 40


def make_scene(*placements):
    """Return an RGB frame with each `(crop, left)` of `placements` pasted on a plain background."""
    scene = np.full((SCENE_HEIGHT, SCENE_WIDTH, 3), _BACKGROUND_VALUE, np.uint8)
    for crop, left in placements:
        height, width = crop.shape[:2]
        scene[_CROP_TOP : _CROP_TOP + height, left : left + width] = crop
    return scene


def predict_as_file(model, images, fps, directory):
    """Encode `images` as a video in `directory`, and return the results of `watch`."""
    video_path = write_video(directory / "video.mp4", images, fps)
    return [result for _, result in lo.watch(video_path, model)]


def predict_as_stream(model, images, fps, directory):
    """Return the results of calling a `Stream` with each of `images`."""
    stream = lo.Stream(model)
    return [stream(image, index / fps, color="rgb") for index, image in enumerate(images)]
