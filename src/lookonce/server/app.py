"""Builds the FastAPI application."""

import mimetypes
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.telemetry import TelemetryConfig
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from lookonce import __version__
from lookonce.errors import LookonceError
from lookonce.server.responses import convert_error_to_response
from lookonce.server.routes import inference, models, pages, streams
from lookonce.server.schemas.common import ErrorBody
from lookonce.server.security import AccessPolicy, SecurityMiddleware
from lookonce.server.state import ServerState
from lookonce.server.streaming.service import StreamService

_API_DESCRIPTION = (
    "`/stream/{model}` is a WebSocket, which OpenAPI cannot describe. It takes the query of `/find/{model}`. "
    "Send each frame as a binary message that contains an image file, and receive a Result with track ids as text. "
    "Unless the server listens on a loopback address, every request needs the token that `lookonce serve` printed. "
    "Routes with the tag `internal` are for the app's own page, and may change."
)
#: By default FastAPI reports requests to any OpenTelemetry provider in the process, and an environment variable makes
#: it export them. Its reports include URLs and error messages.
_TELEMETRY_DISABLED: TelemetryConfig = {
    "tracing": False,
    "metrics": False,
    "logs": False,
    "operation_spans": False,
    "auto_configure": False,
}
_HANDLED_ERRORS = (LookonceError, HTTPException, RequestValidationError, OSError)

# Windows reads these types from its registry, where they are often wrong, and a browser then refuses to run modules.
mimetypes.add_type("text/javascript", ".js")
mimetypes.add_type("text/css", ".css")


class _TokenAuthenticatedApp(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add the optional bearer token, which FastAPI cannot derive because `SecurityMiddleware` checks it."""
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{}, {"token": []}]
        return schema


def create_app(state: ServerState, policy: AccessPolicy | None = None) -> ASGIApp:
    """Create the ASGI application.

    Args:
        state: The dataset and models to serve. The annotation and training routes exist only with a dataset.
        policy: Which requests to accept. By default, same-origin requests to a loopback host.
    """

    @asynccontextmanager
    async def manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with state.exit_stack:
            yield

    app = _TokenAuthenticatedApp(
        title="lookonce",
        version=__version__,
        description=_API_DESCRIPTION,
        # Swagger UI and ReDoc load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        telemetry=_TELEMETRY_DISABLED,
        # `SecurityMiddleware` rejects cross-site requests, so a JSON body needs no Content-Type.
        strict_content_type=False,
        responses={"4XX": {"model": ErrorBody, "description": "The request failed"}},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(_HANDLED_ERRORS, _handle_error),
        lifespan=manage_lifespan,
    )
    app.state.server = state
    app.state.streams = StreamService(state)
    for router in (inference.router, streams.router, models.router, pages.router):
        app.include_router(router)
    if state.data_path is not None:
        _add_dataset_routes(app, state, state.data_path)
    app.mount("/static", StaticFiles(directory=pages.STATIC_DIRECTORY))
    # Unlike `add_middleware`, wrapping also covers the responses to unhandled exceptions.
    return SecurityMiddleware(app, policy or AccessPolicy())


def _add_dataset_routes(app: FastAPI, state: ServerState, data_path: Path) -> None:
    """Add the annotation and training routes. A server without a dataset starts faster without their imports."""
    from lookonce.server.annotation.service import AnnotationService
    from lookonce.server.routes import annotation, training
    from lookonce.server.training.service import TrainingService

    app.state.annotation = AnnotationService(state, data_path)
    app.state.training = TrainingService(state, data_path)
    for router in (annotation.router, annotation.large_body_router, training.router):
        app.include_router(router)


async def _handle_error(request: Request, error: Exception) -> Response:
    return convert_error_to_response(error)
