"""`lookonce blur`: write copies in which faces, or any other class, are redacted."""

import argparse
import time
from contextlib import closing

from lookonce.analytics.blur.pipeline import detect_blur_regions, load_blur_models, open_blur_outputs
from lookonce.cli.arguments import add_outputs_argument
from lookonce.cli.console import FailureLog, format_count, log_failure_count, logger
from lookonce.cli.inference_arguments import add_inference_arguments
from lookonce.cli.progress import show_source_progress
from lookonce.cli.summary import RunSummary
from lookonce.media.sources import list_sources


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help="an image, video, directory or glob")
    add_outputs_argument(parser, "an image, a video or a directory; repeat it with .jsonl or .csv to list the regions")
    parser.add_argument(
        "--model", metavar="MODEL", help="the detector (default: faces for face, hands for hand, otherwise objects)"
    )
    add_inference_arguments(
        parser,
        ("only", "threshold", "device"),
        only="the classes to redact, such as person or face,car (default: face)",
        threshold="minimum confidence score, from 0 to 1 (default: half the model's)",
    )
    parser.add_argument(
        "--pad",
        type=float,
        metavar="P",
        help="padding on each side, as a fraction of the box (default: 0.25 for faces, otherwise 0.1)",
    )


def run(arguments: argparse.Namespace) -> bool:
    sources = list(list_sources(arguments.sources))
    writer = open_blur_outputs(arguments.outputs, sources)
    models = load_blur_models(arguments.model, arguments.only, arguments.threshold, arguments.device)
    summary = RunSummary()
    failures = FailureLog()
    unchanged_count = 0
    is_live = False

    results = detect_blur_regions(sources, models, arguments.pad, None, failures.add)
    start_time = time.perf_counter()
    with writer, closing(results), show_source_progress("blurring", sources) as advance_progress:
        try:
            for frame, result in results:
                is_live = frame.live
                writer.write(frame, result)
                summary.add(frame, result)
                unchanged_count += not len(result)
                advance_progress()
        except KeyboardInterrupt:
            if not is_live:  # Ctrl-C is the normal end of a live source
                raise

    if summary.result_count:
        model_names = " and ".join(model.name for model in models)
        message = (
            f"{model_names} hid {summary.describe_detections()} in {summary.describe_inputs()} "
            f"({time.perf_counter() - start_time:.2f} s). Wrote {', '.join(arguments.outputs)}"
        )
        # An output with nothing redacted may still show faces, so --quiet does not hide that.
        if unchanged_count == summary.result_count:
            logger.warning(message)
        else:
            logger.info(message)
            if unchanged_count:
                logger.warning(f"Nothing was hidden in {format_count(unchanged_count, 'image')}.")
    log_failure_count(failures.count, len(sources))
    return not failures.count
