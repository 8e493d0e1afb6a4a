"""Parsing and validation of the options of `generate`. Every option is either applied or rejected."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from os import PathLike
from typing import TYPE_CHECKING, Any, TypedDict

from lookonce.backends.devices import CPU, parse_device
from lookonce.errors import UsageError, make_unknown_name_error
from lookonce.generation.base import GenerationSettings, ImageGenerator
from lookonce.generation.schedulers import SCHEDULERS
from lookonce.geometry.arrays import ImageArray
from lookonce.structures.class_names import resolve_class_names
from lookonce.system.filesystem import expand_user_path

if TYPE_CHECKING:
    from lookonce.generation.inpaint_mask import MaskInput
    from lookonce.media.images import ImageInput

#: torch uses only the low 32 bits of a seed.
SEED_COUNT = 2**32

_MAX_SIZE_DIGITS = 9
_SIZE_SEPARATOR = re.compile(r"\s*[xX\N{MULTIPLICATION SIGN},*]\s*|\s+")
_SETTING_NAMES = frozenset(field.name for field in dataclasses.fields(GenerationSettings))
#: The options that contribute to a field of `GenerationSettings` with a different name.
_SETTING_BY_OPTION = {"replace": "mask", "grow": "mask"}
#: Each of these options has no effect without one of the listed ones.
_PREREQUISITES = {
    "strength": ("image",),
    "mask": ("image",),
    "replace": ("image",),
    "grow": ("mask", "replace"),
    "color": ("image", "between"),
}


class GenerationOptions(TypedDict, total=False):
    """The keyword arguments of `generate`, which documents them. None selects the model's default."""

    count: int | None
    seed: int | None
    classes: str | int | Iterable[str | int] | None
    grid: bool | None
    strip: bool | None
    steps: int | None
    scheduler: str | None
    prompt: str | None
    negative_prompt: str | None
    guidance: float | None
    size: int | str | Sequence[int] | None
    image: ImageInput | None
    strength: float | None
    replace: str | Iterable[str] | None
    mask: MaskInput | None
    grow: int | None
    between: Sequence[ImageInput] | None
    color: str | None
    device: str | None


def parse_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Validate and normalize `options`, without reading any file.

    Returns:
        The options that are set. A value of None, a false flag and the CPU device count as unset.

    Raises:
        UsageError: An option is unknown, or its value is invalid.
    """
    parsed_options = {}
    for name, raw_value in options.items():
        if name not in GenerationOptions.__optional_keys__:
            raise make_unknown_name_error("option", name, sorted(GenerationOptions.__optional_keys__))
        value = raw_value
        if raw_value is not None and name in _PARSERS:
            value = _PARSERS[name](name, raw_value)
        if value is not None:
            parsed_options[name] = value
    return parsed_options


def check_supported_options(options: Mapping[str, Any], generator: ImageGenerator) -> None:
    """Raise `UsageError` if `generator` cannot apply one of the parsed `options`, or a required one is missing."""
    for name in options:
        setting_name = _SETTING_BY_OPTION.get(name, name)
        if setting_name not in _SETTING_NAMES or setting_name in generator.supported_settings:
            continue
        if name == "device":
            raise UsageError(f"{generator.name} does not support device={options[name]!r}: it runs only on the CPU.")
        raise UsageError(f"{generator.name} does not support the option {name!r}.")
    if "prompt" in generator.supported_settings and "prompt" not in options:
        raise UsageError(f"{generator.name} requires a prompt.")
    if "classes" in options and not generator.classes:
        raise UsageError(f"{generator.name} has no classes to select from.")
    for name, prerequisites in _PREREQUISITES.items():
        if name in options and options.keys().isdisjoint(prerequisites):
            raise UsageError(f"{name} requires {' or '.join(prerequisites)}.")


def parse_classes(value: Any, known_names: tuple[str, ...]) -> tuple[str, ...]:
    """Resolve the `classes` option to entries of `known_names`, keeping its order and repeats."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    names = []
    for text in map(str, value if is_collection else [value]):
        # A known name may itself contain a comma.
        names += [text] if text in known_names else text.split(",")
    if not "".join(names).strip():
        raise UsageError(f"classes must name at least one of: {', '.join(known_names)}.")
    return resolve_class_names(names, known_names, "class")


def build_settings(options: Mapping[str, Any]) -> GenerationSettings:
    """Convert parsed `options` to settings. This loads the input images and computes the inpainting mask."""
    values = {name: value for name, value in options.items() if name in _SETTING_NAMES}
    color = options.get("color")
    if "image" in options:
        values["image"] = _load_image(options["image"], color)
    if "between" in options:
        values["between"] = tuple(_load_image(image, color) for image in options["between"])
    if options.keys() & {"mask", "replace"}:
        from lookonce.generation.inpaint_mask import build_inpaint_mask

        image_path = expand_user_path(options["image"]) if isinstance(options["image"], str | PathLike) else None
        values["mask"] = build_inpaint_mask(
            values["image"],
            image_path=image_path,
            mask_input=options.get("mask"),
            class_names=options.get("replace"),
            dilation_radius=options.get("grow", 0),
        )
    return GenerationSettings(**values)


def _load_image(image: ImageInput, color: Any) -> ImageArray:
    from lookonce.media.images import to_rgb_array

    return to_rgb_array(image, color)


def _parse_flag(name: str, value: Any) -> bool | None:
    if value not in (True, False):
        raise UsageError(f"{name} must be True or False, got {value!r}.")
    return True if value else None


def _parse_integer(name: str, value: Any, *, minimum: int, maximum: int) -> int:
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise UsageError(f"{name} must be an integer from {minimum} to {maximum:,}, got {value!r}.")
    return int(value)


def _parse_float(name: str, value: Any, *, maximum: float) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= maximum:
        raise UsageError(f"{name} must be a number from 0 to {maximum}, got {value!r}.")
    return float(value)


def _parse_text(name: str, value: Any) -> str:
    # Undecodable bytes in a command-line argument arrive as lone surrogates, which do not survive the round trip.
    if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
        raise UsageError(f"{name} must be a string of valid UTF-8, got {value!r}.")
    return value


def _parse_scheduler(name: str, value: Any) -> str:
    scheduler_name = str(value).strip().lower().replace("_", "-")
    if scheduler_name not in SCHEDULERS:
        raise make_unknown_name_error(name, scheduler_name, SCHEDULERS)
    return scheduler_name


def _parse_name_list(name: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    return ",".join(map(str, value if isinstance(value, Iterable) else [value]))


def _parse_size(name: str, value: Any) -> tuple[int, int]:
    lengths: list[Any]
    if isinstance(value, str):
        tokens = _SIZE_SEPARATOR.split(value.strip())
        lengths = [int(token) if token.isdecimal() and len(token) <= _MAX_SIZE_DIGITS else token for token in tokens]
    elif isinstance(value, list | tuple):
        lengths = list(value)
    else:
        lengths = [value]
    are_valid = all(isinstance(length, Integral) and 0 < int(length) < 10**_MAX_SIZE_DIGITS for length in lengths)
    if len(lengths) not in (1, 2) or not are_valid:
        raise UsageError(
            f"{name} must be a side length in pixels, or a width and height such as 768x512, got {value!r}."
        )
    return int(lengths[0]), int(lengths[-1])


def _parse_image_pair(name: str, value: Any) -> Sequence[ImageInput]:
    if not isinstance(value, list | tuple):
        raise UsageError(f"{name} must be a list of two images, got {type(value).__name__}.")
    if len(value) != 2:
        raise UsageError(f"{name} must be a list of two images, got {len(value)}.")
    return value


def _parse_gpu(name: str, value: Any) -> str | None:
    device = parse_device(value)
    return None if device == CPU else device


#: Each parser takes the option's name and value, and returns the normalized value, or None if it counts as unset.
_PARSERS: dict[str, Callable[[str, Any], object]] = {
    "count": partial(_parse_integer, minimum=1, maximum=SEED_COUNT),
    "seed": partial(_parse_integer, minimum=0, maximum=SEED_COUNT - 1),
    "grid": _parse_flag,
    "strip": _parse_flag,
    "steps": partial(_parse_integer, minimum=1, maximum=100_000),
    "scheduler": _parse_scheduler,
    "prompt": _parse_text,
    "negative_prompt": _parse_text,
    "guidance": partial(_parse_float, maximum=100),
    "size": _parse_size,
    "strength": partial(_parse_float, maximum=1),
    "replace": _parse_name_list,
    "grow": partial(_parse_integer, minimum=0, maximum=10_000),
    "between": _parse_image_pair,
    "device": _parse_gpu,
}
