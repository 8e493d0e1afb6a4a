"""The 1 euro filter (Casiez et al. 2012): strong smoothing at rest, and almost none in fast motion."""

import math

import numpy as np

from lookonce.geometry.arrays import FloatArray

_VELOCITY_CUTOFF_HZ = 1.0


class OneEuroFilter:
    """A causal low-pass filter that is applied to each element of an array independently.

    Args:
        min_cutoff_hz: The cutoff frequency at rest.
        beta: The increase of the cutoff frequency per unit of speed.
    """

    def __init__(self, min_cutoff_hz: float, beta: float) -> None:
        self._min_cutoff_hz = min_cutoff_hz
        self._beta = beta
        self._time: float | None = None
        self._raw_values: FloatArray = np.zeros(0)
        self._filtered_values: FloatArray = self._raw_values
        self._velocity: FloatArray = self._raw_values

    def __call__(self, values: FloatArray, time: float, scale: float = 1.0) -> FloatArray:
        """Filter the next sample.

        Args:
            values: An array of the same shape in every call.
            time: The timestamp in seconds. The filter is reset if it does not increase.
            scale: The unit of length for speeds, such as the size of the tracked instance.

        Returns:
            The filtered values.
        """
        if self._time is None or time <= self._time:
            self._filtered_values = values
            self._velocity = np.zeros_like(values)
        else:
            elapsed_seconds = time - self._time
            radians_per_hz = math.tau * elapsed_seconds
            raw_velocity = (values - self._raw_values) * (1 / (elapsed_seconds * scale))
            velocity_alpha = 1 - 1 / (1 + radians_per_hz * _VELOCITY_CUTOFF_HZ)
            self._velocity += (raw_velocity - self._velocity) * velocity_alpha
            # 1 / (1 - alpha) in the paper's notation. The scalars are grouped to minimize array operations.
            decay = np.abs(self._velocity) * (radians_per_hz * self._beta) + (1 + radians_per_hz * self._min_cutoff_hz)
            self._filtered_values = values + (self._filtered_values - values) / decay
        self._raw_values = values
        self._time = time
        return self._filtered_values
