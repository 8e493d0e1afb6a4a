"""Command-line arguments that several benchmark scripts share."""

import argparse
import os
from pathlib import Path


def create_parser(description):
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def resolve_path(text):
    return Path(text).resolve()


def add_shared_argument(parser, name="--shared"):
    """Add the required argument for the directory of test data and models."""
    options = {"required": True} if name.startswith("-") else {}
    parser.add_argument(
        name, type=resolve_path, metavar="DIRECTORY", help="directory that contains data/ and models/", **options
    )


def add_parts_argument(parser, choices):
    """Add the optional list of parts to run. It is empty if none is named."""
    parser.add_argument("parts", nargs="*", choices=list(choices), metavar="PART", help="any of: %(choices)s")


def use_shared_models(shared_directory):
    """Make this process and its children load model files from `shared_directory`."""
    os.environ["LOOKONCE_MODELS"] = str(shared_directory / "models")
