"""Resolution of a model path or a Hugging Face name to an `ImageGenerator`."""

import os
import re
from os import PathLike

from lookonce.errors import UsageError
from lookonce.generation.base import ImageGenerator
from lookonce.generation.checkpoints import (
    INDEX_FILENAME,
    DiffusersCheckpoint,
    open_hub_checkpoint,
    open_local_checkpoint,
)
from lookonce.generation.dependencies import require_diffusers
from lookonce.models.trained.metadata import METADATA_FILENAME
from lookonce.system.filesystem import expand_user_path

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]{0,95}/\w[\w.-]{0,95})(?:@(?P<revision>[\w.-]+))?", re.ASCII)
_UNCONDITIONAL_PIPELINES = ("DDPMPipeline", "DDIMPipeline", "PNDMPipeline")
_SUPPORTED_PIPELINES = (
    *_UNCONDITIONAL_PIPELINES,
    "StableDiffusionPipeline",
    "StableDiffusionImg2ImgPipeline",
    "StableDiffusionInpaintPipeline",
    "StableDiffusionXLPipeline",
    "StableDiffusionXLImg2ImgPipeline",
    "StableDiffusionXLInpaintPipeline",
)


def open_generator(model: str | PathLike[str]) -> ImageGenerator:
    """Return the generator for a trained model, a diffusers directory or a Hugging Face name.

    Raises:
        UsageError: `model` does not exist, or it is not a supported generative model.
    """
    if not isinstance(model, str | PathLike):
        raise UsageError(f"model must be a directory or a Hugging Face name, got {type(model).__name__}.")
    name = os.fspath(model).strip()
    path = expand_user_path(name)
    if (path / METADATA_FILENAME).is_file() or (path.suffix.lower() == ".onnx" and path.is_file()):
        from lookonce.generation.trained import load_trained_generator

        return load_trained_generator(path)
    if (path / INDEX_FILENAME).is_file():
        return _create_diffusers_generator(open_local_checkpoint(path, _SUPPORTED_PIPELINES))
    if path.exists():
        raise UsageError(
            f"{name} is not a generative model. Expected a directory from `lookonce train`, or a diffusers directory "
            f"with a {INDEX_FILENAME}."
        )

    match = _HUB_NAME.fullmatch(name) if isinstance(model, str) else None
    if match is None:
        raise UsageError(f"There is no directory {name}. A Hugging Face name looks like google/ddpm-cifar10-32.")
    if path.parent.is_dir() and not match["revision"]:
        # This is probably a mistyped local path, which must not be sent to a server.
        raise UsageError(f"There is no directory {name}. For the model on Hugging Face, write {name}@main.")
    require_diffusers()
    checkpoint = open_hub_checkpoint(match["repository"], match["revision"], _SUPPORTED_PIPELINES)
    return _create_diffusers_generator(checkpoint)


def _create_diffusers_generator(checkpoint: DiffusersCheckpoint) -> ImageGenerator:
    if checkpoint.pipeline_name in _UNCONDITIONAL_PIPELINES:
        require_diffusers("psutil")
        from lookonce.generation.unconditional import UnconditionalGenerator

        return UnconditionalGenerator(checkpoint)
    require_diffusers("psutil", "transformers")
    from lookonce.generation.stable_diffusion import StableDiffusionGenerator

    return StableDiffusionGenerator(checkpoint)
