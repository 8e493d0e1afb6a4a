"""Stratified train, val and test splits that keep near-duplicates and the frames of a clip in one split."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lookonce.datasets.dataset import Dataset, Sample
from lookonce.datasets.file_index import get_file_name
from lookonce.datasets.similarity import ImageFingerprints, compute_image_fingerprints
from lookonce.datasets.validation import count_class_pixels
from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array
from lookonce.media.sources import natural_sort_key

#: Sample indices that belong to one split, in frame order.
type _Group = list[int]

#: Numbered files can be a clip only if the median correlation of consecutive images exceeds this.
_MIN_CLIP_CORRELATION = 0.4
#: In a clip, the dissimilarity of consecutive frames is below this fraction of that of distant frames.
_MAX_NEIGHBOR_DISSIMILARITY_RATIO = 0.6
#: A correlation this far below the median of a clip indicates a scene cut.
_SCENE_CUT_CORRELATION_DROP = 0.3
#: Below this median correlation of consecutive frames, the frames of a clip show different content.
_SPARSE_CLIP_CORRELATION = 0.85
_MIN_SPARSE_CLIP_LENGTH = 5
_MIN_SERIES_LENGTH = 3
#: Roboflow names the augmented copies of an image "ORIGINAL.rf.HASH".
_ROBOFLOW_MARKER = ".rf."
_LAST_NUMBER_PATTERN = re.compile(r"\d+(?=\D*$)")
_UNASSIGNED = -1


class _SeriesKey(NamedTuple):
    """A declared clip name, or else a file name without its last number."""

    is_declared: bool
    name: str


def split_dataset(
    dataset: Dataset,
    fractions: Mapping[str, float],
    seed: int = 0,
    fingerprints: ImageFingerprints | None = None,
    *,
    split_sparse_clips: bool = False,
) -> Dataset:
    """Assign every sample to a split, so that every class approximates `fractions`.

    Near-duplicates and the frames of a clip get the same split. If there are fewer clips than splits, in total or for
    one image-level class, those clips are cut into contiguous blocks instead.

    Args:
        dataset: The dataset. Its existing splits are ignored.
        fractions: The relative size of every split, such as {"train": 0.8, "val": 0.2}. Zero entries are dropped.
        seed: Seeds the order in which groups of equal priority are assigned.
        fingerprints: The fingerprints of `dataset.samples`. If None, all images are decoded to compute them.
        split_sparse_clips: Whether to also cut long clips with dissimilar consecutive frames into blocks, so that the
            training split includes their scenes.

    Returns:
        A dataset with the same samples in the same order, and new splits.

    Raises:
        UsageError: If there are fewer samples than splits.
    """
    split_names = [name for name, fraction in fractions.items() if fraction > 0]
    if len(dataset.samples) < len(split_names):
        raise UsageError(f"Cannot divide {len(dataset.samples)} images into {len(split_names)} splits.")
    weights = [fractions[name] for name in split_names]
    target_fractions = np.array(weights) / sum(weights)
    fingerprints = fingerprints or compute_image_fingerprints(dataset.samples)
    groups = _group_related_samples(dataset, fingerprints)
    class_counts = _count_classes_per_sample(dataset)

    groups_to_cut = _find_scarce_groups(dataset, groups, class_counts, len(split_names))
    if split_sparse_clips:
        smallest_split_size = target_fractions.min() * len(dataset.samples)
        groups_to_cut += [
            group for group in groups if len(group) > smallest_split_size and _is_sparse_clip(group, fingerprints)
        ]
    assignments = np.full(len(dataset.samples), _UNASSIGNED)
    for group in groups_to_cut:
        for split_index, block in enumerate(_cut_into_blocks(group, target_fractions)):
            assignments[block] = split_index
    remaining_groups = [group for group in groups if assignments[group[0]] == _UNASSIGNED]
    _assign_groups(remaining_groups, class_counts, target_fractions, assignments, np.random.default_rng(seed))

    samples = [
        replace(sample, split=split_names[split_index])
        for sample, split_index in zip(dataset.samples, assignments, strict=True)
    ]
    return replace(dataset, samples=tuple(samples))


def _count_classes_per_sample(dataset: Dataset) -> Array:
    """Return (samples, classes) object counts. A class that occurs in a semantic mask counts once."""
    class_indices = {name: index for index, name in enumerate(dataset.classes)}
    class_counts = np.zeros((len(dataset.samples), len(dataset.classes) or 1), np.float32)
    for counts, sample in zip(class_counts, dataset.samples, strict=True):
        if sample.load_semantic_mask:
            counts[:] = count_class_pixels(sample.load_semantic_mask(), len(counts)) > 0
        for name, count in Counter(sample.annotations.names.tolist()).items():
            counts[class_indices[name]] = count
    return class_counts


def _find_scarce_groups(dataset: Dataset, groups: list[_Group], class_counts: Array, split_count: int) -> list[_Group]:
    """Return the groups of every stratum that has fewer groups than splits. Strata are the image-level classes."""
    is_classification = "class" in dataset.annotation_types
    groups_by_stratum = defaultdict(list)
    for group in groups:
        stratum = int(class_counts[group[0]].argmax()) if is_classification else 0
        groups_by_stratum[stratum].append(group)
    return [group for members in groups_by_stratum.values() if len(members) < split_count for group in members]


def _is_sparse_clip(group: _Group, fingerprints: ImageFingerprints) -> bool:
    if len(group) < _MIN_SPARSE_CLIP_LENGTH:
        return False
    correlations = [fingerprints.compute_correlation(*pair) for pair in pairwise(group)]
    return bool(np.median(correlations) < _SPARSE_CLIP_CORRELATION)


def _cut_into_blocks(group: _Group, target_fractions: Array) -> list[Array]:
    """Cut `group` into one contiguous block per split. The first split gets the remainder, and at least one sample."""
    min_block_size = 1 if len(group) >= len(target_fractions) else 0
    later_block_sizes = np.maximum(np.round(target_fractions[1:] * len(group)), min_block_size).astype(int)
    distances_from_end = np.cumsum(later_block_sizes[::-1])[::-1]
    return np.split(np.array(group), np.maximum(len(group) - distances_from_end, 1))


def _assign_groups(
    groups: list[_Group], class_counts: Array, target_fractions: Array, assignments: Array, rng: np.random.Generator
) -> None:
    """Write a split index for the samples of `groups` into `assignments`.

    The assignment is greedy: large groups first, then those with rare classes, each to the split with the largest
    deficit of the group's content.
    """
    sample_count, class_count = class_counts.shape
    split_count = len(target_fractions)
    # (samples, classes + 1): the fraction that a sample has of every class, and of all images.
    class_fractions = class_counts / np.maximum(class_counts.sum(axis=0), 1)
    sample_fractions = np.column_stack([class_fractions, np.full(sample_count, 1 / sample_count)])
    # The image count has about as much weight as all classes together.
    column_weights = np.append(np.ones(class_count), class_count + 2)

    assigned_fractions = [sample_fractions[assignments == index].sum(axis=0) for index in range(split_count)]
    deficits = target_fractions[:, None] * sample_fractions.sum(axis=0) - assigned_fractions
    group_fractions = [sample_fractions[group].sum(axis=0) for group in groups]

    def get_priority(group_index: int) -> tuple[int, float]:
        # Rounding the rarity to a power of two leaves ties, which the seed breaks.
        rarity = np.floor(np.log2(group_fractions[group_index].max()))
        return -len(groups[group_index]), -float(rarity)

    group_order = sorted(rng.permutation(len(groups)).tolist(), key=get_priority)
    empty_splits = set(range(split_count)) - set(assignments.tolist())
    for assigned_count, group_index in enumerate(group_order):
        if len(groups) - assigned_count <= len(empty_splits):
            split_index = min(empty_splits)
        else:
            scaled_deficits = deficits / target_fractions[:, None] ** 0.5
            split_index = int((scaled_deficits @ (group_fractions[group_index] * column_weights)).argmax())
        assignments[groups[group_index]] = split_index
        deficits[split_index] -= group_fractions[group_index]
        empty_splits.discard(split_index)


def _group_related_samples(dataset: Dataset, fingerprints: ImageFingerprints) -> list[_Group]:
    """Return the connected components of consecutive frames and near-duplicates, found by union-find."""
    samples = dataset.samples
    parents = list(range(len(samples)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    def get_frame_order(index: int) -> tuple[object, ...]:
        sample = samples[index]
        return sample.clip or "", sample.frame or 0, natural_sort_key(sample.name)

    ordered_indices = sorted(range(len(samples)), key=get_frame_order)
    related_pairs = list(_find_consecutive_frames(dataset, ordered_indices, fingerprints))
    for pair in fingerprints.find_duplicates(range(len(samples))):
        related_pairs.append((pair.original_index, pair.duplicate_index))
    for first_index, second_index in related_pairs:
        parents[find_root(second_index)] = find_root(first_index)
    groups_by_root = defaultdict(list)
    for index in ordered_indices:
        groups_by_root[find_root(index)].append(index)
    return list(groups_by_root.values())


def _find_consecutive_frames(
    dataset: Dataset, ordered_indices: list[int], fingerprints: ImageFingerprints
) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of consecutive frames in declared clips, and in numbered series that look like clips."""
    indices_by_series = defaultdict(list)
    for index in ordered_indices:
        indices_by_series[_get_series_key(dataset.samples[index])].append(index)
    series_names = {
        get_file_name(key.name) for key, indices in indices_by_series.items() if len(indices) >= _MIN_SERIES_LENGTH
    }
    # In a classification dataset, several series of names are classes, not clips.
    has_named_clips = len(series_names) > 1 and "class" not in dataset.annotation_types
    for key, indices in indices_by_series.items():
        if key.is_declared:
            yield from pairwise(indices)
        elif len(indices) >= _MIN_SERIES_LENGTH and fingerprints.thumbnails[indices[0]].any():
            yield from _find_similar_neighbors(indices, fingerprints, has_named_clips)


def _get_series_key(sample: Sample) -> _SeriesKey:
    if sample.clip:
        return _SeriesKey(True, sample.clip)
    original_name, marker, _ = sample.name.partition(_ROBOFLOW_MARKER)
    if marker and (file_name := get_file_name(original_name)):
        return _SeriesKey(True, file_name)
    return _SeriesKey(False, _LAST_NUMBER_PATTERN.sub("", sample.name.rpartition(".")[0]))


def _find_similar_neighbors(
    indices: Sequence[int], fingerprints: ImageFingerprints, has_named_clips: bool
) -> list[tuple[int, int]]:
    """Return the consecutive pairs of a numbered series that belong to one clip."""
    pairs = list(pairwise(indices))
    correlations = [fingerprints.compute_correlation(*pair) for pair in pairs]
    neighbor_correlation = float(np.median(correlations))
    if neighbor_correlation <= _MIN_CLIP_CORRELATION:
        return []
    # Frames taken seconds apart fail the test below, but several series of names are evidence of clips by themselves.
    if has_named_clips:
        return pairs

    # Photos from one setup are all equally similar. In a clip, neighbors are more similar than distant frames.
    offset = len(indices) // 2
    distant_pairs = zip(indices, [*indices[offset:], *indices[:offset]], strict=True)
    distant_correlation = float(np.median([fingerprints.compute_correlation(*pair) for pair in distant_pairs]))
    if 1 - neighbor_correlation >= _MAX_NEIGHBOR_DISSIMILARITY_RATIO * (1 - distant_correlation):
        return []
    # One series may contain several clips.
    cut_correlation = min(neighbor_correlation - _SCENE_CUT_CORRELATION_DROP, _MIN_CLIP_CORRELATION)
    return [pair for pair, correlation in zip(pairs, correlations, strict=True) if correlation > cut_correlation]
