"""The reader for formats that have one text file per image and one object per row, in pixel coordinates."""

from collections.abc import Callable

from lookonce.datasets.annotations import ObjectAnnotation
from lookonce.datasets.builder import DatasetBuilder
from lookonce.datasets.parsers import read_text_rows


def read_per_image_text_files(
    builder: DatasetBuilder, label_files: list[str], parse_row: Callable[[list[str], int], ObjectAnnotation]
) -> None:
    """Add one sample per label file to `builder`, and report the images without a label file.

    Args:
        builder: Receives the samples and issues.
        label_files: The text files, relative to the dataset root.
        parse_row: Parses the fields of a row, given its line number.
    """
    for file in label_files:
        with builder.collect_errors(file):
            annotations = []
            for line, fields in read_text_rows(builder.file_index.root / file):
                with builder.collect_errors(file):
                    annotations.append(parse_row(fields, line))
            default_name = f"{file.rpartition('.')[0]}.png"
            builder.add_image(file, default_name, builder.file_index.find_image_by_stem(file), annotations)
    builder.report_unlabeled_images()
