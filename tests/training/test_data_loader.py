from itertools import islice
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")

from lookonce.training.data_loader import StepDataset, open_batch_stream


def make_dataset(seed=0):
    """Return a dataset of 10 samples in batches of 4, in which a sample is its index and one random number."""
    task = SimpleNamespace(
        sample_count=10, batch_size=4, load_sample=lambda index, rng: (index, rng.random()), collate=tuple
    )
    return StepDataset(task, seed)


def test_every_epoch_visits_every_sample_once_in_a_new_order():
    indices = [index for step in range(5) for index, _ in make_dataset()[step]]
    assert sorted(indices[:10]) == sorted(indices[10:]) == list(range(10))
    assert indices[:10] != indices[10:]


def test_batch_depends_on_seed():
    assert make_dataset(seed=1)[3] == make_dataset(seed=1)[3] != make_dataset(seed=2)[3]


@pytest.mark.parametrize("worker_count", [0, 1, 3])
def test_stream_yields_collated_batches_in_step_order(worker_count):
    dataset = make_dataset()
    with open_batch_stream(dataset, 7, worker_count) as batches:
        assert list(islice(batches, 20)) == [tuple(dataset[step]) for step in range(7, 27)]
