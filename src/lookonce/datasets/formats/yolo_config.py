"""The `data.yaml` of a YOLO dataset: class names, keypoint definitions and splits."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from lookonce.datasets.annotations import create_skeleton
from lookonce.datasets.builder import DatasetBuilder
from lookonce.datasets.dataset import AnnotationType, Dataset, parse_split_name
from lookonce.datasets.file_index import get_stem
from lookonce.datasets.parsers import LabelError, parse_int, read_text
from lookonce.structures.limits import check_point_count

_CONFIG_FILE_PATTERNS = ("data.yaml", "dataset.yaml", "data.yml", "*.yaml", "*.yml")
_SPLIT_KEYS = ("train", "val", "valid", "test")
_TASK_BY_ANNOTATION_TYPE = {"box": "detect", "mask": "segment", "points": "pose", "oriented": "obb"}
#: Gaps between class ids are filled with numeric names up to this id.
_MAX_FILLED_CLASS_ID = 100_000


class KeypointShape(NamedTuple):
    """The value of `kpt_shape`. A keypoint has 2 values (x, y) or 3 (x, y, visibility)."""

    keypoint_count: int
    values_per_keypoint: int


@dataclass(frozen=True)
class YoloConfig:
    """A parsed YAML file. The default instance represents a dataset without one.

    Attributes:
        values: The unvalidated top-level mapping. All scalars are strings.
        directory: The directory that relative paths refer to.
        keypoint_shape: The validated `kpt_shape`.
    """

    values: Mapping[str, Any] = field(default_factory=dict)
    directory: Path = Path()
    keypoint_shape: KeypointShape | None = None


def load_yolo_config(builder: DatasetBuilder, label_file: str) -> YoloConfig:
    """Load the YAML file that the user passed, or else the one nearest to `label_file` that has `names`."""
    if builder.file_index.config_path:
        paths = [builder.file_index.config_path]
    else:
        paths = list(dict.fromkeys(builder.file_index.find_sidecar_files(label_file, *_CONFIG_FILE_PATTERNS)))
    for path in paths:
        with builder.collect_errors(str(path)):
            values = _read_yaml(path)
            if isinstance(values, dict) and "names" in values:
                keypoint_shape = _parse_keypoint_shape(values["kpt_shape"]) if "kpt_shape" in values else None
                return YoloConfig(values, path.parent, keypoint_shape)
    return YoloConfig()


def add_skeletons(
    builder: DatasetBuilder, config: YoloConfig, class_names: Mapping[int, str], keypoint_count: int
) -> None:
    """Give every class a skeleton from `kpt_names`, `flip_idx` and `skeleton`, all of which are optional."""
    for class_id, class_name in class_names.items():
        skeleton = create_skeleton(class_name, _get_keypoint_names(config, class_id, keypoint_count) or keypoint_count)
        with builder.collect_errors("data.yaml"):
            flip_indices = [parse_int(value, "flip_idx") for value in config.values.get("flip_idx") or ()]
            edges = [
                (parse_int(start, "skeleton"), parse_int(end, "skeleton"))
                for start, end in config.values.get("skeleton") or ()
            ]
            valid_edges = tuple(edge for edge in edges if min(edge) >= 0 and max(edge) < keypoint_count)
            flip_pairs = tuple(
                (index, flip_index)
                for index, flip_index in enumerate(flip_indices)
                if index < flip_index < keypoint_count
            )
            skeleton = replace(skeleton, edges=valid_edges, pairs=skeleton.pairs or flip_pairs)
        builder.set_skeleton(class_name, skeleton)


def read_splits(builder: DatasetBuilder, config: YoloConfig) -> dict[str, str | None]:
    """Return the splits by resolved image directory and, for a split that is a list file, by image stem."""
    paths_by_key = {
        key: [value] if isinstance(value, str) else [path for path in value if isinstance(path, str)]
        for key, value in config.values.items()
        if key in _SPLIT_KEYS
    }
    # Equal paths are the convention for a dataset without splits.
    if paths_by_key.get("train") == paths_by_key.get("val"):
        return {}
    splits: dict[str, str | None] = {}
    for key, raw_paths in paths_by_key.items():
        for raw_path in raw_paths:
            with builder.collect_errors(str(config.directory / raw_path)):
                for split_key in _list_split_keys(config.directory, raw_path):
                    splits.setdefault(split_key, parse_split_name(key))
    return splits


def write_yolo_config(
    path: Path, dataset: Dataset, class_ids: Mapping[str, int], annotation_type: AnnotationType
) -> None:
    """Write the `data.yaml` for labels of `annotation_type` whose images are in `images/SPLIT`."""
    import yaml

    values: dict[str, object] = {split: f"images/{split}" for split in dataset.splits}
    if not values:
        values = {"train": "images", "val": "images"}
    values["task"] = _TASK_BY_ANNOTATION_TYPE[annotation_type]
    class_names = {class_id: name for name, class_id in class_ids.items()}
    class_count = min(max(class_names, default=-1) + 1, _MAX_FILLED_CLASS_ID)
    values["names"] = {class_id: str(class_id) for class_id in range(class_count)} | class_names
    if annotation_type == "points":
        longest_skeleton = max(dataset.skeletons.values(), key=len)
        flip_indices = dict(longest_skeleton.pairs) | {right: left for left, right in longest_skeleton.pairs}
        values["kpt_shape"] = [len(longest_skeleton), 3]
        values["flip_idx"] = [flip_indices.get(index, index) for index in range(len(longest_skeleton))]
        values["kpt_names"] = {
            class_ids[name]: list(skeleton.points) for name, skeleton in dataset.skeletons.items() if name in class_ids
        }
        values["skeleton"] = [list(edge) for edge in longest_skeleton.edges]
    path.write_text(yaml.safe_dump(values, sort_keys=False, allow_unicode=True, default_flow_style=None), "utf-8")


def _read_yaml(path: Path) -> Any:
    import yaml

    try:
        # BaseLoader executes nothing, and keeps class names such as "no" or "1.0" as strings.
        return yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        reason = getattr(error, "problem", "unreadable")
        raise LabelError(f"the file is not valid YAML ({reason})", mark.line + 1 if mark else None) from None


def _parse_keypoint_shape(raw_shape: Any) -> KeypointShape:
    keypoint_count, values_per_keypoint = (parse_int(value, "kpt_shape") for value in raw_shape)
    check_point_count(keypoint_count)
    if values_per_keypoint not in (2, 3):
        raise LabelError(f"the second value of kpt_shape must be 2 or 3, got {values_per_keypoint}")
    return KeypointShape(keypoint_count, values_per_keypoint)


def _get_keypoint_names(config: YoloConfig, class_id: int, keypoint_count: int) -> list[str] | None:
    """Return the valid `kpt_names` of a class. The value is one list, or a mapping from class ids to lists."""
    names = config.values.get("kpt_names")
    if isinstance(names, dict):
        names = names.get(str(class_id))
    if isinstance(names, list) and len(names) == keypoint_count and all(isinstance(name, str) for name in names):
        return names
    return None


def _list_split_keys(config_directory: Path, raw_path: str) -> list[str]:
    """Return the image stems in a list file, or the resolved path of an image directory."""
    path = config_directory / raw_path
    if not path.exists():
        # Roboflow writes "../train/images" for "train/images".
        path = config_directory / raw_path.removeprefix("../")
    if raw_path.lower().endswith(".txt") and path.is_file():
        return [get_stem(line.strip()) for line in read_text(path).replace("\\", "/").splitlines()]
    if raw_path and path.is_dir():
        return [str(path.resolve())]
    return []
