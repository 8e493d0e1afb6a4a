"""File naming, image copying and text output for the format writers."""

import posixpath
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image

from lookonce.datasets.dataset import Dataset, Sample
from lookonce.datasets.file_index import get_file_name, get_suffix
from lookonce.datasets.images import is_video_frame, iterate_sample_images
from lookonce.errors import SourceError, UsageError
from lookonce.media.images import IMAGE_SUFFIXES
from lookonce.system.filesystem import save_pil_image

#: File systems allow 255 bytes. The remainder is reserved for a counter and a suffix.
_MAX_NAME_BYTES = 200
_WINDOWS_DEVICE_PATTERN = re.compile(r"^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", re.IGNORECASE)
_UNSAFE_CHARACTER_PATTERN = re.compile(r'[\\/:*?"<>|\x00-\x1f]|^[. ]|[. ]$')
_JPEG_QUALITY = 95


def sanitize_file_name(name: str) -> str:
    """Return `name` as one path component that is valid on every platform and cannot escape its directory."""
    name = name.encode(errors="replace")[-_MAX_NAME_BYTES:].decode(errors="ignore")
    name = _WINDOWS_DEVICE_PATTERN.sub(r"\1_", name)
    return _UNSAFE_CHARACTER_PATTERN.sub("_", name) or "_"


def flatten_sample_names(dataset: Dataset, *, unique_across_splits: bool = False) -> Dataset:
    """Rename all samples to safe file names without directories.

    The directories that all samples of a split share are dropped. Other directories become part of the file name.

    Args:
        dataset: The dataset to rename.
        unique_across_splits: Whether stems must be unique in the entire dataset, not only within a split.
    """
    directories_by_split: dict[str | None, set[str]] = defaultdict(set)
    for sample in dataset.samples:
        directories_by_split[sample.split].add(posixpath.dirname(sample.name.lstrip("/")))
    common_directories = {split: posixpath.commonpath(paths) for split, paths in directories_by_split.items()}

    samples = []
    used_stems = set()
    for sample in dataset.samples:
        name = posixpath.normpath(sample.name.lstrip("/"))
        if dataset.format == "folders":
            name = get_file_name(name)
        else:
            name = name.removeprefix(f"{common_directories[sample.split]}/")
        base_stem, suffix = _split_known_suffix(name)
        base_stem = sanitize_file_name(base_stem.replace("/", "_"))

        scope = None if unique_across_splits else sample.split
        stem = base_stem
        counter = 1
        while (scope, stem.lower()) in used_stems:
            counter += 1
            stem = f"{base_stem}-{counter}"
        used_stems.add((scope, stem.lower()))

        if sample.path and not is_video_frame(sample):
            suffix = sample.path.suffix
        if suffix.lower() not in IMAGE_SUFFIXES:
            suffix = ".jpg"
        samples.append(replace(sample, name=stem + suffix))
    return replace(dataset, samples=tuple(samples))


def _split_known_suffix(name: str) -> tuple[str, str]:
    """Split off an image suffix, or the ".txt" of a sample that is named after its label file."""
    suffix = get_suffix(name)
    if suffix in IMAGE_SUFFIXES or suffix == ".txt":
        return name[: -len(suffix)], name[-len(suffix) :]
    return name, ""


def copy_images(samples: Sequence[Sample], get_output_path: Callable[[Sample], Path]) -> None:
    """Copy image files byte for byte, and encode video frames and embedded images. Missing images are skipped.

    Raises:
        SourceError: If a video frame cannot be decoded.
    """
    samples_to_encode = [sample for sample in samples if sample.embedded_image is not None or is_video_frame(sample)]
    for sample, rgb_image in zip(samples_to_encode, iterate_sample_images(samples_to_encode), strict=True):
        if isinstance(rgb_image, SourceError):
            raise rgb_image
        # An embedded grayscale image remains grayscale.
        image = rgb_image if sample.embedded_image is None else sample.embedded_image
        save_pil_image(Image.fromarray(image), ensure_parent_directory(get_output_path(sample)), quality=_JPEG_QUALITY)
    for sample in samples:
        if sample.path and not is_video_frame(sample):
            shutil.copyfile(sample.path, ensure_parent_directory(get_output_path(sample)))


def copy_images_by_split(samples: Sequence[Sample], image_directory: Path) -> None:
    """Copy every image to `image_directory/SPLIT/NAME`, or to `image_directory/NAME` if it has no split."""
    copy_images(samples, lambda sample: image_directory / (sample.split or "") / sample.name)


def require_image_sizes(dataset: Dataset, format_name: str) -> None:
    """Raise `UsageError` if the size of any image is unknown."""
    for sample in dataset.samples:
        if not (sample.annotations.width and sample.annotations.height):
            raise UsageError(
                f"The format {format_name!r} requires the size of every image, "
                f"but neither the labels nor an image file provide that of {sample.name}."
            )


def ensure_parent_directory(path: Path) -> Path:
    """Create the parent directory of `path` if necessary, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write `lines` as UTF-8 with LF line endings."""
    ensure_parent_directory(path).write_text("".join(f"{line}\n" for line in lines), "utf-8", newline="\n")


def write_class_names(path: Path, class_names: Iterable[str]) -> None:
    """Write one class name per line. Whitespace is collapsed, so that no name spans lines or is blank."""
    write_lines(path, [" ".join(name.split()) or "_" for name in class_names])


def format_number(value: float) -> str:
    """Format `value` with up to 12 significant digits: 10.0 becomes "10", and -0.0 becomes "0"."""
    return f"{value + 0.0:.12g}"
