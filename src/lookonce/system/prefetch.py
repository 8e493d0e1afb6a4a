"""Bounded read-ahead. `prefetch_items` is the buffer, and the other functions combine it with an executor."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor
from itertools import repeat

from lookonce.system.concurrency import open_thread_pool


def prefetch_items[Item](items: Iterable[Item], count: int | Callable[[], int]) -> Iterator[Item]:
    """Yield each of `items` once `count` later items have been read, or the input has ended.

    Args:
        items: The input. If reading an item submits a task, `count` tasks run while the caller handles one.
        count: The number of items to read ahead, or a function that returns the current number.
    """
    buffer: deque[Item] = deque()
    for item in items:
        buffer.append(item)
        while len(buffer) > (count if isinstance(count, int) else count()):
            yield buffer.popleft()
    while buffer:
        yield buffer.popleft()


def map_in_order[Input, Output](
    executor: Executor, function: Callable[[Input], Output], inputs: Iterable[Input], count: int | Callable[[], int]
) -> Iterator[Output]:
    """Yield `function(value)` for each of `inputs`, in order, with `count` later calls submitted to `executor`.

    `count` is as for `prefetch_items`. Unlike the `buffersize` of `Executor.map`, it can be 0 or vary.
    """
    futures = (executor.submit(function, value) for value in inputs)
    for future in prefetch_items(futures, count):
        yield future.result()


def read_in_background[Item](items: Iterator[Item], count: int) -> Generator[Item]:
    """Yield `items`, which a dedicated thread reads up to `count` ahead. Closing the generator joins the thread.

    No item may be None. An exception from `items` is raised after the items that precede it.
    """
    with open_thread_pool(1) as executor:
        for item in map_in_order(executor, _read_next_item, repeat(items), count):
            if item is None:
                return
            yield item


def _read_next_item[Item](items: Iterator[Item]) -> Item | None:
    return next(items, None)
