"""Deterministic batches. A batch depends only on the seed and the step, so a checkpoint needs no random state."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import count, cycle

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from lookonce.geometry.arrays import IntArray
from lookonce.system.concurrency import open_thread_pool
from lookonce.system.prefetch import map_in_order
from lookonce.training.tasks.base import TrainingTask

#: The second word of a seed sequence, which keeps the two uses of the seed independent.
_SHUFFLE_STREAM = 0
_AUGMENTATION_STREAM = 1


class StepDataset[SampleT, BatchT](Dataset[list[SampleT]]):
    """Maps a step number to the augmented samples of its batch. A batch may span two epochs."""

    def __init__(self, task: TrainingTask[SampleT, BatchT], seed: int) -> None:
        self.task = task
        self._seed = seed

    def __getitem__(self, step: int) -> list[SampleT]:
        rng = np.random.default_rng([self._seed, _AUGMENTATION_STREAM, step])
        samples = []
        for position in range(step * self.task.batch_size, (step + 1) * self.task.batch_size):
            epoch, offset = divmod(position, self.task.sample_count)
            index = int(_get_epoch_order(self._seed, epoch, self.task.sample_count)[offset])
            samples.append(self.task.load_sample(index, rng))
        return samples


def create_data_loader[SampleT, BatchT](
    dataset: StepDataset[SampleT, BatchT], steps: Iterable[int]
) -> DataLoader[list[SampleT]]:
    """Create a loader that yields the collated batch of every step in `steps`."""
    # With a generator of its own, the loader does not draw from torch's global one.
    return DataLoader(
        dataset, batch_size=None, sampler=steps, collate_fn=dataset.task.collate, generator=torch.Generator()
    )


@contextmanager
def open_batch_stream[SampleT, BatchT](
    dataset: StepDataset[SampleT, BatchT], first_step: int, worker_count: int
) -> Iterator[Iterator[BatchT]]:
    """Provide an endless iterator over the batches from `first_step` on.

    The workers are threads. `DataLoader`'s worker processes would each hold a copy of the image cache, and would
    require a `__main__` guard in the user's script. OpenCV releases the GIL, so threads are enough.

    Args:
        dataset: The source of the batches.
        first_step: The step of the first batch.
        worker_count: The number of threads that load batches in advance. With 0, the caller's thread loads them.
    """
    # A loader's iterator is not thread-safe, so every pending batch has a loader of its own.
    loader_count = worker_count + 1
    loaders = [create_data_loader(dataset, count(first_step + offset, loader_count)) for offset in range(loader_count)]
    iterators: list[Iterator[BatchT]] = [iter(loader) for loader in loaders]
    if worker_count == 0:
        yield iterators[0]
        return
    with open_thread_pool(worker_count) as executor:
        yield map_in_order(executor, next, cycle(iterators), worker_count)


@lru_cache(maxsize=4)
def _get_epoch_order(seed: int, epoch: int, sample_count: int) -> IntArray:
    return np.random.default_rng([seed, _SHUFFLE_STREAM, epoch]).permutation(sample_count)
