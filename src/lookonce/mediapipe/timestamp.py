"""`mp.Timestamp`, from which programs compute the timestamps of the frames for a task."""

from dataclasses import dataclass
from typing import Self

_MICROSECONDS_PER_SECOND = 1e6


@dataclass(frozen=True, order=True)
class Timestamp:
    """A point in time, whose `value` is in microseconds."""

    value: int

    @classmethod
    def from_seconds(cls, seconds: float) -> Self:
        """Return the timestamp that is nearest to `seconds`."""
        return cls(round(seconds * _MICROSECONDS_PER_SECOND))

    def seconds(self) -> float:
        return self.value / _MICROSECONDS_PER_SECOND

    def microseconds(self) -> int:
        return self.value
