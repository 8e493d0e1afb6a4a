"""Timing, peak memory and target checks for the benchmark scripts."""

import math
import os
import subprocess
import sys
import time
from typing import NamedTuple

LOOKONCE_COMMAND = (sys.executable, "-m", "lookonce")


class ProcessUsage(NamedTuple):
    seconds: float
    #: A child process starts with its parent's peak, so this is meaningful only if the parent's is lower.
    peak_rss_kib: float
    stdout: bytes


def time_call(function, *args, **kwargs):
    """Return the result of the call, and its duration in seconds."""
    start_time = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - start_time


def measure_throughput(create_iterator):
    """Return the items per second of the faster of two passes, after a warm-up pass."""
    rates = []
    for _ in range(3):
        start_time = time.perf_counter()
        item_count = sum(1 for _ in create_iterator())
        rates.append(item_count / (time.perf_counter() - start_time))
    return max(rates[1:])


def time_process(*command):
    """Run `command` with its output captured, and return its duration in seconds."""
    _, seconds = time_call(subprocess.run, [str(argument) for argument in command], capture_output=True, check=True)
    return seconds


def measure_process(*command):
    """Run `command` and return its `ProcessUsage`. Raise `CalledProcessError` if it fails."""
    arguments = [str(argument) for argument in command]
    start_time = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        stdout = process.stdout.read()
        _, wait_status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start_time
    if wait_status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(wait_status), arguments)
    peak_rss_kib = usage.ru_maxrss / 1024 if sys.platform == "darwin" else usage.ru_maxrss
    return ProcessUsage(seconds, peak_rss_kib, stdout)


class TargetChecker:
    """Prints each measured value with its target, and records whether any target was missed."""

    def __init__(self):
        self.exit_status = 0

    def check_value(self, name, value, *, minimum=-math.inf, maximum=math.inf):
        bounds = []
        if math.isfinite(minimum):
            bounds.append(f"at least {minimum:g}")
        if math.isfinite(maximum):
            bounds.append(f"at most {maximum:g}")
        self.report_outcome(minimum <= value <= maximum, f"{name}: {value:.4g} (target: {' and '.join(bounds)})")

    def report_outcome(self, is_met, description):
        print(f"{'met   ' if is_met else 'MISSED'} {description}", flush=True)
        if not is_met:
            self.exit_status = 1
