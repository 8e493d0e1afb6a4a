"""Output paths and PNG files for cutouts."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from lookonce.errors import UsageError
from lookonce.io.output_paths import check_output_path, is_directory_output
from lookonce.io.sinks import IMAGE_FORMATS
from lookonce.media.sources import Source
from lookonce.system.filesystem import (
    atomic_write_path,
    expand_user_path,
    get_distinct_stems,
    get_file_id,
    relativize_to_common_directory,
    save_pil_image,
)

#: File systems limit a name to 255 bytes, and an instance's number and class name may be appended to the stem.
_MAX_STEM_BYTES = 210
_MAX_CLASS_NAME_LENGTH = 30


class CutoutWriter:
    """Writes cutouts to one PNG file, or to a directory that mirrors the tree of the sources.

    Args:
        output: The path of the file or directory.
        sources: The images, which are never overwritten.
        per_instance: Whether each instance gets a file of its own.

    Raises:
        UsageError: `output` does not suit the sources, or would overwrite one.
    """

    def __init__(self, output: str, sources: Sequence[Source], per_instance: bool) -> None:
        readable_sources = [source for source in sources if source.source_type != "unreadable"]
        self._input_file_ids = {get_file_id(source.path) for source in readable_sources if source.path} - {None}
        self._paths_by_source = _plan_output_paths(output, readable_sources, per_instance)

        reserved_paths = set()
        for source in readable_sources:
            output_path = self.get_output_path(source.name)
            if output_path in reserved_paths:
                raise UsageError(f"{output_path} would be written twice.")
            reserved_paths.add(output_path)
            # The class names of instances are not known yet, so `write` checks each path again.
            first_path = self.get_instance_path(source.name, 1, "object") if per_instance else output_path
            check_output_path(first_path, self._input_file_ids)

    def get_output_path(self, source_name: str) -> Path:
        """Return the path for the whole foreground of a source."""
        return self._paths_by_source[source_name]

    def get_instance_path(self, source_name: str, number: int, class_name: str) -> Path:
        """Return the path for one instance in a source, such as `photo-2-person.png`."""
        path = self._paths_by_source[source_name]
        safe_class_name = re.sub(r"\W+", "_", class_name)[:_MAX_CLASS_NAME_LENGTH]
        return path.with_stem(f"{path.stem}-{number}-{safe_class_name}")

    def write(self, image: Image.Image, path: Path) -> None:
        """Write `image` to `path` atomically, as PNG.

        Raises:
            UsageError: `path` is one of the sources, or cannot be a file.
        """
        check_output_path(path, self._input_file_ids)
        image_format, save_options = IMAGE_FORMATS[".png"]
        with atomic_write_path(path) as temp_path:
            save_pil_image(image, temp_path, image_format, **save_options)


def _plan_output_paths(output: str, sources: Sequence[Source], per_instance: bool) -> dict[str, Path]:
    if output in ("", "-"):
        raise UsageError(f"The output needs a name, such as cutout.png, got {output!r}.")
    output_path = expand_user_path(output)
    if is_directory_output(output):
        relative_paths = _get_relative_output_paths(sources)
        return {source.name: output_path / path for source, path in zip(sources, relative_paths, strict=True)}
    if output_path.suffix.lower() != ".png":
        raise UsageError(
            f"Cutouts need transparency, so the output must be a .png or a directory (-o out{os.sep}), got {output}."
        )
    if per_instance or len(sources) > 1:
        raise UsageError(f"{output} holds one image. For several, use a directory (-o out{os.sep}).")
    return {source.name: output_path for source in sources}


def _get_relative_output_paths(sources: Sequence[Source]) -> list[Path]:
    """Return each source's path below their common directory, as a PNG. Equal stems keep their suffix: a.jpg.png."""
    files = [(source.path, source.root_directory or source.path.parent) for source in sources if source.path]
    relative_file_paths = iter(relativize_to_common_directory(files))
    paths = [next(relative_file_paths) if source.path else Path(Path(source.name).name) for source in sources]
    output_paths = []
    for path, stem in zip(paths, get_distinct_stems(paths), strict=True):
        truncated_stem = os.fsdecode(os.fsencode(stem)[:_MAX_STEM_BYTES])
        output_paths.append(path.with_name(f"{truncated_stem}.png"))
    return output_paths
