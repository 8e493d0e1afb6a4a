"""`Counts`, the result of `count`, and its totals by line, zone, class and track."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

from lookonce.analytics.counting.anchors import Anchor
from lookonce.analytics.counting.events import Event, EventLog
from lookonce.analytics.counting.regions import Line, Zone


@dataclass(frozen=True, repr=False)
class Counts(Mapping[str, Any]):
    """The line crossings and zone visits that `count` found.

    It is also a read-only mapping with the keys of `as_dict`, as in `counts["left_to_right"]`.

    Attributes:
        places: The lines and zones of each source, in its pixel coordinates.
        events: Every crossing and visit, ordered by source and then by time.
        frames: The number of video frames that were read.
        tracks: The number of tracks of the counted classes.
        untracked: The number of rows that were ignored because they had no unique track id or no timestamp.
        anchor: The point of each box that was counted.
        only: The classes that were counted, or None for all.
        results_path: The results file, or None if an iterable was counted.
        fps: The `fps` argument of `count`.
    """

    places: Mapping[str, Sequence[Line | Zone]]
    events: Sequence[Event]
    frames: int
    tracks: int
    untracked: int
    anchor: Anchor
    only: Sequence[str] | None
    results_path: str | PathLike[str] | None = None
    fps: float | None = None

    def save(self, *outputs: str | PathLike[str], source: str | PathLike[str] | None = None) -> None:
        """Write the events as a table, a contact sheet or an annotated video.

        Args:
            *outputs: Paths, whose suffixes select the formats. `.csv` has one row for each event. `.html` or an
                image is a contact sheet, which shows each event half a second before and after; an image holds up to
                500 events. A video, or a directory for several, shows the regions, trails and running totals.
            source: The video or directory to draw on, if it has moved or the results do not name it.

        Raises:
            UsageError: An output is invalid, or it needs images and the count was not made from a results file.
            SourceError: The video is missing or has changed.
        """
        from lookonce.analytics.counting.outputs import write_count_outputs  # It imports the drawing code.

        event_log = EventLog(self.events, self.places, self.anchor, self.only, str(self))
        write_count_outputs(event_log, outputs, results_path=self.results_path, source=source, fps=self.fps)

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `lookonce count --json` prints.

        Returns:
            A dict with the total of each direction that some line has, the totals of each region in "lines" and
            "zones", the same for each video in "sources", and "events", "frames", "tracks" and "untracked".
        """
        events_by_source = _group_events(self.events, lambda event: event.source)
        return {
            **self._compute_totals(),
            "frames": self.frames,
            "tracks": self.tracks,
            "untracked": self.untracked,
            "sources": {
                source: _summarize_regions(regions, events_by_source[source]) for source, regions in self.places.items()
            },
            "events": [event._asdict() for event in self.events],
        }

    def __getitem__(self, key: str) -> Any:
        return self._cached_dict[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cached_dict)

    def __len__(self) -> int:
        return len(self._cached_dict)

    def __str__(self) -> str:
        totals = self._compute_totals()
        crossings = [f"{value:,} {key.replace('_', ' ')}" for key, value in totals.items() if isinstance(value, int)]
        dwell_times = [f"{zone['seconds']:,.1f} s in {zone['name']}" for zone in totals["zones"]]
        return ", ".join(crossings + dwell_times)

    def __repr__(self) -> str:
        return f"<Counts {self}>"

    @cached_property
    def _cached_dict(self) -> dict[str, Any]:
        return self.as_dict()

    def _compute_totals(self) -> dict[str, Any]:
        first_source_regions = next(iter(self.places.values()))  # All sources have the same names and directions.
        return _summarize_regions(first_source_regions, self.events)


def _summarize_regions(regions: Sequence[Line | Zone], events: Sequence[Event]) -> dict[str, Any]:
    events_by_region = _group_events(events, lambda event: event.place)
    lines = [region for region in regions if isinstance(region, Line)]
    zones = [region for region in regions if isinstance(region, Zone)]
    directions = [direction for line in lines for direction in line.directions]
    return {
        **_count_directions(events, directions),
        "lines": [_summarize_line(line, events_by_region[line.name]) for line in lines],
        "zones": [_summarize_zone(zone, events_by_region[zone.name]) for zone in zones],
    }


def _summarize_line(line: Line, events: Sequence[Event]) -> dict[str, Any]:
    return {
        "name": line.name,
        "points": line.points,
        **_count_directions(events, line.directions),
        "classes": {name: _count_directions(group, line.directions) for name, group in _group_by_class(events)},
    }


def _summarize_zone(zone: Zone, events: Sequence[Event]) -> dict[str, Any]:
    events_by_track = _group_events(events, lambda event: (event.source, event.id, event.name))
    return {
        "name": zone.name,
        "points": zone.points,
        **_summarize_visits(events),
        "classes": {name: _summarize_visits(group) for name, group in _group_by_class(events)},
        "ids": [
            {"source": source, "id": track_id, "name": name, **_summarize_visits(group)}
            for (source, track_id, name), group in events_by_track.items()
        ],
    }


def _count_directions(events: Sequence[Event], directions: Sequence[str]) -> dict[str, int]:
    direction_counts = Counter(event.direction for event in events)
    return {direction: direction_counts[direction] for direction in directions}


def _summarize_visits(events: Sequence[Event]) -> dict[str, Any]:
    total_seconds = float(sum(event.seconds or 0 for event in events))
    return {"visits": len(events), "seconds": round(total_seconds, 3)}


def _group_by_class(events: Sequence[Event]) -> list[tuple[str, list[Event]]]:
    """Return (class name, events) pairs, most frequent first."""
    events_by_class = _group_events(events, lambda event: event.name)
    return sorted(events_by_class.items(), key=lambda item: -len(item[1]))


def _group_events[Key: Hashable](
    events: Iterable[Event], get_key: Callable[[Event], Key]
) -> defaultdict[Key, list[Event]]:
    groups: defaultdict[Key, list[Event]] = defaultdict(list)
    for event in events:
        groups[get_key(event)].append(event)
    return groups
