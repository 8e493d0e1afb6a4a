"""The schemas of `/about` and `/models`."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

from pydantic import Field


class ServerInfo(TypedDict):
    """The server's version and dataset."""

    version: str
    data: Annotated[str | None, Field(description="The name of the dataset, if one is served")]


class ModelListEntry(TypedDict):
    """A model that requests may name."""

    name: str
    group: Annotated[
        Literal["own", "short", "versioned"], Field(description="A custom model, an alias, or a versioned name")
    ]
    task: Annotated[str | None, Field(description="Null for a custom model")]
    megabytes: Annotated[float, Field(description="The size of the files that are not yet downloaded")]


class ModelList(TypedDict):
    """The custom models, followed by the pretrained ones."""

    models: list[ModelListEntry]


class SizeRange(TypedDict):
    """The minimum, maximum and step of the option `size`, in pixels."""

    least: int
    most: int
    step: int


class ModelDetails(TypedDict):
    """The classes, default options and capabilities of a loaded model."""

    model: Annotated[str, Field(description="The versioned name")]
    task: str
    classes: Sequence[str]
    threshold: float
    iou: float | None
    size: int
    sizes: Annotated[SizeRange | None, Field(description="Null if the input size is fixed")]
    stages: Annotated[bool, Field(description="Whether a stream can report the candidates before NMS")]
    points: Annotated[bool, Field(description="Whether the model needs a `box` or `click` prompt")]
    refused: Annotated[dict[str, str], Field(description="The error message for each unsupported option")]
