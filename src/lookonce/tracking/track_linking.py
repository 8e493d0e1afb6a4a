"""Offline linking of tracklets into tracks, using the motion on both sides of each gap."""

import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, IntArray

#: The longest gap that is linked.
MAX_GAP_SECONDS = 3.0
#: The time constant of the exponential weights with which the state at a tracklet's endpoint is fitted.
_ENDPOINT_SECONDS = 0.3

# Variances, in box sizes and seconds. Pairs are for (x, y) or for (log width, log height).
_POSITION_VARIANCE = 0.1**2
_POSITION_DRIFT_VARIANCE = 0.08**2
_SIZE_VARIANCE = np.square([0.17, 0.12])
_SIZE_DRIFT_VARIANCE = np.square([0.14, 0.1])
_PRIOR_VELOCITY_VARIANCE = 0.6**2
_ACCELERATION_VARIANCE = np.square([0.3, 0.15])
_FIT_NOISE_VARIANCE = _POSITION_VARIANCE / 4
#: The degrees of freedom of the Student's t distribution of errors.
_DEGREES_OF_FREEDOM = 4

# The terms of the log odds of a link. The offsets keep logarithms finite.
_LINK_BIAS = 6.0
#: For a link that the online tracker also made.
_SAME_ID_BONUS = 4.0
_SCORE_WEIGHT = 1.5
_SCORE_OFFSET = 0.02
_DURATION_WEIGHT = 0.25
_DURATION_OFFSET_SECONDS = 0.05
_GAP_PENALTY_PER_SECOND = 0.5


def link_tracklets(
    starts: IntArray, ids: IntArray, times: FloatArray, boxes: FloatArray, scores: FloatArray, names: Array
) -> IntArray:
    """Greedily link the end of each tracklet to the most probable later start.

    Args:
        starts: The first row of each tracklet. A tracklet's rows are consecutive, in time order, and have one id.
        ids: (N,) the online tracker's ids.
        times: (N,) timestamps in seconds.
        boxes: (N, 4) center x, center y, log width and log height.
        scores: (N,) calibrated scores.
        names: (N,) class names.

    Returns:
        (N,) for each row, the index of the first tracklet of its track.
    """
    lengths = np.diff(starts, append=len(ids))
    ends = starts + lengths - 1
    start_times = times[starts]
    end_times = times[ends]
    start_states = _fit_endpoints(start_times, starts, lengths, times, boxes, scores)
    end_states = _fit_endpoints(end_times, starts, lengths, times, boxes, scores)
    # A low-scoring or short tracklet is probably a false positive.
    mean_scores = np.add.reduceat(scores, starts) / lengths
    priors = _SCORE_WEIGHT * np.log(mean_scores + _SCORE_OFFSET)
    priors += _DURATION_WEIGHT * np.log(np.minimum(end_times - start_times + _DURATION_OFFSET_SECONDS, 1))

    start_order = np.argsort(start_times, kind="stable")
    window_starts = np.searchsorted(start_times[start_order], end_times, "right")
    window_stops = np.searchsorted(start_times[start_order], end_times + MAX_GAP_SECONDS, "right")
    links: list[tuple[float, int, int]] = []
    for earlier in np.flatnonzero(window_stops > window_starts).tolist():
        candidates = start_order[window_starts[earlier] : window_stops[earlier]]
        has_same_id = ids[starts[candidates]] == ids[starts[earlier]]
        has_same_class = names[starts[candidates]] == names[ends[earlier]]
        gap_seconds = start_times[candidates, None] - end_times[earlier]
        log_odds = _LINK_BIAS + _SAME_ID_BONUS * has_same_id + priors[earlier] + priors[candidates]
        log_odds -= _compute_link_cost(end_states[:, earlier, None], start_states[:, candidates], gap_seconds)
        # The online tracker's link is kept unless it is very improbable, or a better link replaces it.
        is_plausible = np.where(has_same_id, log_odds > -_SAME_ID_BONUS, (log_odds > 0) & has_same_class)
        for weight, later in zip(log_odds[is_plausible].tolist(), candidates[is_plausible].tolist(), strict=True):
            links.append((weight, earlier, later))

    predecessors = _select_links(links)
    first_tracklets = np.arange(len(starts))
    for tracklet in start_order.tolist():
        first_tracklets[tracklet] = first_tracklets[predecessors.get(tracklet, tracklet)]
    return np.repeat(first_tracklets, lengths)


def _select_links(links: list[tuple[float, int, int]]) -> dict[int, int]:
    """Select one-to-one (log odds, earlier, later) links, best first, as a map from later to earlier."""
    predecessors: dict[int, int] = {}
    linked_ends = set()
    for _, earlier, later in sorted(links, reverse=True):
        if earlier not in linked_ends and later not in predecessors:
            linked_ends.add(earlier)
            predecessors[later] = earlier
    return predecessors


def _fit_endpoints(
    endpoint_times: FloatArray,
    starts: IntArray,
    lengths: IntArray,
    times: FloatArray,
    boxes: FloatArray,
    scores: FloatArray,
) -> FloatArray:
    """Fit a line to each tracklet near an endpoint.

    Returns:
        A (3, tracklets, 4) array: the box at the endpoint, its velocity, and the velocity's variance in box sizes.
    """
    time_offsets = (times - np.repeat(endpoint_times, lengths))[:, None]
    weights = np.exp(-np.abs(time_offsets) / _ENDPOINT_SECONDS) * scores[:, None] ** 2
    weight_sums = np.add.reduceat(weights, starts)
    time_sums = np.add.reduceat(weights * time_offsets, starts)
    time_square_sums = np.add.reduceat(weights * (time_offsets * time_offsets), starts)
    box_sums = np.add.reduceat(weights * boxes, starts)
    product_sums = np.add.reduceat(weights * (boxes * time_offsets), starts)

    # The prior on the velocity acts as ridge regularization.
    time_variances = time_square_sums / weight_sums - (time_sums / weight_sums) ** 2
    time_variances += _FIT_NOISE_VARIANCE / _PRIOR_VELOCITY_VARIANCE
    covariances = (product_sums - time_sums * box_sums / weight_sums) / weight_sums
    velocities = covariances / time_variances * (1, 1, 0, 0)  # Sizes are not extrapolated.
    endpoint_boxes = (box_sums - time_sums * velocities) / weight_sums
    velocity_variances = np.broadcast_to(_FIT_NOISE_VARIANCE / time_variances, velocities.shape)
    return np.stack([endpoint_boxes, velocities, velocity_variances])


def _compute_link_cost(end_state: FloatArray, start_states: FloatArray, gap_seconds: FloatArray) -> FloatArray:
    """Return the negative log-likelihood that each start continues the end, from position, size and velocity."""
    end_box = end_state[0]
    start_boxes = start_states[0]
    end_velocity, end_variance = end_state[1:, :, :2]
    start_velocities, start_variances = start_states[1:, :, :2]
    mean_sizes = np.exp((end_box[:, 2:] + start_boxes[:, 2:]).sum(1, keepdims=True) / 4)

    # The mean velocity in the gap is the precision-weighted mean of those at its two ends.
    acceleration_variances = _ACCELERATION_VARIANCE * gap_seconds
    end_precisions = 1 / (end_variance + acceleration_variances / 3)
    start_precisions = 1 / (start_variances + acceleration_variances / 3)
    precisions = end_precisions + start_precisions
    velocities = (end_velocity * end_precisions + start_velocities * start_precisions) / precisions

    displacements = start_boxes - end_box
    position_errors = (displacements[:, :2] - velocities * gap_seconds) / mean_sizes
    position_variances = _POSITION_VARIANCE + _POSITION_DRIFT_VARIANCE * gap_seconds + gap_seconds**2 / precisions
    velocity_errors = (start_velocities - end_velocity) / mean_sizes
    costs = _compute_robust_loss(position_errors, position_variances)
    costs += _compute_robust_loss(displacements[:, 2:], _SIZE_VARIANCE + _SIZE_DRIFT_VARIANCE * gap_seconds)
    costs += _compute_robust_loss(velocity_errors, end_variance + start_variances + acceleration_variances)
    costs += 0.5 * np.log(position_variances / _POSITION_VARIANCE)
    return np.asarray(costs.sum(1) + _GAP_PENALTY_PER_SECOND * gap_seconds[:, 0])


def _compute_robust_loss(errors: FloatArray, variances: FloatArray) -> FloatArray:
    """Return the Student's t negative log-likelihood, without its normalization term."""
    return (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(errors * errors / (_DEGREES_OF_FREEDOM * variances))
