"""Routes that describe the server and its models."""

from typing import Any

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool

from lookonce import __version__
from lookonce.errors import UsageError
from lookonce.models.model import Model
from lookonce.registry.cache import compute_download_bytes
from lookonce.registry.pretrained import MODEL_ALIASES, MODEL_SPECS
from lookonce.registry.resolution import get_expected_spec
from lookonce.server.responses import OrjsonResponse
from lookonce.server.schemas.common import ModelNameParameter
from lookonce.server.schemas.models import ModelDetails, ModelList, ModelListEntry, ServerInfo, SizeRange
from lookonce.server.state import ServerStateDependency
from lookonce.system.filesystem import format_path

router = APIRouter(tags=["models"])


@router.get("/about", response_model=ServerInfo)
async def get_server_info(state: ServerStateDependency) -> Response:
    """Get the version of lookonce, and the name of the dataset."""
    dataset_name = format_path(state.data_path.name) if state.data_path else None
    return OrjsonResponse(ServerInfo(version=__version__, data=dataset_name))


@router.get("/models", response_model=ModelList)
async def list_models(state: ServerStateDependency) -> Response:
    """List the models that requests may name."""
    entries = [ModelListEntry(name=name, group="own", task=None, megabytes=0) for name in state.models.custom_models]
    entries += await run_in_threadpool(_list_pretrained_models)
    return OrjsonResponse(ModelList(models=entries))


@router.get("/models/{model}", response_model=ModelDetails)
async def get_model_details(state: ServerStateDependency, model: ModelNameParameter) -> Response:
    """Load a model, downloading it if necessary, and get its classes and options."""
    return OrjsonResponse(_describe_model(await state.models.load_model(model)))


def _list_pretrained_models() -> list[ModelListEntry]:
    entries = []
    for name in (*MODEL_ALIASES, *MODEL_SPECS):
        spec = get_expected_spec(name)
        entry = ModelListEntry(
            name=name,
            group="short" if name in MODEL_ALIASES else "versioned",
            task=spec.task,
            megabytes=compute_download_bytes(spec, missing_only=True) / 1e6,
        )
        entries.append(entry)
    return entries


def _describe_model(model: Model) -> ModelDetails:
    sizes = model.spec.supported_sizes
    return ModelDetails(
        model=model.name,
        task=model.spec.task,
        classes=model.classes,
        threshold=model.options.threshold,
        iou=model.options.iou,
        size=model.options.size,
        sizes=SizeRange(least=sizes[0], most=sizes[-1], step=sizes.step) if sizes else None,
        stages=model.capabilities.exposes_candidates,
        points=model.capabilities.requires_prompts,
        refused=_find_unsupported_options(model),
    )


def _find_unsupported_options(model: Model) -> dict[str, str]:
    """Return the error message for each option that has a control on the page and that `model` rejects."""
    spec = model.spec
    other_size = spec.supported_sizes[0] if spec.supported_sizes else spec.input_size + 32
    trial_values: dict[str, Any] = {"iou": 0.5, "size": other_size, "masks": True}
    messages = {}
    for name, value in trial_values.items():
        try:
            model.using(**{name: value})
        except UsageError as error:
            messages[name] = str(error)
    return messages
