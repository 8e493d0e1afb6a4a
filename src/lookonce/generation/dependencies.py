"""Set-up of the optional dependencies: torch, diffusers and transformers."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec

from lookonce.errors import LookonceError
from lookonce.registry.cache import disable_hub_telemetry


def require_diffusers(*other_packages: str) -> None:
    """Check that torch, diffusers and `other_packages` are installed, and set the environment for importing them.

    Raises:
        LookonceError: A package is missing. The message has the install command.
    """
    missing_packages = [name for name in ("torch", "diffusers", *other_packages) if not find_spec(name)]
    if missing_packages:
        raise LookonceError(f'This model needs {" and ".join(missing_packages)}. Run: pip install "lookonce[generate]"')
    disable_hub_telemetry()
    # By default torch's OpenMP threads busy-wait for so long that one other busy process slows them tenfold.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")


@contextmanager
def silence_libraries(*libraries: str) -> Iterator[None]:
    """Suppress Python warnings, and the logs and progress bars of the Hugging Face `libraries`.

    Their messages are meant for developers. lookonce checks and reports the conditions that affect users.
    """
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        for library in libraries:
            library_logging = import_module(f"{library}.utils.logging")
            stack.callback(library_logging.set_verbosity, library_logging.get_verbosity())
            library_logging.set_verbosity(library_logging.CRITICAL)
            # Downloads keep their progress bars.
            if library != "huggingface_hub" and library_logging.is_progress_bar_enabled():
                stack.callback(library_logging.enable_progress_bar)
                library_logging.disable_progress_bar()
        yield
