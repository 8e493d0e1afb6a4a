"""Non-causal smoothing of many tracks at once, by local linear regression with an adaptive bandwidth."""

from typing import NamedTuple

import numpy as np

from lookonce.geometry.arrays import FloatArray, IntArray

# In multiples of a track's jitter: the maximum change of one value, and the maximum mean change of a track's values.
_MAX_CHANGE = 6.0
_MAX_MEAN_CHANGE = 1.5
#: The candidate bandwidths, as fractions of the maximum.
_BANDWIDTH_FRACTIONS = (0.25, 0.5, 1.0)
#: The Gaussian kernel is truncated at this many bandwidths, and at this many rows.
_KERNEL_RADIUS = 2.5
_MAX_ROW_OFFSET = 99
_EPSILON = 1e-9


class _KernelTap(NamedTuple):
    """The contribution of the rows `sources` to the fit at the rows `targets`, a fixed number of rows away."""

    targets: slice
    sources: slice
    weights: FloatArray
    #: In bandwidths.
    time_offsets: FloatArray


def smooth_tracks(
    track_ids: IntArray,
    times: FloatArray,
    values: FloatArray,
    weights: FloatArray,
    max_bandwidth_seconds: float,
    *,
    share_bandwidth: bool = False,
) -> FloatArray:
    """Remove jitter from `values`. Rows must be sorted by track, then by time.

    Each value takes the widest bandwidth whose change is explained by the jitter of its own track. Steady motion is
    therefore smoothed strongly, and a bounce or a blink hardly at all.

    Args:
        track_ids: (N,) non-negative track ids.
        times: (N,) timestamps in seconds.
        values: (N, D) values. NaN values stay NaN.
        weights: (N,) regression weights.
        max_bandwidth_seconds: The largest standard deviation of the Gaussian kernel.
        share_bandwidth: Use the same bandwidth for all values of a row.

    Returns:
        The (N, D) smoothed values.
    """
    jitter = _estimate_jitter(track_ids, times, values)
    smoothed = values
    is_accepted = np.ones(values.shape, bool)
    for fraction in _BANDWIDTH_FRACTIONS:
        fitted = _fit_local_lines(track_ids, times, values, weights, max_bandwidth_seconds * fraction)
        # The changes are computed twice instead of being kept, which would raise the peak memory.
        is_accepted &= np.abs(fitted - values) <= _MAX_CHANGE * jitter
        is_accepted &= _average_per_track(track_ids, np.abs(fitted - values)) <= _MAX_MEAN_CHANGE * jitter
        use_fit = is_accepted.all(axis=1, keepdims=True) if share_bandwidth else is_accepted
        smoothed = np.where(use_fit, fitted, smoothed)
    return smoothed


def _estimate_jitter(track_ids: IntArray, times: FloatArray, values: FloatArray) -> FloatArray:
    """Return, for each value, its track's typical distance from the line between the adjacent values."""
    fractions = (times[1:-1] - times[:-2]) / np.maximum(times[2:] - times[:-2], _EPSILON)
    residuals = np.full(values.shape, np.nan)
    residuals[1:-1] = np.abs(values[:-2] + (values[2:] - values[:-2]) * fractions[:, None] - values[1:-1])
    residuals[1:-1][track_ids[2:] != track_ids[:-2]] = np.nan
    # The arithmetic mean would be dominated by bursts of real motion.
    return _average_per_track(track_ids, np.sqrt(residuals)) ** 2


def _average_per_track(track_ids: IntArray, values: FloatArray) -> FloatArray:
    """Replace each value with the mean of the finite values of its track and column."""
    starts = np.flatnonzero(np.diff(track_ids, prepend=-1))
    is_finite = np.isfinite(values)
    sums = np.add.reduceat(np.where(is_finite, values, 0), starts)
    counts = np.maximum(np.add.reduceat(is_finite, starts), 1)
    return np.repeat(sums / counts, np.diff(starts, append=len(track_ids)), axis=0)


def _build_kernel(track_ids: IntArray, times: FloatArray, weights: FloatArray, bandwidth: float) -> list[_KernelTap]:
    taps = [_KernelTap(slice(None), slice(None), weights, np.zeros(len(times)))]
    for row_offset in range(1, _MAX_ROW_OFFSET + 1):
        earlier = slice(None, -row_offset)
        later = slice(row_offset, None)
        time_offsets = (times[later] - times[earlier]) / bandwidth
        is_neighbor = (track_ids[later] == track_ids[earlier]) & (time_offsets < _KERNEL_RADIUS)
        if not is_neighbor.any():
            break
        gaussian = np.exp(-0.5 * time_offsets * time_offsets) * is_neighbor
        taps.append(_KernelTap(earlier, later, gaussian * weights[later], time_offsets))
        taps.append(_KernelTap(later, earlier, gaussian * weights[earlier], -time_offsets))
    return taps


def _fit_local_lines(
    track_ids: IntArray, times: FloatArray, values: FloatArray, weights: FloatArray, bandwidth: float
) -> FloatArray:
    """Evaluate at each row the weighted least-squares line through its neighbors. It is NaN if any neighbor is."""
    taps = _build_kernel(track_ids, times, weights, bandwidth)
    moments = np.zeros((3, len(times)))
    for tap in taps:
        weighted_offsets = tap.weights * tap.time_offsets
        moments[:, tap.targets] += (tap.weights, weighted_offsets, weighted_offsets * tap.time_offsets)
    weight_sums, first_moments, second_moments = moments
    second_moments += _EPSILON * weight_sums  # Gives a row without neighbors a slope of 0.
    determinants = weight_sums * second_moments - first_moments * first_moments

    fitted = np.zeros(values.shape)
    for tap in taps:
        cofactors = second_moments[tap.targets] - first_moments[tap.targets] * tap.time_offsets
        coefficients = (tap.weights * cofactors / determinants[tap.targets])[:, None]
        fitted[tap.targets] += np.where(coefficients != 0, coefficients * values[tap.sources], 0)
    return fitted
