"""Inspection of images and video files, and encoder settings for writing them."""

import av
import numpy as np

from lookonce.media.video_reader import read_video


def compute_mean_difference(first_image, second_image):
    """Return the mean absolute difference of two images, in gray levels."""
    return np.abs(np.asarray(first_image, int) - np.asarray(second_image)).mean()


def read_first_image(video_path):
    return next(read_video(video_path, video_path.name)).image


def read_duration(video_path):
    with av.open(str(video_path)) as container:
        return container.duration / av.time_base


def set_encoder_attributes(**attributes):
    """Return a `prepare` callback for `write_video` that sets `attributes` on the codec context."""

    def prepare(stream):
        for name, value in attributes.items():
            setattr(stream.cctx, name, value)

    return prepare
