"""The in-memory representation of a dataset: samples, classes and the issues found while loading them.

Annotations use the columns of `Found`. Scores are NaN unless the label file contains predictions. A keypoint has the
score 1 if it is visible and 0.5 if it is labeled but occluded; an unlabeled keypoint is NaN with the score 0. Oriented
boxes use `corners`, and tracks use `ids`.

Attributes that only ground truth has are stored in `Found.readings`, if the format defines them:

- `crowd`, `difficult`: 1 or 0.
- `area`: the area that a COCO file declares, or NaN.
- `polygons`: for every row, a list of (K, 2) arrays or None. `rasterize_polygons` converts them to `masks`.
- `consider`, `visibility`: columns 7 and 9 of MOT ground truth.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from lookonce.errors import SourceError, UsageError, make_unknown_name_error
from lookonce.geometry.arrays import Array
from lookonce.structures.found import Found
from lookonce.structures.skeletons import Skeleton

#: Boxes, instance masks or polygons, keypoints, oriented boxes, a class per pixel, a class per image, or tracks.
AnnotationType = Literal["box", "mask", "points", "oriented", "semantic", "class", "track"]

# Issue types that several modules use. `data check --json` prints them, so their values are a public contract.
BROKEN_LABEL_ISSUE = "broken label"
MISSING_IMAGE_ISSUE = "missing image"
ORPHAN_LABEL_ISSUE = "orphan label"
UNLABELED_IMAGE_ISSUE = "unlabelled image"
UNREADABLE_IMAGE_ISSUE = "unreadable image"
UNREAD_FIELD_ISSUE = "unread field"
UNREAD_LABEL_ISSUE = "unread label"
UNREAD_SHAPE_ISSUE = "unread shape"
UNSEEN_IMAGES_ISSUE = "not yet seen"
WRONG_SIZE_ISSUE = "wrong size"
PENDING_PROPOSALS_ISSUE = "proposals waiting"

_MAX_ISSUES_IN_ERROR = 10
_SPLIT_BY_ALIAS = {
    "train": "train",
    "training": "train",
    "trainannot": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "valannot": "val",
    "test": "test",
    "testing": "test",
    "testannot": "test",
}


class Issue(NamedTuple):
    """A defect in a dataset, and its location.

    Attributes:
        issue_type: The category, such as "broken label".
        file: The label file or image that has the defect.
        line: The 1-based line number in `file`, if it is known.
        message: A description of the defect.
        is_fatal: Whether a label could not be parsed.
    """

    issue_type: str
    file: str
    line: int | None
    message: str
    is_fatal: bool = False

    def __str__(self) -> str:
        location = f"{self.file}, line {self.line}" if self.line else self.file
        return f"{location}: {self.message}"


@dataclass(frozen=True, eq=False)
class Sample:
    """One image or video frame with its annotations.

    Attributes:
        name: The path within the dataset, with forward slashes. A frame is named "SEQUENCE/000001.jpg".
        annotations: One row per object. The width and height are 0 if neither the labels nor an image provide them.
            An image-level class is one row whose box covers the image. A semantic mask has no rows.
        path: The image file, or the video that contains the frame. None if neither exists.
        split: The name of the split, such as "train".
        clip: The name of the sequence that the frame belongs to.
        frame: The 0-based index of the frame in `clip`.
        time: The timestamp of the frame in seconds, if the frame rate is known.
        image_id: The id that a COCO file assigns to the image.
        label_file: The file that contains the annotations.
        line_numbers: The line of every annotation in `label_file`, if the format has lines.
        embedded_image: The image, if it is stored with the labels as in MNIST. `load_sample_image` reads any sample.
        load_semantic_mask: Loads an (H, W) int32 array of indices into `Dataset.classes`, with -1 for void.
    """

    name: str
    annotations: Found
    path: Path | None = None
    split: str | None = None
    clip: str | None = None
    frame: int | None = None
    time: float | None = None
    image_id: int | str | None = None
    label_file: str | None = None
    line_numbers: tuple[int, ...] | None = None
    embedded_image: Array | None = field(default=None, repr=False)
    load_semantic_mask: Callable[[], Array] | None = field(default=None, repr=False)

    @property
    def label_count(self) -> int:
        """The number of annotations. A semantic mask counts as one."""
        return len(self.annotations) or int(self.load_semantic_mask is not None)


@dataclass(frozen=True, eq=False)
class Dataset:
    """An immutable collection of samples.

    Attributes:
        format: The source format, such as "coco", "yolo", "voc", "mot15", "mot17", "masks", "folders" or "results".
        root: The dataset directory, or the directory of the label file that was loaded.
        samples: The images or frames.
        classes: The class names in the order of the format, including classes without annotations. A class without a
            name is named by its id, such as "3".
        annotation_types: The types that the annotations support, most specific first.
        class_ids: The id of every class, if the format has ids.
        skeletons: The skeleton of every class that has keypoints.
        issues: The defects found while loading.
    """

    format: str
    root: Path
    samples: tuple[Sample, ...]
    classes: tuple[str, ...]
    annotation_types: tuple[AnnotationType, ...]
    class_ids: Mapping[str, int] = field(default_factory=dict)
    skeletons: Mapping[str, Skeleton] = field(default_factory=dict)
    issues: tuple[Issue, ...] = ()

    @property
    def splits(self) -> tuple[str, ...]:
        """The split names, in order of first occurrence."""
        return tuple(dict.fromkeys(sample.split for sample in self.samples if sample.split))

    @property
    def unfinished_messages(self) -> list[str]:
        """Messages about the images that are excluded until they are labeled in the app."""
        issue_types = (UNSEEN_IMAGES_ISSUE, PENDING_PROPOSALS_ISSUE)
        return [issue.message for issue in self.issues if issue.issue_type in issue_types]

    def select_split(self, split: str) -> Dataset:
        """Return a dataset with the samples of one split.

        Args:
            split: A split name, or an alias such as "valid" for "val".

        Raises:
            UsageError: If the dataset has no such split.
        """
        if not self.splits:
            raise UsageError(
                f"Cannot select split {split!r}: {self.root} has no splits. Create them with `lookonce data split`."
            )
        split_name = parse_split_name(split) or split
        if split_name not in self.splits:
            raise make_unknown_name_error("split", split, self.splits)
        return replace(self, samples=tuple(sample for sample in self.samples if sample.split == split_name))

    def require_valid_labels(self) -> Dataset:
        """Return this dataset if all of its labels were parsed.

        Raises:
            SourceError: If any issue is fatal. The message lists the first ten.
        """
        fatal_issues = [issue for issue in self.issues if issue.is_fatal]
        if not fatal_issues:
            return self
        lines = [str(issue) for issue in fatal_issues[:_MAX_ISSUES_IN_ERROR]]
        if omitted_count := len(fatal_issues) - len(lines):
            lines.append(f"... and {omitted_count} more. `lookonce data check` lists them all.")
        raise SourceError("\n".join(lines))


def parse_split_name(name: str) -> str | None:
    """Return "train", "val" or "test" for a name such as "Valid", "val2017" or "instances_train", or else None."""
    # MNIST calls its test split "t10k".
    tokens = re.findall(r"[a-z]+", name.lower().replace("t10k", "test"))
    return next((_SPLIT_BY_ALIAS[token] for token in tokens if token in _SPLIT_BY_ALIAS), None)
