"""`lookonce data`: check, convert and split datasets."""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lookonce.cli.console import escape_control_characters, format_count, logger, print_table
from lookonce.datasets.dataset import BROKEN_LABEL_ISSUE, UNREADABLE_IMAGE_ISSUE, Dataset, Issue
from lookonce.datasets.formats.registry import WRITABLE_FORMATS
from lookonce.datasets.loader import load_dataset
from lookonce.errors import UsageError
from lookonce.system.filesystem import atomic_write_path

if TYPE_CHECKING:
    from lookonce.datasets.validation import DatasetReport

_MAX_PRINTED_ISSUES_PER_TYPE = 20
#: Issue types that make `data check` fail even where the dataset can still be loaded.
_ERROR_ISSUE_TYPES = (BROKEN_LABEL_ISSUE, UNREADABLE_IMAGE_ISSUE)
#: The default output format of `data split`, by input format. Any other is written as COCO.
_SPLIT_OUTPUT_FORMATS = {name: name for name in ("yolo", "voc", "dota", "masks", "folders")} | {"mnist": "folders"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    check = subparsers.add_parser("check", help="count the labels and report problems")
    convert = subparsers.add_parser("convert", help="write the dataset in another format")
    split = subparsers.add_parser("split", help="write the dataset with new train, val and test splits")
    for subparser in (check, convert, split):
        subparser.add_argument("data", metavar="DATA", help="a dataset's directory or label file")
        subparser.add_argument("--split", metavar="S", help="use only this split")
        subparser.add_argument(
            "--kind",
            choices=("box", "mask", "points", "oriented", "semantic", "class"),
            help="the annotation type to use, if there are several",
        )
    format_names = ", ".join(WRITABLE_FORMATS)

    check.add_argument("--json", action="store_true", help="print one JSON object")
    check.add_argument("-o", "--output", metavar="report.html", help="write a report with a gallery of labeled images")

    convert.add_argument("--to", required=True, type=str.lower, metavar="FORMAT", help=format_names)
    convert.add_argument("-o", "--output", required=True, metavar="OUT", help="a new directory, or for COCO one .json")

    split.add_argument("--to", type=str.lower, metavar="FORMAT", help=f"{format_names} (default: the input's, or coco)")
    split.add_argument("-o", "--output", metavar="OUT", help="a new directory (default: DATA-split, here)")
    split.add_argument("--val", type=float, default=0.2, metavar="F", help="the validation fraction (default: 0.2)")
    split.add_argument("--test", type=float, default=0.0, metavar="F", help="the test fraction (default: 0)")
    split.add_argument("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")


def run(arguments: argparse.Namespace) -> bool:
    if arguments.action == "check":
        return _run_check(arguments)
    data_path = Path(arguments.data).resolve()
    output_path = Path(arguments.output or f"{data_path.stem}-split")
    if data_path in output_path.resolve().parents:
        raise UsageError(
            f"{output_path} is inside the dataset, where it would be read as more labels. Pass -o a path outside it."
        )
    if arguments.action == "convert":
        _write_dataset(_load_dataset(arguments).require_valid_labels(), arguments.to, output_path)
    else:
        _run_split(arguments, output_path)
    return True


def _load_dataset(arguments: argparse.Namespace) -> Dataset:
    dataset = load_dataset(arguments.data, annotation_type=arguments.kind)
    if arguments.kind and dataset.samples:
        if arguments.kind not in dataset.annotation_types:
            available_types = ", ".join(dataset.annotation_types)
            raise UsageError(f"{arguments.data} has no {arguments.kind} labels. It has: {available_types}")
        dataset = replace(dataset, annotation_types=(arguments.kind,))
    return dataset.select_split(arguments.split) if arguments.split else dataset


def _run_check(arguments: argparse.Namespace) -> bool:
    from lookonce.datasets.validation import validate_dataset

    if arguments.output and Path(arguments.output).suffix.lower() not in (".html", ".htm"):
        raise UsageError("The report is a web page. Name it report.html, or use --json.")
    dataset = _load_dataset(arguments)
    report = validate_dataset(dataset)
    if arguments.json:
        print(json.dumps(report.to_json()))
    else:
        _print_report(dataset, report)
    if arguments.output:
        from lookonce.datasets.html_report import render_dataset_report

        with atomic_write_path(Path(arguments.output)) as temp_path:
            temp_path.write_text(render_dataset_report(report), "utf-8", "replace")
        logger.info(f"Wrote {arguments.output}")
    return not any(issue.is_fatal or issue.issue_type in _ERROR_ISSUE_TYPES for issue in report.issues)


def _print_report(dataset: Dataset, report: DatasetReport) -> None:
    totals = report.to_json()
    splits = ", ".join(f"{name} {count:,}" for name, count in totals["splits"].items()) or "no splits"
    sizes = f"{format_count(totals['images'], 'image')} ({splits}), {format_count(totals['labels'], 'label')}"
    print(escape_control_characters(f"{dataset.format} ({', '.join(dataset.annotation_types)}): {sizes}\n"))
    if report.class_statistics:
        header = ["class", *next(iter(report.class_statistics.values()))]
        print_table([header, *([name, *counts.values()] for name, counts in report.class_statistics.items())])
    for issue_type, issues in _group_issues(report.issues).items():
        print(f"\n{issue_type}: {len(issues):,}")
        for issue in issues[:_MAX_PRINTED_ISSUES_PER_TYPE]:
            print(f"  {escape_control_characters(issue)}")
        if len(issues) > _MAX_PRINTED_ISSUES_PER_TYPE:
            print(f"  ... and {len(issues) - _MAX_PRINTED_ISSUES_PER_TYPE:,} more, which --json lists")
    if not report.issues:
        print("\nNo problems found.")


def _group_issues(issues: Iterable[Issue]) -> dict[str, list[Issue]]:
    issues_by_type = defaultdict(list)
    for issue in issues:
        issues_by_type[issue.issue_type].append(issue)
    return issues_by_type


def _run_split(arguments: argparse.Namespace, output_path: Path) -> None:
    from lookonce.datasets.convert import check_conversion
    from lookonce.datasets.split import split_dataset

    if not (arguments.val >= 0 and arguments.test >= 0 and 0 < arguments.val + arguments.test < 1):
        raise UsageError(
            "--val and --test must be fractions such as 0.2, with a sum between 0 and 1, "
            f"got {arguments.val:g} and {arguments.test:g}."
        )
    if arguments.seed < 0:
        raise UsageError(f"--seed must be at least 0, got {arguments.seed}.")
    dataset = _load_dataset(arguments)
    format_name = arguments.to or _SPLIT_OUTPUT_FORMATS.get(dataset.format, "coco")
    check_conversion(dataset.require_valid_labels(), format_name, output_path)
    fractions = {"train": 1 - arguments.val - arguments.test, "val": arguments.val, "test": arguments.test}
    dataset = split_dataset(dataset, fractions, arguments.seed)
    _write_dataset(dataset, format_name, output_path)

    rows: list[list[object]] = [["split", "images", "labels"]]
    for name in fractions:
        if name in dataset.splits:
            samples = dataset.select_split(name).samples
            rows.append([name, len(samples), sum(sample.label_count for sample in samples)])
    print_table(rows)


def _write_dataset(dataset: Dataset, format_name: str, output_path: Path) -> None:
    from lookonce.datasets.convert import convert_dataset

    loss_counts = convert_dataset(dataset, format_name, output_path)
    for issue_type, issues in _group_issues(dataset.issues).items():
        logger.warning(
            issues[0] if len(issues) == 1 else f"{format_count(len(issues), issue_type)}, such as {issues[0]}"
        )
    if loss_counts:
        losses = "".join(f"\n  {count:,} {description}" for description, count in loss_counts.items())
        logger.warning(f"{format_name} cannot hold everything. Lost or changed:{losses}")
    missing_count = sum(sample.path is None and sample.embedded_image is None for sample in dataset.samples)
    if missing_count and output_path.is_dir():
        logger.warning(f"{format_count(missing_count, 'image')} could not be found, so only their labels were written.")

    mask_count = sum(sample.load_semantic_mask is not None for sample in dataset.samples)
    label_count = sum(len(sample.annotations) for sample in dataset.samples)
    labels = format_count(mask_count, "mask") if mask_count else format_count(label_count, "label")
    images = format_count(len(dataset.samples), "image")
    logger.info(f"Converted {images} with {labels} to {format_name}, in {output_path}.")
