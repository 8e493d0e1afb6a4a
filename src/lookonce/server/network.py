"""The listening socket, this machine's LAN address, and a self-signed TLS certificate."""

import errno
import os
import socket
import ssl
from datetime import UTC, datetime, timedelta

from lookonce.errors import LookonceError, UsageError

_MAX_PORT = 65535
#: Reserved for documentation (RFC 5737). Connecting a UDP socket only looks up a route, and sends nothing.
_ROUTE_PROBE_ADDRESS = ("192.0.2.1", 9)
#: Apple devices reject certificates with a long validity.
_CERTIFICATE_VALIDITY = timedelta(days=365)
_MAX_CLOCK_SKEW = timedelta(days=2)


def create_listener(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`. Port 0 selects a free one.

    Raises:
        UsageError: If `host` cannot be resolved, or `port` is out of range.
        LookonceError: If the address cannot be bound.
    """
    if not isinstance(port, int) or not 0 <= port <= _MAX_PORT:
        raise UsageError(f"port must be an integer between 0 and {_MAX_PORT}, got {port!r}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        *_, socket_address = socket.getaddrinfo(host, port, family)[0]
        listener = socket.create_server((socket_address[0], port), family=family)
    except (socket.gaierror, UnicodeError) as error:
        raise UsageError(f"host must be a name or an IP address of this machine, got {host!r}.") from error
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise LookonceError(
                f"Port {port} is in use, possibly by another `lookonce serve`. "
                "Select another with --port; 0 selects a free one."
            ) from error
        raise LookonceError(f"Cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}") from error
    # Connections inherit this option. Without it, a response body waits 40 ms for the ACK of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_lan_address() -> str | None:
    """Return the IP address of the interface that has the default route, or None if there is no such route."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        try:
            probe.connect(_ROUTE_PROBE_ADDRESS)
        except OSError:
            return None
        return probe.getsockname()[0]


def create_ssl_context(*hostnames: str) -> ssl.SSLContext:
    """Return a server context with a new certificate for `hostnames`. No trust store is modified."""
    import trustme  # Slow to import, and only `phone=True` needs it.

    now = datetime.now(UTC)
    authority = trustme.CA(organization_name="lookonce")
    certificate = authority.issue_cert(
        *hostnames,
        organization_name="lookonce",
        not_before=now - _MAX_CLOCK_SKEW,
        not_after=now + _CERTIFICATE_VALIDITY,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    return context
