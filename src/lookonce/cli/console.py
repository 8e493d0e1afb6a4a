"""Terminal output: log messages on stderr, and tables on stdout."""

import logging
import os
import sys
import warnings
from collections.abc import Sequence

from lookonce.system.progress import set_progress_bars_enabled

#: Status messages are INFO, and `--quiet` hides them. Anything that affects the results is at least WARNING.
logger = logging.getLogger("lookonce.cli")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        line = f"lookonce: {escape_control_characters(record.getMessage())}"
        if tqdm_module := sys.modules.get("tqdm"):
            tqdm_module.tqdm.write(line, file=sys.stderr)  # above any progress bar
        else:
            print(line, file=sys.stderr)


class FailureLog:
    """Logs and counts the inputs that fail during a run."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, error: object) -> None:
        self.count += 1
        logger.error(error)


def configure_logging(level: int) -> None:
    """Print lookonce's log messages of at least `level`. Above INFO, progress bars are hidden too."""
    warnings.filterwarnings("ignore", module="PIL")  # its warnings about unusual metadata do not name the file
    package_logger = logging.getLogger("lookonce")
    package_logger.handlers = [_StderrHandler()]
    package_logger.propagate = False
    package_logger.setLevel(level)
    set_progress_bars_enabled(level <= logging.INFO)
    if level > logging.INFO:
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"


def escape_control_characters(value: object) -> str:
    """Return `str(value)` with unprintable characters escaped, so that names cannot send the terminal commands."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in str(value))


def format_count(count: int, noun: str) -> str:
    """Return a phrase such as "1 frame" or "1,200 frames"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def log_failure_count(failure_count: int, input_count: int, noun: str = "sources") -> None:
    """Summarize the failures of a run with several inputs. Each failure has already been logged."""
    if failure_count and input_count > 1:
        logger.error("%d of %d %s failed.", failure_count, input_count, noun)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print aligned columns. The first row is the header, and numeric columns are right-aligned."""
    text_rows = [[_format_cell(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*text_rows, strict=True)]
    alignments = [">" if isinstance(cell, int | float) else "<" for cell in rows[-1]]
    for row in text_rows:
        cells = (f"{cell:{alignment}{width}}" for cell, alignment, width in zip(row, alignments, widths, strict=True))
        print("  ".join(cells).rstrip())


def _format_cell(cell: object) -> str:
    return f"{cell:.1f}" if isinstance(cell, float) else escape_control_characters(cell)


def print_json(value: object) -> None:
    """Print `value` as one line of UTF-8 JSON, whatever the terminal's encoding."""
    import orjson

    sys.stdout.buffer.write(orjson.dumps(value) + b"\n")
