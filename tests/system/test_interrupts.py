import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from lookonce.system.interrupts import defer_interrupts


@pytest.fixture(autouse=True)
def default_interrupt_handler():
    """A test runner that was started in the background ignores SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def test_interrupt_is_raised_after_the_block():
    is_complete = False
    with pytest.raises(KeyboardInterrupt), defer_interrupts():
        signal.raise_signal(signal.SIGINT)
        is_complete = True
    assert is_complete


def test_handler_is_restored_after_an_error():
    with pytest.raises(ValueError), defer_interrupts():
        raise ValueError
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_other_threads_leave_the_handler_unchanged():
    def get_handler_in_block():
        with defer_interrupts():
            return signal.getsignal(signal.SIGINT)

    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(get_handler_in_block).result() is signal.default_int_handler
