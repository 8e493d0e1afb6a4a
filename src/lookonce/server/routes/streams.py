"""The WebSocket `/stream/MODEL`, and the uploads that it can play."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response, WebSocket, WebSocketDisconnect, status
from starlette.requests import HTTPConnection

from lookonce.errors import LookonceError
from lookonce.server.errors import format_message
from lookonce.server.options import read_query_options
from lookonce.server.request_body import describe_binary_body, iterate_body_chunks
from lookonce.server.responses import OrjsonResponse
from lookonce.server.schemas.common import INTERNAL_TAG
from lookonce.server.schemas.uploads import UploadInfo
from lookonce.server.streaming.frame_sources import ClientFrameSource, FrameSource, UploadFrameSource
from lookonce.server.streaming.service import StreamService
from lookonce.server.streaming.session import send_message
from lookonce.server.streaming.uploads import MAX_VIDEO_BYTES

router = APIRouter(tags=[INTERNAL_TAG])


async def _get_service(connection: HTTPConnection) -> StreamService:
    return connection.app.state.streams


_Service = Annotated[StreamService, Depends(_get_service)]


@router.websocket("/stream/{model}")
async def stream_frames(websocket: WebSocket, service: _Service, model: str) -> None:
    """Run a model on the frames that the client sends, or on those of the query's `upload`."""
    # A browser cannot read why a handshake was rejected, so errors are sent as messages.
    await websocket.accept()
    query = websocket.query_params
    raw_options = read_query_options(query, exclude=("name", "token", "upload", "record"))
    try:
        source: FrameSource
        if "upload" in query:
            source = UploadFrameSource(service.uploads.get_upload(query["upload"]))
        else:
            source = ClientFrameSource(query.get("name", "stream"), record="record" in query)
        await service.run_session(websocket, source, model, raw_options)
    except LookonceError as error:
        await send_message(websocket, {"error": format_message(error)})
        with suppress(WebSocketDisconnect, RuntimeError):
            await websocket.close(status.WS_1008_POLICY_VIOLATION)


@router.post(
    "/uploads", response_model=UploadInfo, openapi_extra=describe_binary_body("The bytes of an image or video file")
)
async def create_upload(
    request: Request, service: _Service, name: Annotated[str, Query(description="The file name")] = "upload"
) -> Response:
    """Store an image or a video for a stream to play."""
    upload = await service.uploads.add_upload(name, iterate_body_chunks(request, MAX_VIDEO_BYTES))
    info = UploadInfo(upload=upload.key, video=upload.is_video, frames=upload.frame_count, size=upload.frame_size)
    return OrjsonResponse(info)


@router.delete("/uploads/{upload}")
async def delete_upload(service: _Service, upload: Annotated[str, Path(description="The upload's key")]) -> Response:
    """Delete an upload."""
    service.uploads.remove_upload(upload)
    return OrjsonResponse({})
