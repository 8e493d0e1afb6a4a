"""HTTP downloads. Error messages and log records never contain the URL, which can hold secrets."""

import logging
import os
import ssl
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from lookonce.system.progress import create_progress_bar

if TYPE_CHECKING:
    import httpx2

TIMEOUT_SECONDS = 30
USER_AGENT = "lookonce"

_MAX_REDIRECTS = 10
_TRANSIENT_CLIENT_ERRORS = (408, 429)
#: Some servers answer an anonymous request for a protected file with 403 or 404 instead of a challenge.
_AUTHENTICATION_STATUSES = (401, 403, 404)
#: httpx2 logs each URL at INFO, and httpcore2 logs response headers, with signed redirect URLs, at DEBUG.
_HTTP_LOGGER_NAMES = ("httpx2", "httpcore2.connection", "httpcore2.http11", "httpcore2.proxy", "httpcore2.socks")

_is_downloading = ContextVar("is_downloading", default=False)


class DownloadError(OSError):
    """A download failed. The message is a short cause without the URL.

    Attributes:
        is_transient: Whether a retry can succeed: after a timeout, a connection reset, a truncated body, or the
            status 408, 429 or 5xx. A refused connection and an unknown host are not transient.
    """

    def __init__(self, message: str, *, is_transient: bool = False) -> None:
        super().__init__(message)
        self.is_transient = is_transient


class HttpClient:
    """Sends GET requests, following redirects and the proxy environment variables.

    A user name and password in a URL answer Basic and Digest challenges, also in later requests to the same server,
    and are never sent to another server. Certificates are verified against the system trust store and `SSL_CERT_FILE`.

    Args:
        timeout_seconds: The maximum wait for a connection or for the next bytes of a response.

    Raises:
        DownloadError: The proxy configuration is invalid.
    """

    def __init__(self, timeout_seconds: float) -> None:
        import httpx2

        self._timeout_seconds = timeout_seconds
        self._url_with_credentials: httpx2.URL | None = None
        self._authentication: httpx2.Auth | None = None
        # Checksums and byte ranges refer to the published bytes, so no content encoding is accepted.
        headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}
        try:
            self._client = httpx2.Client(headers=headers, timeout=timeout_seconds, verify=create_ssl_context())
        except ValueError, ImportError, httpx2.InvalidURL:
            raise DownloadError("the proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is invalid or unsupported") from None

    @contextmanager
    def open_url(self, url: str, headers: Mapping[str, str] | None = None) -> Iterator[httpx2.Response]:
        """Yield the successful response to `url`, with its body unread.

        Raises:
            DownloadError: The request failed, or reading the body did.
        """
        with (
            _suppress_http_logs(),
            _translate_http_errors(self._timeout_seconds),
            closing(self._follow_redirects(url, headers)) as response,
        ):
            _validate_status(response)
            yield response

    def close(self) -> None:
        with _suppress_http_logs():
            self._client.close()

    def _follow_redirects(self, raw_url: str, headers: Mapping[str, str] | None) -> httpx2.Response:
        """Return the final response. With its own redirect handling, httpx2 cannot answer a later challenge."""
        import httpx2

        url = httpx2.URL(raw_url)
        if url.userinfo:
            self._url_with_credentials = url
            self._authentication = None
        for _ in range(_MAX_REDIRECTS + 1):
            response = self._send_request(url.copy_with(userinfo=b""), headers)
            if response.next_request is None:
                return response
            response.close()
            url = response.next_request.url
        raise DownloadError(f"the server redirected more than {_MAX_REDIRECTS} times")

    def _send_request(self, url: httpx2.URL, headers: Mapping[str, str] | None) -> httpx2.Response:
        if url.scheme not in ("http", "https"):
            raise DownloadError("the URL scheme must be http or https")
        request = self._client.build_request("GET", url, headers=headers)
        credentials = self._url_with_credentials
        if credentials is None or not _is_same_server(credentials, url):
            return self._client.send(request, stream=True)
        if self._authentication is None:
            response = self._client.send(request, stream=True)
            if response.status_code not in _AUTHENTICATION_STATUSES:
                return response
            response.close()
            self._authentication = _select_authentication(response, credentials.username, credentials.password)
            request = self._client.build_request("GET", url, headers=headers)  # Includes the challenge's cookies.
        return self._client.send(request, stream=True, auth=self._authentication)


def download_file(url: str, output_path: Path, label: str, max_bytes: int) -> None:
    """Download `url` to a file. See `HttpClient` for redirects, authentication and certificates.

    Args:
        url: An `http` or `https` URL.
        output_path: The file to write. It can be incomplete after an error.
        label: The label of the progress bar.
        max_bytes: The maximum size of the response body.

    Raises:
        DownloadError: The request failed, or the body is truncated or longer than `max_bytes`.
        OSError: `output_path` cannot be written.
    """
    with closing(HttpClient(TIMEOUT_SECONDS)) as client, client.open_url(url) as response:
        content_length = response.headers.get("Content-Length", "")
        total_bytes = int(content_length) if content_length.isdecimal() else None
        with output_path.open("wb") as file, create_progress_bar(label, total_bytes, "B") as progress:
            for chunk in limit_size(response.iter_raw(), max_bytes):
                progress.update(file.write(chunk))


def limit_size(chunks: Iterable[bytes], max_bytes: int) -> Iterator[bytes]:
    """Yield the `chunks` of a response body, and raise `DownloadError` once they exceed `max_bytes`."""
    byte_count = 0
    for chunk in chunks:
        byte_count += len(chunk)
        if byte_count > max_bytes:
            raise DownloadError(f"the response is longer than {max_bytes:,} bytes")
        yield chunk


def create_ssl_context() -> ssl.SSLContext:
    """Return a client context that trusts the system trust store and the certificates in `SSL_CERT_FILE`."""
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Python on macOS has no root certificates of its own.
    certificate_file = os.environ.get("SSL_CERT_FILE", "")
    # On Linux, truststore delegates to OpenSSL, which reads the variable itself.
    if sys.platform != "linux" and Path(certificate_file).is_file():
        context.load_verify_locations(certificate_file)
    return context


def describe_certificate_error(error: ssl.SSLCertVerificationError) -> str:
    """Return the cause of a failed certificate verification, and how to trust the certificate."""
    cause = error.verify_message.rstrip(".")
    return f"the server's TLS certificate is not trusted: {cause}. To trust it, set SSL_CERT_FILE to its CA's PEM file"


def _is_same_server(original_url: httpx2.URL, url: httpx2.URL) -> bool:
    """Return whether `url` has the origin of `original_url`, or is its upgrade to HTTPS on the default ports."""
    is_same_address = url.host == original_url.host and url.port == original_url.port
    return is_same_address and url.scheme in (original_url.scheme, "https")


def _select_authentication(response: httpx2.Response, username: str, password: str) -> httpx2.Auth:
    """Prefer Digest, which does not reveal the password, if `response` offers it."""
    import httpx2

    challenges = response.headers.get_list("WWW-Authenticate")
    if any(challenge.lower().startswith("digest ") for challenge in challenges):
        return httpx2.DigestAuth(username, password)
    return httpx2.BasicAuth(username, password)


def _validate_status(response: httpx2.Response) -> None:
    import httpx2

    if response.is_success:
        return
    status = response.status_code
    # The server's own reason phrase could repeat the URL.
    message = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
    raise DownloadError(message, is_transient=response.is_server_error or status in _TRANSIENT_CLIENT_ERRORS)


@contextmanager
def _translate_http_errors(timeout_seconds: float) -> Iterator[None]:
    """Raise `DownloadError` for httpx2's errors, whose messages can quote the URL or the server's response."""
    import httpx2

    try:
        yield
    except httpx2.InvalidURL, httpx2.UnsupportedProtocol, UnicodeError:
        raise DownloadError("the URL is invalid; percent-encode any special character in its password") from None
    except httpx2.TimeoutException:
        raise DownloadError(f"the server timed out after {timeout_seconds:g} s", is_transient=True) from None
    except httpx2.RemoteProtocolError:
        raise DownloadError("the response is truncated or malformed", is_transient=True) from None
    except httpx2.NetworkError as error:
        raise _convert_network_error(error) from None
    except httpx2.ProxyError as error:
        raise DownloadError(f"the proxy refused the connection: {error}") from None
    except httpx2.HTTPError, NotImplementedError, ValueError:  # DigestAuth raises all three.
        raise DownloadError("the server's response or authentication challenge is not supported") from None


def _convert_network_error(error: httpx2.NetworkError) -> DownloadError:
    import httpx2

    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return DownloadError(describe_certificate_error(cause))
    was_connected = not isinstance(error, httpx2.ConnectError)
    was_reset = isinstance(cause, ConnectionResetError | ConnectionAbortedError | ssl.SSLEOFError)
    return DownloadError(str(error) or "the connection was closed", is_transient=was_connected or was_reset)


@contextmanager
def _suppress_http_logs() -> Iterator[None]:
    """Drop the HTTP client's log records in this thread only."""
    for name in _HTTP_LOGGER_NAMES:
        logging.getLogger(name).addFilter(_is_unrelated_record)
    token = _is_downloading.set(True)
    try:
        yield
    finally:
        _is_downloading.reset(token)


def _is_unrelated_record(_record: logging.LogRecord) -> bool:
    return not _is_downloading.get()
