"""`lookonce find`: run a model, and write, show or summarize its results."""

import argparse
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing

from lookonce import SAMPLE
from lookonce.batch.api import create_executor_factory
from lookonce.batch.job import BatchJob
from lookonce.cli.arguments import add_outputs_argument, add_prompt_arguments, get_options
from lookonce.cli.console import escape_control_characters, format_count, log_failure_count, logger
from lookonce.cli.inference_arguments import SECOND_STAGE_ARGUMENT_NAMES, add_inference_arguments, load_second_stage
from lookonce.cli.progress import show_source_progress
from lookonce.cli.summary import RunSummary
from lookonce.errors import UsageError
from lookonce.io.render import render_result
from lookonce.media.sources import list_sources
from lookonce.media.viewer import ImageViewer
from lookonce.models.factory import get_model
from lookonce.models.model import Model
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame

_OPTION_NAMES = ("threshold", "iou", "size", "only", "mirrored", "tile", "device")
#: `--show` skips through a longer pause between two frames.
_MAX_FRAME_DELAY_SECONDS = 1.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="objects, faces, face-mesh, hands, pose, people, masks, sam, selfie, classify, another name from "
        "`lookonce models`, timm/NAME, a trained model's directory, or an .onnx, .task or .tflite file",
    )
    parser.add_argument(
        "sources", metavar="SOURCE", nargs="*", help="a file, directory, glob, camera index, stream URL or s3:// URL"
    )
    parser.add_argument("--sample", action="store_true", help="use the sample image that comes with lookonce")
    add_outputs_argument(
        parser,
        ".jsonl, .parquet, .csv, .json (COCO), .txt (MOT), an image, a video or a directory; may be repeated",
        required=False,
    )
    add_inference_arguments(
        parser,
        (*_OPTION_NAMES, "masks", *SECOND_STAGE_ARGUMENT_NAMES),
        threshold="minimum confidence score, from 0 to 1 (default: the model's, 0.25 for objects)",
    )
    parser.add_argument("--every", type=int, metavar="N", default=1, help="process every Nth frame of a video")
    add_prompt_arguments(parser)
    parser.add_argument("--show", action="store_true", help="show the results in a window; Q closes it")
    parser.add_argument(
        "--cluster",
        metavar="ADDRESS",
        help="distribute the sources: local (a process pool), or auto or HOST:PORT (Ray)",
    )
    parser.add_argument("--resume", action="store_true", help="continue an interrupted run of the same command")


def run(arguments: argparse.Namespace) -> bool:
    raw_sources = [*arguments.sources, SAMPLE] if arguments.sample else arguments.sources
    if not raw_sources:
        raise UsageError("Name a source: a file, a directory, 0 for the camera, a URL, or --sample")
    job = BatchJob(
        list(list_sources(raw_sources)),
        arguments.outputs,
        frame_stride=arguments.every,
        resume=arguments.resume,
        executor_factory=create_executor_factory(arguments.cluster),
        show=arguments.show,
    )
    with ExitStack() as stack:
        player = _ResultPlayer(stack.enter_context(closing(ImageViewer()))) if arguments.show else None
        model = _load_model(arguments)
        logger.debug("%s runs with %s, from %s", model.name, model.options, ", ".join(map(str, model.files.values())))
        summary = RunSummary(is_classification=model.capabilities.labels_whole_image and model.is_single_pass)
        start_time = time.perf_counter()
        advance_progress = stack.enter_context(show_source_progress("finding", job.sources, arguments.every))
        results = stack.enter_context(job.run(model, logger.error, advance_progress))
        _consume_results(results, job, summary, player, has_outputs=bool(arguments.outputs))

    if summary.result_count:
        if not arguments.outputs:
            summary.print_counts()
        _log_summary(model, summary, time.perf_counter() - start_time, arguments.outputs)
    log_failure_count(len(job.failures), len(job.sources))
    return not job.failures


def _load_model(arguments: argparse.Namespace) -> Model:
    options = get_options(arguments, _OPTION_NAMES)
    second_stage = load_second_stage(arguments)
    if second_stage is None:
        options["masks"] = arguments.masks
    if arguments.box or arguments.click or arguments.avoid:
        from lookonce.models.factory import load_prompted_model
        from lookonce.models.prompts import Prompts

        prompts = Prompts.parse(arguments.box, arguments.click, arguments.avoid)
        model = load_prompted_model(arguments.model, prompts=prompts, **options)
    else:
        model = get_model(arguments.model, **options)
    # With a second stage, --masks applies to whichever stage predicts masks.
    return model if second_stage is None else model.using(then=second_stage, masks=arguments.masks)


def _consume_results(
    results: Iterable[tuple[Frame, Found]],
    job: BatchJob,
    summary: RunSummary,
    player: _ResultPlayer | None,
    *,
    has_outputs: bool,
) -> None:
    is_live = False
    try:
        for frame, result in results:
            is_live = frame.live
            summary.add(frame, result)
            if player and not player.show(frame, result):
                has_pending_sources = summary.image_count + len(job.failures) < len(job.sources)
                if has_outputs and has_pending_sources:
                    raise KeyboardInterrupt  # closing the window leaves the outputs incomplete
                break
    except KeyboardInterrupt:
        if not is_live:  # Ctrl-C is the normal end of a live source
            raise


def _log_summary(model: Model, summary: RunSummary, elapsed_seconds: float, outputs: list[str]) -> None:
    details = f"{elapsed_seconds:.2f} s"
    if summary.dropped_count:
        details += f"; {format_count(summary.dropped_count, 'frame')} dropped to keep up"
    message = f"{model.name} found {summary.describe_detections()} in {summary.describe_inputs()} ({details})"
    if outputs:
        message += f". Wrote {', '.join(outputs)}"
    logger.info(message)


class _ResultPlayer:
    """Plays annotated video no faster than real time, and waits for a key at each still image."""

    def __init__(self, viewer: ImageViewer) -> None:
        self._viewer = viewer
        self._video_start_time = 0.0

    def show(self, frame: Frame, result: Found) -> bool:
        """Display one result, and return whether the window is still open."""
        annotated = render_result(frame, result)
        if frame.time is not None and not frame.live:
            if frame.index == 0:
                self._video_start_time = time.monotonic()
            delay = self._video_start_time + frame.time - time.monotonic()
            time.sleep(min(max(0.0, delay), _MAX_FRAME_DELAY_SECONDS))
        key_hint = "any key for the next, Q to close" if frame.time is None else "Q to close"
        self._viewer.show_image(annotated, f"lookonce: {escape_control_characters(frame.source)} ({key_hint})")
        if frame.time is None:
            self._viewer.wait_for_key()
        return self._viewer.is_open
