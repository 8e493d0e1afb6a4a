"""Runs the `lookonce` command in a subprocess."""

import subprocess
import sys

COMMAND = [sys.executable, "-m", "lookonce"]
_TIMEOUT_SECONDS = 300


def run_command(*arguments, **run_options):
    """Run `lookonce` with `arguments` and return the completed process. A traceback fails the test."""
    argv = [*COMMAND, *map(str, arguments)]
    process = subprocess.run(argv, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS, **run_options)
    assert "Traceback" not in process.stderr, process.stderr
    return process
