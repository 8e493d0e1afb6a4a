import tracemalloc

import cv2
import numpy as np
import pytest

from lookonce.models import postprocessing
from lookonce.models.postprocessing import upsample_mask


def test_upsample_mask_matches_resizing_all_logits(monkeypatch):
    monkeypatch.setattr(postprocessing, "_MAX_BAND_PIXELS", 5000)
    rng = np.random.default_rng(0)
    for _ in range(30):
        x, y = rng.integers(0, 28, 2)
        width, height = rng.integers(20, 400, 2).tolist()
        logits = np.full((32, 32), -3, np.float32)
        logits[y : y + 9, x : x + 9] += rng.uniform(0, 9, (9, 9))[: 32 - y, : 32 - x]
        expected_logits = cv2.resize(logits, (width, height))
        mask = upsample_mask(logits, np.array([32 / width, 32 / height]), width, height)
        mismatches = np.asarray(mask) != (expected_logits > 0)
        assert not mismatches[np.abs(expected_logits) > 0.3].any()


def test_upsample_mask_returns_none_without_positive_logits():
    assert upsample_mask(np.full((32, 32), -1, np.float32), np.array([0.1, 0.1]), 320, 320) is None


def test_small_mask_in_huge_image_needs_little_memory():
    logits = np.full((256, 256), -5, np.float32)
    logits[100:104, 200:204] = 5
    tracemalloc.start()
    mask = upsample_mask(logits, np.array([0.0256, 0.0256]), 10_000, 10_000)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2e6
    assert (mask.left, mask.top) == pytest.approx((200 / 0.0256, 100 / 0.0256), abs=1)
