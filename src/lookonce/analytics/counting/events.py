"""The events of a count, and the context that is needed to render them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lookonce.analytics.counting.anchors import Anchor
from lookonce.analytics.counting.regions import Line, Zone

#: The `direction` of a zone visit.
VISIT_DIRECTION = "in"


class Event(NamedTuple):
    """One crossing of a line, or one visit to a zone. The field names are also the JSON keys and CSV columns.

    Attributes:
        source: The video, as in `Frame.source`.
        time: The time in seconds of the first frame past the line, or inside the zone.
        frame: The index of that frame, from 0.
        id: The track id.
        name: The track's most frequent class name.
        place: The name of the line or zone.
        direction: "left_to_right", "right_to_left", "downward" or "upward" for a crossing, and "in" for a visit.
        seconds: The time spent inside the zone, or None for a crossing.
    """

    source: str
    time: float
    frame: int
    id: int
    name: str
    place: str
    direction: str
    seconds: float | None = None


class EventLog(NamedTuple):
    """The input of the contact sheet and the video overlay.

    Attributes:
        events: The events, ordered by source and then by time.
        regions_by_source: The lines and zones of each source, in its pixel coordinates.
        anchor: The point of each box that was counted.
        class_names: The classes that were counted, or None for all.
        summary: The totals as one line of text.
    """

    events: Sequence[Event]
    regions_by_source: Mapping[str, Sequence[Line | Zone]]
    anchor: Anchor
    class_names: Sequence[str] | None
    summary: str


def describe_event(event: Event) -> str:
    """Return a label such as "person #3 left to right" or "car #7 in for 2.5 s"."""
    action = event.direction.replace("_", " ") if event.seconds is None else f"in for {event.seconds:.1f} s"
    return f"{event.name} #{event.id} {action}"
