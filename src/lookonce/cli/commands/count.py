"""`lookonce count`: line crossings and zone dwell time, from saved tracks."""

import argparse
from typing import Any

from lookonce.analytics.counting.counter import count
from lookonce.analytics.counting.counts import Counts
from lookonce.cli.arguments import JoinAction, add_outputs_argument, get_options
from lookonce.cli.console import logger, print_json, print_table

type _Table = list[list[Any]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Coordinates are pixels, or fractions of the image size if all are from 0 to 1: --line 0.5,0,0.5,1\n"
        "A name may come first: --zone queue=100,200,400,480"
    )
    parser.add_argument("results", metavar="RESULTS", help="saved tracks: .jsonl, .parquet or MOT text")
    parser.add_argument(
        "--line", metavar="X1,Y1,X2,Y2", action="append", help="count crossings of this line; may be repeated"
    )
    parser.add_argument(
        "--zone",
        metavar="X,Y,X,Y,...",
        action="append",
        help="measure dwell time in this polygon, or in the rectangle between two corners; may be repeated",
    )
    parser.add_argument("--only", metavar="A,B", action=JoinAction, help="count only these classes")
    parser.add_argument(
        "--anchor",
        choices=("bottom", "center", "centre"),
        default="bottom",
        metavar="{bottom,center}",
        help="the point of each box that is counted (default: bottom)",
    )
    parser.add_argument("--fps", type=float, metavar="F", help="the frame rate, if the results have no timestamps")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_outputs_argument(
        parser,
        "events as .csv, a contact sheet (.html, .jpg, .png), a video or a directory of videos; may be repeated",
        required=False,
    )
    parser.add_argument(
        "--source", metavar="PATH", help="the video or directory to draw on, if it has moved or the results lack it"
    )


def run(arguments: argparse.Namespace) -> bool:
    counts = count(arguments.results, **get_options(arguments, ("line", "zone", "only", "anchor", "fps")))
    if arguments.outputs or arguments.source:
        counts.save(*arguments.outputs, source=arguments.source)
        logger.info(f"Wrote {', '.join(arguments.outputs)}")
    if arguments.json:
        print_json(counts.as_dict())
    else:
        _print_counts(counts)
    return True


def _print_counts(counts: Counts) -> None:
    """Print the totals last, so that they stay on screen after a long list of events."""
    totals = counts.as_dict()
    detail_tables = [_make_event_table(counts), *map(_make_dwell_table, totals["zones"])]
    has_one_source = len(counts.places) == 1
    if has_one_source:
        detail_tables = [[row[1:] for row in table] for table in detail_tables]
    total_tables = map(_make_total_table, (*totals["lines"], *totals["zones"]))
    non_empty_tables = [table for table in (*detail_tables, *total_tables) if len(table) > 1]
    for index, table in enumerate(non_empty_tables):
        if index:
            print()
        print_table(table)


def _make_event_table(counts: Counts) -> _Table:
    table: _Table = [["source", "time", "frame", "id", "class", "place", "direction"]]
    for event in counts.events:
        outcome = event.direction if event.seconds is None else f"in for {event.seconds:.1f} s"
        table.append([event.source, f"{event.time:7.2f}", event.frame, event.id, event.name, event.place, outcome])
    return table


def _make_dwell_table(zone: dict[str, Any]) -> _Table:
    header = ["source", "id", "class", "visits", f"seconds in {zone['name']}"]
    return [header, *(list(track.values()) for track in zone["ids"])]


def _make_total_table(region: dict[str, Any]) -> _Table:
    keys = [key for key, value in region.items() if isinstance(value, int | float)]
    rows = [[name, *(totals[key] for key in keys)] for name, totals in (*region["classes"].items(), ("all", region))]
    return [[region["name"], *keys], *rows]
