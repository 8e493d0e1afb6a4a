"""The routes of the Train page."""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import FileResponse, HTMLResponse

from lookonce.models.model_files import MODEL_FILENAME
from lookonce.models.trained.metadata import REPORT_FILENAME
from lookonce.server.request_body import JsonRoute
from lookonce.server.responses import OrjsonResponse
from lookonce.server.schemas.common import INTERNAL_TAG, ErrorBody, ModelNameParameter
from lookonce.server.schemas.training import TrainingDataSummary, TrainingRequest, TrainingStatus
from lookonce.server.training.dataset_summary import summarize_dataset
from lookonce.server.training.service import TrainingService

#: A report embeds its styles and images. One that came with a downloaded dataset may do no more than that.
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'; sandbox"

router = APIRouter(prefix="/train", tags=[INTERNAL_TAG], route_class=JsonRoute)


async def _get_service(request: Request) -> TrainingService:
    return request.app.state.training


_Service = Annotated[TrainingService, Depends(_get_service)]


@router.get("/material", response_model=TrainingDataSummary)
def get_dataset_summary(service: _Service) -> Response:
    """Get the label counts of the dataset, and the tasks that it supports."""
    return OrjsonResponse(summarize_dataset(service.data_path))


@router.get("/run", response_model=TrainingStatus)
async def get_training_status(service: _Service) -> Response:
    """Get the latest run with its curves, and the models that were trained on this dataset."""
    return OrjsonResponse(service.get_status())


@router.post(
    "/run",
    status_code=HTTPStatus.ACCEPTED,
    response_model=TrainingStatus,
    responses={409: {"model": ErrorBody, "description": "Another run is in progress"}},
)
async def start_training(service: _Service, body: TrainingRequest) -> Response:
    """Start training on the dataset."""
    service.start_training(body.task, body.minutes)
    return OrjsonResponse(service.get_status(), HTTPStatus.ACCEPTED)


@router.delete("/run", response_model=TrainingStatus)
async def stop_training(service: _Service) -> Response:
    """Stop training, and keep the best model so far."""
    service.stop_training()
    return OrjsonResponse(service.get_status())


@router.get("/models/{model}/report", response_class=HTMLResponse)
async def get_training_report(service: _Service, model: ModelNameParameter) -> Response:
    """Get the report of a trained model."""
    path = service.model_store.get_file_path(model, REPORT_FILENAME)
    return FileResponse(path, headers={"content-security-policy": _REPORT_POLICY})


@router.get("/models/{model}/onnx", response_class=FileResponse)
async def download_trained_model(service: _Service, model: ModelNameParameter) -> Response:
    """Download a trained model as one ONNX file."""
    path = service.model_store.get_file_path(model, MODEL_FILENAME)
    return FileResponse(path, media_type="application/octet-stream", filename=f"{model}.onnx")
