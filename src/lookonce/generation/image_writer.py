"""An append-only directory of numbered PNG files."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path

from PIL import Image, PngImagePlugin

from lookonce.errors import UsageError
from lookonce.generation.base import GeneratedImage
from lookonce.generation.image_grid import make_image_grid
from lookonce.geometry.arrays import ImageArray
from lookonce.system.filesystem import atomic_write_path, expand_user_path, save_pil_image, translate_disk_full_error

_NUMBERED_FILENAME = re.compile(r"(?:grid-|strip-)?(\d{1,18})\.png", re.IGNORECASE)
# A grid that reaches either limit is written and a new one is started, which bounds the memory use.
_MAX_GRID_IMAGES = 1024
_MAX_GRID_PIXELS = 64_000_000
_MAX_COLUMN_MULTIPLE = 16


class ImageDirectoryWriter:
    """Writes 0001.png, 0002.png and so on, continuing from the highest number in the directory.

    Concurrent writers can share a directory. A strip or a grid is named after its first image, so reserving a number
    reserves those names too.

    Args:
        output: The directory. It is validated here, and created by `open`.
        write_grids: Whether to write the images as grids too.

    Raises:
        UsageError: `output` cannot be used as a directory.
    """

    def __init__(self, output: str | os.PathLike[str], *, write_grids: bool) -> None:
        self._directory = _resolve_output_directory(output)
        self._last_number = _find_highest_number(self._directory)
        self._write_grids = write_grids
        self._column_multiple = 1
        self._grid_images: list[ImageArray] = []
        self._grid_filename = ""
        self._grid_metadata: Mapping[str, str] = {}

    def open(self, column_multiple: int) -> None:
        """Create the directory. A grid's column count will be a multiple of `column_multiple`, if that is small."""
        self._column_multiple = column_multiple if column_multiple <= _MAX_COLUMN_MULTIPLE else 1
        with translate_disk_full_error(self._directory):
            self._directory.mkdir(parents=True, exist_ok=True)

    def write(self, result: GeneratedImage, metadata: Mapping[str, str]) -> Path:
        """Write an image under the next free number, with its strip if it has one, and return the image's path."""
        path = None
        with translate_disk_full_error(self._directory):
            while path is None:
                self._last_number += 1
                path = self._try_write_numbered(self._last_number, result.image, metadata)
        if result.strip_images:
            strip = make_image_grid(result.strip_images, len(result.strip_images))
            self._write_atomically(f"strip-{path.name}", strip, metadata)
        if self._write_grids:
            self._add_to_grid(result.image, path, metadata)
        return path

    def close(self) -> None:
        """Write the pending grid, if there is one."""
        self._flush_grid()

    def _add_to_grid(self, image: ImageArray, path: Path, metadata: Mapping[str, str]) -> None:
        if not self._grid_images:
            self._grid_filename = f"grid-{path.name}"
            self._grid_metadata = metadata
        self._grid_images.append(image)
        height, width = image.shape[:2]
        if len(self._grid_images) >= min(_MAX_GRID_IMAGES, _MAX_GRID_PIXELS // (height * width)):
            self._flush_grid()

    def _flush_grid(self) -> None:
        image_count = len(self._grid_images)
        if not image_count:
            return
        column_count = math.ceil(math.sqrt(image_count) / self._column_multiple) * self._column_multiple
        grid = make_image_grid(self._grid_images, column_count)
        self._write_atomically(self._grid_filename, grid, {**self._grid_metadata, "count": str(image_count)})
        self._grid_images = []

    def _try_write_numbered(self, number: int, image: ImageArray, metadata: Mapping[str, str]) -> Path | None:
        """Write `image` under `number`, or return None if another writer has that number.

        The temporary file is created exclusively, so it also serves as the lock on the number.
        """
        path = self._directory / f"{number:04}.png"
        temp_path = path.with_name(f".lookonce-{path.stem}.part")
        try:
            temp_path.touch(exist_ok=False)
        except FileExistsError:
            return None
        try:
            if os.path.lexists(path):
                temp_path.unlink()
                return None
            _save_png(image, metadata, temp_path)
        except BaseException:
            temp_path.unlink(missing_ok=True)
            raise
        return temp_path.rename(path)

    def _write_atomically(self, filename: str, image: ImageArray, metadata: Mapping[str, str]) -> None:
        with atomic_write_path(self._directory / filename) as temp_path:
            _save_png(image, metadata, temp_path)


def _resolve_output_directory(output: str | os.PathLike[str]) -> Path:
    if os.fspath(output) in ("", "-"):
        raise UsageError(f"output must name a directory, such as generated{os.sep}, got {os.fspath(output)!r}.")
    directory = expand_user_path(output)
    if directory.suffix.lower() in (".png", ".jpg", ".jpeg") and not directory.is_dir():
        raise UsageError(f"output must be a directory for numbered images, got the image filename {directory}.")
    existing_path = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
    if not existing_path.is_dir():
        raise UsageError(f"Cannot write to {directory}: {existing_path} is not a directory.")
    if not os.access(existing_path, os.W_OK | os.X_OK):
        raise UsageError(f"Cannot write to {directory}: {existing_path} is read-only.")
    return directory


def _find_highest_number(directory: Path) -> int:
    if not directory.is_dir():
        return 0
    matches = (_NUMBERED_FILENAME.fullmatch(path.name) for path in directory.iterdir())
    return max((int(match[1]) for match in matches if match), default=0)


def _save_png(image: ImageArray, metadata: Mapping[str, str], path: Path) -> None:
    png_info = PngImagePlugin.PngInfo()
    for key, value in metadata.items():
        # A filename may contain lone surrogates, which UTF-8 cannot encode.
        png_info.add_text(key, value.encode(errors="backslashreplace").decode())
    save_pil_image(Image.fromarray(image), path, "PNG", pnginfo=png_info)
