"""The inference options, and the schema from which command-line arguments and HTTP query parameters are generated.

This module imports neither numpy nor a runtime, so that `--help` is immediate.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from typing import TYPE_CHECKING, Literal, Protocol, TypedDict

from lookonce.backends.devices import CPU
from lookonce.errors import UnknownNameError, make_unknown_name_error

if TYPE_CHECKING:
    from lookonce.models.prompts import Prompts
    from lookonce.registry.specs import ModelSpec

#: The options that `then_NAME` sets on the second stage, on the command line and in a query.
SECOND_STAGE_OPTION_NAMES = ("threshold", "only")

#: The names that Ultralytics, supervision, torchvision and MediaPipe give to the same options.
PEER_OPTION_NAMES = {
    "conf": "threshold",
    "confidence": "threshold",
    "confidence_threshold": "threshold",
    "min_detection_confidence": "threshold",
    "score_thresh": "threshold",
    "score_threshold": "threshold",
    "iou_threshold": "iou",
    "nms_thresh": "iou",
    "nms_threshold": "iou",
    "category_allowlist": "only",
    "classes": "only",
    "image_size": "size",
    "img_size": "size",
    "imgsz": "size",
    "slice_wh": "tile",
    "enable_segmentation": "masks",
    "output_segmentation_masks": "masks",
}

_SCHEMA_KEY = "schema"


@dataclass(frozen=True)
class OptionSchema:
    """How one option is given as text, on the command line or in an HTTP query.

    Attributes:
        value_type: The type of one value. A `bool` option is a flag.
        help: A one-line description, in lower case and without a final period.
        metavar: The placeholder for the value in a usage line. None for a flag.
        is_list: The option can be repeated, and its values are joined with commas.
        bare_value: The value that the option has when it is given without one. None if a value is required.
    """

    value_type: type[float | int | str | bool]
    help: str
    metavar: str | None = None
    is_list: bool = False
    bare_value: str | None = None


def _describe_option(
    value_type: type[float | int | str | bool],
    help_text: str,
    metavar: str | None = None,
    *,
    is_list: bool = False,
    bare_value: str | None = None,
) -> dict[str, OptionSchema]:
    return {_SCHEMA_KEY: OptionSchema(value_type, help_text, metavar, is_list, bare_value)}


class SecondStage(Protocol):
    """The part of `Model` that the `then` option exposes. `Model.second_stage` is the same object as a `Model`."""

    @property
    def name(self) -> str: ...

    @property
    def spec(self) -> ModelSpec: ...

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def options(self) -> InferenceOptions: ...


@dataclass(frozen=True)
class InferenceOptions:
    """The validated options of a model. Each is either applied or rejected, never ignored.

    Attributes:
        threshold: The minimum confidence score, from 0 to 1.
        iou: The IoU threshold of non-maximum suppression. None if the model has no configurable suppression.
        size: The longer side of the network's input, in pixels.
        only: The class names to keep. None keeps all classes.
        mirrored: The images are mirror images, as from a selfie camera.
        masks: Predict a mask for each body.
        tile: The window sizes of tiled inference, in ascending order. An empty tuple selects a size that suits the
            model, and None disables tiling.
        then: The model that runs on this model's boxes. It has its own options.
        device: "cpu" or "cuda:N".
        prompts: The boxes and clicks that a promptable segmenter applies to every image.
    """

    threshold: float = field(metadata=_describe_option(float, "minimum confidence score, from 0 to 1", "T"))
    iou: float | None = field(
        metadata=_describe_option(float, "IoU threshold of non-maximum suppression, from 0 to 1", "I")
    )
    size: int = field(
        metadata=_describe_option(int, "longer side of the network's input in pixels, if it is configurable", "N")
    )
    only: tuple[str, ...] | None = field(
        default=None, metadata=_describe_option(str, "class names to keep, as in person,car", "A,B", is_list=True)
    )
    mirrored: bool = field(
        default=False, metadata=_describe_option(bool, "the images are mirror images, as from a selfie camera")
    )
    masks: bool = field(
        default=False, metadata=_describe_option(bool, "predict a mask for each body, with pose or people")
    )
    tile: tuple[int, ...] | None = field(
        default=None,
        metadata=_describe_option(
            str,
            "also run on overlapping windows of these sizes in pixels, as in 640,1280 (auto: a size for the model)",
            "N,M",
            is_list=True,
            bare_value="auto",
        ),
    )
    then: SecondStage | None = field(
        default=None, metadata=_describe_option(str, "second-stage model to run on the boxes of the first", "MODEL")
    )
    device: str = field(
        default=CPU, metadata=_describe_option(str, "cpu, or cuda or cuda:N for an NVIDIA GPU (default: cpu)", "D")
    )
    prompts: Prompts | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> InferenceOptions:
        """Return the default options of the model that `spec` describes."""
        return cls(threshold=spec.threshold, iou=spec.iou, size=spec.input_size)


class OptionOverrides(TypedDict, total=False):
    """The keyword arguments of `load`, `watch`, `Stream` and a model call. None leaves an option unchanged."""

    threshold: float | None
    iou: float | None
    only: str | Iterable[str] | None
    size: int | None
    mirrored: bool | None
    masks: bool | None
    tile: bool | int | str | Iterable[int] | None
    then: str | PathLike[str] | SecondStage | Literal[False] | None
    device: str | None


def get_option_schemas(*, include_second_stage: bool = True) -> dict[str, OptionSchema]:
    """Return the schema of each option, by its Python name.

    Args:
        include_second_stage: Add `then_threshold` and `then_only`. They are not `OptionOverrides` keys: the caller
            applies them to the model that `then` names.
    """
    schemas = {
        option.name: option.metadata[_SCHEMA_KEY]
        for option in fields(InferenceOptions)
        if _SCHEMA_KEY in option.metadata
    }
    if include_second_stage:
        for name in SECOND_STAGE_OPTION_NAMES:
            schemas[f"then_{name}"] = replace(schemas[name], help=f"for the second stage: {schemas[name].help}")
    return schemas


def make_unknown_option_error(name: str, known_names: Iterable[str]) -> UnknownNameError:
    """Return the error for an unknown option. Another library's name for an option is answered with ours."""
    known_names = list(known_names)
    if PEER_OPTION_NAMES.get(name) in known_names:
        return UnknownNameError(f"There is no option {name!r}. In lookonce it is called {PEER_OPTION_NAMES[name]!r}.")
    return make_unknown_name_error("option", name, known_names)
