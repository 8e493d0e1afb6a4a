"""Model files on disk. The search order is `LOOKONCE_MODELS`, the cache, then a download.

A file's SHA-256 is verified every time that its path is returned.
"""

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from lookonce.errors import ModelError
from lookonce.registry.specs import ArchiveMember, HubFile, ModelSpec, WeightsFile
from lookonce.system.filesystem import atomic_write_path, expand_user_path

FAILURE_FORMAT_VERSION = 1
#: A failed download is deferred for this long. The delay doubles with each further failure, up to the maximum.
MIN_DEFERRAL_SECONDS = 60
MAX_DEFERRAL_SECONDS = 3600

_OFFLINE_REASON = "LOOKONCE_OFFLINE forbids downloads"
#: Several publishers call their file model.onnx, so `LOOKONCE_MODELS` can have this many levels of subdirectories.
_MAX_SEARCH_DEPTH = 2
#: The number of hexadecimal digits of a SHA-256 in a file or directory name.
_DIGEST_LENGTH = 16


class DownloadDeferredError(ModelError):
    """A download was not attempted, because it failed recently."""


@dataclass(frozen=True)
class _DownloadFailure:
    reason: str
    #: Seconds since the epoch.
    timestamp: float
    deferral_seconds: float

    @property
    def is_recent(self) -> bool:
        return 0 <= time.time() - self.timestamp < self.deferral_seconds


def get_cache_directory() -> Path:
    """Return `LOOKONCE_CACHE`, or the platform's cache directory for lookonce."""
    if raw_path := os.environ.get("LOOKONCE_CACHE"):
        return expand_user_path(raw_path)
    from platformdirs import user_cache_path

    return user_cache_path("lookonce", appauthor=False)


def is_offline() -> bool:
    """Return whether `LOOKONCE_OFFLINE` forbids downloads."""
    return os.environ.get("LOOKONCE_OFFLINE", "").lower() not in ("", "0", "false", "no")


def disable_hub_telemetry() -> None:
    """Keep `huggingface_hub` from describing this machine in its requests."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    if constants := sys.modules.get("huggingface_hub.constants"):  # it reads the variable once, on import
        constants.HF_HUB_DISABLE_TELEMETRY = True  # type: ignore[attr-defined]


def compute_sha256(path: Path) -> str:
    """Compute the SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_json(path: Path) -> object:
    """Parse a JSON file of the cache. Returns None if it is missing or damaged, since it can be derived again."""
    try:
        return json.loads(path.read_bytes())
    except OSError, ValueError:
        return None


def write_json(path: Path, content: object) -> None:
    """Write a JSON file of the cache atomically."""
    with atomic_write_path(path) as temp_path:
        temp_path.write_text(json.dumps(content))


@contextmanager
def lock_cache(key: str) -> Iterator[None]:
    """Hold the inter-process lock for one entry of the cache.

    Raises:
        ModelError: The cache cannot be written.
    """
    from filelock import FileLock

    lock_directory = get_cache_directory() / "locks"
    try:
        lock_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(lock_directory / f"{key}.lock"):
            yield
    except ModelError:
        raise
    except OSError as error:
        raise ModelError(
            f"Cannot write to the cache {get_cache_directory()} ({error}). LOOKONCE_CACHE moves it."
        ) from error


def find_local_file(weights: WeightsFile) -> Path | None:
    """Find a local copy of `weights`, or of one of its alternatives, that has the right checksum."""
    return next(filter(None, map(_find_copy, weights.sources)), None)


def is_on_disk(weights: WeightsFile) -> bool:
    """Return whether `fetch_weights` needs no download."""
    return _has_local_source(weights, _is_intact)


def is_probably_on_disk(weights: WeightsFile) -> bool:
    """Like `is_on_disk`, but by file size alone, which is fast enough for an interactive listing."""
    return _has_local_source(weights, _has_expected_size)


def is_download_deferred(weights: WeightsFile) -> bool:
    """Return whether `fetch_weights` would attempt no download of `weights`, given `allow_deferral`."""
    origins = (origin for source in weights.sources for origin in source.download_files)
    return is_offline() or all(map(_read_recent_failure, origins))


def compute_download_bytes(spec: ModelSpec, *, missing_only: bool = False) -> int:
    """Compute the size of a model's downloads from their first sources. An archive counts whole, and once.

    Args:
        spec: The model.
        missing_only: Leave out the files that are on disk.
    """
    files = [weights for weights in spec.weights.values() if not (missing_only and is_probably_on_disk(weights))]
    origins = {weights.download_files[0] for weights in files}
    return sum(origin.size for origin in origins)


def fetch_weights(weights: WeightsFile, *, allow_deferral: bool = False) -> Path:
    """Return the path of a verified copy of `weights`, or of one of its alternatives.

    A local copy of any source is preferred, then a local archive. Otherwise the sources are downloaded in order
    until one succeeds.

    Args:
        weights: The file to get.
        allow_deferral: Skip sources that failed recently, so that a caller with a fallback does not wait for the
            network on every load.

    Raises:
        DownloadDeferredError: No source was usable, and at least one was skipped.
        ModelError: No source was usable. The message gives the URLs and the checksum.
    """
    if path := find_local_file(weights):
        return path
    for source in weights.sources:
        if path := _extract_from_local_archive(source):
            return path

    errors: dict[WeightsFile, ModelError] = {}
    for source in weights.sources:
        for origin in source.download_files:
            try:
                path = _download(origin, allow_deferral=allow_deferral)
            except ModelError as error:
                errors[origin] = error
                continue
            return _extract_from_local_archive(source) or path
    raise _make_fetch_error(errors)


def store_weights(name: str, sha256: str, content: bytes) -> Path:
    """Store a model file that another machine sent in the cache, and return its path."""
    weights = WeightsFile(name, len(content), sha256)
    path = _get_cache_path(weights)
    with lock_cache(sha256):
        if not _is_intact(path, weights):
            with atomic_write_path(path) as temp_path:
                temp_path.write_bytes(content)
    return path


def get_or_build_file(key: str, build: Callable[[], bytes], suffix: str = ".onnx") -> Path:
    """Return the path of a file that is derived from published weights, building it on first use.

    Args:
        key: Identifies the inputs and the version of `build`.
        build: Returns the file's content.
        suffix: The file's suffix.

    Returns:
        A path in the cache. Its name holds the file's checksum, so a damaged file is built again.
    """
    directory = get_cache_directory() / "built"

    def find_intact_file() -> Path | None:
        paths = directory.glob(f"{key}.*{suffix}")
        return next((path for path in paths if compute_sha256(path)[:_DIGEST_LENGTH] in path.name), None)

    if path := find_intact_file():
        return path
    with lock_cache(key):
        if path := find_intact_file():
            return path
        content = build()
        digest = hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]
        path = directory / f"{key}.{digest}{suffix}"
        with atomic_write_path(path) as temp_path:
            temp_path.write_bytes(content)
        return path


def _download(weights: WeightsFile, *, allow_deferral: bool) -> Path:
    """Download from this one source. Raises a `ModelError` that holds only the reason."""
    if is_offline():
        raise ModelError(_OFFLINE_REASON)
    if allow_deferral:
        _raise_if_deferred(weights)

    with lock_cache(weights.sha256):
        # Another process can have succeeded or failed while this one waited for the lock.
        if path := _find_copy(weights):
            return path
        if allow_deferral:
            _raise_if_deferred(weights)
        try:
            path = _transfer(weights)
        except OSError as error:
            _record_failure(weights, str(error))
            raise ModelError(str(error)) from error
        _get_failure_path(weights).unlink(missing_ok=True)
        return path


def _transfer(weights: WeightsFile) -> Path:
    from lookonce.registry import downloads

    if isinstance(weights, HubFile):
        # No local copy is intact, so one that the hub's cache holds is damaged.
        path = downloads.download_from_hub(weights, force=_get_hub_cache_path(weights).exists())
        _validate_content(path, weights)
        return path
    path = _get_cache_path(weights)
    with atomic_write_path(path) as temp_path:
        downloads.download_weights(weights, temp_path)
        _validate_content(temp_path, weights)
    return path


def _extract_from_local_archive(weights: WeightsFile) -> Path | None:
    """Extract `weights` if it is a member of an archive that is on disk, or that is inside one on disk."""
    if not isinstance(weights, ArchiveMember):
        return None
    archive_path = find_local_file(weights.archive) or _find_repacked_archive(weights)
    for archive in weights.archive.sources:
        archive_path = archive_path or _extract_from_local_archive(archive)
    return _extract(weights, archive_path) if archive_path else None


def _find_repacked_archive(member: ArchiveMember) -> Path | None:
    """Find an archive in `LOOKONCE_MODELS` by the checksum of `member` instead of its own.

    The `latest` URLs in Google's documentation serve the same networks in zip files with other timestamps.
    """
    paths = _search_models_directory(member.archive)
    return next((path for path in paths if _contains_member(path, member)), None)


def _contains_member(archive_path: Path, member: ArchiveMember) -> bool:
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(archive_path) as archive, archive.open(member.path) as file:
            content = file.read(member.size + 1)
    except OSError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error:
        return False
    return hashlib.sha256(content).hexdigest() == member.sha256


def _extract(member: ArchiveMember, archive_path: Path) -> Path:
    from lookonce.registry import downloads

    path = _get_cache_path(member)
    with lock_cache(member.sha256):
        if not _is_intact(path, member):
            with atomic_write_path(path) as temp_path:
                downloads.extract_member(member, archive_path, temp_path)
                _validate_content(temp_path, member)
    return path


def _make_fetch_error(errors: dict[WeightsFile, ModelError]) -> ModelError:
    attempts = " or ".join(f"{source.name} from {source.url} ({error})" for source, error in errors.items())
    sentences = [f"Cannot get {attempts}."]
    mismatched_paths = dict.fromkeys(path for source in errors for path in _search_models_directory(source))
    sentences += [f"{path} has its name but not its checksum." for path in mismatched_paths]
    copies = " or ".join(dict.fromkeys(f"{source.name} (SHA-256 {source.sha256})" for source in errors))
    sentences.append(f"Put a copy of {copies} in a directory, and set LOOKONCE_MODELS to that directory.")

    reason = "; ".join(dict.fromkeys(map(str, errors.values())))
    is_deferred = any(isinstance(error, DownloadDeferredError) for error in errors.values())
    error_class = DownloadDeferredError if is_deferred else ModelError
    return error_class(" ".join(sentences), reason)


def _raise_if_deferred(weights: WeightsFile) -> None:
    if failure := _read_recent_failure(weights):
        raise DownloadDeferredError(failure.reason)


def _read_recent_failure(weights: WeightsFile) -> _DownloadFailure | None:
    failure = _read_failure(weights)
    return failure if failure and failure.is_recent else None


def _read_failure(weights: WeightsFile) -> _DownloadFailure | None:
    match read_json(_get_failure_path(weights)):
        case {"reason": str(reason), "time": float(timestamp), "seconds": int(deferral_seconds)}:
            return _DownloadFailure(reason, timestamp, deferral_seconds)
    return None


def _record_failure(weights: WeightsFile, reason: str) -> None:
    previous = _read_failure(weights)
    deferral_seconds = min(2 * previous.deferral_seconds, MAX_DEFERRAL_SECONDS) if previous else MIN_DEFERRAL_SECONDS
    content = {"version": FAILURE_FORMAT_VERSION, "reason": reason, "time": time.time(), "seconds": deferral_seconds}
    with suppress(OSError):  # the download can have failed because the disk is full
        write_json(_get_failure_path(weights), content)


def _get_failure_path(weights: WeightsFile) -> Path:
    url_digest = hashlib.sha256(weights.url.encode()).hexdigest()[:_DIGEST_LENGTH]
    return get_cache_directory() / "failures" / f"{url_digest}.json"


def _get_cache_path(weights: WeightsFile) -> Path:
    return get_cache_directory() / "models" / weights.sha256[:_DIGEST_LENGTH] / weights.name


def _get_hub_cache_path(weights: HubFile) -> Path:
    """Follow the documented layout of Hugging Face's cache: its own lookup takes much longer to import."""
    disable_hub_telemetry()
    from huggingface_hub import constants

    repository_directory = f"models--{weights.repository.replace('/', '--')}"
    return Path(constants.HF_HUB_CACHE, repository_directory, "snapshots", weights.revision, weights.path)


def _search_models_directory(weights: WeightsFile) -> Iterator[Path]:
    if raw_path := os.environ.get("LOOKONCE_MODELS"):
        for depth in range(_MAX_SEARCH_DEPTH + 1):
            yield from expand_user_path(raw_path).glob("*/" * depth + weights.name)


def _iterate_local_paths(weights: WeightsFile) -> Iterator[Path]:
    yield from _search_models_directory(weights)
    yield _get_hub_cache_path(weights) if isinstance(weights, HubFile) else _get_cache_path(weights)


def _find_copy(weights: WeightsFile) -> Path | None:
    return next((path for path in _iterate_local_paths(weights) if _is_intact(path, weights)), None)


def _has_local_source(weights: WeightsFile, is_match: Callable[[Path, WeightsFile], bool]) -> bool:
    for source in weights.sources:
        if any(is_match(path, source) for path in _iterate_local_paths(source)):
            return True
        if not isinstance(source, ArchiveMember):
            continue
        if _has_local_source(source.archive, is_match) or _find_repacked_archive(source):
            return True
    return False


def _has_expected_size(path: Path, weights: WeightsFile) -> bool:
    return path.is_file() and path.stat().st_size == weights.size


def _is_intact(path: Path, weights: WeightsFile) -> bool:
    return _has_expected_size(path, weights) and compute_sha256(path) == weights.sha256


def _validate_content(path: Path, weights: WeightsFile) -> None:
    if not _is_intact(path, weights):
        raise OSError("the received file has the wrong checksum")
