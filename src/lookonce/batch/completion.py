"""Completion markers, which let `--resume` skip a job that finished and therefore has no progress file.

A marker is a checksum of the settings, the sources and the outputs. It is in the cache directory, and losing it only
makes the job run again.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lookonce.batch.signatures import JobSettings, get_file_signature
from lookonce.batch.tasks import SourceTask
from lookonce.io.output_paths import OutputPath
from lookonce.registry.cache import get_cache_directory
from lookonce.system.filesystem import expand_user_path

#: A short name bounds the number of markers. Two jobs with the same name replace each other's marker.
_MARKER_NAME_BYTES = 2


def write_completion_marker(settings: JobSettings, tasks: Sequence[SourceTask], outputs: Sequence[OutputPath]) -> None:
    """Store that this job finished without failures. An unwritable cache directory is not an error."""
    with suppress(OSError):
        marker_path = _get_marker_path(outputs)
        marker_path.parent.mkdir(parents=True, exist_ok=True)
        marker_path.write_bytes(_compute_job_checksum(settings, tasks, outputs))


def is_job_complete(settings: JobSettings, tasks: Sequence[SourceTask], outputs: Sequence[OutputPath]) -> bool:
    """Whether this job finished without failures, and no source or output has changed since."""
    try:
        return _get_marker_path(outputs).read_bytes() == _compute_job_checksum(settings, tasks, outputs)
    except OSError:
        return False


def _get_marker_path(outputs: Sequence[OutputPath]) -> Path:
    absolute_paths = [str(expand_user_path(output).absolute()) for output in outputs]
    return get_cache_directory() / "finished" / _hash_repr(absolute_paths)[:_MARKER_NAME_BYTES].hex()


def _compute_job_checksum(settings: JobSettings, tasks: Sequence[SourceTask], outputs: Sequence[OutputPath]) -> bytes:
    sources = [((task.source.name, task.source_path), task.signature) for task in tasks]
    output_paths = [expand_user_path(output) for output in outputs]
    for task in tasks:
        output_paths += task.rendered_paths
    return _hash_repr([settings, sources, [get_file_signature(path) for path in output_paths]])


def _hash_repr(value: object) -> bytes:
    """`value` must consist of built-in types only: a class name in its `repr` would become part of stored markers."""
    return hashlib.sha256(ascii(value).encode()).digest()
