"""The memory limit on batches that are predicted ahead."""

import pytest

import lookonce as lo
from lookonce.inference.batch_queue import map_batches
from lookonce.system.concurrency import InlineExecutor


@pytest.mark.parametrize(("width", "height", "expected_count"), [(640, 480, 12), (3840, 2160, 3), (8000, 6000, 2)])
def test_pending_batch_count_adapts_to_image_size(width, height, expected_count):
    result = lo.Found(width=width, height=height, names=[], scores=[], boxes=[])
    predicted_indices = []

    def predict_batch(indices):
        predicted_indices.extend(indices)
        return [(lo.Frame("video", index), result) for index in indices]

    batches = ([index] for index in range(40))
    pending_counts = []
    for frame, _ in map_batches(InlineExecutor(), predict_batch, batches, worker_count=2):
        pending_counts.append(predicted_indices[-1] - frame.index)

    assert len(pending_counts) == 40
    assert pending_counts[0] == 2
    assert max(pending_counts) == expected_count
