"""The protocol of one WebSocket. One task receives while another runs the model, so frames never queue."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from lookonce.errors import LookonceError, SourceError, UsageError
from lookonce.io.jsonl import encode_result_line
from lookonce.models.model import Model
from lookonce.server.errors import format_message, quote_value
from lookonce.server.options import RawOptions, apply_options, merge_options
from lookonce.server.request_body import parse_json_object
from lookonce.server.responses import encode_json
from lookonce.server.stages import check_stages_support, compute_stages
from lookonce.server.state import ServerState
from lookonce.server.streaming.frame_sources import ClientFrameSource, FrameSource, UploadFrameSource
from lookonce.structures.limits import MAX_TIMESTAMP

#: Bytes are sent as a binary message, and anything else as text.
type OutgoingMessage = str | bytes | dict[str, Any]

#: Message keys that request work: predict the next frame, predict the current frame again, and export results.
_COMMANDS = ("next", "again", "save")
_EXPORT_SUFFIXES = (".jsonl", ".csv", ".json", ".txt", ".jpg", ".png", ".mp4")
_MAX_TEXT_LENGTH = 100_000
_DOWNLOAD_CHUNK_BYTES = 2**20


class StreamSession:
    """Serves one accepted WebSocket.

    Args:
        websocket: The connection.
        state: The server's models and worker threads.
        source: The frames to process.
        video_export_lock: Held while a video is exported, which uses every core.
    """

    # Both are set once `_model_loaded` is: the model with its default options, and with the current ones.
    _base_model: Model
    _model: Model

    def __init__(
        self, websocket: WebSocket, state: ServerState, source: FrameSource, video_export_lock: asyncio.Lock
    ) -> None:
        self._websocket = websocket
        self._state = state
        self._source = source
        self._video_export_lock = video_export_lock
        self._raw_options: RawOptions = {}
        self._include_stages = False
        self._next_frame_time: float | None = None
        # Each command with its argument. One that is repeated before it starts runs once.
        self._pending_commands: dict[str, Any] = {}
        self._model_loaded = asyncio.Event()
        self._message_received = asyncio.Event()
        self._is_connected = True

    async def run(self, model_name: str, raw_options: RawOptions) -> None:
        """Serve until the client disconnects. A running command finishes first, so nothing is closed while in use.

        Raises:
            LookonceError: If the model cannot be loaded, or `raw_options` are invalid.
        """
        # Receiving starts before the model loads. During a download, an unread frame would block the client's pings.
        receiver = asyncio.create_task(self._receive_messages())
        try:
            self._base_model = await self._state.models.load_model(model_name)
            await self._configure_model(raw_options, include_stages=False)
            self._model_loaded.set()
            await self._process_commands()
            await receiver
        finally:
            receiver.cancel()

    async def _configure_model(self, raw_options: RawOptions, *, include_stages: bool) -> None:
        """Apply new settings. If they are invalid, the previous ones stay."""
        model = await apply_options(self._base_model, raw_options, self._state.models)
        if include_stages:
            check_stages_support(model)
        self._model = model
        self._raw_options = raw_options
        self._include_stages = include_stages

    async def _receive_messages(self) -> None:
        try:
            while (message := await self._websocket.receive())["type"] == "websocket.receive":
                try:
                    if message.get("text") is None:
                        self._handle_frame(message.get("bytes") or b"")
                    else:
                        await self._handle_text(message["text"])
                except LookonceError as error:
                    await self._send({"error": format_message(error)})
                self._message_received.set()
        finally:
            self._is_connected = False
            self._message_received.set()

    def _handle_frame(self, content: bytes) -> None:
        if not isinstance(self._source, ClientFrameSource):
            raise UsageError("This stream plays an upload, so it does not accept frames.")
        self._source.push_frame(content, self._next_frame_time)
        self._next_frame_time = None
        self._pending_commands["next"] = True

    async def _handle_text(self, text: str) -> None:
        """Apply a JSON object of commands, `time`, `stages` and inference options. An invalid one has no effect."""
        if len(text) > _MAX_TEXT_LENGTH:
            raise UsageError(
                f"A text message must be a JSON object of at most {_MAX_TEXT_LENGTH:,} characters, got {len(text):,}. "
                "Send frames as binary messages."
            )
        message = parse_json_object(text)
        commands = _pop_commands(message)
        next_frame_time = _validate_time(message.pop("time", self._next_frame_time))
        include_stages = _validate_stages(message.pop("stages", self._include_stages))
        if message or include_stages != self._include_stages:
            await self._model_loaded.wait()
            await self._configure_model(merge_options(self._raw_options, message), include_stages=include_stages)
        self._next_frame_time = next_frame_time
        self._pending_commands |= commands

    async def _process_commands(self) -> None:
        while self._is_connected:
            if not self._pending_commands:
                self._message_received.clear()
                await self._message_received.wait()
                continue
            command = next(iter(self._pending_commands))
            argument = self._pending_commands.pop(command)
            try:
                await self._run_command(command, argument)
            except (LookonceError, OSError) as error:
                reply: dict[str, Any] = {"error": format_message(error)}
                if command == "next" and isinstance(self._source, ClientFrameSource):
                    reply["frame"] = self._source.frame_index
                await self._send(reply)

    async def _run_command(self, command: str, argument: Any) -> None:
        if command == "save":
            await self._export_results(argument)
            return
        if command == "next" and isinstance(self._source, UploadFrameSource):
            # The preview is sent first, so that the page can show the image while a slow model runs.
            preview = await self._state.run_in_worker(self._source.read_next_preview)
            if preview is None:
                await self._send({"end": True})
                return
            await self._send(preview)
        if result_line := await self._state.run_in_worker(self._predict_frame, command):
            await self._send(result_line)

    def _predict_frame(self, command: str) -> str | None:
        """Return the reply to `next` or `again`, or None if the client's newest frame already has one.

        The frame and the options are read only now, when a worker is free, so that they are the newest.
        """
        start_time = perf_counter()
        source = self._source
        model = self._model
        include_stages = self._include_stages
        takes_client_frame = command == "next" and isinstance(source, ClientFrameSource)
        if takes_client_frame and not source.read_next_frame():
            return None
        frame = source.current_frame
        if frame is None:
            raise UsageError("again requires a previous frame, and there is none yet.")
        result_line = encode_result_line(replace(frame, path=None), source.predict_frame(model, frame))

        extra_fields: dict[str, Any] = {}
        if include_stages:
            extra_fields["stages"] = compute_stages(model, frame)
        if isinstance(source, ClientFrameSource):
            if takes_client_frame:
                source.record_line(result_line)
            if source.recorded_count:
                extra_fields["recorded"] = source.recorded_count
        if frame.duration:
            extra_fields["duration"] = frame.duration
        extra_fields["ms"] = round((perf_counter() - start_time) * 1000, 1)
        return _append_json_fields(result_line, extra_fields)

    async def _export_results(self, suffix: str) -> None:
        """Send `progress` messages, then the file in binary chunks, then `saved`."""
        async with AsyncExitStack() as stack:
            if isinstance(self._source, UploadFrameSource) and self._source.upload.is_video:
                await stack.enter_async_context(self._video_export_lock)
            directory = stack.enter_context(TemporaryDirectory(prefix="lookonce-", ignore_cleanup_errors=True))
            output_path = Path(directory, f"results{suffix}")
            frame_count, warning = await self._write_export_file(output_path)
            if not self._is_connected:
                return
            if not frame_count:
                raise UsageError("There are no results to save yet.")
            with output_path.open("rb") as file:
                while self._is_connected and (chunk := file.read(_DOWNLOAD_CHUNK_BYTES)):
                    await self._send(chunk)
        await self._send({"saved": frame_count, "warning": warning})

    async def _write_export_file(self, output_path: Path) -> tuple[int, str | None]:
        """Return the number of frames written, and a warning if the video is truncated."""
        frame_count = 0
        warning = None
        progress = self._source.export_results(self._model, output_path)
        try:
            while self._is_connected and (count := await self._state.run_in_worker(next, progress, None)):
                frame_count = count
                await self._send({"progress": frame_count})
        except SourceError as error:
            if not frame_count:
                raise
            warning = format_message(error)
        await self._state.run_in_worker(progress.close)
        return frame_count, warning

    async def _send(self, message: OutgoingMessage) -> None:
        if self._is_connected and not await send_message(self._websocket, message):
            self._is_connected = False


async def send_message(websocket: WebSocket, message: OutgoingMessage) -> bool:
    """Send `message`, and return False if the client has disconnected."""
    try:
        if isinstance(message, bytes):
            await websocket.send_bytes(message)
        else:
            await websocket.send_text(message if isinstance(message, str) else encode_json(message).decode())
    except WebSocketDisconnect, RuntimeError:  # The type depends on which side began to close.
        return False
    return True


def _pop_commands(message: dict[str, Any]) -> dict[str, Any]:
    """Remove the command keys from `message`, and return those that are set."""
    commands = {}
    for command in _COMMANDS:
        if argument := message.pop(command, None):
            commands[command] = argument
    if "save" in commands and commands["save"] not in _EXPORT_SUFFIXES:
        raise UsageError(f"save must be one of {', '.join(_EXPORT_SUFFIXES)}, got {quote_value(commands['save'])}.")
    return commands


def _validate_time(time: Any) -> float | None:
    if time is not None and (type(time) not in (int, float) or abs(time) > MAX_TIMESTAMP):
        raise UsageError(f"time must be a number of seconds up to {MAX_TIMESTAMP:,}, got {quote_value(time)}.")
    return time


def _validate_stages(include_stages: Any) -> bool:
    if not isinstance(include_stages, bool | None):
        raise UsageError(f"stages must be true or false, got {quote_value(include_stages)}.")
    return bool(include_stages)


def _append_json_fields(json_object: str, fields: dict[str, Any]) -> str:
    """Add `fields` to a serialized JSON object without parsing it. Neither may be empty."""
    serialized_fields = encode_json(fields).decode().removeprefix("{")
    return f"{json_object.removesuffix('}')},{serialized_fields}"
