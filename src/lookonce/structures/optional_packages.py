"""Imports the packages that conversions use but lookonce does not install."""

from importlib import import_module
from typing import Any

from lookonce.errors import LookonceError


class MissingPackageError(LookonceError, ImportError):
    """A conversion needs a package that is not installed."""


def import_optional_package(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise MissingPackageError(f"This needs {name} ({error}). Install it with: pip install {name}") from error
