"""Class name lists for the formats whose labels contain only class ids."""

from typing import Any

from lookonce.datasets.builder import DatasetBuilder
from lookonce.datasets.parsers import LabelError, parse_int, read_text

_CLASS_NAME_FILE_PATTERNS = ("classes.txt", "*.names", "_darknet.labels")


def load_class_names(builder: DatasetBuilder, label_file: str, declared_names: Any = None) -> dict[int, str]:
    """Return the class names by id, in ascending order. An invalid list becomes an issue.

    The sources are, in order of precedence: `declared_names`, a sidecar file, and YOLO ground truth.

    Args:
        builder: Provides the files and the ground truth, and receives the issues.
        label_file: The file near which sidecar files are searched.
        declared_names: The unvalidated value of `names` in a YOLO YAML file.
    """
    if not declared_names:
        declared_names = _read_class_name_file(builder, label_file)
    if declared_names:
        with builder.collect_errors(label_file, "the list of class names: "):
            return _parse_class_names(declared_names)
    elif builder.ground_truth and builder.ground_truth.format == "yolo":
        return {class_id: name for name, class_id in builder.ground_truth.class_ids.items()}
    return {}


def parse_class_id(field: str, class_names: dict[int, str], line: int) -> int:
    """Parse a non-negative class id. Raise `LabelError` if `class_names` is not empty and lacks it."""
    class_id = parse_int(field, "the class id", line)
    if class_names and (class_id < 0 or class_id not in class_names):
        raise LabelError(
            f"the class id {class_id} has no name. The names cover ids {min(class_names)} to {max(class_names)}.", line
        )
    if class_id < 0:
        raise LabelError(f"the class id must not be negative, got {class_id}", line)
    return class_id


def _read_class_name_file(builder: DatasetBuilder, label_file: str) -> list[str]:
    if path := next(builder.file_index.find_sidecar_files(label_file, *_CLASS_NAME_FILE_PATTERNS), None):
        with builder.collect_errors(str(path)):
            return [line.strip() for line in read_text(path).splitlines() if line.strip()]
    return []


def _parse_class_names(declared_names: Any) -> dict[int, str]:
    entries = list(declared_names.items() if isinstance(declared_names, dict) else enumerate(declared_names))
    if isinstance(declared_names, str) or not all(isinstance(name, str) for _, name in entries):
        raise LabelError("names must be a list of strings, or a mapping from ids to strings")
    names = dict(sorted((parse_int(raw_id, "a class id"), name) for raw_id, name in entries))
    # Classes are identified by name, so a repeated name gets its id as a suffix. ImageNet has two classes "crane".
    first_id_by_name = {name: class_id for class_id, name in reversed(names.items())}
    return {
        class_id: name if first_id_by_name[name] == class_id else f"{name}-{class_id}"
        for class_id, name in names.items()
    }
