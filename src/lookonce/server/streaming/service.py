"""The state and limits that all streams share."""

import asyncio
from http import HTTPStatus

from starlette.websockets import WebSocket

from lookonce.server.errors import HttpError
from lookonce.server.options import RawOptions
from lookonce.server.state import ServerState
from lookonce.server.streaming.frame_sources import FrameSource
from lookonce.server.streaming.session import StreamSession
from lookonce.server.streaming.uploads import UploadStore

MAX_STREAMS = 64
MAX_FRAME_BYTES = 16_000_000


class StreamService:
    """Runs stream sessions, at most `MAX_STREAMS` at once.

    Attributes:
        uploads: The files that streams can play.
    """

    def __init__(self, state: ServerState) -> None:
        self.uploads = UploadStore(state)
        self._state = state
        self._session_slots = asyncio.Semaphore(MAX_STREAMS)
        self._video_export_lock = asyncio.Lock()

    async def run_session(
        self, websocket: WebSocket, source: FrameSource, model_name: str, raw_options: RawOptions
    ) -> None:
        """Serve an accepted WebSocket until the client disconnects.

        Raises:
            LookonceError: If there are too many streams, or the model or its options are invalid.
        """
        if self._session_slots.locked():
            raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, f"The limit of {MAX_STREAMS} concurrent streams is reached.")
        async with self._session_slots:
            session = StreamSession(websocket, self._state, source, self._video_export_lock)
            await session.run(model_name, raw_options)
