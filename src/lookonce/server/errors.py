"""The server's exception type, and the text of an error as clients receive it."""

from typing import Any

from starlette.exceptions import HTTPException

from lookonce.errors import LookonceError

#: Values from a request are truncated to this many characters when an error message quotes them.
MAX_QUOTED_LENGTH = 100


class HttpError(LookonceError, HTTPException):
    """An error with its own HTTP status code.

    It is an `HTTPException` because FastAPI turns any other error from reading a request body into a 400.

    Args:
        status_code: The status code of the response.
        message: The `error` key of the response.
        **extra_fields: Further keys of the response.
    """

    def __init__(self, status_code: int, message: str, **extra_fields: Any) -> None:
        HTTPException.__init__(self, status_code, message)
        self.extra_fields = extra_fields

    def __str__(self) -> str:
        return self.detail


def format_message(message: object) -> str:
    """Return `str(message)` with surrogates escaped. A file name may contain bytes that JSON cannot encode."""
    return str(message).encode(errors="backslashreplace").decode()


def quote_value(value: object) -> str:
    """Return the `repr` of a value from a request, truncated for use in an error message."""
    text = repr(value)
    if len(text) > MAX_QUOTED_LENGTH:
        return f"{text[:MAX_QUOTED_LENGTH]}..."
    return text
