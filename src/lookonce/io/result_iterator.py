"""Streams of `(frame, result)` pairs, as `watch` and `track` produce them. This module imports no model."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing

from lookonce.errors import SourceError, SourcesFailedError, UsageError
from lookonce.media.sources import Source
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame

type FrameResult = tuple[Frame, Found]
type ErrorHandler = Callable[[SourceError], object]


class ResultIterator(Iterator[FrameResult]):
    """The results of `watch` or `track`. Its threads stop when it is exhausted, closed or garbage-collected.

    Attributes:
        sources: The sources, if they were known in advance. `save` refuses to overwrite them.
    """

    def __init__(self, results: Generator[FrameResult], sources: Sequence[Source]) -> None:
        self._results = results
        self.sources = sources

    def __next__(self) -> FrameResult:
        return next(self._results)

    def close(self) -> None:
        """Stop the worker threads and close the current source."""
        self._results.close()


def report_failures(
    outcomes: Generator[FrameResult | SourceError], on_error: ErrorHandler | None
) -> Generator[FrameResult]:
    """Yield the results among `outcomes`, and pass each error to `on_error` as it occurs.

    Raises:
        SourcesFailedError: After the last result, if there were errors and `on_error` is None. It lists them all.
    """
    errors: list[SourceError] = []
    handle_error = on_error or errors.append
    with closing(outcomes):
        for outcome in outcomes:
            if isinstance(outcome, SourceError):
                handle_error(outcome)
            else:
                yield outcome
    if errors:
        heading = f"{len(errors)} sources failed:\n" if len(errors) > 1 else ""
        raise SourcesFailedError(heading + "\n".join(map(str, errors)))


def validate_results(results: Iterable[FrameResult], error_message: str) -> Iterator[FrameResult]:
    """Yield a caller's `results`, and raise `UsageError(error_message)` for anything but `(Frame, Found)` pairs."""
    if not isinstance(results, Iterable):
        raise UsageError(error_message)
    for pair in results:
        if not isinstance(pair, tuple | list) or list(map(type, pair)) != [Frame, Found]:
            raise UsageError(error_message)
        yield pair
