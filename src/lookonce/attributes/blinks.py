"""Blink detection from the `eyes` attribute of consecutive frames."""

import math
from typing import NamedTuple

import numpy as np

from lookonce.structures.found import Found

#: A longer closure is not a blink.
_MAX_BLINK_SECONDS = 1.0
#: Two closures separated by no more than this count as one blink.
_DEBOUNCE_SECONDS = 0.11


class _EyeState(NamedTuple):
    last_open_time: float = -math.inf
    is_closed: bool = False
    last_reopen_time: float = -math.inf


class BlinkDetector:
    """Holds the eye state of each tracked face in one video."""

    def __init__(self) -> None:
        self._states_by_track_id: dict[int, _EyeState] = {}

    def __call__(self, result: Found, time: float) -> Found:
        """Add the `blink` attribute, which is true in the single frame in which a face's eyes reopen.

        Args:
            result: The tracked result of the next frame.
            time: The frame's timestamp in seconds.
        """
        if "eyes" not in result.readings or result.ids is None:
            return result
        previous_states = self._states_by_track_id
        self._states_by_track_id = {}
        blinks = np.full(len(result), None)
        for index, (track_id, eyes) in enumerate(zip(result.ids.tolist(), result["eyes"].tolist(), strict=True)):
            if eyes is None:
                continue
            state = previous_states.get(track_id, _EyeState())
            if eyes == "open":
                blinks[index] = _is_blink(state, time)
                state = _EyeState(time, False, time if state.is_closed else state.last_reopen_time)
            else:
                blinks[index] = False
                state = state._replace(is_closed=True)
            self._states_by_track_id[track_id] = state
        return result.replace(readings={**result.readings, "blink": blinks})


def _is_blink(state: _EyeState, reopen_time: float) -> bool:
    return (
        state.is_closed
        and reopen_time - state.last_open_time <= _MAX_BLINK_SECONDS
        and state.last_open_time - state.last_reopen_time > _DEBOUNCE_SECONDS
    )
