"""Opens a video URL with FFmpeg: transport, TLS certificates, and error messages that contain no secret."""

import errno
import os
import socket
import ssl
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import av
import av.logging

from lookonce.errors import SourceError
from lookonce.media.hls import PLAYLIST_SIGNATURE, PLAYLIST_SUFFIXES, HlsLoader
from lookonce.media.urls import get_url_suffix
from lookonce.system.download import DownloadError, HttpClient, create_ssl_context, describe_certificate_error

#: A connection that delivers no data for this long counts as lost.
TIMEOUT_SECONDS = 5.0

#: The system trust store of Debian, of Fedora and its predecessors, of openSUSE, and of Alpine and macOS. PyAV's
#: build of GnuTLS knows only the path of the system that it was built on.
SYSTEM_CA_BUNDLE_PATHS = (
    Path("/etc/ssl/certs/ca-certificates.crt"),
    Path("/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"),
    Path("/etc/pki/tls/certs/ca-bundle.crt"),
    Path("/etc/ssl/ca-bundle.pem"),
    Path("/etc/ssl/cert.pem"),
)

#: Probing delays the first frames, and by default FFmpeg spends up to five seconds on it.
_PROBE_OPTIONS = {"analyzeduration": "200000", "fpsprobesize": "0"}
_HTTP_SCHEMES = ("http", "https")
_DEFAULT_TLS_PORTS = {"rtsps": 322, "rtmps": 443}
#: FFmpeg reports an unknown size as a value near the maximum of int64.
_MAX_KNOWN_SIZE = 2**62


class VideoConnector:
    """Opens one URL, once or repeatedly, and owns the resources that its connections share.

    Attributes:
        scheme: The URL's scheme, in lower case.
        hls_loader: The loader, once the URL is known to be an HLS playlist.
    """

    def __init__(self, url: str) -> None:
        scheme, separator, address = url.partition("://")
        self.scheme = scheme.lower()
        self.hls_loader: HlsLoader | None = None
        self._url = self.scheme + separator + address
        self._resources = ExitStack()
        self._tls_options: dict[str, str] | None = None
        self._has_connected = False

    def open_container(self) -> av.container.InputContainer:
        """Connect to the URL.

        Raises:
            SourceError: The URL cannot be opened. The message has the cause, but not the URL.
        """
        # In the main thread, FFmpeg would swallow Ctrl-C.
        with ThreadPoolExecutor(1, "lookonce") as executor:
            container = executor.submit(self._open_with_cause).result()
        self._has_connected = True
        return container

    def is_file(self, container: av.container.InputContainer) -> bool:
        """Return whether `container` is a recording of known length, which can be read at any speed."""
        if self.hls_loader is not None:
            return self.hls_loader.has_ended
        return bool(container.duration) or 0 < (container.size or 0) < _MAX_KNOWN_SIZE

    def describe_error(self, error: av.FFmpegError) -> str:
        """Return the cause of `error`. Its own message contains the URL."""
        if self.hls_loader is not None and self.hls_loader.last_error:
            return self.hls_loader.last_error
        if isinstance(error, av.ExitError):
            return f"timed out after {TIMEOUT_SECONDS:g} s"
        if self.scheme.startswith("rtmp") and error.errno == errno.EIO:
            return "the server closed the connection or rejected the stream key"
        return error.strerror or "unknown error"

    def close(self) -> None:
        self._resources.close()

    def _open_with_cause(self) -> av.container.InputContainer:
        try:
            with av.logging.Capture():  # If the application has enabled FFmpeg's log, it contains URLs.
                return self._open_any_format()
        except av.FFmpegError as error:
            cause = self.describe_error(error)
        except (DownloadError, SourceError) as error:
            cause = str(error)
        except UnicodeError:
            cause = "the URL is not valid Unicode"
        raise SourceError(f"it cannot be opened ({cause})")

    def _open_any_format(self) -> av.container.InputContainer:
        is_http = self.scheme in _HTTP_SCHEMES
        if self.hls_loader is not None or (is_http and get_url_suffix(self._url) in PLAYLIST_SUFFIXES):
            return self._open_hls()
        try:
            container = self._open_directly()
        except av.FFmpegError as error:
            # FFmpeg reports every TLS failure as a plain I/O error, or as invalid data if a playlist led to it.
            is_unexplained = type(error) in (av.error.OSError, av.InvalidDataError)
            if is_unexplained and is_http and _is_hls_playlist(self._url):
                return self._open_hls()
            if is_unexplained and self.scheme in _DEFAULT_TLS_PORTS:
                _verify_certificate(self._url)
            raise
        if is_http and container.format.name == "hls":
            container.close()
            return self._open_hls()
        return container

    def _open_directly(self) -> av.container.InputContainer:
        container_options = dict(_PROBE_OPTIONS)
        if self.scheme == "rtsp":
            # By default FFmpeg tries UDP first, which firewalls and NAT drop silently. UDP remains the fallback.
            container_options["rtsp_flags"] = "prefer_tcp"
        if self._tls_options is None:
            self._tls_options = self._create_tls_options()
        # Any URL can redirect to TLS. Unlike `container_options`, unused `options` cause no warning.
        return av.open(
            self._url, "r", options=self._tls_options, container_options=container_options, timeout=TIMEOUT_SECONDS
        )

    def _open_hls(self) -> av.container.InputContainer:
        if self.hls_loader is None:
            self.hls_loader = self._resources.enter_context(closing(HlsLoader(TIMEOUT_SECONDS)))
        self.hls_loader.reset_failure_count()
        # Both features need FFmpeg's own HTTP client.
        container_options = _PROBE_OPTIONS | {"http_persistent": "0", "http_multiple": "0"}
        if self._has_connected:  # Start at the latest segment, since earlier ones may have been read already.
            container_options["live_start_index"] = "-1"
        # The loader has its own timeouts: waiting for the next segment can take longer than TIMEOUT_SECONDS.
        container = av.open(
            self._url, "r", "hls", container_options=container_options, io_open=self.hls_loader.open_resource
        )
        # FFmpeg would load the segments of the audio and of every variant, whose failures do not affect the frames.
        video_stream = container.streams.best("video")
        for stream in container.streams:
            if stream is not video_stream:
                stream.discard = av.stream.Discard.all
        return container

    def _create_tls_options(self) -> dict[str, str]:
        """FFmpeg takes one CA file, so the system's bundle and `SSL_CERT_FILE` are concatenated if both exist."""
        bundle_paths = [path for path in SYSTEM_CA_BUNDLE_PATHS if path.is_file()][:1]
        custom_path = Path(os.environ.get("SSL_CERT_FILE", ""))
        if custom_path.is_file() and custom_path not in bundle_paths:
            bundle_paths.append(custom_path)
        options = {"tls_verify": "1"}
        if len(bundle_paths) == 1:
            options["ca_file"] = str(bundle_paths[0])
        elif bundle_paths:
            merged_path = Path(self._resources.enter_context(tempfile.TemporaryDirectory())) / "ca-bundle.pem"
            merged_path.write_bytes(b"\n".join(path.read_bytes() for path in bundle_paths))
            options["ca_file"] = str(merged_path)
        return options


def _is_hls_playlist(url: str) -> bool:
    """Request the first bytes of `url`. A failure raises `DownloadError` with its precise cause."""
    with closing(HttpClient(TIMEOUT_SECONDS)) as client, client.open_url(url) as response:
        first_bytes = next(response.iter_bytes(len(PLAYLIST_SIGNATURE)), b"")
    return first_bytes == PLAYLIST_SIGNATURE


def _verify_certificate(url: str) -> None:
    """Raise `SourceError` if the server of `url` presents an untrusted certificate. Other failures are ignored."""
    cause = None
    with suppress(OSError, ValueError):
        parts = urlsplit(url)
        address = (parts.hostname, parts.port or _DEFAULT_TLS_PORTS[parts.scheme])
        with socket.create_connection(address, TIMEOUT_SECONDS) as connection:
            try:
                create_ssl_context().wrap_socket(connection, server_hostname=parts.hostname).close()
            except ssl.SSLCertVerificationError as error:
                cause = describe_certificate_error(error)
    if cause is not None:
        raise SourceError(cause)
