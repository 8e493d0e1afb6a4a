"""Loads the playlists, keys and segments of an HLS stream on behalf of FFmpeg's demuxer.

FFmpeg's own client applies `ca_file` to the first playlist only, so it rejects every HTTPS segment on a system where
it finds no root certificates. It also skips failed segments silently, and does not tell a stream that announced its
end from one that stopped.
"""

import io
import re
import time
from collections.abc import Mapping
from urllib.parse import urljoin

from lookonce.media.urls import get_url_suffix
from lookonce.system.download import DownloadError, HttpClient, limit_size

PLAYLIST_SUFFIXES = (".m3u8", ".m3u")
PLAYLIST_SIGNATURE = b"#EXTM3U"

_MAX_RESOURCE_BYTES = 1_000_000_000
#: After this many failures in a row the server counts as unreachable, so that each segment does not time out in turn.
_MAX_CONSECUTIVE_FAILURES = 3
#: RFC 8216, section 6.2.1, requires a new segment within 1.5 target durations.
_MAX_PLAYLIST_AGE_IN_TARGET_DURATIONS = 2
_TARGET_DURATION = re.compile(rb"^#EXT-X-TARGETDURATION:\s*(\d{1,6})", re.MULTILINE)
_MEDIA_SEQUENCE = re.compile(rb"^#EXT-X-MEDIA-SEQUENCE:\s*(\d{1,20})", re.MULTILINE)
_SEGMENT_PATH = re.compile(rb"^[^#\s][^?\r\n]*", re.MULTILINE)
_URI = re.compile(r'^[^#\s][^\r\n]*|(?<=[:,]URI=")[^"\r\n]+', re.MULTILINE)
_ENCRYPTED_PREFIX = "crypto+"
_HTTP_PARTIAL_CONTENT = 206
_ENDED_PLAYLIST = b"#EXTM3U\n#EXT-X-ENDLIST\n"


class HlsLoader:
    """Implements PyAV's `io_open` callback. One loader serves all the connections to a stream.

    Args:
        timeout_seconds: The timeout of each request, and the minimum age at which a live playlist is stale.

    Attributes:
        last_error: The cause of the latest failure, if no segment has been loaded since.
        segment_error: The cause of the first failure to load a segment or a key.
        has_ended: Whether a playlist has announced the end of the stream.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._client = HttpClient(timeout_seconds)
        self._segments_by_url: dict[str, dict[int, bytes]] = {}
        self._update_times_by_url: dict[str, float] = {}
        self._consecutive_failure_count = 0
        self.last_error: str | None = None
        self.segment_error: str | None = None
        self.has_ended = False

    def open_resource(self, url: str, _flags: int, options: dict[str, str]) -> io.BytesIO:
        """Return the content of `url`, or no content after a failure. FFmpeg would keep going after an exception."""
        if self._consecutive_failure_count >= _MAX_CONSECUTIVE_FAILURES:
            # FFmpeg would keep reloading an empty live playlist, for longer than a stream has to reconnect.
            return io.BytesIO(_ENDED_PLAYLIST if url in self._segments_by_url else b"")
        try:
            content = self._load_resource(url, options)
        except DownloadError as error:
            self._consecutive_failure_count += 1
            self.last_error = str(error)
            if get_url_suffix(url) not in PLAYLIST_SUFFIXES:
                self.segment_error = self.segment_error or str(error)
            return io.BytesIO()
        if not content.startswith(PLAYLIST_SIGNATURE):  # A server can keep updating a playlist of missing segments.
            self._consecutive_failure_count = 0
            self.last_error = None
        return io.BytesIO(content)

    def reset_failure_count(self) -> None:
        """Allow requests again, before a new connection."""
        self._consecutive_failure_count = 0

    def close(self) -> None:
        self._client.close()

    def _load_resource(self, url: str, options: Mapping[str, str]) -> bytes:
        content, final_url = self._download_resource(url.removeprefix(_ENCRYPTED_PREFIX), options)
        if url.startswith(_ENCRYPTED_PREFIX):
            return _decrypt_segment(content, bytes.fromhex(options["key"]), bytes.fromhex(options["iv"]))
        if content.startswith(PLAYLIST_SIGNATURE):
            self._track_playlist(url, content)
            return _resolve_uris(content, final_url)
        return content

    def _download_resource(self, url: str, options: Mapping[str, str]) -> tuple[bytes, str]:
        """Return the byte range that `options` selects, and the URL after any redirects."""
        start_offset = int(options.get("offset", 0))
        end_offset = int(options.get("end_offset", 0))
        headers = {"Range": f"bytes={start_offset}-{end_offset - 1}"} if end_offset else None
        with self._client.open_url(url, headers) as response:
            content = b"".join(limit_size(response.iter_bytes(), _MAX_RESOURCE_BYTES))
        if end_offset and response.status_code != _HTTP_PARTIAL_CONTENT:  # The server ignored the range.
            content = content[start_offset:end_offset]
        return content, str(response.url)

    def _track_playlist(self, url: str, playlist: bytes) -> None:
        """Detect the end of the stream, a restart, and a playlist that is still served after its camera has gone."""
        target_duration = _TARGET_DURATION.search(playlist)
        if target_duration is None:  # A multivariant playlist never changes.
            return
        if b"#EXT-X-ENDLIST" in playlist:
            self.has_ended = True
            return
        segments = _list_segments(playlist)
        previous_segments = self._segments_by_url.get(url)
        if segments != previous_segments:
            self._segments_by_url[url] = segments
            self._update_times_by_url[url] = time.monotonic()
        if previous_segments and _has_restarted(previous_segments, segments):
            # FFmpeg would wait for the sequence numbers to catch up, so this connection has to fail.
            self._consecutive_failure_count = _MAX_CONSECUTIVE_FAILURES
            raise DownloadError("the stream restarted")
        max_age_seconds = max(self._timeout_seconds, _MAX_PLAYLIST_AGE_IN_TARGET_DURATIONS * int(target_duration[1]))
        if time.monotonic() - self._update_times_by_url[url] > max_age_seconds:
            # FFmpeg would go on to another variant, and repeat the frames of its last segment.
            self._consecutive_failure_count = _MAX_CONSECUTIVE_FAILURES
            raise DownloadError("the playlist is no longer updated")


def _list_segments(playlist: bytes) -> dict[int, bytes]:
    """Return the segments' file names by sequence number. The rest of a URI can be signed anew at each request."""
    media_sequence = _MEDIA_SEQUENCE.search(playlist)
    first_number = int(media_sequence[1]) if media_sequence else 0
    file_names = [path.rpartition(b"/")[2] for path in _SEGMENT_PATH.findall(playlist)]
    return dict(enumerate(file_names, first_number))


def _has_restarted(previous_segments: Mapping[int, bytes], segments: Mapping[int, bytes]) -> bool:
    last_number = max(previous_segments)
    if last_number in segments:
        return segments[last_number] != previous_segments[last_number]
    # A cache can serve the previous version of the playlist, which is one segment behind.
    return max(segments, default=0) < last_number - 1


def _resolve_uris(playlist: bytes, playlist_url: str) -> bytes:
    """Make each URI absolute, because FFmpeg does not know where a redirect led."""
    text = playlist.decode(errors="replace")
    try:
        return _URI.sub(lambda match: urljoin(playlist_url, match[0].strip()), text).encode()
    except ValueError:
        raise DownloadError("the playlist contains an invalid URL") from None


def _decrypt_segment(ciphertext: bytes, key: bytes, initialization_vector: bytes) -> bytes:
    """Decrypt a segment with the method AES-128: CBC with PKCS #7 padding (RFC 8216, section 4.3.2.4)."""
    from cryptography.hazmat.primitives import ciphers, padding

    cipher = ciphers.Cipher(ciphers.algorithms.AES(key), ciphers.modes.CBC(initialization_vector))
    decryptor = cipher.decryptor()
    unpadder = padding.PKCS7(ciphers.algorithms.AES.block_size).unpadder()
    try:
        padded_content = decryptor.update(ciphertext) + decryptor.finalize()
        return unpadder.update(padded_content) + unpadder.finalize()
    except ValueError:
        raise DownloadError("a segment cannot be decrypted with its key") from None
