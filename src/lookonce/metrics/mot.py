"""HOTA, CLEAR MOT and identity metrics, with TrackEval's definitions and MOTChallenge preprocessing."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from lookonce.errors import UsageError, make_unknown_name_error
from lookonce.geometry.arrays import Array, FloatArray, IntArray
from lookonce.geometry.assignment import solve_assignment
from lookonce.geometry.boxes import box_iou
from lookonce.structures.found import Found

type MotProtocol = Literal["mot15", "mot17"]

#: The MOTChallenge classes, in the order of their ids, which start at 1.
MOT_CLASSES = (
    "pedestrian",
    "person_on_vehicle",
    "car",
    "bicycle",
    "motorbike",
    "non_mot_vehicle",
    "static_person",
    "distractor",
    "occluder",
    "occluder_on_ground",
    "occluder_full",
    "reflection",
    "crowd",
)
_PROTOCOLS = ("mot15", "mot17")
#: The MOT17 protocol discards predictions that match ground truth of these classes.
_DISTRACTOR_CLASSES = ("person_on_vehicle", "static_person", "distractor", "reflection")
_EPSILON = float(np.finfo(float).eps)
_IOU_THRESHOLD = 0.5
#: The IoU thresholds that HOTA averages over.
_HOTA_IOU_THRESHOLDS = np.arange(0.05, 0.99, 0.05) - _EPSILON
#: Added to the IoU of a pair that was matched in the previous frame, so that it outranks any new pair.
_CONTINUITY_BONUS = 1000.0
#: The number of predicted tracks that are added to the IDF1 assignment at a time.
_TRACK_BATCH_SIZE = 500


class _FrameOverlaps(NamedTuple):
    """The evaluated track ids of one frame, and their IoU matrix in sparse (row, column, value) form."""

    target_ids: IntArray
    predicted_ids: IntArray
    rows: IntArray
    columns: IntArray
    ious: FloatArray


class _TrackPairs(NamedTuple):
    """The pairs of a ground-truth track and a predicted track that overlap in any frame of a sequence."""

    target_tracks: IntArray
    predicted_tracks: IntArray
    #: The total number of boxes in the two tracks.
    box_counts: IntArray
    #: For each frame, the pair index of each entry of its sparse IoU matrix.
    indices_by_frame: list[IntArray]


def compute_tracking_metrics(
    sequences: Mapping[str, tuple[Sequence[Found], Sequence[Found]]], protocol: MotProtocol
) -> dict[str, float]:
    """Compute multi-object tracking metrics over all `sequences` together.

    Ground truth whose `consider` attribute is 0 is excluded. The classes of predictions are not used.

    Args:
        sequences: For each sequence name, its ground truth and its predictions, each with one `Found` per frame.
        protocol: "mot15", or "mot17", which evaluates only pedestrians and discards predictions of distractors.

    Returns:
        "HOTA", "DetA", "AssA", "MOTA", "MOTP" and "IDF1" as fractions of 1, and the counts "IDSW", "FP" and "FN".
        MOTA is negative if there are more errors than ground-truth boxes.

    Raises:
        UsageError: If the protocol is unknown, frame counts differ, an id is missing or repeated within a frame, or
            the ground truth has a class that the MOT17 protocol does not define.
    """
    if protocol not in _PROTOCOLS:
        raise make_unknown_name_error("protocol", protocol, _PROTOCOLS)
    target_count = 0
    prediction_count = 0
    hota_true_positives = np.zeros(len(_HOTA_IOU_THRESHOLDS))
    association_sums = np.zeros(len(_HOTA_IOU_THRESHOLDS))
    match_count = 0
    switch_count = 0
    iou_sum = 0.0
    identity_true_positives = 0
    for name, (ground_truth, predictions) in sequences.items():
        frames = _compute_sequence_overlaps(name, ground_truth, predictions, protocol)
        target_count += sum(len(frame.target_ids) for frame in frames)
        prediction_count += sum(len(frame.predicted_ids) for frame in frames)
        if not any(len(frame.ious) for frame in frames):
            continue
        pairs = _find_track_pairs(frames)

        sequence_true_positives, sequence_association_sums = _accumulate_hota(frames, pairs)
        hota_true_positives += sequence_true_positives
        association_sums += sequence_association_sums

        sequence_match_count, sequence_switch_count, sequence_iou_sum = _accumulate_clear(frames, pairs)
        match_count += sequence_match_count
        switch_count += sequence_switch_count
        iou_sum += sequence_iou_sum

        identity_true_positives += _count_identity_matches(frames, pairs)

    detection_accuracy = hota_true_positives / np.maximum(target_count + prediction_count - hota_true_positives, 1)
    association_accuracy = association_sums / np.maximum(hota_true_positives, 1)
    false_positive_count = prediction_count - match_count
    return {
        "HOTA": float(np.sqrt(detection_accuracy * association_accuracy).mean()),
        "DetA": float(detection_accuracy.mean()),
        "AssA": float(association_accuracy.mean()),
        "MOTA": (match_count - false_positive_count - switch_count) / max(target_count, 1),
        "MOTP": iou_sum / max(match_count, 1),
        "IDF1": 2 * identity_true_positives / max(target_count + prediction_count, 1),
        "IDSW": switch_count,
        "FP": false_positive_count,
        "FN": target_count - match_count,
    }


def _compute_sequence_overlaps(
    name: str, ground_truth: Sequence[Found], predictions: Sequence[Found], protocol: MotProtocol
) -> list[_FrameOverlaps]:
    if len(ground_truth) != len(predictions):
        raise UsageError(
            f"{name} has {len(ground_truth)} frames of ground truth and {len(predictions)} of predictions."
        )
    return [
        _compute_frame_overlaps(targets, detections, protocol, f"{name}, frame {frame_number}")
        for frame_number, (targets, detections) in enumerate(zip(ground_truth, predictions, strict=True), 1)
    ]


def _compute_frame_overlaps(targets: Found, detections: Found, protocol: MotProtocol, location: str) -> _FrameOverlaps:
    target_ids = _get_track_ids(targets, "ground truth", location)
    predicted_ids = _get_track_ids(detections, "predictions", location)
    ious = box_iou(targets.boxes, detections.boxes)
    keep_targets: Array = targets.readings.get("consider", np.ones(len(targets))) != 0
    keep_detections = np.ones(len(detections), bool)
    if protocol == "mot17":
        unknown_classes = set(targets.names.tolist()).difference(MOT_CLASSES)
        if unknown_classes:
            raise UsageError(
                f"{location}: the ground truth has the class {min(unknown_classes)!r}, which MOT17 does not define."
            )
        keep_targets &= targets.names == "pedestrian"
        rows, columns = solve_assignment(np.where(ious >= _IOU_THRESHOLD - _EPSILON, ious, 0), 0)
        keep_detections[columns[np.isin(targets.names[rows], _DISTRACTOR_CLASSES)]] = False
    ious = ious[keep_targets][:, keep_detections]
    rows, columns = np.nonzero(ious > 0)
    return _FrameOverlaps(target_ids[keep_targets], predicted_ids[keep_detections], rows, columns, ious[rows, columns])


def _get_track_ids(result: Found, role: str, location: str) -> IntArray:
    if not len(result):
        return np.empty(0, int)
    if result.ids is None or (result.ids < 0).any():
        raise UsageError(f"{location}: a row of the {role} has no id. Tracking metrics need tracks, not detections.")
    if len(set(result.ids.tolist())) < len(result):
        ids, counts = np.unique(result.ids, return_counts=True)
        raise UsageError(f"{location}: id {ids[counts.argmax()]} is used more than once in the {role}.")
    return result.ids


def _solve_sparse_assignment(rows: IntArray, columns: IntArray, weights: FloatArray) -> IntArray:
    """Return the indices of the sparse matrix entries that form the maximum-weight matching."""
    candidates = np.flatnonzero(weights > 0)
    if not len(candidates):
        return candidates
    rows = rows[candidates]
    columns = columns[candidates]
    if len(set(rows.tolist())) == len(candidates) == len(set(columns.tolist())):
        return candidates  # No two entries conflict.
    _, rows = np.unique(rows, return_inverse=True)
    _, columns = np.unique(columns, return_inverse=True)
    matrix = np.zeros((rows.max() + 1, columns.max() + 1))
    matrix[rows, columns] = weights[candidates]
    matched_rows, matched_columns = solve_assignment(matrix, 0)
    column_by_row = np.full(len(matrix), -1)
    column_by_row[matched_rows] = matched_columns
    return candidates[column_by_row[rows] == columns]


def _find_track_pairs(frames: list[_FrameOverlaps]) -> _TrackPairs:
    all_target_ids = np.concatenate([frame.target_ids for frame in frames])
    all_predicted_ids = np.concatenate([frame.predicted_ids for frame in frames])
    target_ids, target_lengths = np.unique(all_target_ids, return_counts=True)
    predicted_ids, predicted_lengths = np.unique(all_predicted_ids, return_counts=True)

    rows = np.searchsorted(target_ids, np.concatenate([frame.target_ids[frame.rows] for frame in frames]))
    columns = np.searchsorted(predicted_ids, np.concatenate([frame.predicted_ids[frame.columns] for frame in frames]))
    pair_keys, pair_indices = np.unique(rows * len(predicted_ids) + columns, return_inverse=True)
    target_tracks, predicted_tracks = np.divmod(pair_keys, len(predicted_ids))
    frame_ends = np.cumsum([len(frame.ious) for frame in frames])
    return _TrackPairs(
        target_tracks=target_tracks,
        predicted_tracks=predicted_tracks,
        box_counts=target_lengths[target_tracks] + predicted_lengths[predicted_tracks],
        indices_by_frame=list(np.split(pair_indices, frame_ends[:-1])),
    )


def _accumulate_hota(frames: list[_FrameOverlaps], pairs: _TrackPairs) -> tuple[FloatArray, FloatArray]:
    """Return, for each IoU threshold, the number of true positives and the sum of their association scores."""
    potential_matches = np.zeros(len(pairs.box_counts))
    for frame, pair_indices in zip(frames, pairs.indices_by_frame, strict=True):
        row_sums = np.bincount(frame.rows, frame.ious)[frame.rows]
        column_sums = np.bincount(frame.columns, frame.ious)[frame.columns]
        potential_matches[pair_indices] += frame.ious / (row_sums + column_sums - frame.ious)
    alignment_scores = potential_matches / (pairs.box_counts - potential_matches)

    match_counts = np.zeros((len(pairs.box_counts), len(_HOTA_IOU_THRESHOLDS)))
    for frame, pair_indices in zip(frames, pairs.indices_by_frame, strict=True):
        matched = _solve_sparse_assignment(frame.rows, frame.columns, alignment_scores[pair_indices] * frame.ious)
        match_counts[pair_indices[matched]] += frame.ious[matched, None] >= _HOTA_IOU_THRESHOLDS
    association_scores = match_counts**2 / (pairs.box_counts[:, None] - match_counts)
    return match_counts.sum(axis=0), association_scores.sum(axis=0)


def _accumulate_clear(frames: list[_FrameOverlaps], pairs: _TrackPairs) -> tuple[int, int, float]:
    """Return the number of matches, the number of identity switches, and the sum of the matches' IoUs."""
    match_count = 0
    switch_count = 0
    iou_sum = 0.0
    last_pair_by_target = np.full(pairs.target_tracks.max() + 1, -1)  # From any earlier frame.
    active_pairs: IntArray = np.empty(0, int)  # From the previous frame.
    is_active = np.zeros(len(pairs.box_counts), bool)
    for frame, pair_indices in zip(frames, pairs.indices_by_frame, strict=True):
        if not len(frame.target_ids) or not len(frame.predicted_ids):
            continue  # As in TrackEval, pairs stay active across a frame without ground truth or predictions.
        weights = frame.ious + _CONTINUITY_BONUS * is_active[pair_indices]
        weights = np.where(frame.ious >= _IOU_THRESHOLD - _EPSILON, weights, 0)
        matched = _solve_sparse_assignment(frame.rows, frame.columns, weights)
        is_active[active_pairs] = False
        active_pairs = pair_indices[matched]
        is_active[active_pairs] = True

        matched_targets = pairs.target_tracks[active_pairs]
        last_pairs = last_pair_by_target[matched_targets]
        switch_count += int(((last_pairs >= 0) & (last_pairs != active_pairs)).sum())
        last_pair_by_target[matched_targets] = active_pairs
        match_count += len(matched)
        iou_sum += float(frame.ious[matched].sum())
    return match_count, switch_count, iou_sum


def _count_identity_matches(frames: list[_FrameOverlaps], pairs: _TrackPairs) -> int:
    """Return IDTP: the number of matched boxes under the best one-to-one assignment of entire tracks."""
    match_counts = np.zeros(len(pairs.box_counts))
    for frame, pair_indices in zip(frames, pairs.indices_by_frame, strict=True):
        match_counts[pair_indices] += frame.ious >= _IOU_THRESHOLD
    # The solver pads its matrix to a square, so predicted tracks are added in batches to bound memory. The result is
    # still optimal: a track that is unassigned among some of the tracks is not needed among all of them.
    candidates = np.flatnonzero(match_counts)
    candidate_tracks = pairs.predicted_tracks[candidates]
    _, track_ranks = np.unique(candidate_tracks, return_inverse=True)
    batch_indices = track_ranks // _TRACK_BATCH_SIZE
    assigned: IntArray = np.empty(0, int)
    for batch_index in np.unique(batch_indices):
        is_assigned_track = np.isin(candidate_tracks, pairs.predicted_tracks[assigned])
        batch = candidates[(batch_indices == batch_index) | is_assigned_track]
        matched = _solve_sparse_assignment(
            pairs.target_tracks[batch], pairs.predicted_tracks[batch], match_counts[batch]
        )
        assigned = batch[matched]
    return int(match_counts[assigned].sum())
