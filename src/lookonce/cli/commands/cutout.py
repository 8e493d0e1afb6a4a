"""`lookonce cutout`: write the segmented foreground of images as transparent PNG."""

import argparse
from contextlib import closing

from lookonce.analytics.cutout.extraction import (
    extract_foreground,
    extract_instances,
    get_masked_rows,
    load_cutout_model,
)
from lookonce.analytics.cutout.writer import CutoutWriter
from lookonce.cli.arguments import add_outputs_argument, add_prompt_arguments, get_options
from lookonce.cli.console import format_count, logger
from lookonce.cli.inference_arguments import add_inference_arguments
from lookonce.errors import UsageError
from lookonce.inference.watch import watch
from lookonce.media.images import to_rgb_array
from lookonce.media.sources import Source, list_sources
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.system.progress import create_progress_bar

_OPTION_NAMES = ("only", "threshold", "device")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help="an image file or URL, a directory or a glob")
    add_outputs_argument(parser, "a .png, or a directory")
    parser.add_argument("--each", action="store_true", help="write one cropped image per instance")
    parser.add_argument(
        "--model", metavar="MODEL", help="the segmentation model (default: masks, keeping people); selfie is faster"
    )
    add_inference_arguments(parser, _OPTION_NAMES)
    add_prompt_arguments(parser)


def run(arguments: argparse.Namespace) -> bool:
    if len(arguments.outputs) > 1:
        raise UsageError("cutout takes one output")
    output = arguments.outputs[0]
    sources = _list_image_sources(arguments.sources)
    writer = CutoutWriter(output, sources, arguments.each)
    if all(source.source_type == "unreadable" for source in sources):  # fail before downloading a model
        for source in sources:
            logger.error(source.value)
        return False
    model = load_cutout_model(arguments.model, **get_options(arguments, (*_OPTION_NAMES, "box", "click", "avoid")))

    image_count = 0
    instance_count = 0
    with (
        closing(watch(sources, model, on_error=logger.error)) as results,
        create_progress_bar("cutting out", len(sources), " images") as progress_bar,
    ):
        for frame, result in results:
            progress_bar.update()
            rows = get_masked_rows(result)
            if not rows:
                class_names = " or ".join(model.options.only or ["object"])
                logger.error(f"{frame.source}: found no {class_names}, so wrote nothing")
                continue
            _write_cutouts(writer, frame, result, per_instance=arguments.each)
            image_count += 1
            instance_count += len(rows)
    if image_count:
        counts = f"{format_count(instance_count, 'object')} out of {format_count(image_count, 'image')}"
        logger.info(f"{model.name} cut {counts}. Wrote {output}")
    return image_count == len(sources)


def _list_image_sources(raw_sources: list[str]) -> list[Source]:
    """List the sources, skipping videos inside a directory and rejecting any other video."""
    sources = []
    for source in list_sources(raw_sources):
        if not source.is_video:
            sources.append(source)
        elif source.root_directory:
            logger.warning(f"{source.name} is a video, and is skipped.")
        else:
            raise UsageError(f"{source.name} is not an image, and cutout takes only images.")
    return sources


def _write_cutouts(writer: CutoutWriter, frame: Frame, result: Found, *, per_instance: bool) -> None:
    image = to_rgb_array(frame)
    if not per_instance:
        writer.write(extract_foreground(image, result), writer.get_output_path(frame.source))
        return
    for number, (row, cutout) in enumerate(extract_instances(image, result), start=1):
        writer.write(cutout, writer.get_instance_path(frame.source, number, row.name))
