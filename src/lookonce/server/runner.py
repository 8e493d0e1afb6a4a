"""`lo.serve`: runs the app with uvicorn."""

import asyncio
import logging
import os
import secrets
import socket
import ssl
import sys
import threading
import webbrowser
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from ipaddress import ip_address
from os import PathLike
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from lookonce.errors import LookonceError, UsageError
from lookonce.models.factory import get_model
from lookonce.models.model import Model
from lookonce.models.model_files import is_model_file
from lookonce.server.app import create_app
from lookonce.server.network import create_listener, create_ssl_context, get_lan_address
from lookonce.server.security import AccessPolicy
from lookonce.server.state import ServerState
from lookonce.server.streaming.service import MAX_FRAME_BYTES
from lookonce.system.filesystem import expand_user_path

type ServedModel = str | PathLike[str] | Model

_TOKEN_BYTES = 24
_KEEP_ALIVE_SECONDS = 60
#: On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
_POLL_INTERVAL_SECONDS = 0.2

logger = logging.getLogger("lookonce")


def serve(
    data: str | PathLike[str] | None = None,
    *,
    port: int = 8000,
    host: str | None = None,
    phone: bool = False,
    models: ServedModel | Iterable[ServedModel] = (),
    browser: bool | None = None,
) -> None:
    """Print the URL of the web app, and serve it until Ctrl-C.

    Args:
        data: A directory of images, or a dataset, to annotate and train on.
        port: The TCP port. 0 selects a free one.
        host: The address to listen on. The default is 127.0.0.1, or every interface with `phone`. On any address but
            loopback, requests need the token in the printed URL.
        phone: Serve the local network with HTTPS and a token, and print the URL as a QR code.
        models: Models to offer besides the pretrained ones, as names, paths or loaded models.
        browser: Whether to open the app in a browser. By default it opens if the server is on loopback and there are
            a terminal and a display.

    Raises:
        UsageError: If `data` does not exist, or `host` or `port` is invalid.
        LookonceError: If the port is in use, a model cannot be loaded, or `phone` is set without a network.
    """
    default_host = "0.0.0.0" if phone else "127.0.0.1"
    host = default_host if host is None else host.strip("[]").lower()
    with create_listener(host, port) as listener:
        state = _create_state(data, [models] if isinstance(models, str | PathLike | Model) else models)
        bound_host, port = listener.getsockname()[:2]
        bound_address = ip_address(bound_host)
        if bound_address.is_unspecified:
            host = _get_advertised_host(phone=phone)
        is_local_only = bound_address.is_loopback and not phone
        policy = _create_access_policy(host, is_local_only=is_local_only)
        ssl_context = create_ssl_context(host, "localhost") if phone else None
        server = _create_uvicorn_server(create_app(state, policy), ssl_context)
        url = _format_url("https" if phone else "http", host, port, policy.token)
        if browser is None:
            browser = is_local_only and _is_interactive_desktop()

        # In its own thread, the server also runs where an event loop already exists, as in a notebook.
        with ThreadPoolExecutor(1, "lookonce-server") as executor, suppress(KeyboardInterrupt):
            try:
                server_future = executor.submit(server.run, [listener])
                _print_url(url, phone=phone, is_local_only=is_local_only)
                if browser:
                    # Some browsers block until they exit.
                    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
                while not server_future.done():
                    wait([server_future], _POLL_INTERVAL_SECONDS)
                server_future.result()
            finally:
                server.should_exit = True


def _create_state(data: str | PathLike[str] | None, models: Iterable[ServedModel]) -> ServerState:
    state = ServerState(None if data is None else _resolve_data_path(data))
    for model in models:
        get_model(model)  # An invalid model fails at startup, not at its first request.
        is_path = isinstance(model, str) and is_model_file(model)
        state.models.register_model(Path(str(model)) if is_path else model)
    return state


def _resolve_data_path(data: str | PathLike[str]) -> Path:
    path = expand_user_path(data)
    if not path.exists():
        raise UsageError(f"{path} does not exist. DATA must be a directory of images, or a dataset.")
    if path.is_dir():
        return path.resolve()
    # A label file may be a symlink into a content store, away from its images.
    return path.parent.resolve() / path.name


def _get_advertised_host(*, phone: bool) -> str:
    """Return the host for the URL of a server that listens on every interface."""
    lan_address = get_lan_address()
    if lan_address is None and phone:
        raise LookonceError("This machine has no network connection. Join the phone's network, or set --host.")
    return lan_address or "localhost"


def _create_access_policy(host: str, *, is_local_only: bool) -> AccessPolicy:
    if is_local_only:
        return AccessPolicy(frozenset({"localhost", host}))
    hostname = socket.gethostname().lower()
    allowed_hosts = frozenset({"localhost", host, hostname, f"{hostname}.local"})
    return AccessPolicy(allowed_hosts, secrets.token_urlsafe(_TOKEN_BYTES))


def _create_uvicorn_server(app: ASGIApp, ssl_context: ssl.SSLContext | None) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        ws="websockets-sansio",
        ws_max_size=MAX_FRAME_BYTES,
        ws_per_message_deflate=False,  # Images are already compressed.
        lifespan="on",
        log_config=None,
        log_level="error",
        access_log=False,  # A URL may contain the token.
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=0,
    )
    config.load()
    config.ssl = ssl_context
    logging.getLogger("uvicorn.error").addFilter(_is_unrelated_to_shutdown)
    return uvicorn.Server(config)


def _is_unrelated_to_shutdown(record: logging.LogRecord) -> bool:
    """Filter out uvicorn's errors about requests that were canceled because the server stopped."""
    is_cancellation = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not is_cancellation and "graceful shutdown" not in str(record.msg)


def _format_url(scheme: str, host: str, port: int, token: str | None) -> str:
    url_host = f"[{host}]" if ":" in host else host
    query = f"?token={token}" if token else ""
    return f"{scheme}://{url_host}:{port}/{query}"


def _print_url(url: str, *, phone: bool, is_local_only: bool) -> None:
    if phone:
        import segno

        supports_unicode = (sys.stderr.encoding or "").lower() == "utf-8"
        segno.make(url, error="l").terminal(sys.stderr, border=2, compact=supports_unicode)
    print(url, flush=True)
    if phone:
        logger.warning(
            "Scan the QR code with a phone on the same network. Its browser will warn about the self-signed "
            "certificate: choose to proceed. Anyone with this URL can use the app."
        )
    elif not is_local_only:
        logger.warning("Anyone with this URL can use the app, and traffic is not encrypted. --phone enables HTTPS.")
    if sys.stderr.isatty():
        logger.warning("Serving. Press Ctrl-C to stop.")


def _is_interactive_desktop() -> bool:
    """Without a display, `webbrowser` would start a text browser that takes over the terminal."""
    has_display = sys.platform in ("darwin", "win32") or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    return has_display and sys.stdout.isatty()
