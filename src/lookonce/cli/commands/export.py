"""`lookonce export`: write a model as one ONNX file, or as a static web page."""

import argparse
import shlex

from lookonce.cli.arguments import get_options
from lookonce.cli.console import logger
from lookonce.cli.inference_arguments import add_inference_arguments
from lookonce.exporters.api import export

_OPTION_NAMES = ("threshold", "iou", "only", "size")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="objects, faces, another detector's name, a trained model or an .onnx file"
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT", help="model.onnx for one file, or a directory for a web page"
    )
    add_inference_arguments(parser, _OPTION_NAMES, threshold="the export's default threshold (default: the model's)")
    parser.add_argument(
        "--decoded", action="store_true", help="include resizing, decoding and NMS in a trained detector's .onnx too"
    )


def run(arguments: argparse.Namespace) -> bool:
    path = export(arguments.model, arguments.output, **get_options(arguments, (*_OPTION_NAMES, "decoded")))
    if path.is_dir():
        logger.info(f"Wrote {path}. For a phone, put that directory on any static HTTPS host. To try it here, run")
        logger.info(f"  python -m http.server --bind 127.0.0.1 --directory {shlex.quote(str(path))}")
    else:
        logger.info(f"Wrote {path}, with its classes, threshold and license in its metadata")
    return True
