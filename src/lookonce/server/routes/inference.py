"""`POST /find/MODEL`: runs a model on one image."""

from http import HTTPStatus
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated

from fastapi import APIRouter, Query, Request, Response

from lookonce.io.jsonl import encode_result_line
from lookonce.models.model import Model
from lookonce.server.errors import HttpError
from lookonce.server.images import MAX_IMAGE_BYTES, decode_uploaded_image
from lookonce.server.options import apply_options, describe_option_parameters, read_query_options
from lookonce.server.request_body import describe_binary_body, iterate_body_chunks
from lookonce.server.schemas.common import ModelNameParameter
from lookonce.server.schemas.results import Result
from lookonce.server.state import ServerStateDependency
from lookonce.structures.frame import Frame

#: A larger upload is spooled to disk while it waits for a worker.
_MAX_IN_MEMORY_BYTES = 2_000_000

router = APIRouter(tags=["inference"])


@router.post(
    "/find/{model}",
    response_model=Result,
    response_description="One result line",
    openapi_extra=describe_option_parameters() | describe_binary_body("The bytes of an image file"),
)
async def predict_image(
    request: Request,
    state: ServerStateDependency,
    model: ModelNameParameter,
    name: Annotated[str, Query(description="The `source` of the result")] = "upload",
) -> Response:
    """Run a model on one image."""
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        message = "Multipart forms are not supported. Send the image as the body: curl --data-binary @photo.jpg"
        raise HttpError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
    model_name = state.models.resolve_name(model)
    raw_options = read_query_options(request.query_params, exclude=("name", "token"))
    with SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES) as file:
        async for chunk in iterate_body_chunks(request, MAX_IMAGE_BYTES):
            file.write(chunk)
        # The model is loaded last, so that the rejection of an oversized upload does not wait for a download.
        base_model = await state.models.load_model(model_name)
        configured_model = await apply_options(base_model, raw_options, state.models)
        result_line = await state.run_in_worker(_predict_file, configured_model, file, name)
    return Response(result_line + "\n", media_type="application/json")


def _predict_file(model: Model, file: IO[bytes], name: str) -> str:
    frame = Frame(name, image=decode_uploaded_image(file, name))
    return encode_result_line(frame, model(frame))
