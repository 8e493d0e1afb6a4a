"""The argument parser. Only the module of the requested command is imported."""

import argparse
import logging
import re
from collections.abc import Sequence
from importlib import import_module
from itertools import zip_longest
from typing import Any, NoReturn

from lookonce import __version__
from lookonce.cli.peer_names import describe_peer_command, describe_peer_option
from lookonce.media.urls import redact_arguments

#: The summary of each command. `lookonce.cli.commands.NAME` has its `add_arguments(parser)` and `run(arguments)`, which
#: returns whether every input succeeded.
COMMANDS = {
    "find": "run a model on images, videos or a camera",
    "track": "assign track ids to saved detections",
    "count": "count line crossings and zone dwell time in saved tracks",
    "draw": "draw saved results on their images or video",
    "blur": "redact faces, or any other class",
    "cutout": "remove the background of images, to transparent PNG",
    "data": "check, convert or split a dataset",
    "eval": "evaluate predictions or a model against ground truth",
    "train": "train or fine-tune a model on a dataset",
    "generate": "generate images with a trained model or a diffusers model",
    "encode": "compress images to latent codes with an autoencoder",
    "decode": "reconstruct images from latent codes",
    "serve": "start the web app, to run models, label and train",
    "export": "export a model as one ONNX file, or as a web page that runs it",
    "models": "list the pretrained models, or download some in advance",
}
#: Commands whose sources may come before, between and after options.
_INTERMIXED_COMMANDS = ("find", "blur", "cutout")
_VERBOSITY_FLAGS = ("-q", "--quiet", "-v", "--verbose")
_TILE_VALUE_PATTERN = re.compile(r"auto|-?\d[\d,.x ]*")

_EPILOG = """examples:
  lookonce find objects --sample -o found.jpg
  lookonce find faces photos/ -o faces.csv -o annotated/
  lookonce find hands clip.mp4 -o hands.jsonl -o hands.mp4
  lookonce find pose 0 --show
  lookonce data check my-dataset/
  lookonce eval my-dataset/ objects -o report.html

exit status: 0 success, 1 an input failed or ended early (the rest is written), 2 usage error"""


def build_parser(command_name: str | None, argv: Sequence[str] = ()) -> argparse.ArgumentParser:
    """Build the parser of one command, or with None the top-level parser, which only lists the commands.

    Args:
        command_name: A key of `COMMANDS`, or None.
        argv: The arguments that will be parsed. Credentials in their URLs are kept out of error messages.
    """

    class Parser(argparse.ArgumentParser):
        """Subparsers are instances of this class too."""

        def __init__(self, **options: Any) -> None:
            options |= {"formatter_class": argparse.RawDescriptionHelpFormatter, "suggest_on_error": True}
            super().__init__(**options)
            _add_verbosity_arguments(self)

        def error(self, message: str) -> NoReturn:
            super().error(redact_arguments(message, argv))

    if command_name is not None:
        module = import_module(f"lookonce.cli.commands.{command_name}")
        parser = Parser(prog=f"lookonce {command_name}", description=COMMANDS[command_name])
        parser.set_defaults(command=command_name, run=module.run)
        module.add_arguments(parser)
        return parser

    parser = Parser(prog="lookonce", description="Detect, segment and track in images and video.", epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=f"lookonce {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparsers.add_parser(name, help=summary)
    return parser


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse `argv`, or exit with a usage error. The namespace has `command`, `run` and `log_level`."""
    tokens = _expand_bare_tile_option(argv)
    command_name = next((token for token in tokens if token not in _VERBOSITY_FLAGS), None)
    if command_name not in COMMANDS:
        parser = build_parser(None, argv)
        if hint := describe_peer_command(tokens):
            parser.error(hint)
        parser.parse_args(tokens or ["--help"])
        parser.error("the command must come before its options")

    tokens.remove(command_name)
    parser = build_parser(command_name, argv)
    if hint := describe_peer_option(tokens, parser):
        parser.error(hint)
    namespace = argparse.Namespace(log_level=logging.INFO)
    if command_name in _INTERMIXED_COMMANDS:
        return parser.parse_intermixed_args(tokens, namespace)
    return parser.parse_args(tokens, namespace)


def _add_verbosity_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("verbosity")
    # Without SUPPRESS, a subparser's default would overwrite a level that was set before the subcommand.
    options: dict[str, Any] = {"dest": "log_level", "action": "store_const", "default": argparse.SUPPRESS}
    group.add_argument("-q", "--quiet", const=logging.WARNING, help="hide progress and status messages", **options)
    group.add_argument("-v", "--verbose", const=logging.DEBUG, help="also print diagnostic messages", **options)


def _expand_bare_tile_option(argv: Sequence[str]) -> list[str]:
    """Write `--tile` without a value as `--tile=auto`. argparse would take the file in `--tile a.jpg` as the value."""
    return [
        "--tile=auto" if token == "--tile" and not _TILE_VALUE_PATTERN.fullmatch(next_token) else token
        for token, next_token in zip_longest(argv, argv[1:], fillvalue="")
    ]
