"""Run a peer library in a subprocess with its own interpreter.

The subprocess has no network access, because several peers send telemetry. This module and those in `peers/` run in the
peer's environment, so they must not import lookonce.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

_PEER_ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1", "PYTHONWARNINGS": "ignore"}
_MAX_LOG_CHARACTERS = 2000


class PeerProcess:
    """A subprocess that calls functions of the module `module_name` on request."""

    def __init__(self, python, module_name, working_directory=None):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        unshare_flags = "-n" if os.geteuid() == 0 else "-rn"
        # Symbolic links are not resolved, because that would leave the interpreter's virtual environment.
        python_path = Path(python).absolute()
        self._process = subprocess.Popen(
            ["unshare", unshare_flags, python_path, __file__, module_name],
            cwd=working_directory,
            env=os.environ | _PEER_ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )

    def call(self, function_name, *args, **kwargs):
        """Call a function in the subprocess.

        Returns:
            The dictionary that the function returned, if any. "seconds" is the duration of the whole call, unless the
            function reported its own.

        Raises:
            RuntimeError: If the subprocess exited.
        """
        pickle.dump((function_name, args, kwargs), self._process.stdin)
        self._process.stdin.flush()
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            self._log.seek(0)
            log_tail = self._log.read()[-_MAX_LOG_CHARACTERS:]
            raise RuntimeError(f"The peer process failed in {function_name}:\n{log_tail}") from None

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        with self._process, self._log:
            self._process.kill()


def serve_requests(module_name):
    """Answer the requests of a `PeerProcess` until stdin is closed."""
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    # Whatever the peer prints goes to the log, so that it cannot corrupt a response.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    module = import_module(module_name)
    while sys.stdin.buffer.peek(1):
        function_name, args, kwargs = pickle.load(sys.stdin.buffer)
        start_time = time.perf_counter()
        response = getattr(module, function_name)(*args, **kwargs)
        pickle.dump({"seconds": time.perf_counter() - start_time} | (response or {}), responses)
        responses.flush()


if __name__ == "__main__":
    serve_requests(sys.argv[1])
