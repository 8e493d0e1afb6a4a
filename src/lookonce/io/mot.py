"""The MOTChallenge text format: frame (from 1), id, left, top, width, height, score, -1, -1, -1."""

import math
from typing import TextIO

from lookonce.errors import UsageError
from lookonce.geometry.boxes import xyxy_to_xywh
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame

SINGLE_SEQUENCE_MESSAGE = (
    "MOT text holds one video, or one sequence of images. Give one at a time, or write .jsonl or .csv."
)


class MotWriter:
    """Writes one video, or images as the frames of one sequence in the order of arrival, with -1 as their ids.

    For tracked frames it writes only tracks, as evaluators require. It omits rows without an id, and rows that share
    the id of their owner, such as the hands of a person.
    """

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._frame_count = 0
        self._sequence_names: set[str | None] = set()  # None is the sequence of images.

    def write(self, frame: Frame, result: Found) -> None:
        """Write the rows of one frame.

        Raises:
            UsageError: `frame` belongs to another sequence than the earlier frames.
        """
        is_video = frame.time is not None
        self._sequence_names.add(frame.source if is_video else None)
        if len(self._sequence_names) > 1:
            raise UsageError(SINGLE_SEQUENCE_MESSAGE)
        self._frame_count += 1
        frame_number = frame.index + 1 if is_video else self._frame_count
        is_tracked = is_video and result.ids is not None
        for row, box in zip(result, xyxy_to_xywh(result.boxes).tolist(), strict=True):
            if is_tracked and (row.id is None or row.owner is not None):
                continue
            track_id = -1 if row.id is None else row.id
            coordinates = ",".join(f"{value:.2f}" for value in box)
            score = "-1" if math.isnan(row.score) else f"{row.score:.5f}"
            self._file.write(f"{frame_number},{track_id},{coordinates},{score},-1,-1,-1\n")

    def skip_frame(self) -> None:
        """Use up the number of an image that could not be read, so that later images keep theirs."""
        self._frame_count += 1

    def finish(self) -> None:
        """The format has no footer."""
