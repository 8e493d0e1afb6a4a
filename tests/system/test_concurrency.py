import threading

import pytest

from lookonce.system import concurrency
from lookonce.system.concurrency import InlineExecutor, get_intra_op_thread_count, map_in_threads, open_thread_pool


@pytest.fixture(autouse=True)
def eight_cpus(monkeypatch):
    monkeypatch.setattr(concurrency, "get_cpu_count", lambda: 8)


def test_workers_share_cpus_evenly():
    with open_thread_pool(4) as executor:
        assert executor.submit(get_intra_op_thread_count).result() == 2
    assert get_intra_op_thread_count() == 8


def test_map_in_threads_keeps_order():
    assert map_in_threads(str, range(20)) == [str(number) for number in range(20)]


def test_map_in_threads_runs_inline_inside_worker():
    def collect_thread_ids():
        return {threading.get_ident(), *map_in_threads(lambda _: threading.get_ident(), range(8))}

    assert len(collect_thread_ids()) > 1
    with open_thread_pool(2) as executor:
        assert len(executor.submit(collect_thread_ids).result()) == 1


def test_map_in_threads_propagates_error():
    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda number: 1 / number, range(-5, 5))


def test_inline_executor_runs_in_calling_thread():
    assert InlineExecutor().submit(threading.get_ident).result() == threading.get_ident()
