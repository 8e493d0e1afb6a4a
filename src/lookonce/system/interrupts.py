"""Protection of critical sections from Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Delay SIGINT until the block has completed.

    It has no effect outside the main thread, or if SIGINT has no Python handler.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return

    was_interrupted = False

    def record_interrupt(*_: object) -> None:
        nonlocal was_interrupted
        was_interrupted = True

    previous_handler = signal.signal(signal.SIGINT, record_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if was_interrupted:
        signal.raise_signal(signal.SIGINT)
