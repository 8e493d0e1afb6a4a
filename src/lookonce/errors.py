"""The exceptions that lookonce raises for conditions that the user can correct."""

from collections.abc import Iterable, Sequence

#: The maximum number of valid names that an error message lists.
_MAX_LISTED_NAMES = 80
#: A name that is at least this similar is suggested in preference to one that contains the requested name.
_CLOSE_MATCH_CUTOFF = 0.7


class LookonceError(Exception):
    """The base class of lookonce's errors. The message says how to correct the problem."""


class UsageError(LookonceError, ValueError):
    """An argument is invalid. The command exits with status 2."""


class SourceError(LookonceError, OSError):
    """An image, video, stream or results file could not be read, or ended early."""


class SourcesFailedError(SourceError):
    """One or more sources failed. `watch` raises it after the last result of the readable sources."""


class ModelError(LookonceError, OSError):
    """A model's files could not be downloaded, read or verified.

    Attributes:
        reason: The cause alone, without the advice that the message gives.
    """

    def __init__(self, message: str, reason: str | None = None) -> None:
        super().__init__(message)
        self.reason = reason or message


class UnknownNameError(UsageError, KeyError):
    """A model, class, point or column does not exist. The message suggests the closest name."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


def make_unknown_name_error(category: str, name: object, known_names: Iterable[str]) -> UnknownNameError:
    """Make the error for an unknown name.

    Args:
        category: What the name refers to, such as "model" or "class".
        name: The requested name.
        known_names: The valid names.

    Returns:
        An error that suggests the closest valid name, or lists the valid names if none is close.
    """
    names = list(known_names)
    message = f"There is no {category} {name!r}."
    if (suggestion := _find_closest_name(str(name), names)) is not None:
        message += f" Did you mean {suggestion!r}?"
    elif names:
        message += f" Choose from: {', '.join(names[:_MAX_LISTED_NAMES])}"
        if len(names) > _MAX_LISTED_NAMES:
            message += ", ..."
    return UnknownNameError(message)


def _find_closest_name(name: str, known_names: Sequence[str]) -> str | None:
    from difflib import get_close_matches

    query = name.lower()
    names_by_key = {known_name.lower(): known_name for known_name in known_names}
    matches = get_close_matches(query, names_by_key, n=1, cutoff=_CLOSE_MATCH_CUTOFF)
    if not matches and query:
        matches = [key for key in names_by_key if query in key]
    if not matches:
        matches = get_close_matches(query, names_by_key, n=1)
    return names_by_key[matches[0]] if matches else None
