"""The text metadata of a generated PNG file.

This is a stored format. Its keys are literals here, so that renaming a field cannot change it.
"""

import hashlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from lookonce.generation.base import GenerationSettings
from lookonce.geometry.arrays import Array

FORMAT_VERSION = 1
_CHECKSUM_LENGTH = 8

type ImageMetadata = dict[str, str]


def serialize_run_metadata(model_name: str, settings: GenerationSettings, options: Mapping[str, Any]) -> ImageMetadata:
    """Return the entries that all images of a run share.

    Args:
        model_name: The model's name, including its version.
        settings: The settings with the model's defaults filled in.
        options: The parsed options, which hold the input files' names and the options that produced the mask.
    """
    size = None
    if settings.size is not None:
        width, height = settings.size
        size = f"{width}x{height}"
    between = None
    if settings.between is not None:
        between = ", ".join(map(_describe_input, options["between"], settings.between, strict=True))
    return _format_entries(
        {
            "lookonce": FORMAT_VERSION,
            "model": model_name,
            "replace": options.get("replace"),
            "grow": options.get("grow"),
            "steps": settings.steps,
            "scheduler": settings.scheduler,
            "prompt": settings.prompt,
            "negative_prompt": settings.negative_prompt,
            "guidance": settings.guidance,
            "size": size,
            "image": None if settings.image is None else _describe_input(options.get("image"), settings.image),
            "strength": settings.strength,
            "mask": None if settings.mask is None else _describe_input(options.get("mask"), settings.mask),
            "between": between,
            "device": settings.device,
        }
    )


def serialize_sample_metadata(
    *, seed: int, run_seed: int, class_name: str | None, interpolation_weight: float | None, is_blocked: bool
) -> ImageMetadata:
    """Return the entries that are specific to one image."""
    return _format_entries(
        {
            "seed": seed,
            "run_seed": run_seed,
            "class": class_name,
            "share": None if interpolation_weight is None else f"{interpolation_weight:g}",
            "blanked": "by the safety checker" if is_blocked else None,
        }
    )


def _format_entries(entries: Mapping[str, object]) -> ImageMetadata:
    return {key: str(value) for key, value in entries.items() if value is not None}


def _describe_input(source: object, array: Array) -> str:
    """Return `FILENAME@CHECKSUM`. The filename is empty unless `source` is a path."""
    filename = Path(source).name if isinstance(source, str | PathLike) else ""
    checksum = hashlib.sha256(array.tobytes()).hexdigest()[:_CHECKSUM_LENGTH]
    return f"{filename}@{checksum}"
