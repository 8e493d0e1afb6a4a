"""Per-class statistics of a run."""

from collections import Counter

from lookonce.cli.console import format_count, print_table
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame

#: A track id that is absent for this long is forgotten, which bounds memory on an endless stream.
_TRACK_TIMEOUT_SECONDS = 60
_MAX_LISTED_CLASSES = 5


class RunSummary:
    """Accumulates counts over the results of a run.

    Args:
        is_classification: The rows of an image are alternative classes, of which only the first counts.
    """

    def __init__(self, is_classification: bool = False) -> None:
        self.image_count = 0
        self.frame_count = 0
        self.dropped_count = 0
        self._is_classification = is_classification
        self._last_class_scores: list[list[object]] = []
        self._detections_by_class: Counter[str] = Counter()
        self._images_by_class: Counter[str] = Counter()
        self._max_per_image_by_class: Counter[str] = Counter()
        self._tracks_by_class: Counter[str] = Counter()
        self._last_source = ""
        self._last_frame_index = -1
        self._last_seen_times: dict[tuple[str, int], float] = {}

    @property
    def result_count(self) -> int:
        return self.image_count + self.frame_count

    def add(self, frame: Frame, result: Found) -> None:
        if frame.time is None:
            self.image_count += 1
        else:
            self.frame_count += 1
        self.dropped_count += frame.dropped
        if self._is_classification:
            self._last_class_scores = [[row.name, 100 * row.score] for row in result]
            result = result[:1]
        class_counts = Counter(result.names.tolist())
        self._detections_by_class += class_counts
        self._images_by_class.update(class_counts.keys())
        self._max_per_image_by_class |= class_counts
        self._count_new_tracks(frame, result)

    def _count_new_tracks(self, frame: Frame, result: Found) -> None:
        is_new_video = frame.source != self._last_source or frame.index <= self._last_frame_index
        if is_new_video:
            self._last_seen_times = {}
        self._last_source = frame.source
        self._last_frame_index = frame.index
        if result.ids is None or frame.time is None:
            return
        present = dict.fromkeys(zip(result.names.tolist(), result.ids.tolist(), strict=True), frame.time)
        self._tracks_by_class.update(name for name, _ in present.keys() - self._last_seen_times.keys())
        min_time = frame.time - _TRACK_TIMEOUT_SECONDS
        self._last_seen_times = {key: time for key, time in self._last_seen_times.items() if time > min_time} | present

    def describe_inputs(self) -> str:
        """Return a phrase such as "2 images and 30 frames"."""
        counts = {"image": self.image_count, "frame": self.frame_count}
        return " and ".join(format_count(count, noun) for noun, count in counts.items() if count)

    def describe_detections(self) -> str:
        """Return the most frequent classes in a phrase such as "3 person, 1 dog"."""
        top_classes = self._detections_by_class.most_common(_MAX_LISTED_CLASSES)
        parts = [
            f"{count:,} of class {name}" if name.isdecimal() else f"{count:,} {name}" for name, count in top_classes
        ]
        if remaining_count := self._detections_by_class.total() - sum(count for _, count in top_classes):
            parts.append(f"{remaining_count:,} more")
        return ", ".join(parts) or "nothing"

    def print_counts(self) -> None:
        ranked_classes = self._detections_by_class.most_common()
        if not ranked_classes:
            print(f"Nothing found in {self.describe_inputs()}.")
        elif not self._is_classification:
            columns = self._get_table_columns()
            rows = [[name, *(column[name] for column in columns.values())] for name, _ in ranked_classes]
            print_table([["class", *columns], *rows])
        elif self.result_count == 1:
            print_table([["class", "%"], *self._last_class_scores])
        else:
            print_table([["class", "top-1 count"], *ranked_classes])

    def _get_table_columns(self) -> dict[str, Counter[str]]:
        columns = {"found": self._detections_by_class}
        if self.result_count > 1:
            unit = "image" if self.image_count else "frame"
            columns |= {f"in {unit}s": self._images_by_class, f"max per {unit}": self._max_per_image_by_class}
        if self.frame_count:
            columns["ids"] = self._tracks_by_class
        return columns
