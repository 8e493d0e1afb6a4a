"""Safe replacement of a site directory, which may hold an earlier export and the user's own files."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from lookonce.errors import UsageError
from lookonce.system.filesystem import format_path, make_temp_path, translate_disk_full_error
from lookonce.system.interrupts import defer_interrupts

#: Lists the files that an export wrote, with their checksums. No other file is ever replaced or removed.
_INVENTORY_FILENAME = "lookonce-export.json"
_INVENTORY_VERSION = 1
#: The temporary directory that a killed export leaves behind.
_TEMP_PATTERN = ".lookonce-*.part"


def check_site_directory(directory: Path) -> set[str]:
    """Check that `directory` is absent, empty or an unmodified export.

    Returns:
        The names of the files that belong to the earlier export.

    Raises:
        UsageError: Writing a site to `directory` could destroy the user's data.
    """
    display_path = format_path(directory)
    if any(path.exists() and not path.is_dir() for path in (directory, *directory.parents)):
        raise UsageError(f"Cannot create the directory {display_path}: it or one of its parents is a file.")
    existing_names = {path.name for path in directory.glob("*") if not path.match(_TEMP_PATTERN)}
    if not existing_names:
        return set()

    checksums = _read_inventory(directory)
    exported_names = existing_names & checksums.keys()
    edited_names = sorted(
        name for name in exported_names if _compute_checksum((directory / name).read_bytes()) != checksums[name]
    )
    if edited_names:
        raise UsageError(
            f"{display_path} was not changed, because these files have been edited: {', '.join(edited_names)}. "
            "Move them."
        )
    return exported_names | {_INVENTORY_FILENAME}


def write_site(directory: Path, files: Mapping[str, bytes]) -> None:
    """Replace the export in `directory` with `files`, which maps filenames to contents.

    `directory` does not change until every file has been written to a temporary directory.

    Raises:
        UsageError: `check_site_directory` fails, or one of `files` would replace a file of the user's.
    """
    previous_names = check_site_directory(directory)
    conflicts = sorted(name for name in files.keys() - previous_names if (directory / name).exists())
    if conflicts:
        raise UsageError(
            f"{format_path(directory)} was not changed, because these files would be overwritten: "
            f"{', '.join(conflicts)}. Move them."
        )
    files = {**files, _INVENTORY_FILENAME: _serialize_inventory(files)}
    temp_directory = make_temp_path(directory / _INVENTORY_FILENAME if directory.exists() else directory)
    try:
        with translate_disk_full_error(directory):
            temp_directory.mkdir()
            for name, content in files.items():
                (temp_directory / name).write_bytes(content)
        with defer_interrupts():
            if not directory.exists():
                temp_directory.replace(directory.resolve())
                return
            for name in files:
                (temp_directory / name).replace(directory / name)
            for name in previous_names - files.keys():
                (directory / name).unlink()
    finally:
        shutil.rmtree(temp_directory, ignore_errors=True)


def _serialize_inventory(files: Mapping[str, bytes]) -> bytes:
    checksums = {name: _compute_checksum(content) for name, content in files.items()}
    return json.dumps({"version": _INVENTORY_VERSION, "files": checksums}, indent=2).encode()


def _read_inventory(directory: Path) -> dict[str, str]:
    """Return the checksum of each file of the export in `directory`, by filename."""
    try:
        inventory = json.loads((directory / _INVENTORY_FILENAME).read_bytes())
        is_newer = inventory["version"] > _INVENTORY_VERSION
        checksums = {**inventory["files"]}
    except FileNotFoundError, ValueError, KeyError, TypeError:
        raise UsageError(
            f"{format_path(directory)} is not an earlier export, and was not changed. Choose a new directory."
        ) from None
    if is_newer:
        raise UsageError(f"{format_path(directory)} was exported by a newer lookonce, and was not changed.")
    return checksums


def _compute_checksum(content: bytes) -> str:
    """Hash `content` with normalized line endings, so that git's conversion of them does not count as an edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
