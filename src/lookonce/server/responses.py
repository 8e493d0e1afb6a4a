"""JSON responses, and the mapping from exceptions to status codes."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import orjson
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from lookonce.errors import LookonceError, ModelError
from lookonce.server.errors import HttpError, format_message, quote_value


def encode_json(value: Any) -> bytes:
    """Serialize `value`. Arrays become lists, and NaN becomes null."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


class OrjsonResponse(JSONResponse):
    """A response serialized by orjson. A route that returns one bypasses FastAPI's validation and encoding."""

    def render(self, content: Any) -> bytes:
        return encode_json(content)


def make_error_response(status_code: int, message: str, headers: Mapping[str, str] | None = None) -> OrjsonResponse:
    """Return `{"error": message}`, the body of every failed request."""
    return OrjsonResponse({"error": format_message(message)}, status_code, headers)


def convert_error_to_response(error: Exception) -> OrjsonResponse:
    """Return the response for an exception that a route raised."""
    match error:
        case HttpError():
            return OrjsonResponse({"error": format_message(error), **error.extra_fields}, error.status_code)
        case HTTPException():
            return make_error_response(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            return make_error_response(HTTPStatus.BAD_REQUEST, describe_validation_issue(error.errors()[0]))
        case ModelError():
            return make_error_response(HTTPStatus.FAILED_DEPENDENCY, str(error))
        case LookonceError():
            return make_error_response(HTTPStatus.BAD_REQUEST, str(error))
        case _:  # For example, a full disk.
            return make_error_response(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))


def describe_validation_issue(issue: Mapping[str, Any]) -> str:
    """Return one sentence that names the parameter and the value of a pydantic error."""
    # The location is "query", "path" or "body", followed by the path of the field.
    source, *field_path = issue["loc"]
    parameter = ".".join(map(str, field_path)) or source
    if issue["type"] == "missing":
        return f"{parameter} is required."
    if issue["type"] == "extra_forbidden":
        return f"Unknown parameter {quote_value(parameter)}."
    return f"Invalid {parameter}: {issue['msg']}, got {quote_value(issue['input'])}."
