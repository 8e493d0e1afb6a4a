"""The contract that every dataset format implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, override
from xml.etree.ElementTree import Element

from lookonce.datasets.builder import DatasetBuilder, IssueCollector
from lookonce.datasets.dataset import Dataset, Issue, Sample
from lookonce.datasets.file_index import FileIndex
from lookonce.datasets.formats.text_detection import TextLabelFiles, detect_text_labels
from lookonce.datasets.parsers import iterate_csv_rows, read_json, read_xml
from lookonce.errors import SourceError, UsageError

_CSV_PREVIEW_ROW_COUNT = 8


class NoLabelsError(SourceError):
    """A directory may contain images, but it has no labels in a known format."""


class LabelFileType(Enum):
    """The type of file in which a format stores labels. The loader tries the types in this order."""

    JSON = auto()
    XML = auto()
    TEXT = auto()
    TABLE = auto()
    RESULTS = auto()
    IMAGE = auto()
    #: The labels are directory names.
    NONE = auto()


@dataclass(frozen=True)
class DatasetSource:
    """The input of `DatasetFormat.detect` and `DatasetFormat.read`.

    The document properties parse every file once, for all formats. A file that cannot be parsed is omitted and is
    reported to `issue_collector`.

    Attributes:
        file_index: The files of the dataset.
        annotation_type: The requested annotation type, if the directory has several sets of labels.
        ground_truth: If the labels are predictions, the dataset that they are evaluated against.
    """

    file_index: FileIndex
    annotation_type: str | None = None
    ground_truth: Dataset | None = None

    @property
    def expects_semantic_masks(self) -> bool:
        """Whether semantic masks were requested, explicitly or through the ground truth."""
        if self.annotation_type == "semantic":
            return True
        return self.ground_truth is not None and self.ground_truth.annotation_types == ("semantic",)

    @cached_property
    def issue_collector(self) -> IssueCollector:
        """Collects the errors of files that could not be parsed during detection."""
        return IssueCollector(self.file_index.root)

    @cached_property
    def json_documents(self) -> dict[str, Any]:
        """The parsed JSON files by name."""
        return self._parse_files(read_json, ".json")

    @cached_property
    def xml_documents(self) -> dict[str, Element]:
        """The root elements of the XML files by name."""
        return self._parse_files(read_xml, ".xml")

    @cached_property
    def csv_previews(self) -> dict[str, list[list[str]]]:
        """The cells of the first rows of the CSV files by name."""
        return self._parse_files(_read_csv_preview, ".csv", ".csv.gz", ".tsv")

    @cached_property
    def text_labels(self) -> TextLabelFiles | None:
        """The text label files and the name of their format, if there are any."""
        return detect_text_labels(self.file_index, self.ground_truth, self.issue_collector)

    def find_xml_files(self, root_tag: str) -> list[str]:
        """Return the XML files whose root element has the lowercase tag `root_tag`."""
        return [file for file, root in self.xml_documents.items() if root.tag == root_tag]

    def create_builder(self) -> DatasetBuilder:
        """Return an empty builder for these files."""
        return DatasetBuilder(self.file_index, self.ground_truth)

    def _parse_files[Document](self, parse_file: Callable[[Path], Document], *suffixes: str) -> dict[str, Document]:
        documents = {}
        for file in self.file_index.find_files(*suffixes):
            with self.issue_collector.collect_errors(file):
                documents[file] = parse_file(self.file_index.root / file)
        return documents


class DatasetFormat(ABC):
    """A way of storing labels on disk. Instances are stateless.

    Attributes:
        name: The registry key, and the value of `--to` for a writable format.
        title: The name in messages.
        file_type: The type of the label files, which determines the precedence in detection.
        is_writable: Whether the format overrides `write`.
        supports_semantic_masks: Whether `write` can store a class per pixel.
        requires_globally_unique_stems: Whether `write` stores all splits in one directory.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    file_type: ClassVar[LabelFileType]
    is_writable: ClassVar[bool] = False
    supports_semantic_masks: ClassVar[bool] = False
    requires_globally_unique_stems: ClassVar[bool] = False

    @abstractmethod
    def detect(self, source: DatasetSource) -> list[str]:
        """Return the label files of this format in `source`, relative to its root, or an empty list."""

    @abstractmethod
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        """Load `label_files`, a non-empty result of `detect`. Invalid labels become issues and do not raise."""

    def write(self, dataset: Dataset, output_directory: Path) -> list[Sample]:
        """Write the labels and copy the images.

        Args:
            dataset: A dataset whose sample names come from `flatten_sample_names`.
            output_directory: An existing, empty directory.

        Returns:
            The written samples, with the names under which `read` returns them.

        Raises:
            UsageError: If the format is read-only or cannot represent `dataset`.
        """
        raise UsageError(f"The format {self.name!r} is read-only.")


class TextFormat(DatasetFormat):
    """A format of plain text rows. These have no signature, so `detect_text_labels` selects one of them by `name`."""

    file_type = LabelFileType.TEXT

    @override
    def detect(self, source: DatasetSource) -> list[str]:
        if source.text_labels and source.text_labels.format_name == self.name:
            return source.text_labels.files
        return []


def create_unreadable_dataset(file_index: FileIndex, issues: Iterable[Issue]) -> Dataset:
    """Return an empty dataset of the format "unknown", whose `issues` explain why no file could be read."""
    return Dataset("unknown", file_index.root, samples=(), classes=(), annotation_types=("box",), issues=tuple(issues))


def _read_csv_preview(path: Path) -> list[list[str]]:
    return [cells for _, cells in islice(iterate_csv_rows(path), _CSV_PREVIEW_ROW_COUNT)]
