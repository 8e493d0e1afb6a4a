"""`Scores`, the return type of `evaluate`."""

from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from lookonce.errors import make_unknown_name_error
from lookonce.evaluation.matching import UNMATCHED_MESSAGES, MatchedDatasets
from lookonce.evaluation.names import join_names
from lookonce.evaluation.result import EvaluationResult, format_metric

#: The values of `evaluate`'s `kind` parameter.
KIND_DESCRIPTIONS = {
    "box": "boxes by COCO's rules",
    "mask": "masks by COCO's rules",
    "points": "points by COCO's rules",
    "oriented": "oriented boxes by DOTA's rules",
    "voc": "boxes by PASCAL VOC's rules",
    "semantic": "a class for each pixel",
    "class": "a class for each image",
    "track": "tracks by MOTChallenge's rules",
}


class Scores(Mapping[str, float]):
    """The metrics that `evaluate` returns, as a read-only mapping from name to value.

    Metrics are fractions of 1, except the counts "IDSW", "FP" and "FN", and "pixel_error", which is in pixels. A metric
    without ground truth, such as "APs" on a dataset without small objects, is NaN. Printing shows fractions as
    percentages. The names depend on `kind`:

    | `kind` | Metrics |
    | --- | --- |
    | `box`, `mask` | AP (COCO mAP), AP50, AP75, APs, APm, APl, AR1, AR10, AR100, ARs, ARm, ARl |
    | `points` | AP, AP50, AP75, APm, APl, AR, AR50, AR75, ARm, ARl, PCK, PCK05, PCK20, pixel_error |
    | `voc` | AP, AP50, AP11, APs, APm, APl |
    | `oriented` | AP, AP50, AP75, AP11, APs, APm, APl |
    | `semantic` | mIoU, accuracy |
    | `class` | accuracy, balanced_accuracy |
    | `track` | HOTA, DetA, AssA, MOTA, MOTP, IDF1, IDSW, FP, FN |

    Attributes:
        name: The name of the evaluated model or predictions file.
        kind: The evaluation protocol, from the table above.
        split: The evaluated split, or None for the entire dataset.
        classes: The metrics of each class, as in `scores.classes["cat"]["AP50"]`. Empty for `track`.
        unmatched: Names that only the ground truth or only the predictions have. The keys are "predicted_classes",
            "predicted_images", "labelled_classes", "labelled_images", "labelled_sequences" and "labelled_points". A key
            without names is omitted.
    """

    def __init__(
        self, name: str, kind: str, split: str | None, datasets: MatchedDatasets, result: EvaluationResult
    ) -> None:
        self.name = name
        self.kind = kind
        self.split = split
        self.datasets = datasets
        self.result = result
        self.classes = result.tables.get("classes", {})
        self.unmatched = {key: names for key, names in datasets.unmatched.items() if names}

    def __getitem__(self, key: str) -> float:
        if key not in self.result.metrics:
            raise make_unknown_name_error(f"{self.kind} metric", key, self)
        return self.result.metrics[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.result.metrics)

    def __len__(self) -> int:
        return len(self.result.metrics)

    def __repr__(self) -> str:
        headings = []
        cells = []
        for name, value in self.items():
            text = format_metric(name, value)
            width = max(len(name), len(text))
            headings.append(name.rjust(width))
            cells.append(text.rjust(width))
        return "\n".join([f"{self.name}: {self.description}", "  ".join(headings), "  ".join(cells)])

    @property
    def warnings(self) -> list[str]:
        """Messages about unmatched names and other conditions that affect the metrics. `evaluate` also logs them."""
        messages = [f"{UNMATCHED_MESSAGES[key]}: {join_names(names)}" for key, names in self.unmatched.items()]
        return messages + self.datasets.warnings

    @property
    def description(self) -> str:
        """The protocol and the number of images, such as "boxes by COCO's rules, on 100 val images"."""
        sample_count = len(self.datasets.pairs)
        noun = "frame" if self.kind == "track" else "image"
        if sample_count != 1:
            noun += "s"
        if self.split:
            noun = f"{self.split} {noun}"
        return f"{KIND_DESCRIPTIONS[self.kind]}, on {sample_count:,} {noun}"

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `lookonce eval --json` prints.

        Returns:
            The metrics; "name", "kind", "split" and the number of "images"; the tables "classes", "points" and
            "sequences" where they apply; and "unmatched".
        """
        return {
            **self,
            "name": self.name,
            "kind": self.kind,
            "split": self.split,
            "images": len(self.datasets.pairs),
            **self.result.tables,
            "unmatched": self.unmatched,
        }

    def report(self, path: str | PathLike[str], other: Scores | None = None) -> Path:
        """Write a self-contained HTML report with curves, a confusion matrix and the worst errors.

        Args:
            path: The output file, which must end in .html or .htm. An existing file is replaced atomically.
            other: Scores to show side by side with these.

        Returns:
            The path of the report.

        Raises:
            UsageError: If `path` has another suffix or is an input of the evaluation, or if `other` has a different
                kind, ground truth or split.
        """
        from lookonce.evaluation.report import write_evaluation_report

        output_path = Path(path)
        write_evaluation_report(output_path, [self] if other is None else [self, other])
        return output_path
