"""`lookonce serve`: the web app."""

import argparse
import os
import sys

from lookonce.cli.arguments import get_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", nargs="?", help="an image directory or a dataset, to label and train on"
    )
    parser.add_argument("--port", type=int, metavar="N", default=8000, help="0 takes any free port (default: 8000)")
    parser.add_argument(
        "--host", metavar="H", help="the address to listen on; any but loopback requires a token (default: 127.0.0.1)"
    )
    parser.add_argument(
        "--phone", action="store_true", help="listen on the local network with HTTPS and a token, and show a QR code"
    )
    parser.add_argument(
        "--model",
        metavar="PATH",
        dest="models",
        action="append",
        default=[],
        help="also serve this trained model, model file or timm/NAME; may be repeated",
    )
    parser.add_argument(
        "--no-browser", dest="browser", action="store_false", default=None, help="do not open a browser"
    )


def run(arguments: argparse.Namespace) -> bool:
    from lookonce.server.runner import serve  # FastAPI is too slow to import for --help

    serve(arguments.data, **get_options(arguments, ("port", "host", "phone", "models", "browser")))
    sys.stderr.flush()
    os._exit(0)  # everything is closed, but a worker thread may be in a long forward pass whose result is not needed
