"""Offline refinement of the tracks of a complete video: tracklet linking, smoothing and gap interpolation."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, IntArray
from lookonce.geometry.boxes import box_area, clip_boxes, make_boxes, points_to_boxes, xyxy_to_cxcywh
from lookonce.structures.concatenation import concatenate_column, concatenate_results
from lookonce.structures.found import Found
from lookonce.structures.owners import get_root_indices
from lookonce.tracking.sequence import TrackedFrame
from lookonce.tracking.smoothing import smooth_tracks
from lookonce.tracking.track_linking import MAX_GAP_SECONDS, link_tracklets
from lookonce.tracking.tracker import NEUTRAL_SCORE

#: A track is split into tracklets at longer gaps, where the online tracker may have switched identities.
_SPLIT_GAP_SECONDS = 0.4
#: A detection with a lower calibrated score is less accurate than interpolation between its neighbors.
_MIN_SCORE = 0.15
# The maximum smoothing bandwidths. Limbs and lips move faster than entire instances.
_BOX_BANDWIDTH_SECONDS = 0.24
_POINT_BANDWIDTH_SECONDS = 0.1
#: The maximum change of a keypoint, as a fraction of its instance's size. A fast wave can resemble jitter.
_MAX_POINT_CHANGE = 0.03
#: Keypoints are smoothed in chunks of this many, which bounds the peak memory.
_POINT_CHUNK_SIZE = 33
#: The columns that are smoothed and interpolated, and the number of decimals that they are rounded to.
_COLUMN_DECIMALS = {"boxes": 2, "corners": 2, "points": 2, "points_3d": 5}
_POINT_COLUMNS = ("points", "points_3d")
_EPSILON = 1e-9


def refine_tracks(frames: Sequence[TrackedFrame], has_erratic_motion: bool) -> Iterator[Found]:
    """Link, smooth and interpolate the tracks of a video.

    Args:
        frames: All frames of the video, from `SequenceTracker`.
        has_erratic_motion: Keep the online tracker's links across gaps, because motion cannot verify them.

    Yields:
        For each frame, its rows in their original order, followed by the interpolated rows. The attribute `filled` is
        True for the latter.
    """
    table = _TrackTable(frames)
    ids = table.link_tracks(has_erratic_motion)
    table.smooth_coordinates(ids)
    gap_frame_indices, gap_columns = table.interpolate_gaps(ids)
    detected_columns = table.restore_columns(table.coordinates, table.frame_indices)
    detected_columns["ids"] = ids[table.root_rows]

    frame_bounds = range(len(frames) + 1)
    detected_offsets = np.searchsorted(table.frame_indices, frame_bounds).tolist()
    gap_offsets = np.searchsorted(gap_frame_indices, frame_bounds).tolist()
    for index, frame in enumerate(frames):
        detected_rows = slice(detected_offsets[index], detected_offsets[index + 1])
        result = _replace_columns(frame.detections, detected_columns, detected_rows)
        gap_rows = slice(gap_offsets[index], gap_offsets[index + 1])
        if gap_rows.start < gap_rows.stop:
            columns = {name: column[gap_rows] for name, column in gap_columns.items()}
            interpolated = Found(width=result.width, height=result.height, skeletons=table.rows.skeletons, **columns)
            result = concatenate_results([result, _select_visible_rows(interpolated)])
        detected_count = len(frame.detections)
        is_filled = np.array([row >= detected_count for row in range(len(result))], object)
        boxes = clip_boxes(result.boxes, result.width, result.height) if table.has_clipped_boxes else result.boxes
        yield result.replace(boxes=boxes, readings={**result.readings, "filled": is_filled})


class _TrackTable:
    """The rows of all frames, concatenated.

    Attributes:
        rows: The rows without their keypoints, which are by far the largest columns and are held only in `coordinates`.
        frame_indices: The frame of each row.
        root_rows: The top-level owner of each row, or the row itself.
        has_clipped_boxes: Whether the detector clips its boxes to the image.
        coordinates: The columns of `_COLUMN_DECIMALS`, with the camera's translation removed. Boxes are center x,
            center y, log width and log height.
    """

    def __init__(self, frames: Sequence[TrackedFrame]) -> None:
        results = [frame.detections for frame in frames]
        self.rows = concatenate_results([_drop_large_columns(result) for result in results])
        self.frame_indices = np.repeat(np.arange(len(frames)), list(map(len, results)))
        self.root_rows = get_root_indices(self.rows)
        self.has_clipped_boxes = all(map(_are_boxes_inside_image, results))
        self._frame_times = np.array([frame.time for frame in frames])
        self._times = self._frame_times[self.frame_indices]
        self._online_ids = np.concatenate([frame.ids for frame in frames])
        self._scores = np.concatenate([frame.calibrated_scores for frame in frames])
        self._is_confirmed = np.concatenate([frame.is_confirmed for frame in frames])
        camera_shifts = [(frame.camera_shift.real, frame.camera_shift.imag) for frame in frames]
        self._camera_offsets = np.cumsum(camera_shifts, axis=0)

        boxes = xyxy_to_cxcywh(self.rows.boxes)
        boxes[:, 2:] = np.log(np.where(boxes[:, 2:] > 0, boxes[:, 2:], np.nan))
        self.coordinates: dict[str, FloatArray] = {"boxes": boxes}
        if self.rows.corners is not None:
            self.coordinates["corners"] = self.rows.corners.copy()
        for name in _POINT_COLUMNS:
            if any(name in result.columns for result in results):
                self.coordinates[name] = concatenate_column(results, name)
        _translate_coordinates(self.coordinates, -self._camera_offsets[self.frame_indices])

    def link_tracks(self, has_erratic_motion: bool) -> IntArray:
        """Return the final id of each row: from 1 in order of appearance, or -1.

        Only confirmed tracks have ids, and only between their first and last confident rows.
        """
        ids = np.full(len(self.rows), -1)
        boxes = self.coordinates["boxes"]
        is_usable = (self._scores > _MIN_SCORE) & np.isfinite(boxes).all(axis=1)
        rows = _sort_rows_by_track(np.where(is_usable, self._online_ids, -1))
        if not len(rows):
            return ids
        times = self._times[rows]
        online_ids = self._online_ids[rows]
        is_boundary = np.diff(online_ids) != 0
        if not has_erratic_motion:
            is_boundary |= (np.diff(times) > _SPLIT_GAP_SECONDS) & (np.diff(self.frame_indices[rows]) > 1)
        starts = np.flatnonzero(np.concatenate([[True], is_boundary]))
        ids[rows] = link_tracklets(starts, online_ids, times, boxes[rows], self._scores[rows], self.rows.names[rows])

        confident_rows = np.flatnonzero((self._scores >= NEUTRAL_SCORE) & (ids >= 0))
        first_rows = np.full(len(starts), len(ids))
        last_rows = np.full(len(starts), -1)
        np.minimum.at(first_rows, ids[confident_rows], confident_rows)
        np.maximum.at(last_rows, ids[confident_rows], confident_rows)
        all_rows = np.arange(len(ids))
        keep_mask = (ids >= 0) & np.isin(ids, ids[self._is_confirmed])
        keep_mask &= (first_rows[ids] <= all_rows) & (all_rows <= last_rows[ids])
        _, appearance_ranks = np.unique(first_rows[ids[keep_mask]], return_inverse=True)
        ids[keep_mask] = appearance_ranks + 1
        ids[~keep_mask] = -1
        return ids

    def smooth_coordinates(self, ids: IntArray) -> None:
        """Smooth the `coordinates` of the tracks and of their parts, in place."""
        track_ids = self._assign_part_ids(ids)
        rows = _sort_rows_by_track(track_ids)
        if not len(rows):
            return
        for name, column in self.coordinates.items():
            if name == "boxes":
                column[rows] = self._smooth_rows(track_ids, rows, column[rows], _BOX_BANDWIDTH_SECONDS)
            elif name == "corners":
                corner_order = _align_corners(column[rows])
                aligned = np.take_along_axis(column[rows], corner_order, 1)
                smoothed = self._smooth_rows(track_ids, rows, aligned, _BOX_BANDWIDTH_SECONDS, share_bandwidth=True)
                column[rows] = np.take_along_axis(smoothed, corner_order.argsort(1), 1)
            else:
                self._smooth_points(track_ids, rows, column)

    def interpolate_gaps(self, ids: IntArray) -> tuple[IntArray, dict[str, Any]]:
        """Return the ascending frame indices, and the `Found` columns, of the rows that fill the gaps in tracks."""
        frame_indices, rows_before, rows_after = self._find_gaps(ids)
        gap_seconds = np.maximum(self._times[rows_after] - self._times[rows_before], _EPSILON)
        fractions = (self._frame_times[frame_indices] - self._times[rows_before]) / gap_seconds

        coordinates = {}
        for name, column in self.coordinates.items():
            start = column[rows_before]
            end = column[rows_after]
            if name == "corners":
                interleaved = np.stack([start, end], 1).reshape(-1, 4, 2)
                interleaved = np.take_along_axis(interleaved, _align_corners(interleaved), 1)
                start = interleaved[::2]
                end = interleaved[1::2]
            coordinates[name] = start + ((end - start).T * fractions).T
        columns = self.restore_columns(coordinates, frame_indices)
        columns["ids"] = ids[rows_before]
        columns["names"] = self.rows.names[rows_before]
        for name in {"scores", "point_scores"} & self.rows.columns.keys():
            columns[name] = np.minimum(self.rows[name][rows_before], self.rows[name][rows_after])
        return frame_indices, columns

    def restore_columns(self, coordinates: dict[str, FloatArray], frame_indices: IntArray) -> dict[str, Array]:
        """Convert `coordinates` to rounded `Found` columns in image coordinates, overwriting its arrays."""
        _translate_coordinates(coordinates, self._camera_offsets[frame_indices])
        encoded_boxes = coordinates["boxes"]
        boxes = make_boxes(encoded_boxes[:, :2], np.exp(encoded_boxes[:, 2:]))
        if "corners" in coordinates:
            enclosing_boxes = points_to_boxes(coordinates["corners"])
            boxes = np.where(np.isnan(enclosing_boxes), boxes, enclosing_boxes)
        columns = coordinates | {"boxes": boxes}
        for name, column in columns.items():
            column.round(_COLUMN_DECIMALS[name], out=column)
            column += 0.0  # Turns -0.0 into 0.0.
        return columns

    def _find_gaps(self, ids: IntArray) -> tuple[IntArray, IntArray, IntArray]:
        """Return the frame index of each missing row, ascending, and its track's rows before and after the gap."""
        rows = _sort_rows_by_track(ids)
        rows_before = rows[:-1]
        rows_after = rows[1:]
        is_short = self._times[rows_after] - self._times[rows_before] <= MAX_GAP_SECONDS
        is_fillable = (ids[rows_before] == ids[rows_after]) & is_short
        missing_counts = (self.frame_indices[rows_after] - self.frame_indices[rows_before] - 1) * is_fillable
        rows_before = rows_before.repeat(missing_counts)
        rows_after = rows_after.repeat(missing_counts)
        gap_starts = missing_counts.cumsum() - missing_counts
        offsets_in_gap = np.arange(len(rows_before)) - gap_starts.repeat(missing_counts)
        frame_indices = self.frame_indices[rows_before] + 1 + offsets_in_gap
        order = frame_indices.argsort(kind="stable")
        return frame_indices[order], rows_before[order], rows_after[order]

    def _smooth_rows(
        self,
        track_ids: IntArray,
        rows: IntArray,
        values: FloatArray,
        max_bandwidth_seconds: float,
        *,
        share_bandwidth: bool = False,
    ) -> FloatArray:
        smoothed = smooth_tracks(
            track_ids[rows],
            self._times[rows],
            values.reshape(len(rows), -1),
            self._scores[self.root_rows[rows]] ** 2,
            max_bandwidth_seconds,
            share_bandwidth=share_bandwidth,
        )
        return smoothed.reshape(values.shape)

    def _smooth_points(self, track_ids: IntArray, rows: IntArray, points: FloatArray) -> None:
        extents = np.fmax.reduce(points, 1, keepdims=True) - np.fmin.reduce(points, 1, keepdims=True)
        max_changes = _MAX_POINT_CHANGE * extents.max(axis=2, keepdims=True)
        for start in range(0, points.shape[1], _POINT_CHUNK_SIZE):
            chunk = points[:, start : start + _POINT_CHUNK_SIZE]
            # In a table with a face mesh, most chunks of a body or a hand are NaN padding.
            tracks_with_points = track_ids[np.isfinite(chunk).any(axis=(1, 2))]
            chunk_rows = rows[np.isin(track_ids[rows], tracks_with_points)]
            if len(chunk_rows):
                values = chunk[chunk_rows]
                smoothed = self._smooth_rows(track_ids, chunk_rows, values, _POINT_BANDWIDTH_SECONDS)
                chunk[chunk_rows] = smoothed.clip(values - max_changes[chunk_rows], values + max_changes[chunk_rows])

    def _assign_part_ids(self, ids: IntArray) -> IntArray:
        """Return `ids` with a further id for each owner's face, left hand and so on, where a frame has only one."""
        part_rows = np.flatnonzero((ids < 0) & (ids[self.root_rows] > 0))
        owner_ids = ids[self.root_rows[part_rows]].tolist()
        sides = self.rows.readings.get("side", self.rows.names)
        part_keys = list(zip(owner_ids, self.rows.names[part_rows], sides[part_rows], strict=True))
        frame_indices = self.frame_indices[part_rows].tolist()
        counts = Counter(zip(frame_indices, part_keys, strict=True))

        track_ids = ids.copy()
        first_part_id = len(ids) + 1
        id_by_key: dict[Hashable, int] = {}
        for row, frame_index, key in zip(part_rows, frame_indices, part_keys, strict=True):
            if counts[frame_index, key] == 1:
                track_ids[row] = id_by_key.setdefault(key, first_part_id + len(id_by_key))
        return track_ids


def _sort_rows_by_track(track_ids: IntArray) -> IntArray:
    """Return the rows that have a track id, sorted by track and then by time."""
    order = np.argsort(track_ids, kind="stable")
    return order[track_ids[order] >= 0]


def _translate_coordinates(coordinates: dict[str, FloatArray], offsets: FloatArray) -> None:
    coordinates["boxes"][:, :2] += offsets
    for name in coordinates.keys() & {"corners", "points"}:
        coordinates[name] += offsets[:, None]


def _align_corners(corners: FloatArray) -> IntArray:
    """Return (N, 4, 1) indices that reorder (N, 4, 2) `corners` to correspond to those of the previous row."""
    offsets = np.nan_to_num(corners - corners.mean(axis=1, keepdims=True)) @ (1, 1j)
    has_reverse_winding = (offsets[:, :1].conj() * offsets[:, 1:2]).imag < 0
    order = np.where(has_reverse_winding, [3, 2, 1, 0], [0, 1, 2, 3])
    offsets = np.take_along_axis(offsets, order, 1)
    previous_offsets = np.roll(offsets, 1, 0)
    distances = [np.abs(np.roll(offsets, -rotation, 1) - previous_offsets).sum(axis=1) for rotation in range(4)]
    rotations = np.argmin(distances, axis=0).cumsum()
    return np.take_along_axis(order, (np.arange(4) + rotations[:, None]) % 4, 1)[..., None]


def _replace_columns(detections: Found, columns: dict[str, Array], rows: slice) -> Found:
    """Give a frame its `rows` of the refined columns. It may have fewer columns or keypoints than other frames."""
    ids = columns["ids"][rows]
    is_untracked = ids < 0
    refined = {}
    for name in _COLUMN_DECIMALS.keys() & detections.columns.keys():
        original = detections[name]
        refined[name] = columns[name][rows, : original.shape[1]]
        refined[name][is_untracked] = original[is_untracked]
    return detections.replace(ids=ids, **refined)


def _drop_large_columns(result: Found) -> Found:
    attributes = {"side": result.readings["side"]} if "side" in result.readings else {}
    return result.replace(width=0, height=0, points=None, points_3d=None, masks=None, readings=attributes)


def _are_boxes_inside_image(result: Found) -> bool:
    return bool(result.width and (clip_boxes(result.boxes, result.width, result.height) == result.boxes).all())


def _select_visible_rows(result: Found) -> Found:
    """Return the rows whose boxes are at least half inside the image, or all rows if its size is unknown."""
    if not result.width:
        return result
    visible_areas = box_area(clip_boxes(result.boxes, result.width, result.height))
    return result[visible_areas >= box_area(result.boxes) / 2]
