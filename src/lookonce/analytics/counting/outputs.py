"""Writing a count as a CSV table, a contact sheet or an annotated video."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path

from lookonce.analytics.counting.contact_sheet import MAX_EVENTS_PER_IMAGE, render_sheet_image, render_sheet_page
from lookonce.analytics.counting.events import Event, EventLog
from lookonce.analytics.counting.overlay import CountOverlay
from lookonce.errors import UsageError
from lookonce.io.csv import format_csv_row
from lookonce.io.output_paths import OutputPath, check_output_path, is_directory_output
from lookonce.io.sinks import IMAGE_FORMATS, VIDEO_FORMATS, write_image_file
from lookonce.io.writers import OutputWriter
from lookonce.replay.player import Replay
from lookonce.system.filesystem import atomic_write_path, expand_user_path, get_file_id
from lookonce.system.progress import create_progress_bar

_CSV_SUFFIX = ".csv"
_HTML_SUFFIXES = (".html", ".htm")


def write_count_outputs(
    event_log: EventLog,
    outputs: Sequence[OutputPath],
    *,
    results_path: str | PathLike[str] | None,
    source: str | PathLike[str] | None,
    fps: float | None,
) -> None:
    """Implement `Counts.save`. If any output fails, no table or contact sheet is written.

    Args:
        event_log: The count.
        outputs: The output paths.
        results_path: The results file that was counted, if any.
        source: The video or directory to draw on, if it has moved.
        fps: The frame rate at which the results file was read.
    """
    video_outputs = [output for output in outputs if _is_video_output(output)]
    file_paths = [expand_user_path(output) for output in outputs if not _is_video_output(output)]
    for path in file_paths:
        _check_file_format(path, len(event_log.events))

    input_paths = [expand_user_path(results_path)] if results_path else []
    replay = None
    if video_outputs or any(path.suffix.lower() != _CSV_SUFFIX for path in file_paths):
        if results_path is None:
            raise UsageError("A video or contact sheet is made from a results file. Save the results, and count that.")
        replay = Replay(results_path, source, fps)
        input_paths += replay.source_paths
    elif source is not None:
        raise UsageError("source is only for a video or a contact sheet, and no output is one.")
    input_file_ids = {get_file_id(path) for path in input_paths}
    for path in file_paths:
        check_output_path(path, input_file_ids)

    with ExitStack() as pending_files:  # They are committed last, since decoding may reveal that a source has changed.
        for path in file_paths:
            temp_path = pending_files.enter_context(atomic_write_path(path))
            _write_file(event_log, replay, temp_path, path)
        if replay and video_outputs:
            _write_videos(event_log, replay, video_outputs)


def _is_video_output(output: OutputPath) -> bool:
    return is_directory_output(output) or Path(output).suffix.lower() in VIDEO_FORMATS


def _check_file_format(path: Path, event_count: int) -> None:
    suffix = path.suffix.lower()
    if suffix not in (_CSV_SUFFIX, *_HTML_SUFFIXES, *IMAGE_FORMATS):
        raise UsageError(
            f"count does not write {suffix} files. It writes events to .csv, a contact sheet to .html, .jpg or .png, "
            "and video to .mp4 or a directory. --json prints everything."
        )
    if suffix in IMAGE_FORMATS and event_count > MAX_EVENTS_PER_IMAGE:
        raise UsageError(f"An image holds at most {MAX_EVENTS_PER_IMAGE} events, got {event_count:,}. Use .html.")


def _write_file(event_log: EventLog, replay: Replay | None, temp_path: Path, output_path: Path) -> None:
    suffix = output_path.suffix.lower()
    if suffix == _CSV_SUFFIX:
        text = "".join(format_csv_row(list(row)) + "\r\n" for row in (Event._fields, *event_log.events))
        temp_path.write_text(text, "utf-8-sig", newline="")  # Without a byte order mark, Excel misreads non-ASCII text.
        return
    assert replay is not None
    if suffix in _HTML_SUFFIXES:
        # File names that are not valid Unicode contain lone surrogates.
        temp_path.write_text(render_sheet_page(event_log, replay), "utf-8", errors="backslashreplace")
    else:
        write_image_file(render_sheet_image(event_log, replay), temp_path, output_path)


def _write_videos(event_log: EventLog, replay: Replay, outputs: Sequence[OutputPath]) -> None:
    with (
        OutputWriter(outputs, replay.sources, CountOverlay(event_log)) as writer,
        closing(replay.iterate_frames()) as results,
        create_progress_bar("drawing", replay.frame_count, " frames") as progress_bar,
    ):
        for frame, result in results:
            writer.write(frame, result)
            progress_bar.update()
