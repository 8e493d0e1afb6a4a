"""The schemas of the Label page's routes."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import Field

from lookonce.datasets.edit_store import LabelLayer, LabelRows, LabelState
from lookonce.server.schemas.common import RequestBody
from lookonce.server.schemas.results import SkeletonJson

MAX_LABELS_PER_IMAGE = 20_000

#: The (x, y) vertices of each polygon, in pixels.
type PolygonList = list[list[list[float]]]
type BatchJobName = Literal["propose", "empty", "drop"]


class LabelClass(TypedDict):
    """A class of the dataset."""

    key: Annotated[str, Field(description="The `name` in its labels, which renaming does not change")]
    name: str
    skeleton: SkeletonJson | None
    listed: Annotated[bool, Field(description="False while only proposals have this class")]


class BatchJobProgress(TypedDict):
    """The progress of the background job, counted in images."""

    running: bool
    done: int
    total: int
    skipped: int
    error: Annotated[str | None, Field(description="Why the job failed, or why the first image was skipped")]


class DatasetChanges(TypedDict):
    """The edits after a revision."""

    dataset: Annotated[str, Field(description="Identifies the dataset")]
    edition: Annotated[str, Field(description="Changes whenever the dataset is read again")]
    complete: Annotated[bool, Field(description="False while a large dataset is still being read")]
    revision: int
    changed: Annotated[
        list[tuple[str, LabelState, int]], Field(description="The key, state and revision of each edited image")
    ]
    classes: list[LabelClass]
    batch: BatchJobProgress | None


class DatasetOverview(DatasetChanges):
    """Every image of one layer."""

    layer: LabelLayer
    kinds: Annotated[Sequence[str], Field(description="The annotation types of the original labels")]
    names: Annotated[list[str], Field(description="The key of each image")]
    states: Annotated[str, Field(description="The first letter of each image's state, or `?` until `complete`")]
    faults: Annotated[list[str], Field(description="The first errors in the original label files")]
    fault_count: int


class LabelSnapshot(TypedDict):
    """The labels of one image. Each row is as in a result line, with the key of its class as `name`."""

    state: LabelState
    rows: LabelRows


class ImageLabels(LabelSnapshot):
    """The current labels of one image."""

    name: Annotated[str, Field(description="The image's key")]
    revision: int
    original: Annotated[str, Field(description="A digest of the original labels")]
    size: Annotated[tuple[int, int], Field(description="The width and height of the image when it was labeled")]
    notes: Annotated[list[str], Field(description="Warnings")]
    before: NotRequired[Annotated[LabelSnapshot, Field(description="The original labels, if they were edited")]]
    locked: NotRequired[Annotated[str, Field(description="Why the labels cannot be edited")]]


class SaveLabelsRequest(RequestBody):
    """New labels, with the `revision` and `original` of the labels that they replace."""

    rows: LabelRows = Field(max_length=MAX_LABELS_PER_IMAGE)
    state: LabelState | None = Field(default=None, description="Required if there are no rows, and otherwise ignored")
    revision: int | None = None
    original: str | None = None


class ClassUpdateRequest(RequestBody):
    """Without `key`, adds the class `name`. With `key`, changes that class."""

    key: str | None = None
    name: str | None = None
    was: str | None = Field(default=None, description="The name before renaming, to detect a concurrent change")
    skeleton: str | dict[str, Any] | None = Field(
        default=None, description="The name of a built-in skeleton, or `points` with optional `edges` and `pairs`"
    )
    remove: bool = False


class ClassUpdateResponse(TypedDict):
    """The key of the added or changed class, and all classes."""

    key: str
    classes: list[LabelClass]
    revision: int


class ProposalRequest(RequestBody):
    """The model that proposes labels, and its options."""

    model: str | None = Field(default=None, description="A name from `/models`. Required to propose labels")
    threshold: float | None = None
    own_classes: bool = Field(default=False, description="Omit classes that the dataset does not have")
    only_boxes: bool = Field(default=False, description="Omit masks, keypoints and rotation")


class ProposalResponse(TypedDict):
    """Proposed labels, and the classes, which proposing may extend."""

    rows: LabelRows
    found: Annotated[int, Field(description="The number of detections before filtering by class")]
    classes: list[LabelClass]
    revision: int


class OutlineRequest(RequestBody):
    """The prompts for a promptable segmenter, in pixels."""

    model: str = "sam"
    box: list[float] | list[list[float]] | None = Field(default=None, description="x1, y1, x2, y2")
    click: list[float] | list[list[float]] | None = Field(default=None, description="Points on the object")
    avoid: list[float] | list[list[float]] | None = Field(default=None, description="Points off the object")


class OutlineResponse(TypedDict):
    """One proposed label, without a class, for each segmented object."""

    rows: LabelRows


class MaskCounts(RequestBody):
    """A mask in COCO's run-length encoding. It has the size of the image."""

    counts: str | list[int]


class PolygonRequest(RequestBody):
    """A mask to convert."""

    mask: MaskCounts


class PolygonResponse(TypedDict):
    """One polygon for each connected component of the mask."""

    polygons: PolygonList


class BatchJobRequest(ProposalRequest):
    """A background job. Only `propose` uses the fields other than `job`."""

    job: BatchJobName = Field(description="Propose labels for unseen images, mark them as empty, or drop proposals")


class BatchJobResponse(TypedDict):
    """The latest background job."""

    batch: BatchJobProgress | None
