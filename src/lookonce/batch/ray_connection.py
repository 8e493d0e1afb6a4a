"""Connecting to a Ray cluster that is already running. lookonce never starts one."""

import atexit
import logging
import os
import re
import socket
import tempfile
import threading
from concurrent.futures import Future, wait
from importlib.util import find_spec
from types import ModuleType

from lookonce.batch.executor import override_environment
from lookonce.errors import LookonceError, UsageError

_PROBE_TIMEOUT_SECONDS = 5.0
_CONNECT_TIMEOUT_SECONDS = 20.0
_MAX_PORT = 65_535
_MAX_REASON_LENGTH = 500
#: Environment variables that Ray reads once, on import.
_IMPORT_DEFAULTS = {
    # Otherwise Ray resolves "localhost" by opening a socket toward a public address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Otherwise, under `uv run`, Ray uploads the working directory to the cluster and starts each worker with uv there.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Ray prints these to stdout, which is for results. The dispatcher logs lost workers itself.
    "RAY_DEDUP_LOGS_SKIP_REGEX": r"A worker died or was killed|Task BatchWorker\.|marked dead|Raylet is terminated",
}

logger = logging.getLogger("lookonce")


def check_ray_address(address: str) -> None:
    """Fail at once on an address that Ray would retry for minutes.

    Args:
        address: "auto", "HOST:PORT" or "ray://HOST:PORT".

    Raises:
        UsageError: `address` is malformed, or a package that it needs is not installed.
        LookonceError: Nothing listens at `address`.
    """
    match = re.fullmatch(r"(?:ray://)?\[?(?P<host>[\w.:-]+?)\]?:(?P<port>\d{1,5})", address)
    if address != "auto" and (match is None or int(match["port"]) > _MAX_PORT):
        raise UsageError(f"--cluster must be local, auto, or the HOST:PORT of Ray's head node, got {address!r}.")
    if not find_spec("ray"):
        raise UsageError(f"--cluster {address} needs Ray: pip install 'lookonce[cluster]'")
    if address.startswith("ray://") and not find_spec("grpc"):
        raise UsageError("A ray:// address needs Ray's client: pip install 'ray[client]'")
    if match is None:
        return
    try:
        socket.create_connection((match["host"], int(match["port"])), _PROBE_TIMEOUT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        message = f"No Ray cluster answers at {address} ({reason}). `ray start --head` starts one."
        raise LookonceError(message) from error


def import_ray() -> ModuleType:
    """Import Ray with its usage statistics off."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with override_environment({name: os.environ.get(name, value) for name, value in _IMPORT_DEFAULTS.items()}):
        import ray
    return ray


def connect_to_ray(address: str) -> bool:
    """Make this process a driver of the cluster at `address`, unless the program has called `ray.init` itself.

    Returns:
        Whether this call made the connection, which the caller must then end with `ray.shutdown`.

    Raises:
        LookonceError: The cluster refused the connection or did not answer in time.
    """
    ray = import_ray()
    if ray.is_initialized():
        if address != "auto":
            logger.warning("This program is already connected to Ray. The job uses that connection, not %s.", address)
        return False

    # In the main thread `ray.init` replaces the SIGTERM handler, and it has no timeout.
    connection: Future[None] = Future()
    threading.Thread(target=_initialize_ray, args=(address, connection), name="ray-init", daemon=True).start()
    try:
        wait([connection], _CONNECT_TIMEOUT_SECONDS)
    finally:
        if not connection.done():
            atexit.unregister(ray.shutdown)  # It would wait for `ray.init` to give up.
    timeout_error = TimeoutError(f"no answer in {_CONNECT_TIMEOUT_SECONDS:g} s")
    error = connection.exception() if connection.done() else timeout_error
    if error is not None:
        reason = " ".join(str(error).split())[:_MAX_REASON_LENGTH]
        message = f"Could not connect to the Ray cluster at {address}. Run this on one of its nodes. ({reason})"
        raise LookonceError(message) from error
    return True


def _initialize_ray(address: str, connection: Future[None]) -> None:
    try:
        # Without a `working_dir`, Ray has every worker import modules from the driver's working directory.
        with tempfile.TemporaryDirectory(prefix="lookonce-") as empty_directory:
            import_ray().init(
                address,
                runtime_env={"working_dir": empty_directory},
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
    except Exception as error:  # Ray's connection errors have no common base class.
        connection.set_exception(error)
    else:
        connection.set_result(None)
