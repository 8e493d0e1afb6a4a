"""Incremental construction of a `Dataset`. Every format reader creates its own builder."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from lookonce.datasets.annotations import ObjectAnnotation, annotations_to_found
from lookonce.datasets.dataset import BROKEN_LABEL_ISSUE, UNLABELED_IMAGE_ISSUE, AnnotationType, Dataset, Issue, Sample
from lookonce.datasets.file_index import FileIndex, get_parent, get_stem
from lookonce.datasets.parsers import LabelError
from lookonce.errors import SourceError
from lookonce.geometry.arrays import Array
from lookonce.media.images import read_image_size
from lookonce.structures.found import Found
from lookonce.structures.limits import MALFORMED_DATA_ERRORS, MAX_TIMESTAMP
from lookonce.structures.skeletons import Skeleton

#: The limit for all sequences together, about nine hours at 30 fps. One number in a file can declare any frame count.
MAX_UNLABELED_FRAMES = 1_000_000
UNKNOWN_SIZE = (0, 0)


class ClipPosition(NamedTuple):
    """The clip that contains a frame, the 0-based frame index, and the timestamp in seconds."""

    clip: str | None = None
    frame: int | None = None
    time: float | None = None


NO_CLIP_POSITION = ClipPosition()


class AnnotationColumns(NamedTuple):
    """The validated annotations of one frame as keyword arguments of `Found`, and their line numbers."""

    columns: dict[str, Any]
    line_numbers: tuple[int, ...]


class IssueCollector:
    """Collects issues, so that loading continues after an invalid label and all defects are reported.

    The `file` arguments are absolute, or relative to the `root` passed to the constructor.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._issues: list[Issue] = []

    @property
    def issues(self) -> tuple[Issue, ...]:
        """The issues in the order in which they were added."""
        return tuple(self._issues)

    def add_issue(
        self, issue_type: str, file: str, message: str, line: int | None = None, *, is_fatal: bool = False
    ) -> None:
        """Add an issue that is located in `file`."""
        self._issues.append(Issue(issue_type, str(self._root / file), line, message, is_fatal))

    def add_error(self, file: str, error: Exception, prefix: str = "") -> None:
        """Add a fatal issue for an exception that parsing `file` raised. `prefix` is prepended to the message."""
        if isinstance(error, KeyError):
            reason = f"the key {error} is missing"
        else:
            reason = getattr(error, "strerror", None) or str(error)
        self.add_issue(BROKEN_LABEL_ISSUE, file, prefix + reason, getattr(error, "line", None), is_fatal=True)

    @contextmanager
    def collect_errors(self, file: str, prefix: str = "") -> Iterator[None]:
        """Pass a parsing or I/O error in the block to `add_error`, and continue after the block."""
        try:
            yield
        except (*MALFORMED_DATA_ERRORS, OSError) as error:
            self.add_error(file, error, prefix)


class DatasetBuilder(IssueCollector):
    """Accumulates samples, skeletons and issues, and creates a `Dataset` from them.

    Label files are relative to the dataset root, image paths are absolute, and sizes are (width, height) in pixels.

    Args:
        file_index: The files of the dataset.
        ground_truth: If the labels are predictions, the dataset that provides their missing image sizes.
    """

    def __init__(self, file_index: FileIndex, ground_truth: Dataset | None = None) -> None:
        super().__init__(file_index.root)
        self.file_index = file_index
        self.ground_truth = ground_truth
        self._samples: list[Sample] = []
        self._skeletons: dict[str, Skeleton] = {}
        self._unlabeled_frame_count = 0

    @property
    def sample_count(self) -> int:
        """The number of samples added so far."""
        return len(self._samples)

    @property
    def skeletons(self) -> Mapping[str, Skeleton]:
        """A read-only view of the skeletons by class name."""
        return MappingProxyType(self._skeletons)

    def set_skeleton(self, class_name: str, skeleton: Skeleton) -> None:
        """Set the skeleton of a class for the samples that are created afterwards."""
        self._skeletons[class_name] = skeleton

    def get_keypoint_names(self, class_name: str) -> tuple[str, ...]:
        """Return the keypoint names of a class, or an empty tuple if it has no skeleton."""
        return self._skeletons[class_name].points if class_name in self._skeletons else ()

    def get_image_size(self, image_path: str | None, name: str = "") -> tuple[int, int]:
        """Return the upright size from the header of `image_path`. No image is decoded.

        Without an `image_path`, the size is that of the ground-truth sample that matches `name`. The result is
        `UNKNOWN_SIZE` if the image is unreadable or nothing matches.
        """
        if image_path:
            try:
                return read_image_size(image_path)
            except SourceError:
                return UNKNOWN_SIZE  # `validate_dataset` reports unreadable images
        sizes = self._ground_truth_sizes
        return next((sizes[key] for key in _make_size_lookup_keys(name) if key in sizes), UNKNOWN_SIZE)

    def get_sample_name(self, image_path: str | None, declared_name: str) -> str:
        """Return the path of the image within the dataset, or `declared_name` if the image is missing."""
        if image_path:
            return self.file_index.get_relative_name(image_path)
        return declared_name.replace("\\", "/")

    def create_sample(
        self,
        label_file: str | None,
        name: str,
        image_path: str | None,
        annotations: Found,
        line_numbers: tuple[int, ...] | None = None,
        *,
        split: str | None = None,
        image_id: int | str | None = None,
        position: ClipPosition = NO_CLIP_POSITION,
        load_semantic_mask: Callable[[], Array] | None = None,
    ) -> Sample:
        """Create a sample from annotation columns, without adding it.

        If `split` is None, it is inferred from the directories of `name` and then from those of `label_file`.
        """
        return Sample(
            name=name,
            annotations=annotations,
            path=Path(image_path) if image_path else None,
            split=split or self.file_index.infer_split(name) or self.file_index.infer_split(label_file or ""),
            clip=position.clip,
            frame=position.frame,
            time=position.time,
            image_id=image_id,
            label_file=label_file and f"{self._root}/{label_file}",
            line_numbers=line_numbers,
            load_semantic_mask=load_semantic_mask,
        )

    def add_sample(self, sample: Sample) -> None:
        """Append a complete sample."""
        self._samples.append(sample)

    def add_image(
        self,
        label_file: str,
        declared_name: str,
        image_path: str | None,
        annotations: Sequence[ObjectAnnotation],
        size: tuple[int, int] = UNKNOWN_SIZE,
        *,
        split: str | None = None,
        image_id: int | str | None = None,
        position: ClipPosition = NO_CLIP_POSITION,
    ) -> None:
        """Append one image. If `annotations` exceed the limits, add a fatal issue and a sample without annotations.

        Args:
            label_file: The file that contains `annotations`.
            declared_name: The name of the image in `label_file`. It names the sample if the image is missing.
            image_path: The image, or None if it is missing.
            annotations: The objects in the image.
            size: The size that `label_file` declares. By default it is read from the image.
            split: The split. By default it is inferred from directory names.
            image_id: The id of the image in `label_file`.
            position: The position of the image in a clip.
        """
        name = self.get_sample_name(image_path, declared_name)
        if min(size) <= 0:
            size = self.get_image_size(image_path, name)
        sample = self.create_sample(
            label_file,
            name,
            image_path,
            self._convert_annotations(label_file, annotations, size),
            _get_line_numbers(annotations),
            split=split,
            image_id=image_id,
            position=position,
        )
        self._samples.append(sample)

    def override_last_split(self, split: str | None) -> None:
        """Set the split of the most recent sample. Unlike in `add_image`, None means that it has no split."""
        self._samples[-1] = replace(self._samples[-1], split=split)

    def add_sequence(
        self,
        label_file: str,
        clip: str,
        annotations_by_frame: Mapping[int, Sequence[ObjectAnnotation]] | Mapping[int, AnnotationColumns],
        frame_count: int,
        size: tuple[int, int],
        find_frame_image: Callable[[int], str | None],
        fps: float = 0,
    ) -> None:
        """Append the annotated frames of a clip, and all other frames with an index below `frame_count`.

        Args:
            label_file: The file that contains the annotations.
            clip: The name of the clip.
            annotations_by_frame: The annotations by 0-based frame index.
            frame_count: The declared length of the clip.
            size: The declared frame size, or `UNKNOWN_SIZE` to read it from every image.
            find_frame_image: Returns the image or video path for a frame index.
            fps: The frame rate, or 0 if it is unknown.

        Raises:
            LabelError: If a frame index is negative, `fps` is implausibly low, or too many frames are unlabeled.
        """
        self._check_sequence(annotations_by_frame.keys(), frame_count, fps)
        get_empty_result = cache(lambda frame_size: self._convert_annotations(label_file, [], frame_size))
        for frame_index in sorted({*annotations_by_frame, *range(frame_count)}):
            name = make_frame_name(clip, frame_index)
            image_path = find_frame_image(frame_index)
            frame_size = size if min(size) > 0 else self.get_image_size(image_path, name)
            annotations = annotations_by_frame.get(frame_index)
            line_numbers: tuple[int, ...] | None = None
            if isinstance(annotations, AnnotationColumns):
                result = get_empty_result(frame_size).replace(**annotations.columns)
                line_numbers = annotations.line_numbers
            elif annotations:
                result = self._convert_annotations(label_file, annotations, frame_size)
                line_numbers = _get_line_numbers(annotations)
            else:
                result = get_empty_result(frame_size)
            position = ClipPosition(clip, frame_index, round(frame_index / fps, 6) if fps > 0 else None)
            self._samples.append(
                self.create_sample(label_file, name, image_path, result, line_numbers, position=position)
            )

    def report_unlabeled_images(self, *, add_as_empty: bool = False, exclude: Collection[str] = ()) -> None:
        """Add an issue for every image that has no label file and shares a directory with a sample.

        Args:
            add_as_empty: Whether to also add these images as samples without annotations.
            exclude: Image files to skip, such as masks.
        """
        sample_names = {sample.name for sample in self._samples}
        sample_directories = set(map(get_parent, sample_names))
        consequence = "is treated as having no objects" if add_as_empty else "is excluded"
        for name in self.file_index.images:
            if name in sample_names or name in exclude or get_parent(name) not in sample_directories:
                continue
            self.add_issue(UNLABELED_IMAGE_ISSUE, name, f"the image has no label file, so it {consequence}")
            if add_as_empty:
                image_path = self.file_index.get_absolute_path(name)
                annotations = annotations_to_found([], *self.get_image_size(image_path), self._skeletons)
                self._samples.append(self.create_sample(None, name, image_path, annotations))

    def build(
        self,
        format_name: str,
        classes: Iterable[str] = (),
        class_ids: Mapping[str, int] | None = None,
        annotation_types: tuple[AnnotationType, ...] = (),
    ) -> Dataset:
        """Create the dataset.

        Args:
            format_name: The value of `Dataset.format`.
            classes: The declared class names. Undeclared names in the annotations are appended in sorted order.
            class_ids: The format's id for every class.
            annotation_types: The supported annotation types. By default they are inferred from the samples.
        """
        used_class_names: set[str] = set()
        for sample in self._samples:
            used_class_names.update(sample.annotations.names.tolist())
        return Dataset(
            format=format_name,
            root=self._root,
            samples=tuple(self._samples),
            classes=tuple(dict.fromkeys([*classes, *sorted(used_class_names)])),
            annotation_types=annotation_types or _infer_annotation_types(self._samples),
            class_ids=class_ids or {},
            skeletons=dict(self._skeletons),
            issues=self.issues,
        )

    @cached_property
    def _ground_truth_sizes(self) -> dict[str, tuple[int, int]]:
        sizes: dict[str, tuple[int, int]] = {}
        for sample in self.ground_truth.samples if self.ground_truth else ():
            size = (sample.annotations.width, sample.annotations.height)
            for key in _make_size_lookup_keys(sample.name):
                # A key that matches images of different sizes is ambiguous.
                sizes[key] = size if sizes.get(key, size) == size else UNKNOWN_SIZE
        return sizes

    def _convert_annotations(
        self, label_file: str, annotations: Sequence[ObjectAnnotation], size: tuple[int, int]
    ) -> Found:
        try:
            return annotations_to_found(annotations, *size, self._skeletons)
        except ValueError as error:
            self.add_error(label_file, error)
            return annotations_to_found([], *UNKNOWN_SIZE, self._skeletons)

    def _check_sequence(self, labeled_frames: Collection[int], frame_count: int, fps: float) -> None:
        self._unlabeled_frame_count += max(frame_count, 0) - sum(index < frame_count for index in labeled_frames)
        if self._unlabeled_frame_count > MAX_UNLABELED_FRAMES:
            raise LabelError(
                f"{self._unlabeled_frame_count:,} frames are unlabeled, "
                f"but at most {MAX_UNLABELED_FRAMES:,} may have no labels"
            )
        if (first_frame := min(labeled_frames, default=0)) < 0:
            raise LabelError(f"a frame index must not be negative, got {first_frame}")
        if 0 < fps < frame_count / MAX_TIMESTAMP:
            raise LabelError(f"the frame rate {fps:g} is too low for {frame_count:,} frames")


def make_frame_name(clip: str, frame_index: int) -> str:
    """Return the sample name for a 0-based frame index. As in MOT, the number in the name is 1-based."""
    return f"{clip}/{frame_index + 1:06d}.jpg"


def _get_line_numbers(annotations: Sequence[ObjectAnnotation]) -> tuple[int, ...] | None:
    if annotations and annotations[0].line:
        return tuple(annotation.line or 0 for annotation in annotations)
    return None


def _make_size_lookup_keys(name: str) -> tuple[str, str]:
    """Return "DIRECTORY/STEM" and "STEM" for a file name."""
    stem = get_stem(name)
    return f"{get_stem(get_parent(name))}/{stem}", stem


def _infer_annotation_types(samples: Sequence[Sample]) -> tuple[AnnotationType, ...]:
    results = [sample.annotations for sample in samples]
    is_present: dict[AnnotationType, bool] = {
        "track": any(sample.clip and sample.annotations.ids is not None for sample in samples),
        "oriented": any(result.corners is not None for result in results),
        "points": any(result.points is not None for result in results),
        "mask": any(result.masks is not None or "polygons" in result.readings for result in results),
        "box": True,
    }
    return tuple(annotation_type for annotation_type in is_present if is_present[annotation_type])
