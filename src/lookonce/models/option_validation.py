"""Validation of option overrides against a model's spec and capabilities."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from lookonce.backends.devices import CPU, parse_device
from lookonce.errors import UsageError
from lookonce.models.capabilities import Capabilities
from lookonce.models.options import InferenceOptions, OptionOverrides, make_unknown_option_error
from lookonce.registry.specs import ModelSpec
from lookonce.structures.class_names import resolve_class_names

MIN_TILE_SIZE = 32
#: The default threshold of a tiled classifier, below which a window is not given a class.
_SLIDING_WINDOW_THRESHOLD = 0.25


def select_overrides(overrides: OptionOverrides) -> dict[str, Any]:
    """Return the overrides that are not None.

    Raises:
        UnknownNameError: A key is not the name of an option.
    """
    for name in overrides:
        if name not in OptionOverrides.__optional_keys__:
            raise make_unknown_option_error(name, sorted(OptionOverrides.__optional_keys__))
    return {name: value for name, value in overrides.items() if value is not None}


def apply_overrides(
    options: InferenceOptions, overrides: Mapping[str, Any], spec: ModelSpec, capabilities: Capabilities
) -> InferenceOptions:
    """Return `options` with `overrides` parsed, validated and applied.

    Args:
        options: The current options.
        overrides: The output of `select_overrides`. `then`, if present, is a loaded model or None.
        spec: The spec of the model.
        capabilities: The capabilities of the model's family.

    Raises:
        UsageError: A value is invalid, or the model does not support the option.
    """
    changes = dict(overrides)
    if "device" in changes:
        changes["device"] = _parse_device(changes["device"], spec, capabilities)
    if "tile" in changes:
        changes["tile"] = _parse_tile_sizes(changes["tile"])
    if changes.get("tile") is not None:
        if capabilities.tiling == "none":
            raise UsageError(f"Model {spec.name!r} scores whole images, so it takes no tile option.")
        if capabilities.output_type == "class_scores" and options.threshold == spec.threshold:
            changes.setdefault("threshold", max(options.threshold, _SLIDING_WINDOW_THRESHOLD))
    if "threshold" in changes:
        _check_fraction("threshold", changes["threshold"])
    if "iou" in changes:
        _check_iou(changes["iou"], spec, capabilities)
    if "size" in changes:
        changes["size"] = _parse_size(changes["size"], spec)
    if changes.get("masks") and not capabilities.supports_masks:
        raise UsageError(f"Model {spec.name!r} gives no masks. Use `masks`, `selfie`, `pose` or `people`.")
    if "only" in changes:
        changes["only"] = resolve_class_names(changes["only"], spec.classes, f"{spec.name} class")
    return replace(options, **changes)


def check_first_stage_overrides(
    options: InferenceOptions, overrides: Mapping[str, Any], spec: ModelSpec, capabilities: Capabilities
) -> None:
    """Validate the `overrides` that do not depend on a second stage, so that they fail before it is downloaded."""
    deferred_names = ("then", "masks") if "then" in overrides else ()
    checkable_overrides = {name: value for name, value in overrides.items() if name not in deferred_names}
    apply_overrides(options, checkable_overrides, spec, capabilities)


def _parse_device(raw_device: object, spec: ModelSpec, capabilities: Capabilities) -> str:
    device = parse_device(raw_device)
    if device != CPU and not capabilities.supports_gpu:
        raise UsageError(
            f"Model {spec.name!r} does not support device={raw_device!r}: its .tflite networks run on LiteRT, which "
            "is CPU-only. Use device='cpu', or an ONNX model."
        )
    return device


def _check_fraction(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise UsageError(f"{name} must be a number between 0 and 1, got {value!r}.")


def _check_iou(iou: object, spec: ModelSpec, capabilities: Capabilities) -> None:
    _check_fraction("iou", iou)
    if capabilities.nms == "none":
        raise UsageError(f"Model {spec.name!r} has no overlapping boxes to suppress, so it takes no iou option.")
    if capabilities.nms == "in_graph":
        raise UsageError(f"The iou of model {spec.name!r} cannot be changed: its network outputs final boxes.")


def _parse_size(size: Any, spec: ModelSpec) -> int:
    supported_sizes = spec.supported_sizes
    if size == spec.input_size or size in (supported_sizes or ()):
        return int(size)
    if not supported_sizes:
        raise UsageError(
            f"The size of model {spec.name!r} cannot be changed: its network takes {spec.input_size} only."
        )
    raise UsageError(
        f"size must be a multiple of {supported_sizes.step} from {supported_sizes[0]} to {supported_sizes[-1]} for "
        f"model {spec.name!r}, got {size!r}."
    )


def _parse_tile_sizes(tile: Any) -> tuple[int, ...] | None:
    if isinstance(tile, bool | np.bool_):
        return () if tile else None
    if isinstance(tile, str):
        if tile.strip().lower() == "auto":
            return ()
        sizes = [int(token) if token.isdecimal() else token for token in tile.replace(",", " ").split()]
    elif isinstance(tile, Iterable):
        sizes = list(tile)
    else:
        sizes = [tile]
    if not sizes or not all(isinstance(size, Integral) and int(size) >= MIN_TILE_SIZE for size in sizes):
        raise UsageError(
            f"tile must be a window size of at least {MIN_TILE_SIZE} pixels, or several such as 640,1280, got {tile!r}."
        )
    return tuple(sorted(set(map(int, sizes))))
