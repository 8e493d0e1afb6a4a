"""Reading saved results from JSON Lines, Parquet or MOT text, and assigning timestamps to them."""

import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path

from lookonce.errors import SourceError, UsageError
from lookonce.io.readers import RESULT_SUFFIXES, read
from lookonce.io.result_iterator import FrameResult
from lookonce.structures.frame import Frame
from lookonce.system.filesystem import expand_user_path, format_path

#: The frame rate of MOT text that has no seqinfo.ini.
DEFAULT_FPS = 30
MOT_SUFFIX = ".txt"
_TIME_DECIMALS = 6

logger = logging.getLogger("lookonce")


def read_saved_results(path: str | PathLike[str], fps: float | None = None) -> Iterator[FrameResult]:
    """Read every frame of a results file, including frames with no rows.

    The frames of MOT text share one `source`, and their `path` is the sequence's video or image, if there is one.
    The width and height of a result are 0 if unknown.

    Args:
        path: A `.jsonl`, `.parquet` or MOT `.txt` file.
        fps: Replaces the timestamps, as in `apply_frame_rate`. Without it, MOT text has the rate of its seqinfo.ini,
            or else `DEFAULT_FPS`.

    Raises:
        SourceError: `path` is not a file, or, during iteration, its content is invalid.
        UsageError: `path` has another suffix, or `fps` is invalid.
    """
    results_path = expand_user_path(path)
    if results_path.is_dir():
        raise SourceError(f"{results_path}: it is a directory, not a file")
    if not results_path.is_file():
        raise SourceError(f"{results_path}: there is no such file")

    suffix = results_path.suffix.lower()
    if suffix in RESULT_SUFFIXES:
        results = read(results_path)
    elif suffix == MOT_SUFFIX:
        results = _read_mot(results_path, fps)
    else:
        raise UsageError(
            f"{results_path} is not saved results, which are .jsonl, .parquet or MOT text (.txt). "
            "Create them with `lookonce find MODEL SOURCE -o results.jsonl`."
        )
    return results if fps is None else apply_frame_rate(results, fps)


def apply_frame_rate(results: Iterable[FrameResult], fps: float) -> Iterator[FrameResult]:
    """Set the time of frame n to n / `fps` seconds.

    Still images become the frames of one sequence, whose `source` is the directory of the first. They keep their
    `path`.

    Raises:
        UsageError: `fps` is not a finite number above 0.
    """
    if not 0 < fps < math.inf:
        raise UsageError(f"fps must be a finite number above 0, got {fps}.")
    return _assign_timestamps(results, fps)


def _assign_timestamps(results: Iterable[FrameResult], fps: float) -> Iterator[FrameResult]:
    sequence_name = ""
    image_count = 0
    for frame, result in results:
        if frame.time is None:
            image_path = frame.path or frame.source
            sequence_name = sequence_name or format_path(Path(image_path).parent)
            frame = replace(frame, source=sequence_name, index=image_count, path=image_path)
            image_count += 1
        yield replace(frame, time=round(frame.index / fps, _TIME_DECIMALS)), result


def _read_mot(path: Path, fps: float | None) -> Iterator[FrameResult]:
    from lookonce.datasets.formats.mot import load_mot_file  # The other formats do not pay for this import.

    samples = load_mot_file(path).require_valid_labels().samples
    if samples and samples[0].time is None and fps is None:
        logger.warning("%s has no seqinfo.ini with its frame rate, so %d is assumed. --fps sets it.", path, DEFAULT_FPS)
    for index, sample in enumerate(samples):
        time = round(index / DEFAULT_FPS, _TIME_DECIMALS) if sample.time is None else sample.time
        media_path = str(sample.path) if sample.path else None
        yield Frame(str(sample.clip), index, time, path=media_path), sample.annotations
