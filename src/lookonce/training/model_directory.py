"""The output directory of a training run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from PIL import Image

from lookonce.errors import UsageError
from lookonce.geometry.arrays import ImageArray
from lookonce.models.model_files import MODEL_FILENAME
from lookonce.models.trained.metadata import (
    CHECKPOINT_FILENAME,
    METADATA_FILENAME,
    REPORT_FILENAME,
    SAMPLES_DIRECTORY,
    SAMPLES_FILENAME,
    ModelMetadata,
)
from lookonce.system.filesystem import atomic_write_path, format_path, save_pil_image

_OUTPUT_FILENAMES = (MODEL_FILENAME, METADATA_FILENAME, CHECKPOINT_FILENAME, REPORT_FILENAME)


def find_unused_directory(dataset_path: Path) -> Path:
    """Return "NAME-model", "NAME-model-2" or the first such path that is free in the working directory."""
    dataset_name = dataset_path.resolve().name.partition(".")[0] or "my"
    directory = Path(f"{dataset_name}-model")
    number = 1
    while directory.exists():
        number += 1
        directory = Path(f"{dataset_name}-model-{number}")
    return directory


@contextmanager
def lock_model_directory(directory: Path, *, resume: bool) -> Iterator[None]:
    """Create and lock `directory` for one run. If it was created here and is still empty on exit, it is removed.

    Raises:
        UsageError: `directory` cannot be created, another run holds its lock, or it contains a model and the run is
            not resuming from its checkpoint.
    """
    existed = directory.exists()
    if any(path.exists() and not path.is_dir() for path in (directory, *directory.parents)):
        raise UsageError(f"Cannot create the directory {format_path(directory)}: part of that path is a file.")
    directory.mkdir(parents=True, exist_ok=True)
    lock_path = directory / ".lock"
    lock = FileLock(lock_path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(f"Another run is training in {format_path(directory)}.") from None
    try:
        existing_names = [name for name in _OUTPUT_FILENAMES if (directory / name).exists()]
        has_checkpoint = CHECKPOINT_FILENAME in existing_names
        if existing_names and not (resume and has_checkpoint):
            hint = " --resume continues its run, and --from starts a new run from it." if has_checkpoint else ""
            raise _make_overwrite_error(directory, existing_names[0], hint)
        yield
    finally:
        lock.release()
        lock_path.unlink(missing_ok=True)
        if not existed and not any(directory.iterdir()):
            directory.rmdir()


def check_no_sample_grids(directory: Path) -> None:
    """Check that a new generative run would overwrite no file in `directory`.

    Raises:
        UsageError: `directory` contains "samples.png" or "samples".
    """
    for name in (SAMPLES_FILENAME, SAMPLES_DIRECTORY):
        if (directory / name).exists():
            raise _make_overwrite_error(directory, name)


def write_model(directory: Path, onnx_content: bytes, metadata: ModelMetadata) -> None:
    """Atomically write the ONNX file, and then the readable copy of its metadata."""
    with atomic_write_path(directory / MODEL_FILENAME) as temp_path:
        temp_path.write_bytes(onnx_content)
    with atomic_write_path(directory / METADATA_FILENAME) as temp_path:
        temp_path.write_bytes(f"{metadata.to_json()}\n".encode())


def get_sample_grid_path(directory: Path, step: int) -> Path:
    """Return the path of the sample grid of the validation after `step` steps."""
    return directory / SAMPLES_DIRECTORY / f"step-{step:06}.png"


def list_sample_grid_paths(directory: Path) -> list[Path]:
    """Return the sample grids of all validations, oldest first."""
    return sorted((directory / SAMPLES_DIRECTORY).glob("step-*.png"))


def write_sample_grid(path: Path, image: ImageArray) -> None:
    """Atomically write `image` as a PNG file."""
    with atomic_write_path(path) as temp_path:
        save_pil_image(Image.fromarray(image), temp_path, "PNG", compress_level=1)


def _make_overwrite_error(directory: Path, name: str, hint: str = "") -> UsageError:
    return UsageError(
        f"{format_path(directory)} already contains {name}, which will not be overwritten. "
        f"Choose another output directory.{hint}"
    )
