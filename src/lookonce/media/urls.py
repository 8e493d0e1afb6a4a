"""Display names for source URLs: without secrets, and different for different cameras.

Only the standard library is imported, so that the command line can redact its messages cheaply.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

REDACTED = "***"

#: A URL, also after pathlib has collapsed its double slash. A one-letter scheme would be a Windows drive.
_URL = re.compile(r"\s*(?P<scheme>[a-zA-Z][a-zA-Z0-9+]+):[/\\]+(?P<rest>.*)", re.DOTALL)
_FILE_SCHEMES = ("http", "https", "ftp")

_PASSWORD_NAME = r"password|passwd|passphrase|passcode|pass|pwd|psw|pw|loginpas|pin"
_TOKEN_NAME = r"token|secret|key|signature|sig|sign|hmac|auth|authorization|credentials?|sessionid|jwt"
_NAME_PREFIX = r"(?:access|admin|api|auth|cam|client|j|login|stream|user|wms)*"
_SECRET_ASSIGNMENT = re.compile(
    rf"(?<![a-z]){_NAME_PREFIX}(?:(?P<password>{_PASSWORD_NAME})|{_TOKEN_NAME})="
    # These names are not part of other words, so they can have any prefix.
    r"|(?P<prefixed_password>password|passwd|pwd)[=:]",
    re.IGNORECASE,
)
_PASSWORD_MENTION = re.compile(_PASSWORD_NAME, re.IGNORECASE)
#: A path such as /token/SECRET/index.m3u8. A last segment with a suffix is a file name, as in /key/1.jpg.
_SECRET_SEGMENT = re.compile(
    r"(?P<label>/(?:(?P<password>password|passwd|pwd)|(?:access|api|auth|stream)?[_-]?(?:token|secret|key)"
    r"|l?sig|signature)/)"
    r"(?![^/]*\.\w{2,4}$)(?P<value>[^/]+)",
    re.IGNORECASE,
)
_JSON_WEB_TOKEN = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+")
_EMBEDDED_USERINFO = re.compile(r"(?:(?<=://)|(?<=/)(?=[^/]*:))[^/]*@")
_LONG_SEGMENT = re.compile(r"(?<=/)[A-Za-z0-9]{16,}(?=[/.]|$)")
#: A name that a person chose, such as front_door or channel0_main.bcs, as opposed to a generated key.
_WORDS = r"(?-i:[a-z]{1,12}\d{0,2}(?:[_.][a-z]{1,12}\d{0,2})*)"

#: Parameters that select one of a device's streams.
_SELECTOR_NAME = (
    r"(?:channel|chann?|chn|ch|camera|cam|monitor|device|source|src|stream|subtype|profile|resolution|track)"
    r"[_-]?(?:id|no|number|index|name|type)?"
)
_SELECTOR_PARAMETER = re.compile(rf"{_SELECTOR_NAME}=(?:[\w.-]{{1,15}}|{_WORDS})|id=\d{{1,6}}", re.IGNORECASE)
_NUMERIC_SELECTOR = re.compile(rf"(?<=[&;,_~/])(?:{_SELECTOR_NAME})=\d{{1,3}}(?![a-z0-9])", re.IGNORECASE)
#: Any other parameter is shown only if its value is too short to be a secret.
_NUMERIC_PARAMETER = re.compile(r"[a-z][\w-]+=\d{1,3}", re.IGNORECASE)
_AUTHENTICATION_PARAMETER = re.compile(rf"{_PASSWORD_NAME}|{_TOKEN_NAME}|user|login|code|expires|ttl", re.IGNORECASE)

_DIGEST_BYTES = 3


def is_url_like(text: str) -> bool:
    """Return whether `text` is a URL, or a mistyped one such as `rtsp:/host`."""
    return _URL.match(text) is not None


def redact_url(url: str) -> str:
    """Return `url` without its secrets, as results, output file names and messages show it.

    The userinfo and the fragment are removed, and so is each query parameter that does not select a stream, such as
    `channel=2` does. A password in the path becomes `***`. A stream key or token in the path identifies the camera,
    so it becomes `***` and a 24-bit digest. A password never contributes to a digest, which would let a reader test
    guesses.
    """
    match = _URL.match(url)
    if match is None:
        return url
    scheme = match["scheme"]
    address = _remove_userinfo(match["rest"], scheme.lower()).partition("#")[0]
    location, _, query = address.partition("?")
    host, slash, path = location.partition("/")
    name = f"{scheme}://{host}{_redact_path(slash + path, scheme.lower())}"
    parameters = [parameter for parameter in query.split("&") if _is_public_parameter(parameter, scheme.lower())]
    if parameters:
        return f"{name}?{'&'.join(parameters)}"
    return name


def redact_arguments(message: str, arguments: Iterable[str]) -> str:
    """Redact each URL among the command-line `arguments` wherever `message` repeats it, also as a path."""
    urls = [argument for argument in arguments if is_url_like(argument)]
    for url in sorted(urls, key=len, reverse=True):
        name = redact_url(url)
        if name == url or url in name:
            continue
        for spelling in (url, repr(url)[1:-1], os.fspath(Path(url)), Path(url).as_posix()):
            message = message.replace(spelling, name)
    return message


def get_url_suffix(url: str) -> str:
    """Return the lower-case suffix of the path of `url`. Unlike `urlsplit`, this accepts an unescaped password."""
    scheme, _, rest = url.partition("://")
    location = re.split("[?#]", _remove_userinfo(rest, scheme.lower()))[0]
    return PurePosixPath(location.partition("/")[2]).suffix.lower()


def _remove_userinfo(rest: str, scheme: str) -> str:
    """Return `rest`, the URL after `://`, from its host on. The password can contain an unescaped `/`, `?` or `#`."""
    authority = re.split("[/?#]", rest)[0]
    host_and_port = authority.rpartition("@")[2]
    host_offset = len(authority) - len(host_and_port)
    if ":" not in authority or host_and_port.startswith("["):
        return rest[host_offset:]

    # An @ in the value of a later password parameter does not end the userinfo.
    assignment = _SECRET_ASSIGNMENT.search(rest, len(authority))
    search_end = assignment.start() if assignment else len(rest)
    last_at_offset = rest.rfind("@", 0, search_end)

    host, _, port = host_and_port.partition(":")
    if port and not port.isdecimal():
        return rest[last_at_offset + 1 :] if last_at_offset >= 0 else REDACTED
    is_qualified_host = "." in host or host == "localhost"
    can_be_file_name = scheme in _FILE_SCHEMES and "/" not in rest[last_at_offset:]  # as in /logo@2x.png
    if is_qualified_host or can_be_file_name:
        return rest[host_offset:]
    return rest[last_at_offset + 1 :]


def _redact_path(raw_path: str, scheme: str) -> str:
    """Return `raw_path` unchanged if it has no secret, and otherwise percent-decoded and redacted."""
    decoded_path = unquote(unquote(raw_path))
    path = decoded_path
    suffix = ""
    if assignment := _SECRET_ASSIGNMENT.search(path):
        # The value can contain any delimiter, so all that follows is hidden, except for the stream selectors.
        value = path[assignment.end() :]
        is_password = assignment["password"] or assignment["prefixed_password"] or _PASSWORD_MENTION.search(value)
        placeholder = REDACTED if is_password else _redact_token(value)
        suffix = "&".join([placeholder, *_NUMERIC_SELECTOR.findall(value)])
        path = path[: assignment.end()]
    path = _EMBEDDED_USERINFO.sub("", path)
    path = _SECRET_SEGMENT.sub(_redact_labeled_segment, path)
    path = _JSON_WEB_TOKEN.sub(lambda match: _redact_token(match[0]), path)
    if scheme.startswith("rtmp"):
        path = _redact_stream_key(path, is_truncated=bool(suffix))
    if scheme not in _FILE_SCHEMES:  # Ordinary files often have a content hash in their path.
        path = _LONG_SEGMENT.sub(_redact_random_segment, path)
    path += suffix
    return raw_path if path == decoded_path else path


def _redact_stream_key(path: str, *, is_truncated: bool) -> str:
    """Redact the key in an RTMP `path`, which is /APPLICATION/KEY or only /KEY.

    `is_truncated` means that `path` ends with the name of a secret parameter, whose value is already removed.
    """
    first_segment, _, stream_key = path.removeprefix("/").partition("/")
    if stream_key:
        return f"/{first_segment}/{_redact_token(stream_key)}"
    if first_segment and not is_truncated and not re.fullmatch(_WORDS, first_segment):
        return f"/{_redact_token(first_segment)}"
    return path


def _redact_labeled_segment(match: re.Match[str]) -> str:
    placeholder = REDACTED if match["password"] else _redact_token(match["value"])
    return match["label"] + placeholder


def _redact_random_segment(match: re.Match[str]) -> str:
    """Redact an access token such as UniFi's, but not a segment that consists of words, such as VideoStreamProfile1."""
    segment = match[0]
    word_letter_count = sum(len(word) for word in re.findall("[a-z]{4,}", segment))
    is_camel_case = not segment.islower() and word_letter_count > 0.6 * len(segment)
    return segment if is_camel_case else _redact_token(segment)


def _redact_token(token: str) -> str:
    digest = hashlib.blake2s(token.encode(errors="backslashreplace"), digest_size=_DIGEST_BYTES)
    return REDACTED + digest.hexdigest()


def _is_public_parameter(parameter: str, scheme: str) -> bool:
    if _NUMERIC_PARAMETER.fullmatch(parameter):
        return not _AUTHENTICATION_PARAMETER.search(parameter.partition("=")[0])
    # For these protocols, `stream` or `streamid` is the stream key.
    has_stream_keys = scheme.startswith(("rtmp", "srt"))
    return not has_stream_keys and _SELECTOR_PARAMETER.fullmatch(parameter) is not None
