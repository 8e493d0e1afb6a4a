"""Signatures that detect whether a source, a model or its options changed between two runs.

Progress files and completion markers store these values, so their keys, order and types must not change.
"""

import stat
from pathlib import Path
from typing import Any

from lookonce.backends.devices import CPU
from lookonce.media.sources import Source
from lookonce.models.model import Model

#: `[size, mtime_ns, ctime_ns, inode]` of a file, or `[size, ETag, ...]` of a storage object as strings.
type FileSignature = list[int] | list[str]
#: Everything that determines a job's results, as JSON values.
type JobSettings = dict[str, Any]

_PLAYLIST_SUFFIXES = (".m3u", ".m3u8", ".mpd", ".ffconcat", ".concat", ".sdp")


def get_file_signature(path: Path) -> FileSignature | None:
    """Return the signature of `path`, or None if it is not a regular file.

    The signature changes whenever the file is written or replaced, even if its modification time is then set back.
    """
    try:
        status = path.stat()
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def get_source_signature(source: Source) -> FileSignature | None:
    """Return the signature of `source`, or None if two reads may differ: a URL, pipe, playlist, camera or array."""
    if source.storage_object:
        return list(source.storage_object.signature)
    if source.path is None or source.path.suffix.lower() in _PLAYLIST_SUFFIXES:
        return None
    return get_file_signature(source.path)


def get_job_settings(model: Model, frame_stride: int) -> JobSettings:
    """Return the settings that must be equal for one run to reuse the results of another."""
    settings = _get_stage_settings(model)
    if second_stage := model.second_stage:
        for key, value in _get_stage_settings(second_stage).items():
            settings[f"then {key}"] = value
    settings["every"] = frame_stride
    return settings


def _get_stage_settings(model: Model) -> JobSettings:
    """Omit optional settings that have their default, so that a release can add one and still resume older jobs."""
    options = model.options
    settings: JobSettings = {
        "model": model.spec.name,
        "threshold": options.threshold,
        "iou": options.iou,
        "size": options.size,
    }
    if options.only is not None:
        settings["only"] = list(options.only)
    if options.mirrored:
        settings["mirrored"] = options.mirrored
    if options.masks:
        settings["masks"] = options.masks
    if options.tile is not None:
        settings["tile"] = list(options.tile)
    if options.device != CPU:
        settings["device"] = options.device
    if prompts := model.prompts:
        prompt_arrays = (prompts.boxes, prompts.clicks, prompts.negative_clicks)
        settings["boxes and clicks"] = [array.tolist() for array in prompt_arrays]
    return settings
