import io
import sys
import threading

import pytest

from lookonce.system.progress import create_progress_bar


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stderr", "is_disabled"), [(None, True), (io.StringIO(), True), (Terminal(), False)])
def test_bar_is_enabled_only_on_a_terminal(stderr, is_disabled, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stderr)
    with create_progress_bar("label", 10, "image") as bar:
        bar.update()
        assert bar.disable == is_disabled


def test_bar_starts_no_thread(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    threads = set(threading.enumerate())
    with create_progress_bar("label", 10, "B"):
        assert set(threading.enumerate()) <= threads
