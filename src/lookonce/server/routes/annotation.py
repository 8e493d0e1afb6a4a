"""The routes of the Label page. A request names an image by its key in the overview, which is never used as a path."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from lookonce.datasets.edit_store import LabelLayer
from lookonce.server.annotation.images import encode_for_browser
from lookonce.server.annotation.service import AnnotationService
from lookonce.server.request_body import JsonRoute, LargeJsonRoute
from lookonce.server.responses import OrjsonResponse
from lookonce.server.schemas.annotation import (
    BatchJobRequest,
    BatchJobResponse,
    ClassUpdateRequest,
    ClassUpdateResponse,
    DatasetChanges,
    DatasetOverview,
    ImageLabels,
    OutlineRequest,
    OutlineResponse,
    PolygonRequest,
    PolygonResponse,
    ProposalRequest,
    ProposalResponse,
    SaveLabelsRequest,
)
from lookonce.server.schemas.common import INTERNAL_TAG, ErrorBody
from lookonce.server.state import ServerStateDependency

#: Revisions are SQLite integers and JavaScript numbers.
_MAX_REVISION = 10**15

router = APIRouter(prefix="/label", tags=[INTERNAL_TAG], route_class=JsonRoute)
large_body_router = APIRouter(prefix="/label", tags=[INTERNAL_TAG], route_class=LargeJsonRoute)


async def _get_service(request: Request) -> AnnotationService:
    return request.app.state.annotation


_Service = Annotated[AnnotationService, Depends(_get_service)]
_Layer = Annotated[LabelLayer, Query(description="`shapes` for objects, `class` for the class of the whole image")]
_ImageKey = Annotated[str, Query(alias="name", description="One of the overview's `names`")]


@router.get("/overview", response_model=DatasetOverview)
def get_overview(service: _Service, layer: LabelLayer | None = None) -> Response:
    """Get the key and state of every image, and the classes. By default, for the layer that has labels."""
    return OrjsonResponse(service.get_overview(layer))


@router.get("/changes", response_model=DatasetChanges)
def get_changes(
    service: _Service, layer: _Layer = "shapes", since: Annotated[int, Query(ge=0, lt=_MAX_REVISION)] = 0
) -> Response:
    """Get the images whose labels changed after the revision `since`, the classes, and the batch job's progress."""
    return OrjsonResponse(service.get_changes(layer, since))


@router.post("/reread", status_code=HTTPStatus.NO_CONTENT)
def reload_dataset(service: _Service) -> Response:
    """Read the dataset's images and original labels again."""
    service.reload_dataset()
    return Response(status_code=HTTPStatus.NO_CONTENT)


@router.get("/picture", response_class=Response, responses={200: {"content": {"image/jpeg": {}, "image/png": {}}}})
async def get_image(
    state: ServerStateDependency, service: _Service, key: _ImageKey, layer: _Layer = "shapes"
) -> Response:
    """Get an image, upright. A very large one is downscaled, and the header Picture-Size has its original size."""
    sample = await run_in_threadpool(service.get_sample, layer, key)
    image = await state.run_in_worker(encode_for_browser, sample)
    headers = {"picture-size": f"{image.original_width}x{image.original_height}"}
    return Response(image.content, headers=headers, media_type=image.media_type)


@router.get("/sheet", response_model=ImageLabels)
def get_labels(service: _Service, key: _ImageKey, layer: _Layer = "shapes") -> Response:
    """Get the labels of an image, with their revision."""
    return OrjsonResponse(service.get_labels(layer, key))


@large_body_router.put(
    "/sheet",
    response_model=ImageLabels,
    responses={409: {"model": ErrorBody, "description": "`revision` is stale, and `sheet` has the current labels"}},
)
def save_labels(service: _Service, body: SaveLabelsRequest, key: _ImageKey, layer: _Layer = "shapes") -> Response:
    """Replace the labels of an image. They are on disk before the response is sent."""
    return OrjsonResponse(service.save_labels(layer, key, body))


@router.post("/classes", response_model=ClassUpdateResponse)
def update_class(service: _Service, body: ClassUpdateRequest, layer: _Layer = "shapes") -> Response:
    """Add, rename or remove a class, or set its skeleton."""
    return OrjsonResponse(service.update_class(layer, body))


@router.post("/proposals", response_model=ProposalResponse)
async def propose_labels(
    service: _Service, body: ProposalRequest, key: _ImageKey, layer: _Layer = "shapes"
) -> Response:
    """Get the labels that a model proposes for an image. They are not saved."""
    return OrjsonResponse(await service.propose_labels(layer, key, body))


@router.post("/outline", response_model=OutlineResponse)
async def propose_outline(
    service: _Service, body: OutlineRequest, key: _ImageKey, layer: _Layer = "shapes"
) -> Response:
    """Segment the object that the prompts indicate, and get it as a proposed label."""
    return OrjsonResponse(OutlineResponse(rows=await service.propose_outline(layer, key, body)))


@large_body_router.post("/polygons", response_model=PolygonResponse)
async def convert_mask(service: _Service, body: PolygonRequest, key: _ImageKey, layer: _Layer = "shapes") -> Response:
    """Convert a run-length encoded mask of an image to polygons."""
    return OrjsonResponse(PolygonResponse(polygons=await service.convert_mask(layer, key, body.mask.counts)))


@router.post("/batch", response_model=BatchJobResponse)
async def start_batch_job(service: _Service, body: BatchJobRequest, layer: _Layer = "shapes") -> Response:
    """Start a background job on every image that nobody has begun to label."""
    await service.start_batch_job(layer, body)
    return OrjsonResponse(BatchJobResponse(batch=service.get_batch_progress()))


@router.delete("/batch", response_model=BatchJobResponse)
async def stop_batch_job(service: _Service) -> Response:
    """Stop the background job. The images that it has processed keep their changes."""
    service.stop_batch_job()
    return OrjsonResponse(BatchJobResponse(batch=service.get_batch_progress()))
