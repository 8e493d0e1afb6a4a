"""Reads request bodies with a size limit and an idle timeout.

FastAPI's `max_body_size` is not used: it responds in plain text, and has no timeout.
"""

from collections.abc import AsyncIterator, Callable, Coroutine
from http import HTTPStatus
from typing import Any

import anyio
import orjson
from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from lookonce.server.errors import HttpError

#: An upload is rejected when the client sends nothing for this long.
IDLE_TIMEOUT_SECONDS = 20


def describe_binary_body(description: str) -> dict[str, Any]:
    """Return the OpenAPI fields of a route that streams its body, which FastAPI cannot derive from a signature."""
    content = {"*/*": {"schema": {"type": "string", "format": "binary"}}}
    return {"requestBody": {"description": description, "required": True, "content": content}}


async def iterate_body_chunks(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    """Yield the body of `request` as it arrives.

    Raises:
        HttpError: 413 if the declared or the actual length exceeds `max_bytes`, 408 after `IDLE_TIMEOUT_SECONDS`
            without data, and 400 if the client disconnects.
    """
    _check_body_size(int(request.headers.get("content-length", 0)), max_bytes)
    chunks = request.stream()
    byte_count = 0
    try:
        while True:
            with anyio.fail_after(IDLE_TIMEOUT_SECONDS):
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            byte_count += len(chunk)
            _check_body_size(byte_count, max_bytes)
            yield chunk
    except TimeoutError:
        message = f"The upload timed out: no data arrived for {IDLE_TIMEOUT_SECONDS} s."
        raise HttpError(HTTPStatus.REQUEST_TIMEOUT, message) from None
    except ClientDisconnect:
        raise HttpError(HTTPStatus.BAD_REQUEST, "The client disconnected before the upload was complete.") from None


def _check_body_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise HttpError(HTTPStatus.CONTENT_TOO_LARGE, f"The upload exceeds the limit of {max_bytes / 1e6:,g} MB.")


def parse_json_object(text: str | bytes) -> dict[str, Any]:
    """Parse a JSON object. Unlike the standard library, orjson rejects NaN and lone surrogates.

    Raises:
        HttpError: 400 if `text` is not a JSON object.
    """
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise HttpError(HTTPStatus.BAD_REQUEST, f"Invalid JSON: {error}") from error
    if not isinstance(value, dict):
        raise HttpError(HTTPStatus.BAD_REQUEST, f"Expected a JSON object, got {type(value).__name__}.")
    return value


class _LimitedJsonRequest(Request):
    def __init__(self, request: Request, max_bytes: int) -> None:
        super().__init__(request.scope, request.receive)
        self._max_bytes = max_bytes
        self._content: bytes | None = None

    async def body(self) -> bytes:
        if self._content is None:
            self._content = b"".join([chunk async for chunk in iterate_body_chunks(self, self._max_bytes)])
        return self._content

    async def json(self) -> dict[str, Any]:
        return parse_json_object(await self.body())


class JsonRoute(APIRoute):
    """A route whose JSON body is read with the limits of `iterate_body_chunks`."""

    max_body_bytes = 1_000_000

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_request = super().get_route_handler()

        async def handle_limited_request(request: Request) -> Response:
            return await handle_request(_LimitedJsonRequest(request, self.max_body_bytes))

        return handle_limited_request


class LargeJsonRoute(JsonRoute):
    """A `JsonRoute` whose body may contain masks, or thousands of labels."""

    max_body_bytes = 32_000_000
