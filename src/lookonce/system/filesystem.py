"""Path helpers, and atomic writes that never leave a partial file under an output's name."""

import errno
import os
import platform
import re
import shutil
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lookonce.errors import LookonceError

if TYPE_CHECKING:
    from PIL.Image import Image

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_TEMP_NAME_PATTERN = re.compile(r"\.lookonce-\w+-(?P<pid>[0-9]{1,9})-\w+\.part")


class DiskFullError(LookonceError, OSError):
    """The disk is full, or a quota or file size limit is exceeded."""

    def __str__(self) -> str:
        return str(self.strerror)


def expand_user_path(raw_path: str | os.PathLike[str]) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, it accepts a file whose name is `~name`."""
    return Path(os.path.expanduser(raw_path))  # noqa: PTH111


def format_path(path: Path | str) -> str:
    """Format a path for display, with forward slashes and with bytes that are not UTF-8 escaped."""
    return os.fsencode(Path(path).as_posix()).decode(errors="backslashreplace")


def get_file_id(path: Path | str) -> tuple[int, int] | None:
    """Return the device and inode numbers, which all links to a file share, or None if the file does not exist."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def relativize_to_common_directory(files: Sequence[tuple[Path, Path]]) -> list[Path]:
    """Make file paths relative to the common ancestor of their base directories.

    Args:
        files: Pairs of a file path and a base directory that contains it.

    Returns:
        One relative path for each pair. If the directories are on several Windows drives, each path starts with the
        name of its drive.
    """
    paths = [_make_absolute(path) for path, _ in files]
    directories = [_make_absolute(directory) for _, directory in files]
    if len({directory.anchor for directory in directories}) != 1:
        return [_prefix_with_drive_name(path) for path in paths]
    common_directory = os.path.commonpath(directories)
    return [path.relative_to(common_directory) for path in paths]


def get_distinct_stems(paths: Sequence[Path]) -> list[str]:
    """Return the stem of each path, or its full name where paths differ only in suffix or case, as a.jpg and a.png."""
    keys = [str(path.with_suffix("")).lower() for path in paths]  # some file systems ignore case
    key_counts = Counter(keys)
    return [path.stem if key_counts[key] == 1 else path.name for path, key in zip(paths, keys, strict=True)]


@contextmanager
def atomic_write_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds, and is removed otherwise.

    Raises:
        DiskFullError: The disk filled up during the block.
    """
    temp_path = make_temp_path(path)
    try:
        with translate_disk_full_error(path):
            yield temp_path
            replace_file(temp_path, path)
    finally:
        temp_path.unlink(missing_ok=True)


def make_temp_path(path: Path) -> Path:
    """Return a hidden, unused path in the directory of `path`, creating that directory if necessary."""
    directory = path.resolve().parent
    directory.mkdir(parents=True, exist_ok=True)
    _remove_stale_temp_files(directory)
    return directory / f".lookonce-{_get_pid_namespace_id()}-{os.getpid()}-{os.urandom(6).hex()}.part"


def replace_file(temp_path: Path, path: Path) -> None:
    """Move `temp_path` to `path`, following a symbolic link and keeping the permissions of an existing file."""
    target_path = path.resolve()
    if target_path.exists():
        temp_path.chmod(target_path.stat().st_mode)
    temp_path.replace(target_path)


@contextmanager
def translate_disk_full_error(*paths: Path | str) -> Iterator[None]:
    """Raise `DiskFullError` for the outputs `paths`. The system's own error names a temporary file, or no file."""
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRNOS or isinstance(error, DiskFullError):
            raise
        names = " and ".join(map(format_path, paths))
        reason = os.strerror(error.errno).lower()
        message = f"There is not enough space for {names} ({reason}). No partial file remains."
        raise DiskFullError(error.errno, message) from error


def save_pil_image(image: Image, path: Path, image_format: str | None = None, **save_options: Any) -> None:
    """Encode an image in memory, then write it.

    When Pillow writes to a file itself, it ignores short writes and leaves a truncated JPEG on a full disk.

    Args:
        image: The image to save.
        path: The output path. The write is not atomic.
        image_format: Pillow's name for the format. By default, the suffix of `path` selects it.
        **save_options: Passed to `Image.save`.
    """
    buffer = BytesIO()
    buffer.name = path.name
    image.save(buffer, image_format, **save_options)
    path.write_bytes(buffer.getbuffer())


def _make_absolute(path: Path) -> Path:
    """Remove `..` components, without following symbolic links."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _prefix_with_drive_name(path: Path) -> Path:
    drive_name = re.sub(r"\W+", "-", path.drive).strip("-")
    return Path(drive_name, *path.parts[1:])


@cache
def _get_pid_namespace_id() -> str:
    """Identify the processes that can see each other. Containers can share a host name and a directory."""
    namespace = (platform.node(), get_file_id("/proc/self/ns/pid"))
    return f"{zlib.crc32(repr(namespace).encode()):08x}"


@lru_cache(maxsize=4096)
def _remove_stale_temp_files(directory: Path) -> None:
    """Remove the temporary files of killed processes, once for each directory. They can be what fills the disk."""
    if os.name != "posix":  # on Windows, `os.kill(pid, 0)` would terminate the process
        return
    with suppress(OSError):  # a failed cleanup must not fail the write
        for temp_path in directory.glob(f".lookonce-{_get_pid_namespace_id()}-*.part"):
            match = _TEMP_NAME_PATTERN.fullmatch(temp_path.name)
            if not match or not _has_process_exited(int(match["pid"])):
                continue
            if temp_path.is_dir():
                shutil.rmtree(temp_path)
            else:
                temp_path.unlink()


def _has_process_exited(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
