"""Arguments that several commands share."""

import argparse
import re
from collections.abc import Iterable
from functools import partial
from typing import Any


class JoinAction(argparse.Action):
    """Joins the values of a repeated option with commas, so that `--only a --only b` equals `--only a,b`."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        previous = getattr(namespace, self.dest)
        setattr(namespace, self.dest, values if previous is None else f"{previous},{values}")


def get_options(arguments: argparse.Namespace, names: Iterable[str]) -> Any:
    """Return the parsed values of `names` as keyword arguments."""
    return {name: getattr(arguments, name) for name in names}


def add_outputs_argument(parser: argparse.ArgumentParser, help_text: str, *, required: bool = True) -> None:
    """Add a repeatable `-o`, which is parsed into the list `outputs`."""
    parser.add_argument(
        "-o", "--output", metavar="FILE", dest="outputs", action="append", default=[], required=required, help=help_text
    )


def add_prompt_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--box`, `--click` and `--avoid`, each parsed into a list of coordinate lists."""
    group = parser.add_argument_group("prompts, for sam")
    for flag, metavar, help_text in (
        ("--box", "X1,Y1,X2,Y2", "segment the object in this box, in pixels; repeat it for more objects"),
        ("--click", "X,Y", "a foreground point; repeat it for more points on the same object"),
        ("--avoid", "X,Y", "a background point; may be repeated"),
    ):
        parse = partial(_parse_coordinates, metavar)
        group.add_argument(flag, metavar=metavar, type=parse, action="append", help=help_text)


def _parse_coordinates(metavar: str, text: str) -> list[float]:
    try:
        coordinates = [float(token) for token in re.findall(r"[^\s,;()\[\]]+", text)]
    except ValueError:
        coordinates = []
    if len(coordinates) != len(metavar.split(",")):
        raise argparse.ArgumentTypeError(f"expected {metavar} in pixels, not {text!r}")
    return coordinates
