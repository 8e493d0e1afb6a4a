"""An index of a dataset's files, which also matches label files to their images.

Paths are handled as strings with `os.path`, because pathlib is too slow for 100,000 files.
"""
# ruff: noqa: PTH100, PTH113, PTH118, PTH120, PTH208

import os
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path

from lookonce.datasets.dataset import parse_split_name
from lookonce.media.images import IMAGE_SUFFIXES
from lookonce.media.sources import natural_sort_key

#: Label directories that are siblings of their image directory, not its parents.
LABEL_DIRECTORY_NAMES = frozenset(
    {"labels", "label", "annotations", "annotation", "labeltxt", "xml", "xmls", "json", "yolo"}
)
IMAGE_DIRECTORY_NAMES = ("images", "jpegimages", "image", "img", "imgs", "data")
#: The SQLite file in which the app stores label edits.
EDIT_STORE_FILENAME = "lookonce-labels.db"
#: How many parent directories are searched for edit stores and sidecar files.
MAX_PARENT_LEVELS = 3

#: Subdirectories that YOLO trainers create in `runs/`. They contain predictions and plots, not labels.
_TRAINING_RUN_NAMES = frozenset({"detect", "segment", "pose", "obb", "classify", "train"})
_HIDDEN_DIRECTORY_PREFIXES = (".", "__MACOSX")


def get_suffix(path: str) -> str:
    """Return the lowercase suffix of a forward-slash path, including the dot, or an empty string."""
    stem, dot, extension = path.rpartition("/")[2].rpartition(".")
    return dot + extension.lower() if stem else ""


def get_stem(path: str) -> str:
    """Return the last component of a forward-slash path without its suffix."""
    file_name = path.rpartition("/")[2]
    return file_name.rpartition(".")[0] or file_name


def get_file_name(path: str) -> str:
    """Return the last component of a forward-slash path."""
    return path.rpartition("/")[2]


def get_parent(path: str) -> str:
    """Return a forward-slash path without its last component. The parent of a bare file name is empty."""
    return path.rpartition("/")[0]


class FileIndex:
    """The files of a dataset directory, or a single label file. Listings are lazy and cached.

    File names are relative to `root` and have forward slashes.

    Attributes:
        input_path: The dataset directory or the label file.
        config_path: The YOLO YAML file that the user passed instead of the directory, if any.
        is_file: Whether `input_path` is a single label file.
        root: The dataset directory, or the directory of the label file.
        selected_stems: In an index from `select_images`, the stems of the images to load. Otherwise None.
    """

    def __init__(self, input_path: Path, config_path: Path | None = None) -> None:
        self.input_path = input_path
        self.config_path = config_path
        self.is_file = not input_path.is_dir()
        self.root = input_path.parent if self.is_file else input_path
        self.selected_stems: set[str] | None = None
        self._absolute_root = os.path.abspath(self.root)
        self._image_lookup_cache: dict[str, dict[str, str]] = {}
        self._image_directory_cache: dict[tuple[str, tuple[str, ...]], list[str]] = {}

    @cached_property
    def files(self) -> list[str]:
        """All files in natural order, except hidden files and the `runs/` directory of a trainer."""
        if self.is_file:
            return [self.input_path.name]
        files: list[str] = []
        visited_directories = set()  # symlinks can form cycles
        for directory, subdirectories, file_names in os.walk(self._absolute_root, followlinks=True):
            visited_directories.add(os.path.realpath(directory))
            is_root = directory == self._absolute_root
            if is_root and any(Path(directory, "runs", name).is_dir() for name in _TRAINING_RUN_NAMES):
                subdirectories[:] = [name for name in subdirectories if name.lower() != "runs"]
            subdirectories[:] = [
                name
                for name in sorted(subdirectories, key=natural_sort_key)
                if not name.startswith(_HIDDEN_DIRECTORY_PREFIXES)
                and os.path.realpath(f"{directory}/{name}") not in visited_directories
            ]
            prefix = "" if is_root else f"{self.get_relative_name(directory)}/"
            files += [prefix + name for name in sorted(file_names, key=natural_sort_key) if not name.startswith(".")]
        return files

    @cached_property
    def images(self) -> list[str]:
        """The image files among `files`."""
        return self.find_files(*IMAGE_SUFFIXES)

    @cached_property
    def edit_directories(self) -> list[Path]:
        """The directories with an edit store, innermost first: those below the root, the root, then its parents."""
        root = Path(self._absolute_root)
        inner_directories = [(root / name).parent for name in self.find_files(f"/{EDIT_STORE_FILENAME}")]
        inner_directories.sort(key=lambda directory: -len(directory.parts))
        outer_directories = [
            directory
            for directory in (root, *root.parents[:MAX_PARENT_LEVELS])
            if os.path.isfile(directory / EDIT_STORE_FILENAME)
        ]
        return inner_directories + outer_directories

    def find_files(self, *suffixes: str) -> list[str]:
        """Return the files whose lowercase names end with one of `suffixes`."""
        return [name for name in self.files if name.lower().endswith(suffixes)]

    def select_images(self, images: list[str]) -> FileIndex:
        """Return an index for loading a few images of a large dataset quickly.

        Args:
            images: A subset of `self.images`.

        Returns:
            An index with `images`, the files that have their stems, and the files that belong to no single image. It
            also has up to two other images, so that the directory layout is still detected.
        """
        files_by_stem, shared_files = self._partitioned_files
        stems = dict.fromkeys(map(get_stem, images))
        subset = FileIndex(self.input_path, self.config_path)
        subset.files = shared_files + [name for stem in stems for name in files_by_stem.get(stem, ())]
        subset.selected_stems = set(map(get_stem, subset.images))
        subset.edit_directories = self.edit_directories
        subset._image_lookup_cache = self._image_lookup_cache
        subset._image_directory_cache = self._image_directory_cache
        return subset

    def get_relative_name(self, absolute_path: str) -> str:
        """Return `absolute_path` relative to the root, or to the nearest parent of the root that contains it."""
        base = self._absolute_root
        while not absolute_path.startswith(base.rstrip(os.sep) + os.sep) and base != os.path.dirname(base):
            base = os.path.dirname(base)
        return absolute_path[len(base) :].lstrip(os.sep).replace(os.sep, "/")

    def get_absolute_path(self, name: str) -> str:
        """Return the absolute path of an indexed file."""
        return str((self.root / name).absolute())

    def infer_split(self, name: str) -> str | None:
        """Return the split that the parent directories of the file `name` indicate, if any."""
        return _infer_directory_split(get_parent(name))

    def find_image(self, label_file: str, declared_name: str, directory_hints: tuple[str, ...] = ()) -> str | None:
        """Find the image that a label file refers to. Only conventional image directories are searched.

        Args:
            label_file: The label file, relative to the root.
            declared_name: The image's name in the label file. Its directory, case and suffix may be wrong or missing.
            directory_hints: Additional names of image directories.

        Returns:
            The absolute path of the image, or None if there is no match.
        """
        subdirectory, _, name = declared_name.replace("\\", "/").rpartition("/")
        directories = self._list_image_directories(get_parent(label_file), directory_hints)
        if subdirectory:
            nested_directories = [os.path.normpath(os.path.join(directory, subdirectory)) for directory in directories]
            directories = nested_directories + directories
        has_image_suffix = "." in name and get_suffix(name) in IMAGE_SUFFIXES
        stem = get_stem(name) if has_image_suffix else name
        for key in (name, name.lower(), stem.lower()):
            for directory in directories:
                if file_name := self._get_image_lookup(directory).get(key):
                    return directory + os.sep + file_name
        return None

    def find_image_by_stem(self, label_file: str) -> str | None:
        """Return the absolute path of the image that has the stem of `label_file`, or None."""
        return self.find_image(label_file, get_stem(label_file))

    def find_sidecar_files(self, label_file: str, *patterns: str) -> Iterator[Path]:
        """Yield matching files from the directory of `label_file` and then from up to three parents.

        Args:
            label_file: The label file, relative to the root.
            *patterns: Lowercase file names, or suffixes after a leading "*". Matching is case-insensitive.
        """
        label_directory = Path(self._absolute_root, label_file).parent
        for directory in (label_directory, *label_directory.parents[:MAX_PARENT_LEVELS]):
            try:
                names = os.listdir(directory)
            except OSError:
                return
            for pattern in patterns:
                suffix = pattern.removeprefix("*")
                matches = [name for name in names if name.lower().endswith(suffix)]
                if suffix == pattern:
                    matches = [name for name in matches if len(name) == len(pattern)]
                for name in sorted(matches):
                    yield directory / name
            # A directory with its own images is self-contained, so files outside it are unrelated.
            if directory == Path(self._absolute_root) and self.images:
                return

    @cached_property
    def _partitioned_files(self) -> tuple[dict[str, list[str]], list[str]]:
        """The files grouped by image stem, and the files that every subset needs."""
        files_by_stem: dict[str, list[str]] = {get_stem(name): [] for name in self.images}
        first_image_by_directory = {get_parent(name): name for name in reversed(self.images)}
        # Images from two directories are enough to detect class directories.
        for name in list(first_image_by_directory.values())[-2:]:
            files_by_stem.pop(get_stem(name), None)
        shared_files: list[str] = []
        for name in self.files:
            files_by_stem.get(get_stem(name), shared_files).append(name)
        return files_by_stem, shared_files

    def _list_image_directories(self, label_directory: str, hints: tuple[str, ...]) -> list[str]:
        """Return the existing directories that may contain the images for `label_directory`, in search order."""
        cache_key = (label_directory, hints)
        if cache_key not in self._image_directory_cache:
            candidates = _list_candidate_directories(Path(self._absolute_root, label_directory), hints)
            self._image_directory_cache[cache_key] = [str(path) for path in dict.fromkeys(candidates) if path.is_dir()]
        return self._image_directory_cache[cache_key]

    def _get_image_lookup(self, directory: str) -> dict[str, str]:
        """Map the exact name, lowercase name and lowercase stem of every image in `directory` to its file name."""
        if directory not in self._image_lookup_cache:
            try:
                names = sorted(name for name in os.listdir(directory) if get_suffix(name) in IMAGE_SUFFIXES)
            except OSError, ValueError:
                names = []
            lookup = {get_stem(name).lower(): name for name in reversed(names)}
            lookup |= {name.lower(): name for name in names}
            lookup |= {name: name for name in names}
            self._image_lookup_cache[directory] = lookup
        return self._image_lookup_cache[directory]


def _list_candidate_directories(label_directory: Path, hints: tuple[str, ...]) -> list[Path]:
    candidates = [label_directory / hint for hint in hints]
    candidates += [label_directory, *_list_conventional_image_directories(label_directory)]
    for ancestor in (label_directory, *label_directory.parents[:2]):
        if ancestor.name.lower() in LABEL_DIRECTORY_NAMES:
            # "labels/train" corresponds to "images/train".
            image_roots = [*_list_conventional_image_directories(ancestor.parent), ancestor.parent]
            candidates += [image_root / hint for hint in hints for image_root in image_roots]
            candidates += [image_root / label_directory.relative_to(ancestor) for image_root in image_roots]
        elif ancestor.name == "labeled-data":
            # DeepLabCut's paths are relative to the project directory.
            candidates.append(ancestor.parent)
    return candidates


def _list_conventional_image_directories(parent: Path) -> list[Path]:
    names = [variant for name in IMAGE_DIRECTORY_NAMES for variant in (name, name.title(), name.upper())]
    return [parent / name for name in (*names, "JPEGImages")]


@lru_cache(maxsize=1024)
def _infer_directory_split(directory: str) -> str | None:
    return next(filter(None, map(parse_split_name, directory.split("/"))), None)
