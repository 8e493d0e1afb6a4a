"""The state that all routes share."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

import anyio
from fastapi import Depends
from starlette.requests import HTTPConnection

from lookonce.server.model_pool import ModelPool
from lookonce.system.concurrency import get_worker_count

_MIN_WORKER_COUNT = 2


class ServerState:
    """The dataset, the models and the worker threads of one server.

    Attributes:
        data_path: The dataset to annotate and train on, or None.
        models: The models that requests may name.
        exit_stack: Closed when the server stops.
    """

    def __init__(self, data_path: Path | None = None) -> None:
        self.data_path = data_path
        self.models = ModelPool()
        self.exit_stack = AsyncExitStack()
        self._worker_limiter = anyio.CapacityLimiter(max(_MIN_WORKER_COUNT, get_worker_count()))

    async def run_in_worker[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Call `function` in a worker thread. Few calls run concurrently, which bounds memory use."""
        return await anyio.to_thread.run_sync(
            function, *arguments, abandon_on_cancel=True, limiter=self._worker_limiter
        )


async def _get_server_state(connection: HTTPConnection) -> ServerState:
    # Dependencies are coroutines because FastAPI would call a plain function in a thread.
    return connection.app.state.server


ServerStateDependency = Annotated[ServerState, Depends(_get_server_state)]
