"""Construction of a `Model` from a name, a path or a spec."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack, overload

from lookonce.backends.session import InferenceSession
from lookonce.errors import UsageError
from lookonce.models.families import create_predictor
from lookonce.models.model import Model, load_default_model
from lookonce.models.option_validation import select_overrides
from lookonce.models.options import InferenceOptions, OptionOverrides
from lookonce.models.prompts import Prompts
from lookonce.registry.specs import ModelSpec

if TYPE_CHECKING:
    from lookonce.models.segmentation.sam import EncodedImage

type _PromptableModelName = Literal["sam", "sam-vit-b", "mobile-sam", "masks", "masks-vit-b", "masks-mobile-v2"]

_DETECTOR_OPTION_NAMES = ("only", "iou", "size", "tile")


@overload
def load(name: _PromptableModelName, **options: Unpack[OptionOverrides]) -> Model[EncodedImage]: ...
@overload
def load(name: str | PathLike[str], **options: Unpack[OptionOverrides]) -> Model: ...
def load(name: str | PathLike[str], **options: Unpack[OptionOverrides]) -> Model:
    """Load a model, downloading it the first time, and initialize its networks.

    Args:
        name: A short name ("objects", "faces", "face-mesh", "hands", "pose", "people", "masks", "sam", "selfie",
            "classify"), a versioned name, or the name of a timm classifier. Or a path: the directory that `train`
            wrote, an Ultralytics export such as "best.onnx", or a MediaPipe `.task` or `.tflite` file.
        **options: `threshold` (minimum score), `iou` (for non-maximum suppression), `only` (class names to keep),
            `size` (of the network's input), `mirrored`, `masks` (for pose and people), `tile` (True, or window
            sizes), `then` (a second-stage model) and `device` ("cpu" or "cuda").

    Returns:
        The model. Call it with an image.

    Raises:
        UsageError: The name or an option is unknown or invalid, or the model does not support an option.
        ModelError: The model's files cannot be downloaded or read.
    """
    model = get_model(name, **options)
    model.prepare()
    return model


def get_model(
    model: str | PathLike[str] | Model, *, refresh: bool = False, **options: Unpack[OptionOverrides]
) -> Model:
    """Return `model` with `options` applied, loading it if it is a name or a path. Networks initialize on first use.

    Args:
        model: A model, or a name or path as for `load`.
        refresh: Retry failed downloads and failed checks now, and look for a newer revision of a timm model.
        **options: As for `load`.
    """
    if not isinstance(model, Model):
        model = load_default_model(model, select_overrides(options), refresh=refresh)
    return model.using(**options)


def load_prompted_model(model: str | Model, prompts: Prompts, **options: Unpack[OptionOverrides]) -> Model:
    """Return the segmenter of `model`, set to segment the same `prompts` in every image.

    Args:
        model: `sam` or `masks`, loaded or by name.
        prompts: The boxes and clicks.
        **options: As for `load`, without those of a detector.

    Raises:
        UsageError: `model` has no promptable segmenter, or an option is for a detector.
    """
    for name in _DETECTOR_OPTION_NAMES:
        if options.get(name) is not None:
            raise UsageError(f"{name} is for a detector, and none runs when a box or a click is given.")
    model = get_model(model)
    segmenter = model.predictor.get_prompt_predictor()
    if not segmenter.capabilities.requires_prompts:
        raise UsageError(f"{model.name} takes no box or click. Use `sam`.")
    segmenter_options = model.options
    if segmenter is not model.predictor:  # The model's other options are those of its detector.
        defaults = InferenceOptions.from_spec(segmenter.spec)
        segmenter_options = replace(defaults, then=model.options.then, device=model.options.device)
    # Prompts refer to the full image, so it is not tiled.
    return Model(segmenter, replace(segmenter_options, tile=None, prompts=prompts)).using(**options)


def create_model(spec: ModelSpec, files: Mapping[str, Path], session: InferenceSession | None = None) -> Model:
    """Return the model for `spec` with its default options. The arguments are those of `create_predictor`."""
    return Model.from_predictor(create_predictor(spec, files, session))
