"""Images and videos on object storage, through fsspec."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, cast
from urllib.parse import unquote

import fsspec

from lookonce.errors import SourceError, UsageError

#: fsspec supports these schemes too, but they are read as streams or as local files.
_NON_STORAGE_SCHEMES = {"http", "https", "ftp", "file"}
#: The metadata that changes with an object's content, under the names that different stores use.
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "created")
_BLOCK_BYTES = 4 * 2**20
_WILDCARD = re.compile(r"[*?[]")
#: Userinfo with a password, or a query. A `?` that no `name=` follows is a wildcard.
_SECRET = re.compile(r"(?<=://)[^/@:]*:[^@]*@|\?\w+=.*")
_QUERY_IN_MESSAGE = re.compile(r"\?\w+=[^\s\"']*")

type _ObjectInfo = dict[str, Any]


@dataclass(frozen=True)
class StorageObject:
    """One object in a store.

    Attributes:
        url: The URL, prefix or pattern that the user passed. It can contain a password.
        key: The object's path within the store.
        name: The object's URL, without secrets.
        relative_path: The object's path below the prefix or pattern.
        signature: The object's size and version metadata when it was listed.
    """

    url: str = field(repr=False)
    key: str
    name: str
    relative_path: str
    signature: tuple[str, ...]

    @contextmanager
    def open_file(self) -> Iterator[BinaryIO]:
        """Yield a seekable file that downloads only the blocks that are read. Failures raise `SourceError`."""
        with _translate_storage_errors(self.url):
            filesystem, _ = _open_filesystem(self.url)
            file = filesystem.open(self.key, "rb", block_size=_BLOCK_BYTES)
        with file:
            yield cast("BinaryIO", _StorageFile(file, self.url))

    def is_unchanged(self) -> bool:
        """Return whether the object still has the signature that it was listed with."""
        with _translate_storage_errors(self.url):
            filesystem, _ = _open_filesystem(self.url)
            return _make_signature(filesystem.info(self.key)) == self.signature


def is_storage_url(url: str) -> bool:
    """Return whether the scheme of `url` names an object store."""
    scheme, separator, _ = url.partition("://")
    return bool(separator) and scheme.lower() in set(fsspec.available_protocols()) - _NON_STORAGE_SCHEMES


def redact_storage_url(url: str) -> str:
    """Return `url` without its password and query. Unlike `redact_url`, this keeps wildcards and container names."""
    return _SECRET.sub("", url)


def list_storage_objects(url: str) -> tuple[list[StorageObject], bool]:
    """List the objects that `url` selects.

    Args:
        url: The URL of one object, a prefix, or a glob pattern.

    Returns:
        The objects, in no particular order, and whether `url` names a single object.

    Raises:
        SourceError: The store cannot be listed, or nothing exists at `url`.
        UsageError: The package for this type of store is not installed.
    """
    with _translate_storage_errors(url):
        filesystem, path = _open_filesystem(url)
        filesystem.invalidate_cache()
        root, info_by_key = _find_objects(filesystem, path)
    name_prefix = _get_name_prefix(url, path)
    storage_objects = [
        StorageObject(url, key, name_prefix + key, key.removeprefix(root).lstrip("/"), _make_signature(info))
        for key, info in info_by_key.items()
        if info["type"] == "file"
    ]
    return storage_objects, list(info_by_key) == [path]


class _StorageFile:
    """Wraps an fsspec file, so that a failed read raises `SourceError`."""

    def __init__(self, file: Any, url: str) -> None:
        self._file = file
        self._url = url
        self.seek = file.seek
        self.tell = file.tell

    def read(self, size: int = -1) -> bytes:
        with _translate_storage_errors(self._url):
            return self._file.read(size)


def _open_filesystem(url: str) -> tuple[Any, str]:
    """Return the fsspec filesystem of `url`, and the path within it."""
    scheme, _, address = url.partition("://")
    filesystem, path = fsspec.core.url_to_fs(f"{scheme.lower()}://{address}")
    if any(secret in path for secret in _SECRET.findall(url)):  # It would be sent as a part of the key.
        raise SourceError("this store takes its credentials from the environment, not from the URL")
    return filesystem, path


def _find_objects(filesystem: Any, path: str) -> tuple[str, dict[str, _ObjectInfo]]:
    """Return the directory that relative paths start from, and the metadata of everything that `path` selects."""
    if _WILDCARD.search(path) and not filesystem.isfile(path):
        literal_prefix = _WILDCARD.split(path)[0]
        matches = filesystem.glob(path, detail=True)
        info_by_key = dict(matches)
        for key, info in matches.items():
            if info["type"] == "directory" and "**" not in path:
                info_by_key |= filesystem.find(key, detail=True)
        return literal_prefix.rpartition("/")[0], info_by_key
    info = filesystem.info(path)
    if info["type"] == "directory":
        return path.rstrip("/"), filesystem.find(path, detail=True)
    return path.rpartition("/")[0], {path: info}


def _get_name_prefix(url: str, path: str) -> str:
    """Return the text that turns a key into a redacted URL: the scheme, and the host if keys do not contain it."""
    redacted_url = redact_storage_url(url).rstrip("/")
    path = path.rstrip("/")
    if redacted_url.endswith(path):
        return redacted_url.removesuffix(path)
    return redacted_url.partition("://")[0] + "://"


def _make_signature(info: _ObjectInfo) -> tuple[str, ...]:
    versions = [str(info[key]) for key in _VERSION_KEYS if key in info]
    return (str(info.get("size") or 0), *versions)


@contextmanager
def _translate_storage_errors(url: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        hint = "pip install 'lookonce[cluster]'" if url.lower().startswith("s3") else error
        raise UsageError(f"Reading {url.partition('://')[0]}:// needs another package: {hint}") from None
    except FileNotFoundError:
        raise SourceError("there is no such object or prefix") from None
    except Exception as error:  # The libraries behind the stores have no common base class for their errors.
        raise SourceError(_redact_message(str(error) or type(error).__name__, url)) from None


def _redact_message(message: str, url: str) -> str:
    """Remove the secrets of `url` from a library's error message, and the query of any URL that it has signed."""
    for match in _SECRET.findall(url):
        secret = match.strip("@?")
        password = secret.partition(":")[2]
        for spelling in filter(None, (secret, password, unquote(password))):
            message = message.replace(spelling, "...")
    return _QUERY_IN_MESSAGE.sub("", message)
