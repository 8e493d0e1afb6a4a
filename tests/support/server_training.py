"""Waits for a training run that was started through the server."""

import time

_TIMEOUT_SECONDS = 120
_POLL_INTERVAL_SECONDS = 0.1


def wait_for_run(server, condition):
    """Poll `/train/run` until there is a run that satisfies `condition`, and return it."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        run = server.send_request("GET", "/train/run").json["run"]
        if run and condition(run):
            return run
        assert time.monotonic() < deadline, run
        time.sleep(_POLL_INTERVAL_SECONDS)
