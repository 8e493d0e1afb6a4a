"""Optimized TFLite models, which are verified against the originals and cached."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np

from lookonce.backends.litert import LiteRTSession
from lookonce.geometry.affine import resize_image
from lookonce.media.images import read_image
from lookonce.registry.cache import get_or_build_file

#: The change that a different summation order may cause, as a fraction of an output's largest magnitude (at least 1).
_RELATIVE_TOLERANCE = 1e-2
_SAMPLE_PATH = Path(__file__).parents[2] / "sample.jpg"


def get_optimized_tflite(content: bytes) -> bytes:
    """Return a faster equivalent of a TFLite model. It is cached if the cache is writable.

    Args:
        content: A `.tflite` file whose input is one RGB image.

    Returns:
        The result of `optimize_tflite_graph`, or `content` if the optimization fails or changes the outputs. A user's
        file can have operators that Google's models do not.
    """
    cache_key = f"{hashlib.sha256(content).hexdigest()[:16]}-streamlined-1"
    try:
        return get_or_build_file(cache_key, partial(_optimize_and_verify, content), ".tflite").read_bytes()
    except OSError:
        return _optimize_and_verify(content)


def _optimize_and_verify(content: bytes) -> bytes:
    from lookonce.backends.tflite_optimizer import optimize_tflite_graph  # LiteRT's schema is slow to import

    try:
        optimized_content = optimize_tflite_graph(content)
        is_equivalent = _have_same_outputs(content, optimized_content)
    except Exception:  # if the original file is invalid, running it reports that
        return content
    return optimized_content if is_equivalent else content


def _have_same_outputs(content: bytes, optimized_content: bytes) -> bool:
    """Return whether both models have the same outputs for the sample image, within `_RELATIVE_TOLERANCE`."""
    from lookonce.backends.tflite_edits import get_input_shape

    height, width = get_input_shape(content)[1:3]
    image, _ = resize_image(read_image(_SAMPLE_PATH), width, height)
    expected_outputs = LiteRTSession(content, 0.0, 1.0)(image)
    actual_outputs = LiteRTSession(optimized_content, 0.0, 1.0)(image)
    return all(
        np.abs(actual - expected).max() <= _RELATIVE_TOLERANCE * max(1.0, float(np.abs(expected).max()))
        for expected, actual in zip(expected_outputs, actual_outputs, strict=True)
    )
