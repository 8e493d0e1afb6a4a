import numpy as np

from lookonce.batch.tasks import SourceTask, TaskQueue
from lookonce.media.sources import Source


def make_task(index, source_type, size_bytes):
    return SourceTask(index, Source(source_type, ""), [size_bytes], [])


def test_every_task_is_acquired_once():
    rng = np.random.default_rng(0)
    for task_count in range(40):
        source_types = rng.choice(["image", "video"], task_count, p=[0.9, 0.1])
        tasks = [make_task(index, source_type, rng.integers(9)) for index, source_type in enumerate(source_types)]
        queue = TaskQueue(tasks, worker_count=2)
        indices = []
        while batch := queue.acquire_batch(total_cpus=2, cpus_per_worker=1, max_video_cpus=2):
            indices += [task.index for task in batch.tasks]
            queue.release_batch(batch, [])
        assert sorted(indices) == list(range(task_count))


def test_long_video_goes_first_with_more_cpus():
    tasks = [make_task(index, "video", size_bytes) for index, size_bytes in enumerate([1] * 20 + [100])]
    queue = TaskQueue(tasks, worker_count=8)
    batches = []
    while batch := queue.acquire_batch(total_cpus=8, cpus_per_worker=1, max_video_cpus=4):
        batches.append((batch.tasks[0].index, batch.cpu_count))
    assert batches == [(20, 4), (0, 1), (1, 1), (2, 1), (3, 1)]
