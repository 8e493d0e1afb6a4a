"""Bounded read-ahead."""

import threading
from contextlib import closing
from itertools import count

import pytest

from lookonce.system.concurrency import open_thread_pool
from lookonce.system.prefetch import map_in_order, prefetch_items, read_in_background


@pytest.mark.parametrize("prefetch_count", [0, 1, 3])
def test_prefetch_items_reads_exactly_count_ahead(prefetch_count):
    items = count()
    assert next(prefetch_items(items, prefetch_count)) == 0
    assert next(items) == prefetch_count + 1


def test_prefetch_items_yields_input_shorter_than_count():
    assert list(prefetch_items(range(3), 10)) == [0, 1, 2]


def test_prefetch_items_drains_buffer_when_count_decreases():
    items = count()
    prefetch_count = 5
    prefetched_items = prefetch_items(items, lambda: prefetch_count)
    assert next(prefetched_items) == 0

    prefetch_count = 1
    assert [next(prefetched_items) for _ in range(4)] == [1, 2, 3, 4]
    assert next(items) == 6


def test_map_in_order_keeps_input_order():
    third_call_started = threading.Event()

    def compute_square(value):
        if value == 0:
            assert third_call_started.wait(timeout=30)
        elif value == 2:
            third_call_started.set()
        return value**2

    with open_thread_pool(2) as executor:
        assert list(map_in_order(executor, compute_square, range(5), 2)) == [0, 1, 4, 9, 16]


def test_read_in_background_yields_falsy_items():
    assert list(read_in_background(iter([0, "", 2]), 2)) == [0, "", 2]


def test_read_in_background_raises_after_preceding_items():
    items = read_in_background((6 // divisor for divisor in (3, 2, 0)), 2)
    assert [next(items), next(items)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_closing_read_in_background_joins_reader_thread():
    with closing(read_in_background((threading.current_thread() for _ in count()), 2)) as items:
        reader_thread = next(items)
        assert reader_thread is not threading.current_thread()
    assert not reader_thread.is_alive()
