"""The models that requests may name, and a cache of the loaded ones."""

import re
from collections import OrderedDict, defaultdict
from http import HTTPStatus
from os import PathLike
from pathlib import Path
from weakref import WeakValueDictionary

import anyio

from lookonce.errors import make_unknown_name_error
from lookonce.models.factory import get_model
from lookonce.models.model import Model
from lookonce.registry.pretrained import MODEL_ALIASES, MODEL_SPECS
from lookonce.server.errors import MAX_QUOTED_LENGTH, HttpError
from lookonce.system.filesystem import expand_user_path

#: This many of the most recently used models stay loaded while no request uses them.
MAX_CACHED_MODELS = 4
_MAX_CONCURRENT_LOADS = 2


class ModelPool:
    """Resolves the model names in requests, and loads each model once.

    Attributes:
        custom_models: The models that were passed to `serve` or trained from the page, by their name in requests.
            A value is a path, a timm name or a loaded model.
    """

    def __init__(self) -> None:
        self.custom_models: dict[str, str | Path | Model] = {}
        # A model stays in `_loaded_models` while a request, or `_recent_models`, holds a reference to it.
        self._loaded_models: WeakValueDictionary[str, Model] = WeakValueDictionary()
        self._recent_models: OrderedDict[int, Model] = OrderedDict()
        self._load_locks: defaultdict[str, anyio.Lock] = defaultdict(lambda: anyio.Lock(fast_acquire=True))
        self._load_limiter = anyio.CapacityLimiter(_MAX_CONCURRENT_LOADS)

    @property
    def names(self) -> list[str]:
        """Every name that a request may use."""
        return [*self.custom_models, *MODEL_ALIASES, *MODEL_SPECS]

    def register_model(self, model: str | PathLike[str] | Model) -> str:
        """Make `model` available to requests, and return its name. A path that is registered again is reloaded."""
        if isinstance(model, str) and model.lower() in (*MODEL_ALIASES, *MODEL_SPECS):
            return model.lower()
        source = expand_user_path(model).resolve() if isinstance(model, PathLike) else model
        existing_names = [name for name, custom_model in self.custom_models.items() if custom_model == source]
        name = existing_names[0] if existing_names else self._make_unique_name(source)
        self.custom_models[name] = source
        self._loaded_models.pop(name, None)
        return name

    def resolve_name(self, requested_name: str) -> str:
        """Return the registered spelling of a name from a request.

        Only registered names reach `get_model`, which also accepts paths.

        Raises:
            HttpError: 404 if no model has that name.
        """
        name = requested_name.strip().lower()
        if name not in self.names:
            error = make_unknown_name_error("model", requested_name[:MAX_QUOTED_LENGTH], self.names)
            raise HttpError(HTTPStatus.NOT_FOUND, str(error))
        return name

    async def load_model(self, requested_name: str) -> Model:
        """Return the named model with its default options, downloading it if necessary.

        Raises:
            HttpError: 404 if no model has that name.
            ModelError: If its files cannot be obtained.
        """
        name = self.resolve_name(requested_name)
        async with self._load_locks[name]:
            model = self._loaded_models.get(name)
            if model is None:
                source = self.custom_models.get(name, name)
                model = await anyio.to_thread.run_sync(
                    get_model, source, abandon_on_cancel=True, limiter=self._load_limiter
                )
                self._loaded_models[name] = model
        self._mark_as_recent(model)
        return model

    def _mark_as_recent(self, model: Model) -> None:
        self._recent_models[id(model)] = model
        self._recent_models.move_to_end(id(model))
        if len(self._recent_models) > MAX_CACHED_MODELS:
            self._recent_models.popitem(last=False)

    def _make_unique_name(self, source: str | Path | Model) -> str:
        """Derive a name that is safe in a URL and not yet registered."""
        raw_name = source.name if isinstance(source, Model) else Path(source).name
        stem = re.sub(r"\.(onnx|task|tflite)$", "", raw_name.lower())
        stem = re.sub(r"[^\w.+-]+", "-", stem).strip("-.") or "model"
        name = stem
        number = 1
        while name in self.names:
            number += 1
            name = f"{stem}-{number}"
        return name
