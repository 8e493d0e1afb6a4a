"""Synthetic detections and camera motion for tracking tests."""

import tracemalloc
from contextlib import contextmanager

import cv2
import numpy as np

import lookonce as lo


def make_detections(lefts, size=40, score=0.9, name="a", **columns):
    """Return a 640x480 result with one square box per x coordinate in `lefts`. `columns` override the defaults."""
    defaults = {
        "names": [name] * len(lefts),
        "scores": np.full(len(lefts), score),
        "boxes": [[left, 100, left + size, 100 + size] for left in lefts],
    }
    return lo.Found(width=640, height=480, **defaults | columns)


def attach_frames(results, source="v.mp4", fps=25):
    """Return (frame, result) pairs of one video."""
    return [(lo.Frame(source, index, index / fps), result) for index, result in enumerate(results)]


def track_results(results, **options):
    """Run `lo.track` on the results of one video, and return the tracked results."""
    return [result for _, result in lo.track(attach_frames(results), **options)]


def collect_ids(results):
    return [result.ids.tolist() for result in results]


def apply_camera_shake(images, max_shift):
    """Rotate and shift each image randomly. Returns the new images and their (N, 3, 3) transforms."""
    rng = np.random.default_rng(0)
    height, width = images[0].shape[:2]
    transforms = np.tile(np.eye(3), (len(images), 1, 1))
    shaken_images = []
    for image, transform in zip(images, transforms, strict=True):
        transform[:2] = cv2.getRotationMatrix2D((width / 2, height / 2), rng.normal(0, 0.3), 1)
        transform[:2, 2] += rng.uniform(-max_shift, max_shift, 2)
        shaken_images.append(cv2.warpAffine(image, transform[:2], (width, height), borderMode=cv2.BORDER_REFLECT))
    return shaken_images, transforms


@contextmanager
def trace_memory():
    """Enable `tracemalloc`, and yield a function that returns the current and the peak bytes."""
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()
