"""The online tracker, which assigns persistent ids to boxes."""

import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, ImageSource, IntArray
from lookonce.geometry.assignment import solve_assignment
from lookonce.geometry.boxes import xyxy_to_cxcywh
from lookonce.tracking.camera_motion import CameraShiftEstimator, Thumbnail, estimate_camera_motion, make_thumbnail
from lookonce.tracking.kalman import BoxKalmanFilter, compute_motion_cost, encode_measurements
from lookonce.tracking.score_calibration import ScoreCalibrator
from lookonce.tracking.shape_features import compute_shape_cost

#: The longest time for which an unmatched track is retained.
MAX_AGE_SECONDS = 2.0
#: A track's evidence changes per second by the calibrated score of its detection minus this value.
NEUTRAL_SCORE = 0.3

#: A detection with a calibrated score at or below this gets a new id, but no track.
_MIN_TRACK_SCORE = 0.1
#: The evidence at which a track is confirmed. A new track starts with at most this much.
_CONFIRMED_EVIDENCE = 0.1
#: The evidence at which a track has its full priority over competing tracks.
_MAX_EFFECTIVE_EVIDENCE = 0.5
# A weak track is retained for less time: gain * (evidence + score) - offset seconds.
_MAX_AGE_GAIN = 10.0
_MAX_AGE_OFFSET_SECONDS = 1.5
#: Motion is extrapolated over at most this long in one step.
_MAX_PREDICTION_SECONDS = 1.0

# The terms of the log odds of a match. The offsets keep logarithms finite.
_MATCH_BIAS = 7.5
_SCORE_WEIGHT = 4.5
_SCORE_OFFSET = 0.02
_SCORE_CHANGE_PENALTY = 1.8
_EVIDENCE_WEIGHT = 2.5 / _MAX_EFFECTIVE_EVIDENCE
_AGE_OFFSET_SECONDS = 0.1
_CLASS_CHANGE_PENALTY = 5.0

#: The number of matches that are needed to estimate a camera shift from boxes.
_MIN_MATCHES_FOR_SHIFT = 3
#: Matching is repeated if the normalized square of the residual camera shift exceeds this.
_REMATCH_THRESHOLD = 0.5

# The limits of re-identification by distance, with distances in box diagonals.
_MIN_JUMP_RADIUS = 0.5
_MAX_JUMP_RADIUS = 4.0
_MAX_JUMP_SECONDS = 1
_MAX_JUMP_LOG2_SIZE_RATIO = 1.5

# The fields of the (fields, tracks) table. One array needs fewer numpy operations per frame than one per field.
_ID = 0
#: Seconds since the last match.
_AGE = 1
_EVIDENCE = 2
#: The moving average of the calibrated score.
_SCORE = 3
_CLASS_INDEX = 4
#: The first of the four xyxy coordinates of the last matched box.
_BOX = 5
_FIELD_COUNT = 9

_EMPTY_INDICES = np.zeros(0, np.intp)
_EPSILON = 1e-9


class Tracker:
    """Gives every box a track id in the frame in which it first appears. Ids start at 1 and are never reused.

    Each frame is matched with one linear assignment, which weighs the motion likelihood, the detection's score and the
    track's evidence. Scores are calibrated online, so their scale does not matter.

    Args:
        max_speed: In box diagonals per second. If it is positive, unmatched boxes are also matched by distance to the
            last box of a track. Use it for instances such as hands, which move abruptly while undetected.

    Attributes:
        calibrated_scores: (N,) the scores of the last frame's boxes, calibrated to between 0 and 1.
        is_confirmed: (N,) whether the track of each of those boxes is confirmed.
        camera_shift: The image translation that the camera caused in the last frame, as x + yj in pixels.
    """

    def __init__(self, max_speed: float = 0.0) -> None:
        self.calibrated_scores: FloatArray = np.zeros(0)
        self.is_confirmed: Array = np.zeros(0, bool)
        self.camera_shift = 0j
        self._max_speed = max_speed
        self._kalman_filter = BoxKalmanFilter()
        self._shift_estimator = CameraShiftEstimator()
        self._calibrator = ScoreCalibrator()
        self._tracks = np.zeros((_FIELD_COUNT, 0))
        self._shape_features: FloatArray | None = None
        self._thumbnail: Thumbnail | None = None
        self._id_by_key: dict[object, int] = {}
        self._time = 0.0
        self._next_id = 1

    @property
    def active_ids(self) -> IntArray:
        """The ids of the tracks that can still be matched."""
        return np.asarray(self._tracks[_ID], np.int64)

    def update(
        self,
        time: float,
        boxes: FloatArray,
        names: Array,
        scores: FloatArray,
        keys: list[object] | None = None,
        *,
        shape_features: FloatArray | None = None,
        image: ImageSource | None = None,
    ) -> IntArray:
        """Match the detections of the next frame to tracks.

        Args:
            time: The frame's timestamp in seconds.
            boxes: (N, 4) xyxy boxes in pixels.
            names: (N,) class names.
            scores: (N,) confidence scores, on any scale.
            keys: A hashable key per box, from a caller that follows instances by other means. A box whose key was in
                the previous frame keeps that id regardless of its position.
            shape_features: (N, F) features from `compute_shape_features`, which separate instances with similar boxes.
            image: The frame. With it, camera motion is estimated from the background instead of from the boxes.

        Returns:
            The (N,) int64 track ids, in the order of `boxes`.
        """
        elapsed_seconds = round(max(time - self._time, 0.0), 6)  # Rounded for the cache of transition matrices.
        self._time = time
        if not len(boxes) and not self._tracks.size:
            self.calibrated_scores = np.zeros(0)
            self.is_confirmed = np.zeros(0, bool)
            self.camera_shift = 0j
            self._thumbnail = None
            return _EMPTY_INDICES.copy()
        self._remove_expired_tracks(elapsed_seconds)

        # The detections have the layout of the track table. An id of 0 means unassigned.
        detections = np.zeros((_FIELD_COUNT, len(boxes)))
        detections[_CLASS_INDEX], detections[_SCORE] = self._calibrator.calibrate_scores(names, scores)
        detections[_BOX:] = boxes.T
        self.calibrated_scores = detections[_SCORE].copy()
        measurements = encode_measurements(boxes, self.calibrated_scores)
        if shape_features is not None:
            feature_count = shape_features.shape[1]
            if self._shape_features is None or self._shape_features.shape[1] != feature_count:
                self._shape_features = np.full((self._tracks.shape[1], feature_count), np.nan)

        prediction_seconds = min(elapsed_seconds, _MAX_PREDICTION_SECONDS)
        self._kalman_filter.predict(prediction_seconds)
        camera_variance = self._compensate_camera_motion(prediction_seconds, image, boxes, measurements)
        rows, track_indices = self._match_detections(
            prediction_seconds, detections, measurements, shape_features, camera_variance, keys
        )
        self._kalman_filter.update(track_indices, measurements.take(rows, 2))
        self._update_matched_tracks(elapsed_seconds, detections, rows, track_indices)
        self.is_confirmed = detections[_EVIDENCE] >= _CONFIRMED_EVIDENCE
        new_rows = self._start_tracks(detections, measurements) if len(rows) < len(boxes) else _EMPTY_INDICES

        if self._shape_features is not None:
            if shape_features is None:
                shape_features = np.full((len(boxes), self._shape_features.shape[1]), np.nan)
            self._shape_features[track_indices] = shape_features[rows]
            self._shape_features = np.concatenate([self._shape_features, shape_features[new_rows]])
        ids = detections[_ID].astype(np.int64)
        self._id_by_key = dict(zip(keys, ids.tolist(), strict=True)) if keys else {}
        return ids

    def _remove_expired_tracks(self, elapsed_seconds: float) -> None:
        """A track that was matched in the previous frame never expires, however low the frame rate is."""
        ages = self._tracks[_AGE]
        if max(ages.tolist(), default=0) == 0:
            return
        strengths = self._tracks[_EVIDENCE] + self._tracks[_SCORE]
        max_ages = _MAX_AGE_GAIN * strengths - (_MAX_AGE_OFFSET_SECONDS + elapsed_seconds)
        max_ages = np.minimum(max_ages, MAX_AGE_SECONDS - elapsed_seconds)
        max_ages = np.maximum(max_ages, 0.0)
        (keep_indices,) = (ages <= max_ages).nonzero()
        if len(keep_indices) < len(ages):
            self._tracks = self._tracks.take(keep_indices, 1)
            self._kalman_filter.select_tracks(keep_indices)
            if self._shape_features is not None:
                self._shape_features = self._shape_features[keep_indices]

    def _compensate_camera_motion(
        self, elapsed_seconds: float, image: ImageSource | None, boxes: FloatArray, measurements: FloatArray
    ) -> float:
        """Move the tracks with the camera. Returns the variance of the shift, which is 0 if the image gave it."""
        previous = self._thumbnail
        current = None if image is None else make_thumbnail(image)
        self._thumbnail = current
        if previous is not None and current is not None:
            transform = estimate_camera_motion(previous, current, boxes[self.calibrated_scores > NEUTRAL_SCORE])
            if transform is not None:
                self.camera_shift = current.compute_center_shift(transform)
                self._kalman_filter.apply_transform(transform)
                if elapsed_seconds:
                    self._shift_estimator.observe_shift(elapsed_seconds, self.camera_shift)
                return 0.0
        self.camera_shift, camera_variance = self._shift_estimator.predict_shift(elapsed_seconds, measurements)
        self._kalman_filter.apply_shift(self.camera_shift)
        return camera_variance

    def _match_detections(
        self,
        elapsed_seconds: float,
        detections: FloatArray,
        measurements: FloatArray,
        shape_features: FloatArray | None,
        camera_variance: float,
        keys: list[object] | None,
    ) -> tuple[IntArray, IntArray]:
        """Return the detection rows and the track indices of the matches: by key, by motion, and then by distance."""
        kalman_filter = self._kalman_filter
        is_candidate = kalman_filter.gate_measurements(measurements, camera_variance)
        if min(self.calibrated_scores.tolist(), default=1) <= _MIN_TRACK_SCORE:
            is_candidate[self.calibrated_scores <= _MIN_TRACK_SCORE] = False
        keyed_rows, keyed_tracks = self._match_keys(keys) if keys else ([], _EMPTY_INDICES)
        if keyed_rows:
            is_candidate[keyed_rows] = False
            is_candidate[:, keyed_tracks] = False

        rows, track_indices = is_candidate.nonzero()
        log_odds = self._compute_prior_log_odds(detections, rows, track_indices)
        if shape_features is not None and self._shape_features is not None:
            log_odds -= compute_shape_cost(shape_features[rows], self._shape_features[track_indices])
        innovations = kalman_filter.compute_innovations(measurements, rows, track_indices)
        matched = _select_best_pairs(rows, track_indices, log_odds - compute_motion_cost(innovations, camera_variance))

        if camera_variance and len(matched) >= _MIN_MATCHES_FOR_SHIFT:
            matched_innovations = innovations.take(matched, 2)
            shift, significance = self._shift_estimator.estimate_residual_shift(elapsed_seconds, matched_innovations)
            kalman_filter.apply_shift(shift)
            self.camera_shift += shift
            if significance > _REMATCH_THRESHOLD:
                innovations = kalman_filter.compute_innovations(measurements, rows, track_indices)
                matched = _select_best_pairs(rows, track_indices, log_odds - compute_motion_cost(innovations))
        rows = rows[matched]
        track_indices = track_indices[matched]

        if keyed_rows:
            rows = np.concatenate([rows, keyed_rows])
            track_indices = np.concatenate([track_indices, keyed_tracks])
        if self._max_speed and len(rows) < min(is_candidate.shape):
            affinities = self._compute_jump_affinities(detections[_BOX:].T, elapsed_seconds)
            affinities[rows] = 0
            affinities[:, track_indices] = 0
            rows, track_indices = np.concatenate([(rows, track_indices), solve_assignment(affinities, 0)], 1)
        return rows, track_indices

    def _match_keys(self, keys: list[object]) -> tuple[list[int], IntArray]:
        # The id of a detection at or below `_MIN_TRACK_SCORE` has no track.
        track_ids = self._tracks[_ID].tolist()
        rows = [row for row, key in enumerate(keys) if self._id_by_key.get(key) in track_ids]
        return rows, np.array([track_ids.index(self._id_by_key[keys[row]]) for row in rows], np.intp)

    def _compute_prior_log_odds(self, detections: FloatArray, rows: IntArray, track_indices: IntArray) -> FloatArray:
        """Return the log odds that each detection belongs to its paired track, before the motion cost."""
        scores = self.calibrated_scores[rows]
        tracks = self._tracks[:_BOX].take(track_indices, 1)
        evidence_term = np.minimum(tracks[_EVIDENCE], _MAX_EFFECTIVE_EVIDENCE) * _EVIDENCE_WEIGHT
        track_term = evidence_term - np.log(tracks[_AGE] + _AGE_OFFSET_SECONDS)
        score_term = _SCORE_WEIGHT * np.log(scores + _SCORE_OFFSET)
        log_odds = score_term - _SCORE_CHANGE_PENALTY * np.abs(scores - tracks[_SCORE]) + track_term + _MATCH_BIAS
        if len(self._calibrator.class_indices) > 1:
            # Detectors confuse similar classes, such as car and truck, so a class change is penalized but allowed.
            log_odds -= _CLASS_CHANGE_PENALTY * (detections[_CLASS_INDEX][rows] != tracks[_CLASS_INDEX])
        return np.asarray(log_odds)

    def _compute_jump_affinities(self, boxes: FloatArray, elapsed_seconds: float) -> FloatArray:
        """Return a (boxes, tracks) matrix that is positive where a track could have reached a box of similar size."""
        new_boxes = xyxy_to_cxcywh(boxes)[:, None]
        last_boxes = xyxy_to_cxcywh(self._tracks[_BOX:].T)
        new_diagonals = np.linalg.norm(new_boxes[..., 2:], axis=-1) + _EPSILON
        last_diagonals = np.linalg.norm(last_boxes[..., 2:], axis=-1) + _EPSILON
        ages = self._tracks[_AGE] + elapsed_seconds
        radii = np.minimum(_MIN_JUMP_RADIUS + self._max_speed * ages, _MAX_JUMP_RADIUS)
        center_distances = np.linalg.norm(new_boxes[..., :2] - last_boxes[..., :2], axis=-1)
        distances = center_distances / np.maximum(new_diagonals, last_diagonals)
        has_similar_size = np.abs(np.log2(new_diagonals / last_diagonals)) < _MAX_JUMP_LOG2_SIZE_RATIO
        return (radii - distances) * has_similar_size * (ages <= _MAX_JUMP_SECONDS)

    def _update_matched_tracks(
        self, elapsed_seconds: float, detections: FloatArray, rows: IntArray, track_indices: IntArray
    ) -> None:
        """Age all tracks, and write the new state of the matched ones to both the track table and `detections`."""
        previous = self._tracks.take(track_indices, 1)
        updated = detections.take(rows, 1)
        updated[_ID] = previous[_ID]
        evidence = previous[_EVIDENCE] + (updated[_SCORE] - NEUTRAL_SCORE) * elapsed_seconds
        np.maximum(evidence, 0.0, out=updated[_EVIDENCE])
        np.multiply(updated[_SCORE] + previous[_SCORE], 0.5, out=updated[_SCORE])
        # The epsilon gives an unmatched track a positive age even if two frames have the same timestamp.
        self._tracks[_AGE] += elapsed_seconds + _EPSILON
        self._tracks[:, track_indices] = updated
        detections[:, rows] = updated

    def _start_tracks(self, detections: FloatArray, measurements: FloatArray) -> IntArray:
        """Write new ids to the unmatched `detections`, and return the rows of those that start a track."""
        (unmatched_rows,) = (detections[_ID] == 0).nonzero()
        detections[_ID, unmatched_rows] = np.arange(self._next_id, self._next_id + len(unmatched_rows))
        self._next_id += len(unmatched_rows)
        new_rows = unmatched_rows[self.calibrated_scores[unmatched_rows] > _MIN_TRACK_SCORE]
        if len(new_rows):
            detections[_EVIDENCE] = _CONFIRMED_EVIDENCE * self.calibrated_scores**3
            self._tracks = np.concatenate([self._tracks, detections.take(new_rows, 1)], 1)
            self._kalman_filter.add_tracks(measurements.take(new_rows, 2))
        return new_rows


def _select_best_pairs(rows: IntArray, track_indices: IntArray, weights: FloatArray) -> IntArray:
    """Return the indices of the pairs that form the maximum-weight matching. Pairs are sorted by row, then track."""
    (candidates,) = (weights > 0.0).nonzero()
    # Fast path: no solver is needed if all rows have different best tracks. The dict keeps the last pair of a row.
    ascending = candidates[weights[candidates].argsort()]
    best_pair_by_row = dict(zip(rows[ascending].tolist(), ascending.tolist(), strict=True))
    best_pairs = np.fromiter(best_pair_by_row.values(), np.intp)
    if len(set(track_indices[best_pairs].tolist())) == len(best_pairs):
        return best_pairs

    rows = rows[candidates]
    track_indices = track_indices[candidates]
    column_count = max(track_indices.tolist()) + 1
    matrix = np.zeros((rows[-1] + 1, column_count))
    matrix[rows, track_indices] = weights[candidates]
    matched_rows, matched_tracks = solve_assignment(matrix, 0)
    flat_indices = rows * column_count + track_indices
    return candidates[flat_indices.searchsorted(matched_rows * column_count + matched_tracks)]
