"""The options that several tasks share, and their validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from os import PathLike
from pathlib import Path

from lookonce.errors import UsageError, make_unknown_name_error
from lookonce.mediapipe.tasks.containers import Rect
from lookonce.mediapipe.validation import MissingFileError
from lookonce.models.model_files import read_model_file
from lookonce.system.filesystem import expand_user_path


class VisionTaskRunningMode(Enum):
    """Whether a task takes independent images, the frames of a video, or live frames with a result callback."""

    IMAGE = "IMAGE"
    VIDEO = "VIDEO"
    LIVE_STREAM = "LIVE_STREAM"


@dataclass
class BaseOptions:
    """The model of a task, as a path or as bytes. The other fields are rejected unless they select the CPU."""

    class Delegate(Enum):
        CPU = 0
        GPU = 1

    model_asset_path: str | PathLike[str] | None = None
    model_asset_buffer: bytes | None = None
    delegate: Delegate | None = None
    npu_dispatch_library_dir: str | None = None
    cpu_num_threads: int | None = None


@dataclass
class ImageProcessingOptions:
    """Options for one image.

    Attributes:
        region_of_interest: Must be None.
        rotation_degrees: The clockwise rotation that makes the image upright, a multiple of 90. Results are in the
            coordinates of the unrotated image.
    """

    region_of_interest: Rect | None = None
    rotation_degrees: int = 0


@dataclass
class ClassifierOptions:
    """The options of a gesture classifier."""

    display_names_locale: str | None = None
    max_results: int | None = None
    score_threshold: float | None = None
    category_allowlist: list[str] | None = None
    category_denylist: list[str] | None = None


def read_model_asset(options: BaseOptions) -> tuple[Path, bytes]:
    """Return the path that names the model in messages, and the content of the model.

    Raises:
        UsageError: If `options` has no model, or sets an unsupported field.
        FileNotFoundError: If `model_asset_path` does not exist.
    """
    if not isinstance(options, BaseOptions):
        raise UsageError(f"base_options must be BaseOptions(model_asset_path=...), got {type(options).__name__}.")
    if options.delegate not in (None, BaseOptions.Delegate.CPU) or options.npu_dispatch_library_dir:
        raise UsageError("lookonce.mediapipe runs on the CPU only. Omit delegate, or pass Delegate.CPU.")
    if options.cpu_num_threads is not None:
        raise UsageError("Omit cpu_num_threads. lookonce uses the CPUs that the process may use, as set by taskset.")
    if options.model_asset_buffer:
        return Path("model_asset_buffer"), bytes(options.model_asset_buffer)
    if not options.model_asset_path:
        raise UsageError("BaseOptions needs a model_asset_path or a model_asset_buffer.")
    path = expand_user_path(options.model_asset_path)
    if not path.exists():
        raise MissingFileError(f"Unable to open file at {path.absolute()}")
    return path, read_model_file(path)


def check_locale(locale: str | None) -> None:
    """Raise `UsageError` unless `display_names_locale` is unset or English."""
    if locale not in (None, "", "en"):
        raise UsageError(f"Omit display_names_locale={locale!r}. Only the first label file of a model is read.")


def compute_category_mask(labels: Sequence[str], allowlist: list[str] | None, denylist: list[str] | None) -> list[bool]:
    """Return whether each label is allowed. As in MediaPipe, a name that is not in `labels` is ignored.

    Raises:
        UsageError: If both lists are set, one is a string, or `allowlist` contains none of `labels`. In that last case
            MediaPipe allows every label.
    """
    if allowlist and denylist:
        raise UsageError("`category_allowlist` and `category_denylist` are mutually exclusive options.")
    names = allowlist or denylist or []
    if isinstance(names, str):
        raise UsageError(f"category_allowlist or category_denylist must be a list, such as {[names]}.")
    if not allowlist:
        return [label not in names for label in labels]
    if set(labels).isdisjoint(allowlist):
        raise make_unknown_name_error("category", next(iter(allowlist)), labels)
    return [label in allowlist for label in labels]
