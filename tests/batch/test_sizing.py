import pytest

from lookonce.batch import sizing
from lookonce.batch.tasks import SourceTask
from lookonce.media.sources import Source


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(sizing, "get_cpu_count", lambda: 64)
    monkeypatch.setattr(sizing, "get_memory_limit", lambda: 16e9)


def make_video_tasks(count):
    return [SourceTask(index, Source("video", ""), [1], []) for index in range(count)]


@pytest.mark.parametrize(("is_local", "expected"), [(True, 4), (False, 1)])
def test_only_local_workers_are_limited_by_memory(load_model, is_local, expected):
    assert sizing.get_min_cpus_per_worker(load_model("yunet"), is_local=is_local) == expected


def test_tiling_workers_need_more_memory(load_model):
    assert sizing.get_min_cpus_per_worker(load_model("yunet", tile=True), is_local=True) > 8


def test_few_videos_get_several_cpus_each(load_model):
    worker_sizing = sizing.WorkerSizing(load_model("yunet"), make_video_tasks(2), [8], is_local=False)
    assert worker_sizing.cpus_per_worker == 4
    assert worker_sizing.get_worker_count([8]) == 2


def test_worker_count_follows_nodes_up_to_available_work(load_model):
    worker_sizing = sizing.WorkerSizing(load_model("yunet"), make_video_tasks(10), [4], is_local=False)
    assert [worker_sizing.get_worker_count([4] * node_count) for node_count in (1, 2, 3)] == [4, 8, 10]
