"""The schemas of the Train page's routes."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

from pydantic import ConfigDict, Field

from lookonce.server.schemas.common import RequestBody
from lookonce.training.config import DEFAULT_MINUTES

type RunState = Literal["preparing", "learning", "stopping", "stopped", "finished", "failed"]


class TrainingRequest(RequestBody):
    """The settings of a new run."""

    model_config = ConfigDict(extra="forbid")

    task: str = Field(description="A task from `/train/material`", examples=["detect"])
    minutes: float = Field(default=DEFAULT_MINUTES, description="The time budget")


class RunStatus(TypedDict):
    """The progress of a training run."""

    task: str
    minutes: float
    state: RunState
    seconds: Annotated[float, Field(description="The elapsed time")]
    done: Annotated[float, Field(description="The completed fraction of the run, from 0 to 1")]
    epochs: float
    losses: Annotated[list[tuple[float, float]], Field(description="Pairs of `done` and the training loss")]
    figure: Annotated[str | None, Field(description="The name of the validation metric")]
    scores: Annotated[list[tuple[float, float]], Field(description="Pairs of `done` and the validation metric")]
    notes: Annotated[list[str], Field(description="Warnings")]
    error: str | None
    model: Annotated[str | None, Field(description="The name of the trained model, once the run has ended")]


class TrainedModelInfo(TypedDict):
    """A model that was trained from the page."""

    name: str
    task: str
    title: Annotated[str, Field(description="The display name of the task")]
    folder: Annotated[str, Field(description="The model's directory")]
    figure: Annotated[str | None, Field(description="The name of the validation metric")]
    score: Annotated[float | None, Field(description="The value of that metric")]
    scored_images: Annotated[int, Field(description="The number of validation images")]
    time: Annotated[float, Field(description="When it was saved, in seconds since the Unix epoch")]
    report: Annotated[bool, Field(description="Whether it has a report")]


class TrainingStatus(TypedDict):
    """The latest run, and the trained models, newest first."""

    run: RunStatus | None
    models: list[TrainedModelInfo]


class ClassLabelCount(TypedDict):
    """The number of labels of one class. It is null for semantic masks."""

    name: str
    count: int | None


class LabelStatistics(TypedDict):
    """The size of a dataset."""

    pictures: Annotated[int, Field(description="The number of images")]
    labelled: Annotated[int, Field(description="The number of images that have labels")]
    labels: Annotated[int | None, Field(description="The number of labels. Null for semantic masks")]
    class_count: int
    classes: Annotated[list[ClassLabelCount], Field(description="The most frequent classes")]
    left_out: Annotated[Sequence[str], Field(description="Messages about images that are not yet labeled")]


class SupportedTask(LabelStatistics):
    """A task that the dataset's labels support."""

    task: str
    title: str
    about: Annotated[str, Field(description="What a model for this task predicts")]
    minutes: Annotated[float, Field(description="The suggested time budget")]


class TrainingDataSummary(TypedDict):
    """What can be trained on the dataset."""

    tasks: list[SupportedTask]
    obstacle: Annotated[str | None, Field(description="Why the dataset cannot be used for training")]
    install: Annotated[str | None, Field(description="The command that installs missing dependencies")]
