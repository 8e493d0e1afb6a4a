"""The progress file: an append-only log of the results of a job's sources, in the order in which they arrive.

A signature line is followed by entries. An entry is a header (type, attempt id, payload length, CRC-32) and a payload.
An attempt is one pass over one source. Reading stops at the first incomplete or corrupt entry, so the process may be
killed at any time.
"""

import json
import os
import re
import struct
import sys
import tempfile
import threading
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from lookonce.batch.signatures import FileSignature, JobSettings
from lookonce.errors import UsageError
from lookonce.io.packed import unpack_results
from lookonce.io.result_iterator import FrameResult
from lookonce.system.filesystem import translate_disk_full_error

FORMAT_VERSION = 1
_SIGNATURE_LINE = b"lookonce progress %d\n" % FORMAT_VERSION
_SIGNATURE_PATTERN = rb"lookonce progress (\d+)\n"
_MAX_SIGNATURE_BYTES = 32
_ENTRY_HEADER = struct.Struct("<cIII")


class _EntryType(bytes, Enum):
    RUN_STARTED = b"S"
    TEMP_PATHS = b"T"
    RENDER_DIRECTORIES = b"F"
    RESULTS = b"B"
    ATTEMPT_FINISHED = b"D"
    PARTIAL_OUTPUTS = b"L"
    RUN_COMPLETED = b"E"


class _Entry(NamedTuple):
    entry_type: bytes
    attempt_id: int
    payload: bytes


@dataclass
class SourceOutcome:
    """How one attempt at a source ended."""

    source_name: str
    #: The path as the user wrote it. None for a storage object.
    source_path: str | None
    signature: FileSignature
    fingerprint: str | None = None
    #: The signature of each rendered copy of the source, by path.
    rendered_files: dict[str, FileSignature | None] = field(default_factory=dict)
    #: The error message, if the source could not be read to its end.
    failure: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.source_name,
            "path": self.source_path,
            "stamp": self.signature,
            "fingerprint": self.fingerprint,
            "copies": self.rendered_files,
            "failure": self.failure,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(
            source_name=data["name"],
            source_path=data["path"],
            signature=data["stamp"],
            fingerprint=data.get("fingerprint"),
            rendered_files=data.get("copies", {}),
            failure=data.get("failure"),
        )


@dataclass
class JournalRun:
    """What one invocation of a job wrote to the journal."""

    settings: JobSettings
    #: The outcomes of the sources that were read to their end, by attempt id.
    finished_sources: dict[int, SourceOutcome] = field(default_factory=dict)
    #: The temporary files of its outputs, which remain if the run is killed.
    temp_paths: list[str] = field(default_factory=list)
    #: The output directories that contained none of its sources.
    render_directories: list[str] = field(default_factory=list)
    is_complete: bool = False


class Journal:
    """An open, exclusively locked progress file. Its methods are thread-safe.

    Args:
        path: The file to open or create. None uses an anonymous temporary file.

    Raises:
        BlockingIOError: Another process has locked `path`.
        UsageError: `path` has a newer format version.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.runs: list[JournalRun] = []
        #: The signatures of the `.partial` outputs of interrupted runs, by path.
        self.partial_outputs: dict[str, FileSignature] = {}
        self._result_offsets: dict[int, array[int]] = defaultdict(lambda: array("q"))  # by attempt id
        self._last_attempt_id = 0
        self._lock = threading.RLock()
        self._file = _open_private_file(path)
        try:
            _lock_file(self._file)
            self._end_offset = self._load_entries()
        except BaseException:
            self._file.close()
            raise

    def discard_runs(self) -> None:
        """Discard all earlier runs. The next `start_run` truncates the file."""
        self.runs = []
        self._end_offset = 0
        self._result_offsets.clear()

    def start_run(self, settings: JobSettings) -> None:
        """Remove any corrupt tail from the file, and begin a run."""
        self._file.truncate(self._end_offset)
        if self._end_offset == 0:
            self._append_bytes(_SIGNATURE_LINE)
        self._append_json(_EntryType.RUN_STARTED, settings)
        self.runs.append(JournalRun(settings))

    def start_attempt(self) -> int:
        """Return an unused attempt id."""
        with self._lock:
            self._last_attempt_id += 1
            return self._last_attempt_id

    def append_results(self, attempt_id: int, packed_results: bytes) -> None:
        with self._lock:
            offset = self._end_offset
            self._append_entry(_EntryType.RESULTS, packed_results, attempt_id)
            self._result_offsets[attempt_id].append(offset)

    def finish_attempt(self, attempt_id: int, outcome: SourceOutcome) -> None:
        self._append_json(_EntryType.ATTEMPT_FINISHED, outcome.to_json(), attempt_id)
        if outcome.failure is None:
            self.runs[-1].finished_sources[attempt_id] = outcome

    def write_temp_paths(self, temp_paths: list[str]) -> None:
        self._append_json(_EntryType.TEMP_PATHS, temp_paths)

    def write_render_directories(self, directories: list[str]) -> None:
        self._append_json(_EntryType.RENDER_DIRECTORIES, directories)

    def write_partial_outputs(self, signatures: dict[str, FileSignature]) -> None:
        self._append_json(_EntryType.PARTIAL_OUTPUTS, signatures)
        self.partial_outputs |= signatures

    def complete_run(self) -> None:
        self._append_entry(_EntryType.RUN_COMPLETED, b"")

    def read_results(self, attempt_id: int) -> Iterator[FrameResult]:
        """Yield the results of one attempt, reading one entry into memory at a time."""
        for offset in self._result_offsets[attempt_id]:
            with self._lock:
                entry = self._read_entry(offset)
            if entry is None:
                raise OSError(f"{self.path or 'A temporary progress file'} was corrupted while it was in use.")
            yield from unpack_results(entry.payload)

    def close(self, *, delete: bool = False) -> None:
        with self._lock:
            self._file.close()
        if self.path and delete:
            self.path.unlink(missing_ok=True)

    def _append_json(self, entry_type: _EntryType, value: object, attempt_id: int = 0) -> None:
        text = json.dumps(value, default=lambda numpy_scalar: numpy_scalar.item())
        self._append_entry(entry_type, text.encode(), attempt_id)

    def _append_entry(self, entry_type: _EntryType, payload: bytes, attempt_id: int = 0) -> None:
        checksum = _compute_checksum(entry_type, attempt_id, payload)
        header = _ENTRY_HEADER.pack(entry_type, attempt_id, len(payload), checksum)
        self._append_bytes(header + payload)

    def _append_bytes(self, data: bytes) -> None:
        """Append all of `data` or, on an error such as a full disk, none of it."""
        with self._lock, translate_disk_full_error(self.path or tempfile.gettempdir()):
            self._file.seek(self._end_offset)
            remaining = memoryview(data)
            try:
                while remaining:
                    written_count = self._file.write(remaining)
                    remaining = remaining[written_count:]
            except OSError:
                self._file.truncate(self._end_offset)
                raise
            self._end_offset += len(data)

    def _read_entry(self, offset: int) -> _Entry | None:
        """Return the entry at `offset`, or None if it is truncated or corrupt."""
        file_size = self._file.seek(0, os.SEEK_END)
        if offset + _ENTRY_HEADER.size > file_size:
            return None
        self._file.seek(offset)
        entry_type, attempt_id, length, checksum = _ENTRY_HEADER.unpack(self._file.read(_ENTRY_HEADER.size))
        payload = self._file.read(min(length, file_size - offset))
        if _compute_checksum(entry_type, attempt_id, payload) != checksum:
            return None
        return _Entry(entry_type, attempt_id, payload)

    def _load_entries(self) -> int:
        """Index the file, and return the offset at which its valid entries end."""
        self._file.seek(0)
        signature = re.match(_SIGNATURE_PATTERN, self._file.read(_MAX_SIGNATURE_BYTES))
        if signature is None:
            return 0
        if int(signature[1]) > FORMAT_VERSION:
            raise UsageError(f"{self.path} was written by a newer lookonce. Use that version, or delete the file.")
        offset = signature.end()
        while entry := self._read_entry(offset):
            self._load_entry(entry, offset)
            self._last_attempt_id = max(self._last_attempt_id, entry.attempt_id)
            offset += _ENTRY_HEADER.size + len(entry.payload)
        return offset

    def _load_entry(self, entry: _Entry, offset: int) -> None:
        match entry.entry_type:
            case _EntryType.RESULTS:
                self._result_offsets[entry.attempt_id].append(offset)
            case _EntryType.RUN_STARTED:
                self.runs.append(JournalRun(json.loads(entry.payload)))
            case _EntryType.TEMP_PATHS:
                self.runs[-1].temp_paths = json.loads(entry.payload)
            case _EntryType.RENDER_DIRECTORIES:
                self.runs[-1].render_directories = json.loads(entry.payload)
            case _EntryType.PARTIAL_OUTPUTS:
                self.partial_outputs |= json.loads(entry.payload)
            case _EntryType.RUN_COMPLETED:
                self.runs[-1].is_complete = True
            case _EntryType.ATTEMPT_FINISHED:
                outcome = SourceOutcome.from_json(json.loads(entry.payload))
                if outcome.failure is None:
                    self.runs[-1].finished_sources[entry.attempt_id] = outcome


def _open_private_file(path: Path | None) -> IO[bytes]:
    """Open with mode 0600, as the outputs may be private, and refuse a symlink, whose target would be truncated."""
    if path is None:
        return tempfile.TemporaryFile(buffering=0)
    no_follow = getattr(os, "O_NOFOLLOW", 0)
    return open(path, "a+b", buffering=0, opener=lambda name, flags: os.open(name, flags | no_follow, 0o600))


def _lock_file(file: IO[bytes]) -> None:
    """Lock the open descriptor. The lock must be on the progress file itself, where every release looks for it."""
    if sys.platform == "win32":
        import msvcrt

        try:
            file.seek(0)
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except PermissionError as error:
            raise BlockingIOError from error
    else:
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:  # Some network file systems do not support locks.
            pass


def _compute_checksum(entry_type: bytes, attempt_id: int, payload: bytes) -> int:
    header_checksum = zlib.crc32(entry_type + attempt_id.to_bytes(4, "little"))
    return zlib.crc32(payload, header_checksum)
