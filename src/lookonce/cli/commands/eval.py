"""`lookonce eval`: evaluate saved predictions or a model."""

import argparse
import gc
from collections.abc import Sequence
from pathlib import Path

from lookonce.cli.arguments import get_options
from lookonce.cli.console import escape_control_characters, logger, print_json, print_table
from lookonce.cli.inference_arguments import SECOND_STAGE_ARGUMENT_NAMES, add_inference_arguments, load_second_stage
from lookonce.datasets.dataset import Dataset
from lookonce.evaluation.evaluate import evaluate, is_saved_predictions
from lookonce.evaluation.result import MetricTable, format_metric
from lookonce.evaluation.scores import Scores

_OPTION_NAMES = ("threshold", "iou", "size", "tile", "device")
_MAX_TABLE_METRICS = 7
#: Evaluation allocates many objects and few cycles. At the default threshold, collection takes a tenth of its time.
_GC_THRESHOLD = 100_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("truth", metavar="TRUTH", help="the ground truth: a dataset's directory or file, in any format")
    parser.add_argument("predictions", metavar="PREDICTIONS_OR_MODEL", help="saved predictions, or a model to run")
    parser.add_argument("other", metavar="OTHER", nargs="?", help="other predictions or another model, to compare")
    parser.add_argument(
        "--kind",
        choices=("box", "mask", "points", "oriented", "voc", "semantic", "class", "track"),
        help="what to evaluate (default: the most specific type that ground truth and predictions both have)",
    )
    parser.add_argument("--split", metavar="S", help="evaluate only this split, such as val")
    parser.add_argument(
        "--ignore", metavar="CLASS", action="append", default=[], help="exclude a class; may be repeated"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, with metrics from 0 to 1")
    parser.add_argument("-o", "--output", metavar="FILE", help="also write a self-contained .html report")
    add_inference_arguments(
        parser,
        (*_OPTION_NAMES, *SECOND_STAGE_ARGUMENT_NAMES),
        threshold="minimum confidence score, from 0 to 1 (default: 0.001 for a detector, as mAP requires)",
    )


def run(arguments: argparse.Namespace) -> bool:
    gc.set_threshold(_GC_THRESHOLD)
    candidates = [name for name in (arguments.predictions, arguments.other) if name is not None]
    if arguments.output is not None:
        from lookonce.evaluation.report import check_report_path

        check_report_path(Path(arguments.output), filter(None, [arguments.truth, *candidates]))
    options = get_options(arguments, _OPTION_NAMES) | {"then": load_second_stage(arguments)}
    model_names = [name for name in candidates if not is_saved_predictions(name)]

    def evaluate_candidate(ground_truth: str | Dataset, candidate: str, kind: str | None) -> Scores:
        # When a model is compared with saved predictions, the inference options apply to the model alone.
        candidate_options = options if candidate in model_names or not model_names else {}
        return evaluate(ground_truth, candidate, arguments.split, kind, ignore=arguments.ignore, **candidate_options)

    scores = evaluate_candidate(arguments.truth, arguments.predictions, arguments.kind)
    other_scores = None
    if arguments.other is not None:
        other_scores = evaluate_candidate(scores.datasets.ground_truth, arguments.other, scores.kind)

    try:  # a full disk or a closed pipe must not lose both the report and the printed metrics
        if arguments.output is not None:
            logger.info(f"Wrote {scores.report(arguments.output, other_scores)}")
    finally:
        if arguments.json:
            print_json(scores.as_dict() | ({"other": other_scores.as_dict()} if other_scores else {}))
        else:
            _print_scores([scores] if other_scores is None else [scores, other_scores])
    return True


def _print_scores(all_scores: Sequence[Scores]) -> None:
    if len(all_scores) == 1:
        for title, table in all_scores[0].result.tables.items():
            if len(table) > 1:
                _print_metric_table(title, table)
    print("\n\n".join(map(escape_control_characters, all_scores)))


def _print_metric_table(title: str, table: MetricTable) -> None:
    columns = [[title, *table]]
    for metric in list(next(iter(table.values())))[:_MAX_TABLE_METRICS]:
        cells = [metric, *(format_metric(metric, row[metric]) for row in table.values())]
        width = max(map(len, cells))
        columns.append([cell.rjust(width) for cell in cells])
    print_table(list(zip(*columns, strict=True)))
    print()
