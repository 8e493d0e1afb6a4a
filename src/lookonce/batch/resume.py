"""Locating a job's progress file, deciding which of its results are still valid, and cleaning up after earlier runs."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from lookonce.batch.journal import Journal, SourceOutcome
from lookonce.batch.signatures import FileSignature, JobSettings, get_file_signature
from lookonce.batch.tasks import SourceTask
from lookonce.errors import UsageError
from lookonce.io.fingerprint import MAX_FULLY_HASHED_BYTES, compute_fingerprint
from lookonce.io.output_paths import OutputPath, is_directory_output
from lookonce.media.sources import Source
from lookonce.system.filesystem import expand_user_path

#: With its dot and suffix, the name of a progress file then fits the usual limit of 255 bytes.
_MAX_OUTPUT_NAME_BYTES = 240

logger = logging.getLogger("lookonce")


def get_progress_path(outputs: Sequence[OutputPath]) -> Path:
    """Return the path of the progress file: hidden, beside the first file output, or else in the first directory.

    An existing progress file of any of the `outputs` takes precedence, so their order may change between runs.
    """
    beside_files = []
    inside_directories = []
    for output in outputs:
        path = expand_user_path(output)
        if is_directory_output(output):
            inside_directories.append(path / ".lookonce.progress")
        else:
            name = os.fsdecode(os.fsencode(path.name)[-_MAX_OUTPUT_NAME_BYTES:])
            beside_files.append(path.with_name(f".{name}.progress"))
    candidates = beside_files + inside_directories
    return next((path for path in candidates if path.is_file()), candidates[0])


def open_journal(path: Path | None, settings: JobSettings, *, resume: bool) -> Journal:
    """Open the journal of a job.

    Earlier progress stays in the file until a run completes, so one run without `--resume` loses nothing.

    Raises:
        UsageError: `resume` is true, and the job is still running or its progress has other `settings`.
    """
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
        journal = _open_journal_to_resume(path) if resume else Journal(path)
    except OSError:
        if resume and path and os.path.lexists(path):
            raise
        journal = Journal(None)  # If the outputs are unwritable too, opening them reports it.

    earlier_runs = [run for run in journal.runs if run.finished_sources]
    has_matching_run = any(run.settings == settings for run in earlier_runs)
    if resume:
        if not earlier_runs:
            logger.warning("There is no progress to resume, so this starts from the beginning.")
        elif not has_matching_run:
            journal.close()
            changes = _describe_changes(earlier_runs[-1].settings, settings)
            raise UsageError(f"The settings differ from the interrupted job: {changes}. Omit --resume to start over.")
    elif journal.runs and journal.runs[-1].is_complete:
        journal.discard_runs()
    elif has_matching_run:
        logger.warning("Starting over. To continue the interrupted run instead, press Ctrl-C and add --resume.")
    return journal


def find_reusable_attempts(journal: Journal, settings: JobSettings, tasks: Sequence[SourceTask]) -> dict[int, int]:
    """Return the attempt id of each task that need not be processed again, by task index."""
    outcomes: dict[int, SourceOutcome] = {}
    for run in journal.runs:
        if run.settings == settings:
            outcomes |= run.finished_sources
    attempts_by_name = {(outcome.source_name, outcome.source_path): key for key, outcome in outcomes.items()}
    attempts_by_file = {}
    for attempt_id in attempts_by_name.values():
        if file_key := _get_file_key(outcomes[attempt_id].source_path, outcomes[attempt_id].signature):
            attempts_by_file[file_key] = attempt_id

    reusable_attempts = {}
    changed_names = []
    for task in tasks:
        file_key = _get_file_key(task.source_path, task.signature)
        name_key = (task.source.name, task.source_path)
        if file_key in attempts_by_file:
            attempt_id = attempts_by_file[file_key]
        elif name_key in attempts_by_name:
            attempt_id = attempts_by_name[name_key]
        else:
            continue
        if not _is_source_unchanged(task, outcomes[attempt_id]):
            changed_names.append(task.source.name)
        elif all(_is_rendered_file_intact(path, outcomes[attempt_id]) for path in task.rendered_paths):
            reusable_attempts[task.index] = attempt_id

    if changed_names:
        rest = f"and {len(changed_names) - 1:,} more have" if len(changed_names) > 1 else "has"
        logger.warning("%s %s changed since the last run, and will be processed again.", changed_names[0], rest)
    return reusable_attempts


def get_render_directories(outputs: Sequence[OutputPath], sources: Sequence[Source]) -> list[str]:
    """Return the directories among `outputs` that contain none of the `sources`."""
    directories = _resolve_output_directories(outputs)
    return [str(directory) for directory in directories if not _find_sources_inside([directory], sources)]


def exclude_rendered_files(sources: Sequence[Source], outputs: Sequence[OutputPath]) -> Sequence[Source]:
    """Drop the rendered files of an interrupted run, which are listed if their directory is inside a source."""
    directories = _resolve_output_directories(outputs)
    if not _find_sources_inside(directories, sources):
        return sources
    progress_path = get_progress_path(outputs)
    if not progress_path.is_file():
        return sources
    journal = _open_journal_to_resume(progress_path)
    journal.close()
    journaled_directories = {directory for run in journal.runs for directory in run.render_directories}
    render_directories = [directory for directory in directories if str(directory) in journaled_directories]
    rendered_indices = _find_sources_inside(render_directories, sources)
    return [source for index, source in enumerate(sources) if index not in rendered_indices] or sources


def remove_stale_temp_files(journal: Journal) -> None:
    """Remove the temporary outputs of runs that were killed, possibly on another machine."""
    for run in journal.runs:
        for path in map(Path, run.temp_paths):
            if path.match(".lookonce-*.part"):
                with suppress(OSError):
                    path.unlink()


def remove_partial_outputs(journal: Journal) -> None:
    """Remove the `.partial` outputs of interrupted runs, except those that the user has modified since."""
    for name, signature in journal.partial_outputs.items():
        path = Path(name)
        if re.search(r"\.partial\d*$", path.stem) and get_file_signature(path) == signature:
            with suppress(OSError):
                path.unlink()


def _open_journal_to_resume(path: Path | None) -> Journal:
    try:
        return Journal(path)
    except BlockingIOError:
        raise UsageError(f"That job is still running: another process has locked {path}.") from None


def _describe_changes(previous: JobSettings, current: JobSettings) -> str:
    return "; ".join(
        f"{key} was {previous.get(key, 'not set')} and is now {current.get(key, 'not set')}"
        for key in previous | current
        if previous.get(key) != current.get(key)
    )


def _resolve_output_directories(outputs: Sequence[OutputPath]) -> list[Path]:
    return [expand_user_path(output).resolve() for output in outputs if is_directory_output(output)]


def _find_sources_inside(directories: Sequence[Path], sources: Sequence[Source]) -> set[int]:
    """Return the indices of the `sources` that are below any of the resolved `directories`."""
    if not directories:
        return set()

    @cache
    def is_inside(parent: Path) -> bool:
        return any(map(parent.resolve().is_relative_to, directories))

    return {index for index, source in enumerate(sources) if source.path and is_inside(source.path.parent)}


def _get_file_key(path: str | None, signature: FileSignature) -> tuple[object, ...] | None:
    """Identify a file regardless of the path to it. None on file systems whose inode numbers are all 0."""
    inode = signature[-1]
    return (Path(path).name, *signature) if path and inode else None


def _is_source_unchanged(task: SourceTask, outcome: SourceOutcome) -> bool:
    if task.signature == outcome.signature:
        return True
    # A file that was only copied or touched has the same fingerprint.
    if task.source.path is None or not outcome.fingerprint or task.size_bytes > MAX_FULLY_HASHED_BYTES:
        return False
    try:
        return compute_fingerprint(task.source.path) == outcome.fingerprint
    except OSError:
        return False


def _is_rendered_file_intact(path: Path, outcome: SourceOutcome) -> bool:
    signature = get_file_signature(path)
    return signature is not None and signature in outcome.rendered_files.values()
