"""Validation of MediaPipe's options, and the errors for missing files and unsupported parts of its API."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from lookonce.errors import LookonceError, UsageError


class MissingFileError(LookonceError, FileNotFoundError, RuntimeError):
    """A file does not exist. MediaPipe raised `RuntimeError` until 0.10.21, and raises `FileNotFoundError` since."""


def validate_fraction(name: str, value: Any) -> float:
    """Return the option `name` as a float, or raise `UsageError` unless it is between 0 and 1."""
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise UsageError(f"{name} must be a number from 0 to 1, got {value!r}.")
    return float(value)


def validate_positive_int(name: str, value: Any) -> int:
    """Return the option `name` as an int, or raise `UsageError` unless it is an integer of at least 1."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise UsageError(f"{name} must be a positive integer, got {value!r}.")
    return int(value)


def validate_index(name: str, value: Any, choice_count: int) -> int:
    """Return the option `name` as an int, or raise `UsageError` unless it is in `range(choice_count)`."""
    if value not in range(choice_count):
        raise UsageError(f"{name} must be an integer from 0 to {choice_count - 1}, got {value!r}.")
    return int(value)


def validate_bool(name: str, value: Any) -> bool:
    """Return the option `name` as a bool, or raise `UsageError`. Older tutorials pass a confidence in its position."""
    if value not in (True, False, None):
        raise UsageError(f"{name} must be True or False, got {value!r}. Pass the options by keyword.")
    return bool(value)


def make_missing_attribute_error(module_name: str, name: str, alternatives: Mapping[str, str]) -> AttributeError:
    """Return the error for a module's `__getattr__`.

    Args:
        module_name: The `__name__` of the module.
        name: The requested attribute.
        alternatives: What to use instead of each unsupported part of MediaPipe, by the prefix of its names.
    """
    for prefix, alternative in alternatives.items():
        if name.startswith(prefix):
            return AttributeError(f"lookonce.mediapipe has no {name}. Use {alternative}.")
    return AttributeError(f"module {module_name!r} has no attribute {name!r}")
