"""`lookonce draw`: render saved results on their images or video."""

import argparse
from contextlib import closing
from pathlib import Path

from lookonce.cli.arguments import add_outputs_argument
from lookonce.cli.console import FailureLog, logger
from lookonce.cli.summary import RunSummary
from lookonce.errors import UsageError
from lookonce.io.output_paths import is_rendered_output
from lookonce.io.render import create_trail_renderer
from lookonce.io.writers import OutputWriter
from lookonce.replay.player import Replay
from lookonce.replay.saved_results import DEFAULT_FPS
from lookonce.system.progress import create_progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS", help="saved results: .jsonl, .parquet or MOT text")
    add_outputs_argument(parser, "an image, a video or a directory; may be repeated")
    parser.add_argument(
        "--source", metavar="PATH", help="the image, video or directory, if it has moved or the results do not name it"
    )
    parser.add_argument(
        "--trails", type=float, metavar="S", default=2, help="seconds of track history to draw (default: 2; 0 for none)"
    )
    parser.add_argument("--fps", type=float, metavar="F", help="treat images as the frames of a video at this rate")


def run(arguments: argparse.Namespace) -> bool:
    for output in arguments.outputs:
        if not is_rendered_output(output):
            raise UsageError(f"draw writes an image, a video or a directory, and {output} is none of those")
    render = create_trail_renderer(arguments.trails)
    summary = RunSummary()
    failures = FailureLog()
    replay = Replay(arguments.results, arguments.source, _get_fps(arguments), failures.add)
    if arguments.fps is not None and any(source.is_video and source.path for source in replay.sources):
        raise UsageError("--fps is for images. A video is drawn with its own timestamps.")
    with (
        OutputWriter(arguments.outputs, replay.sources, render, replay.source_paths) as writer,
        closing(replay.iterate_frames()) as results,
        create_progress_bar("drawing", replay.frame_count, " frames") as progress_bar,
    ):
        for frame, result in results:
            writer.write(frame, result)
            summary.add(frame, result)
            progress_bar.update()
    if summary.result_count:
        outputs = ", ".join(arguments.outputs)
        logger.info(f"Drew {summary.describe_detections()} on {summary.describe_inputs()}. Wrote {outputs}")
    return not failures.count


def _get_fps(arguments: argparse.Namespace) -> float | None:
    """A video has its own timestamps, so MOT text that is drawn on one needs no warning about its unknown rate."""
    is_mot_on_video = (
        arguments.results.lower().endswith(".txt") and arguments.source and Path(arguments.source).is_file()
    )
    return DEFAULT_FPS if is_mot_on_video and arguments.fps is None else arguments.fps
