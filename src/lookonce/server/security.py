"""Access control: Host and Origin checks, token authentication and security headers."""

import asyncio
import secrets
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lookonce.server.responses import make_error_response

_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' blob: data:; media-src 'self' blob:; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'"
)
#: Added to every response that does not set them itself.
_DEFAULT_HEADERS = {
    b"content-security-policy": _CONTENT_SECURITY_POLICY.encode(),
    b"cross-origin-resource-policy": b"same-origin",
    b"referrer-policy": b"same-origin",
    b"x-content-type-options": b"nosniff",
    b"cache-control": b"no-cache",
}


@dataclass(frozen=True)
class AccessPolicy:
    """Which requests the server accepts.

    Attributes:
        allowed_hosts: The host names by which the server may be addressed, besides loopback addresses.
        token: The token that every request must present. None if only this machine can reach the server.
    """

    allowed_hosts: frozenset[str] = frozenset({"localhost"})
    token: str | None = None

    def is_host_allowed(self, host_header: str) -> bool:
        """Check a Host header against DNS rebinding: another site can point a name here, but not an IP address."""
        try:
            url = urlsplit(f"//{host_header}")
            if url.netloc != host_header or url.username is not None or url.port == 0:
                return False
            hostname = url.hostname or ""
            if hostname in self.allowed_hosts:
                return True
            address = ip_address(hostname)
        except ValueError:
            return False
        return address.is_loopback or self.token is not None

    def is_token_valid(self, token: str | None) -> bool:
        """Compare `token` with the required one in constant time."""
        if self.token is None:
            return True
        return secrets.compare_digest((token or "").encode(errors="replace"), self.token.encode())


class SecurityMiddleware:
    """Applies an `AccessPolicy` to every request and WebSocket, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, policy: AccessPolicy) -> None:
        self._app = app
        self._policy = policy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        is_response_pending = scope["type"] == "http"

        async def send_with_headers(message: Message) -> None:
            nonlocal is_response_pending
            if message["type"] == "http.response.start":
                is_response_pending = False
                present_names = {name for name, _ in message["headers"]}
                missing_headers = [header for header in _DEFAULT_HEADERS.items() if header[0] not in present_names]
                message["headers"] = [*message["headers"], *missing_headers]
            await send(message)

        handler = self._intercept_request(HTTPConnection(scope)) or self._app
        try:
            await handler(scope, receive, send_with_headers)
        except asyncio.CancelledError:
            if is_response_pending:
                response = make_error_response(HTTPStatus.SERVICE_UNAVAILABLE, "The server is shutting down.")
                await response(scope, receive, send_with_headers)
            raise

    def _intercept_request(self, request: HTTPConnection) -> Response | None:
        """Return the response to a request that must not reach the app, or None."""
        host_header = request.headers.get("host", "").lower()
        if not self._policy.is_host_allowed(host_header):
            message = "The Host header is not allowed. Use the URL that `lookonce serve` printed."
            return make_error_response(HTTPStatus.FORBIDDEN, message)
        if _is_cross_origin(request, host_header):
            return make_error_response(HTTPStatus.FORBIDDEN, "Cross-origin requests are not allowed.")
        if self._policy.token is None:
            return None
        return self._authenticate_request(request, self._policy.token)

    def _authenticate_request(self, request: HTTPConnection, token: str) -> Response | None:
        """Accept the token from the query, a cookie or the Authorization header."""
        _, port = request.scope["server"]
        cookie_name = f"lookonce-{port}"  # All ports of a host share their cookies.
        if self._policy.is_token_valid(request.query_params.get("token")):
            if not _is_index_page(request):
                return None
            # Move the token from the address bar to a cookie.
            redirect = RedirectResponse("/", HTTPStatus.SEE_OTHER)
            redirect.set_cookie(cookie_name, token, secure=request.url.is_secure, httponly=True)
            return redirect
        candidates = (request.cookies.get(cookie_name), _get_bearer_token(request))
        if any(map(self._policy.is_token_valid, candidates)):
            return None
        message = (
            "The token is missing or invalid. Open the full URL that `lookonce serve` printed, or scan its QR code."
        )
        return make_error_response(HTTPStatus.UNAUTHORIZED, message, {"www-authenticate": "Bearer"})


def _is_index_page(request: HTTPConnection) -> bool:
    return request.scope.get("method") == "GET" and request.scope["path"] == "/"


def _is_cross_origin(request: HTTPConnection, host_header: str) -> bool:
    # An image or script that another site embeds is fetched without Origin. Such a site may only link to the index.
    if request.headers.get("sec-fetch-site") in ("cross-site", "same-site") and not _is_index_page(request):
        return True
    scheme = "https" if request.scope["scheme"] in ("https", "wss") else "http"
    expected_origin = f"{scheme}://{host_header}"
    return request.headers.get("origin", expected_origin).lower() != expected_origin


def _get_bearer_token(request: HTTPConnection) -> str | None:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    return credentials.strip() if scheme.lower() == "bearer" else None
