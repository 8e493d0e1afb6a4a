"""Concurrent prediction of batches, in order and with bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor

from lookonce.errors import SourceError
from lookonce.io.result_iterator import FrameResult
from lookonce.system.prefetch import map_in_order

# Every worker always has a batch. These limit the batches that are queued beyond that.
_MAX_PENDING_BATCHES = 12
_MAX_PENDING_IMAGE_BYTES = 80_000_000

_BYTES_PER_PIXEL = 3


def map_batches[Input, Outcome: (FrameResult, FrameResult | SourceError)](
    executor: Executor,
    predict_batch: Callable[[Sequence[Input]], list[Outcome]],
    batches: Iterable[Sequence[Input]],
    worker_count: int,
) -> Iterator[Outcome]:
    """Yield the elements of `predict_batch(batch)` for each of the non-empty `batches`, in order.

    The size of an image is unknown until a worker has decoded it, so the number of pending batches is adapted to the
    size of the last completed one.
    """
    pending_limit = worker_count

    def get_pending_limit() -> int:
        return pending_limit

    for outcomes in map_in_order(executor, predict_batch, batches, get_pending_limit):
        last_outcome = outcomes[-1]
        if isinstance(last_outcome, tuple):
            _, result = last_outcome
            batch_bytes = _BYTES_PER_PIXEL * result.width * result.height * len(outcomes)
            pending_limit = max(worker_count, min(_MAX_PENDING_BATCHES, _MAX_PENDING_IMAGE_BYTES // batch_bytes))
        yield from outcomes
