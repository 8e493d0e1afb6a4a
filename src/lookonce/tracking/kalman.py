"""A batch of constant-velocity Kalman filters for boxes, with time in seconds and noise relative to box size.

A box has four independent coordinates: center x, center y, log width and log height. Arrays have the shape
(fields, 4, boxes). Each step uses as few numpy operations as possible, because their number determines the run time.
"""

import math
from functools import lru_cache

import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, IntArray

# The fields of measurements, of innovations and of the state.
VALUE = 0
VARIANCE = 1
#: The squared unit of each coordinate: the box area for the center, and 1 for the log sizes.
SQUARED_SCALE = 2
_MEASUREMENT_FIELD_COUNT = 3
# The fields of only the state.
_VELOCITY = 3
_COVARIANCE = 4
_VELOCITY_VARIANCE = 5
#: The adaptive multiplier of the process noise.
_NOISE_FACTOR = 6
#: SQUARED_SCALE * _NOISE_FACTOR, stored so that the prediction step is one matrix product.
_SCALED_NOISE_FACTOR = 7
_STATE_FIELD_COUNT = 8
_STATE_SIZE = _STATE_FIELD_COUNT * 4

# Variances per coordinate. Scenes have more horizontal than vertical motion.
_MEASUREMENT_VARIANCE = np.square([[0.08], [0.06], [0.11], [0.055]])
_INITIAL_VELOCITY_VARIANCE = np.square([[1.6], [0.6], [0.15], [0.15]])
# Process noise per second, of the velocity at a noise factor of 1, and of the value.
_ACCELERATION_VARIANCE = np.square([[0.2], [0.12], [0.04], [0.04]])
_DRIFT_VARIANCE = np.square([[0.05], [0.05], [0.07], [0.07]])
#: The measurement error at a calibrated score of 0, relative to that at a score of 1.
_ZERO_SCORE_ERROR_FACTOR = 2.3

_INITIAL_NOISE_FACTOR = 4.0
_MAX_NOISE_FACTOR = 1e5
# Each update changes the log of the noise factor by min(gain * normalized squared innovation - decay, max step).
_ADAPTATION_GAIN = 0.28
_ADAPTATION_DECAY = 0.32
_MAX_ADAPTATION_STEP = 1.1
#: The measurement variance is multiplied by this times the normalized squared innovation, if that exceeds 1.
_OUTLIER_GAIN = 0.35

# The squared gating distance on each axis is the sum of these multiples of the variance and of the box area.
_GATE_VARIANCE_FACTOR = 36.0
_GATE_AREA_FACTOR = 5.0
#: The degrees of freedom of the Student's t distribution of innovations.
DEGREES_OF_FREEDOM = 4.0
#: Caps the cost of uncertainty, so that a box at the predicted position matches however uncertain the track is.
_MAX_UNCERTAINTY = 1e-2
#: The product in `compute_motion_cost` for a perfect match.
_MIN_COST_PRODUCT = DEGREES_OF_FREEDOM ** (4 * (DEGREES_OF_FREEDOM + 1)) * float(_MEASUREMENT_VARIANCE.prod())

_XYXY_TO_CXCYWH = np.array([[0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [-1, 0, 1, 0], [0, -1, 0, 1]])
_MIN_BOX_SIZE = 1e-3


def encode_measurements(boxes: FloatArray, calibrated_scores: FloatArray) -> FloatArray:
    """Convert (N, 4) xyxy boxes and their (N,) scores to (3, 4, N) measurements: VALUE, VARIANCE and SQUARED_SCALE."""
    measurements = np.empty((_MEASUREMENT_FIELD_COUNT, 4, len(boxes)))
    coordinates = _XYXY_TO_CXCYWH.dot(boxes.T)
    sizes = np.maximum(coordinates[2:], _MIN_BOX_SIZE)
    measurements[VALUE] = coordinates
    np.log(sizes, out=measurements[VALUE, 2:])

    error_factors = _ZERO_SCORE_ERROR_FACTOR - (_ZERO_SCORE_ERROR_FACTOR - 1) * calibrated_scores
    variances = np.multiply(_MEASUREMENT_VARIANCE, np.square(error_factors), out=measurements[VARIANCE])
    center_variances = variances[:2]
    center_variances *= sizes * sizes

    measurements[SQUARED_SCALE, :2] = sizes[0] * sizes[1]
    measurements[SQUARED_SCALE, 2:] = 1.0
    return measurements


class BoxKalmanFilter:
    """The motion state of every track.

    Innovations are modeled as heavy-tailed (Student's t), so one bad box neither breaks a track nor displaces it. Each
    track adapts its own process noise, which rises for as long as its innovations are larger than predicted.
    """

    def __init__(self) -> None:
        self._state = np.zeros((_STATE_FIELD_COUNT, 4, 0))

    def predict(self, elapsed_seconds: float) -> None:
        """Advance all tracks in time."""
        state = self._state
        np.multiply(state[SQUARED_SCALE], state[_NOISE_FACTOR], out=state[_SCALED_NOISE_FACTOR])
        transition = _build_transition_matrix(elapsed_seconds)
        self._state = transition.dot(state.reshape(_STATE_SIZE, -1)).reshape(state.shape)

    def apply_shift(self, shift: complex) -> None:
        """Translate all tracks by x + yj pixels."""
        # Updating views avoids the assignment that `self._state[...] +=` makes.
        x = self._state[VALUE, 0]
        y = self._state[VALUE, 1]
        x += shift.real
        y += shift.imag

    def apply_transform(self, transform: FloatArray) -> None:
        """Move all tracks by a (2, 3) similarity transform of the image."""
        values = self._state[VALUE]
        values[:2] = transform[:, :2] @ values[:2] + transform[:, 2:]
        values[2:] += math.log(math.hypot(*transform[0, :2]))

    def gate_measurements(self, measurements: FloatArray, camera_variance: float) -> Array:
        """Return a (measurements, tracks) mask of the pairs whose centers are close enough to match."""
        state = self._state
        center_variances = state[VARIANCE, :2] + camera_variance
        squared_radii = center_variances * _GATE_VARIANCE_FACTOR + state[SQUARED_SCALE, :2] * _GATE_AREA_FACTOR
        offsets = measurements[VALUE, :2, :, None] - state[VALUE, :2, None]
        is_close = np.square(offsets, out=offsets) < squared_radii[:, None]
        return is_close[0] & is_close[1]

    def compute_innovations(self, measurements: FloatArray, rows: IntArray, track_indices: IntArray) -> FloatArray:
        """Return the (3, 4, pairs) innovations of the measurements `rows` against the paired tracks.

        VALUE is the measurement minus the prediction, VARIANCE is its predicted variance, and SQUARED_SCALE is that of
        the track.
        """
        innovations = self._state[:_MEASUREMENT_FIELD_COUNT].take(track_indices, 2)
        paired_measurements = measurements.take(rows, 2)
        np.subtract(paired_measurements[VALUE], innovations[VALUE], out=innovations[VALUE])
        innovations[VARIANCE] += paired_measurements[VARIANCE]
        return innovations

    def update(self, track_indices: IntArray, measurements: FloatArray) -> None:
        """Correct each of the tracks with its measurement."""
        state = self._state.take(track_indices, 2)
        value = state[VALUE]
        variance = state[VARIANCE]
        velocity = state[_VELOCITY]
        velocity_variance = state[_VELOCITY_VARIANCE]
        covariance = state[_COVARIANCE]
        measurement_variance = measurements[VARIANCE]

        innovation = measurements[VALUE] - value
        normalized_square = innovation * innovation / (variance + measurement_variance)  # About 1 on average.
        log_step = np.minimum(_ADAPTATION_GAIN * normalized_square - _ADAPTATION_DECAY, _MAX_ADAPTATION_STEP)
        noise_factor = state[_NOISE_FACTOR] * np.exp(log_step)
        noise_factor = np.maximum(noise_factor, 1.0)
        np.minimum(noise_factor, _MAX_NOISE_FACTOR, out=state[_NOISE_FACTOR])

        innovation_variance = variance + measurement_variance * np.maximum(normalized_square * _OUTLIER_GAIN, 1.0)
        value_gain = variance / innovation_variance
        velocity_gain = covariance / innovation_variance
        value += value_gain * innovation
        velocity += velocity_gain * innovation
        velocity_variance -= velocity_gain * covariance
        covariance -= value_gain * covariance
        variance -= value_gain * variance
        state[SQUARED_SCALE, :2] = np.exp(value[2] + value[3])
        self._state[:, :, track_indices] = state

    def select_tracks(self, keep_indices: IntArray) -> None:
        """Remove all tracks except those at `keep_indices`."""
        self._state = self._state.take(keep_indices, 2)

    def add_tracks(self, measurements: FloatArray) -> None:
        """Append one stationary track per measurement."""
        state = np.zeros((_STATE_FIELD_COUNT, *measurements.shape[1:]))
        state[:_MEASUREMENT_FIELD_COUNT] = measurements
        state[_VELOCITY_VARIANCE] = measurements[SQUARED_SCALE] * _INITIAL_VELOCITY_VARIANCE
        state[_NOISE_FACTOR] = _INITIAL_NOISE_FACTOR
        self._state = np.concatenate([self._state, state], 2)


def compute_motion_cost(innovations: FloatArray, camera_variance: float = 0.0) -> FloatArray:
    """Return the (pairs,) negative log-likelihoods of `innovations`, offset to about 0 for a perfect match."""
    errors = innovations[VALUE]
    variances = innovations[VARIANCE]
    if camera_variance:
        variances = variances.copy()
        variances[:2] += camera_variance
    error_term = np.multiply.reduce(errors * errors / variances + DEGREES_OF_FREEDOM)
    uncertainty = np.minimum(np.multiply.reduce(variances / innovations[SQUARED_SCALE]), _MAX_UNCERTAINTY)
    return 0.5 * np.log(error_term ** (DEGREES_OF_FREEDOM + 1) * uncertainty / _MIN_COST_PRODUCT)


@lru_cache(maxsize=16)
def _build_transition_matrix(seconds: float) -> FloatArray:
    """Return the matrix that advances the flattened state, including its variances, by `seconds`."""
    transition = np.tile(np.eye(_STATE_FIELD_COUNT)[..., None], 4)  # (output field, input field, coordinate)
    transition[VALUE, _VELOCITY] = seconds
    transition[_COVARIANCE, _VELOCITY_VARIANCE] = seconds
    transition[VARIANCE, _COVARIANCE] = 2 * seconds
    transition[VARIANCE, _VELOCITY_VARIANCE] = seconds**2
    transition[VARIANCE, SQUARED_SCALE] = _DRIFT_VARIANCE.T * seconds
    for power, field in enumerate((_VELOCITY_VARIANCE, _COVARIANCE, VARIANCE), 1):
        transition[field, _SCALED_NOISE_FACTOR] = _ACCELERATION_VARIANCE.T * seconds**power / power
    # The size velocity decays, because an undetected box would otherwise shrink or grow without limit.
    transition[_VELOCITY, _VELOCITY, 2:] = math.exp(-seconds)
    return np.asarray(np.einsum("abi,ij->aibj", transition, np.eye(4)).reshape(_STATE_SIZE, _STATE_SIZE))
