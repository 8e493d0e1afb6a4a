"""`lookonce track`: assign track ids to saved detections."""

import argparse
from contextlib import closing

from lookonce.cli.arguments import add_outputs_argument
from lookonce.cli.console import format_count, logger
from lookonce.errors import SourceError, UsageError
from lookonce.inference.track import track
from lookonce.io.output_paths import is_rendered_output
from lookonce.io.writers import OutputWriter
from lookonce.system.progress import create_progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", metavar="RESULTS", help="saved detections: .jsonl, .parquet or MOT text")
    add_outputs_argument(parser, ".jsonl, .parquet, .csv, .json (COCO results) or .txt (MOT); may be repeated")
    parser.add_argument(
        "--fps",
        type=float,
        metavar="F",
        help="the frame rate, which also makes images one sequence (default: the saved timestamps; for MOT text, "
        "seqinfo.ini or 30)",
    )
    parser.add_argument("--offline", action="store_true", help="also link fragmented tracks, fill gaps and smooth")


def run(arguments: argparse.Namespace) -> bool:
    if rendered_output := next(filter(is_rendered_output, arguments.outputs), None):
        raise UsageError(f"track writes results, such as .jsonl, not {rendered_output}. `lookonce draw` renders them.")
    results = track(arguments.results, fps=arguments.fps, offline=arguments.offline)
    frame_count = 0
    untracked_count = 0
    filled_count = 0
    max_id_by_source: dict[str, int] = {}
    writer = OutputWriter(arguments.outputs, results.sources)
    with writer, closing(results), create_progress_bar("tracking", None, " frames") as progress_bar:
        for frame, result in results:
            writer.write(frame, result)
            progress_bar.update()
            if frame.time is not None:
                track_ids = result["ids"].tolist()
                max_id_by_source[frame.source] = max([max_id_by_source.get(frame.source, 0), *track_ids])
                frame_count += 1
                untracked_count += track_ids.count(-1)
                filled_count += sum(result.readings.get("filled", ()))
    if not frame_count:
        raise SourceError(f"{arguments.results} is empty, so there is nothing to track")

    message = f"Found {format_count(sum(max_id_by_source.values()), 'track')} in {format_count(frame_count, 'frame')}"
    if untracked_count:
        message += f"; {format_count(untracked_count, 'row')} in no track"
    if filled_count:
        message += f"; {format_count(filled_count, 'row')} filled"
    logger.info(f"{message}. Wrote {', '.join(arguments.outputs)}")
    return True
