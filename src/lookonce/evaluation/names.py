"""Matching of predicted class names, keypoint names and image paths to those of the ground truth."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from lookonce.datasets.dataset import parse_split_name
from lookonce.datasets.file_index import IMAGE_DIRECTORY_NAMES, LABEL_DIRECTORY_NAMES
from lookonce.errors import SourceError
from lookonce.media.images import IMAGE_SUFFIXES
from lookonce.media.sources import VIDEO_SUFFIXES

#: Path components that describe a dataset's layout and do not identify an image.
_LAYOUT_DIRECTORY_NAMES = {"", ".", "..", *LABEL_DIRECTORY_NAMES, *IMAGE_DIRECTORY_NAMES, "masks", "img1"}
_KNOWN_SUFFIXES = {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".txt", ".xml", ".json"}


class _ParsedPath(NamedTuple):
    #: The file's stem, then its directories from the innermost to the outermost.
    components: tuple[str, ...]
    #: In lower case. Empty if it is not a known suffix.
    suffix: str


def join_names(names: Iterable[str], max_count: int = 8) -> str:
    """Join the first `max_count` names with commas, followed by the number of the others: "a, b and 3 more"."""
    all_names = list(names)
    text = ", ".join(all_names[:max_count])
    if len(all_names) > max_count:
        text += f" and {len(all_names) - max_count:,} more"
    return text


def are_placeholder_names(names: Iterable[str]) -> bool:
    """Return whether all `names` are numbers or numbered placeholders, such as "3", "p3" or "point_3"."""
    return all(re.fullmatch(r"(p|point_?)?[0-9]+", name) for name in names)


def match_names(target_names: Sequence[str], predicted_names: Iterable[str]) -> dict[str, str]:
    """Map each predicted name to its target name, omitting those without one.

    An exact match wins. Otherwise case, spaces, hyphens and underscores are ignored if that leaves exactly one
    candidate, so "Dining_table" matches "diningtable".
    """
    targets_by_key = defaultdict(list)
    for name in target_names:
        targets_by_key[_normalize_name(name)].append(name)
    matches = {}
    for name in predicted_names:
        candidates = targets_by_key.get(_normalize_name(name), [])
        if name in candidates:
            matches[name] = name
        elif len(candidates) == 1:
            matches[name] = candidates[0]
    return matches


def match_paths(target_aliases: Mapping[str, Sequence[str]], predicted_paths: Iterable[str]) -> dict[str, str]:
    """Map each predicted path to its target name, omitting those without one.

    Two paths match if one ends with the other, component by component. Suffixes such as .jpg only break ties.

    Args:
        target_aliases: For each target name, other paths of the same file.
        predicted_paths: The paths to match.

    Raises:
        SourceError: If a path matches several targets equally well, or several paths match one target.
    """
    matches = {path: path if path in target_aliases else None for path in predicted_paths}
    inexact_paths = [path for path, name in matches.items() if name is None]
    if inexact_paths:
        targets_by_stem = defaultdict(list)
        for name, aliases in target_aliases.items():
            for alias in (name, *aliases):
                parsed = _parse_path(alias)
                targets_by_stem[parsed.components[0]].append((parsed, name))
        for path in inexact_paths:
            matches[path] = _find_best_target(path, targets_by_stem)

    paths_by_target: dict[str, str] = {}
    for path, target in matches.items():
        if target is None:
            continue
        if target in paths_by_target:
            raise SourceError(f"The predictions for {paths_by_target[target]} and {path} could both be for {target}.")
        paths_by_target[target] = path
    return {path: target for target, path in paths_by_target.items()}


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


def _parse_path(path: str) -> _ParsedPath:
    base, dot, extension = path.rpartition(".")
    suffix = dot + extension.lower()
    if suffix not in _KNOWN_SUFFIXES:
        base = path
        suffix = ""
    *directories, stem = re.split(r"[/\\]", base)
    significant_directories = (name for name in reversed(directories) if name.lower() not in _LAYOUT_DIRECTORY_NAMES)
    return _ParsedPath((stem, *significant_directories), suffix)


def _find_best_target(path: str, targets_by_stem: Mapping[str, list[tuple[_ParsedPath, str]]]) -> str | None:
    parsed = _parse_path(path)
    ranked_names = []
    for target, name in targets_by_stem.get(parsed.components[0], ()):
        common_count = _count_common_components(parsed.components, target.components)
        if common_count:
            rank = (common_count, parsed.suffix == target.suffix)
            ranked_names.append((rank, name))
    if not ranked_names:
        return None
    best_rank, _ = max(ranked_names)
    best_names = list(dict.fromkeys(name for rank, name in ranked_names if rank == best_rank))
    if len(best_names) > 1:
        raise SourceError(
            f"The predictions for {path} could be for any of {join_names(best_names)}. Add its directory to the path."
        )
    return best_names[0]


def _count_common_components(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    """Return the number of common components, or 0 if the paths conflict.

    A split directory may be at any depth and have any spelling, such as "val2017" or "valid".
    """
    common_count = min(len(first), len(second))
    if first[:common_count] == second[:common_count]:
        return common_count
    first_split, first = _extract_split(first)
    second_split, second = _extract_split(second)
    common_count = min(len(first), len(second))
    if first[:common_count] != second[:common_count]:
        return 0
    if first_split and second_split:
        return common_count + 1 if first_split == second_split else 0
    return common_count


def _extract_split(components: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """Return the innermost split among the directories, and the components without any split directory."""
    stem, *directories = components
    split = None
    other_components = [stem]
    for directory in directories:
        directory_split = parse_split_name(directory)
        if not directory_split:
            other_components.append(directory)
        elif split is None:
            split = directory_split
    return split, tuple(other_components)
