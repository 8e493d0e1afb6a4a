"""Writing the results of one run to several outputs, each of which stays readable however the run ends."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cache
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Self

from lookonce.errors import SourceError, SourcesFailedError, UsageError
from lookonce.io.mot import MotWriter
from lookonce.io.output_paths import OutputPath, is_rendered_output, make_overwrite_error, plan_outputs
from lookonce.io.render import FrameRenderer, create_trail_renderer, render_result
from lookonce.io.result_iterator import validate_results
from lookonce.io.sinks import DirectorySink, FileSink, ParquetSink, Sink, TextSink
from lookonce.io.source_images import attach_images
from lookonce.io.source_resolver import SourceChangedError, SourceResolver
from lookonce.media.sources import Source
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.system.filesystem import get_file_id, translate_disk_full_error
from lookonce.system.interrupts import defer_interrupts


def save(
    results: Iterable[tuple[Frame, Found]], *outputs: OutputPath, trails: float = 0, source: OutputPath | None = None
) -> None:
    """Write results to files, as the command's `-o` option does.

    An existing output is replaced only by a complete one. After Ctrl-C, or a source that fails midway, the results so
    far are kept, in `NAME.partial.SUFFIX` if the output already exists.

    Args:
        results: `(frame, found)` pairs, as from `watch`, `track` or `read`. Saved results are drawn on their
            original images or video, which are read again.
        *outputs: One or more paths, whose suffixes select the formats: `.jsonl`, `.parquet`, `.csv`, `.json` (COCO
            results), `.txt` (MOT), an image or a video. A directory gets an annotated copy of each source.
        trails: The seconds of each track's history to draw. 0 draws none.
        source: The file or directory of the original images or video, if they have moved.

    Raises:
        UsageError: An argument is invalid, an output does not suit the sources, or it would overwrite one.
        SourceError: A source to draw on is missing or has changed, or `results` raises this error.
    """
    if not outputs or not all(isinstance(output, str | PathLike) for output in outputs):
        raise UsageError('Pass each output path as a separate argument: save(results, "a.jsonl", "a.mp4")')
    needs_images = any(map(is_rendered_output, outputs))
    if (trails or source) and not needs_images:
        raise UsageError("trails= and source= are for drawing, but no output is an image, a video or a directory.")

    frame_results = validate_results(
        results, 'save takes (frame, found) pairs, as from watch. For one result: [(lo.Frame("a.jpg"), found)]'
    )
    with OutputWriter(outputs, getattr(results, "sources", ()), create_trail_renderer(trails)) as writer:
        if needs_images:
            frame_results = attach_images(frame_results, SourceResolver(source_override=source))
        for frame, result in frame_results:
            writer.write(frame, result)


class OutputWriter:
    """A context manager that sends each result to all outputs.

    On exit the outputs are committed. Ctrl-C or a `SourceError` commits them as incomplete. Any other exception, and a
    `SourceChangedError`, discards them.

    Args:
        outputs: File and directory paths, which are validated on construction and opened on entry.
        sources: The sources that are known in advance. They are never overwritten.
        render: Produces the image for image and video outputs. It is called at most once per frame, in order.
        protected_paths: Further files that are never overwritten.

    Raises:
        UsageError: An output is invalid.
    """

    def __init__(
        self,
        outputs: Sequence[OutputPath],
        sources: Sequence[Source],
        render: FrameRenderer = render_result,
        protected_paths: Iterable[Path] = (),
    ) -> None:
        self._sink_factories = plan_outputs(outputs, sources, protected_paths)
        self._render = render
        self._output_names = [os.fspath(output) for output in outputs]
        self._sinks: list[Sink] = []
        self._existing_output_ids: set[tuple[int, int] | None] = set()
        self._discard_stack = ExitStack()

    @property
    def temp_paths(self) -> list[Path]:
        """The temporary file of each single-file output."""
        return [sink.temp_path for sink in self._sinks if isinstance(sink, FileSink)]

    @property
    def partial_paths(self) -> list[Path]:
        """The files that an incomplete run wrote next to existing outputs."""
        return [sink.partial_path for sink in self._sinks if sink.partial_path]

    def write(self, frame: Frame, result: Found, *, draw: bool = True) -> None:
        """Write one result. If `draw` is False, image, video and directory outputs are skipped.

        Raises:
            UsageError: The frame's file, which was not known in advance, is one of the outputs.
        """
        if self._existing_output_ids and frame.path and get_file_id(frame.path) in self._existing_output_ids:
            raise make_overwrite_error(frame.path)
        if not self._sinks:
            return
        render_once = cache(lambda: self._render(frame, result))
        with defer_interrupts(), translate_disk_full_error(*self._output_names):
            for sink in self._sinks:
                if draw or isinstance(sink, TextSink | ParquetSink):
                    sink.write(frame, result, render_once)

    def finish_source(self) -> None:
        """Commit the annotated copy of the current video, without waiting for the next source to start."""
        for sink in self._sinks:
            if isinstance(sink, DirectorySink):
                with defer_interrupts(), translate_disk_full_error(*self._output_names):
                    sink.finish(is_complete=True)

    def skip_source(self) -> None:
        """Account for a source that failed, so that the frame numbers of MOT text stay aligned."""
        for sink in self._sinks:
            if isinstance(sink, TextSink) and isinstance(sink.writer, MotWriter):
                sink.writer.skip_frame()

    def __enter__(self) -> Self:
        with ExitStack() as discard_stack, translate_disk_full_error(*self._output_names):
            for open_sink in self._sink_factories:
                sink = open_sink()
                discard_stack.callback(sink.discard)
                self._sinks.append(sink)
            self._discard_stack = discard_stack.pop_all()
        output_ids = {get_file_id(sink.path) for sink in self._sinks if isinstance(sink, FileSink)}
        self._existing_output_ids = output_ids - {None}
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # `SourcesFailedError` is raised only after every readable source has been processed.
        is_complete = error is None or isinstance(error, SourcesFailedError)
        is_interrupted = isinstance(error, SourceError | KeyboardInterrupt)
        should_commit = (is_complete or is_interrupted) and not isinstance(error, SourceChangedError)
        # Discarding a sink that has been committed does nothing.
        with self._discard_stack, defer_interrupts(), translate_disk_full_error(*self._output_names):
            if should_commit:
                for sink in self._sinks:
                    sink.finish(is_complete=is_complete)
