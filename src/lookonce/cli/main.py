"""The entry point: sets up the process, runs a command, and turns its outcome into an exit status."""

import atexit
import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NoReturn

from lookonce import __version__
from lookonce.cli.console import configure_logging, logger
from lookonce.cli.parser import parse_arguments
from lookonce.errors import LookonceError, UsageError
from lookonce.media.urls import redact_arguments
from lookonce.system.resources import get_cpu_count, limit_library_threads


class ExitStatus(IntEnum):
    SUCCESS = 0
    #: An input failed or ended early. The results of the other inputs are written.
    FAILURE = 1
    USAGE_ERROR = 2


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, which defaults to `sys.argv[1:]`, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    configure_logging(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot encode must not end a run
    _install_signal_handlers()
    try:
        limit_library_threads()  # before the command's module imports numpy
        arguments = parse_arguments(argv)
        configure_logging(arguments.log_level)
        logger.debug("lookonce %s, Python %s, %d CPUs", __version__, sys.version.split()[0], get_cpu_count())
        succeeded = arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        logger.error("Stopped before the end.")
        return ExitStatus.FAILURE
    except BrokenPipeError:  # the reader, such as `head`, has exited
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitStatus.FAILURE
    except (LookonceError, OSError) as error:
        # Chained exceptions come from libraries, which may repeat a URL's credentials in any form.
        logger.debug("Raised at:\n%s", "".join(traceback.format_tb(error.__traceback__)).rstrip())
        logger.error(redact_arguments(str(error), argv))
        return ExitStatus.USAGE_ERROR if isinstance(error, UsageError) else ExitStatus.FAILURE
    return ExitStatus.SUCCESS if succeeded else ExitStatus.FAILURE


def run_and_exit() -> NoReturn:
    """Run `main` as the whole process, and skip the interpreter's teardown of modules and objects.

    That teardown takes longer than inference on one image. Threads are still joined and exit handlers still run:
    handlers run in reverse order of registration, so the one that ends the process comes last.
    """
    exit_status: int | None = None

    @atexit.register
    def exit_without_teardown() -> None:
        if exit_status is not None:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with suppress(OSError):  # `main` has already reported a full disk or a closed pipe
                    stream.flush()
            os._exit(exit_status)

    exit_status = main()
    sys.exit(exit_status)


def _install_signal_handlers() -> None:
    """Treat `kill` and a closed terminal like Ctrl-C, so that outputs are finalized."""
    for signal_number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(signal_number) == signal.SIG_DFL:  # nohup sets SIGHUP to be ignored
            signal.signal(signal_number, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
