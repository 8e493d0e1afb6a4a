"""One run of a model over sources into outputs. Wherever a source is processed, it is written in source order."""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from lookonce.batch.completion import is_job_complete, write_completion_marker
from lookonce.batch.journal import Journal
from lookonce.batch.resume import (
    exclude_rendered_files,
    find_reusable_attempts,
    get_progress_path,
    get_render_directories,
    open_journal,
    remove_partial_outputs,
    remove_stale_temp_files,
)
from lookonce.batch.signatures import JobSettings, get_file_signature, get_job_settings, get_source_signature
from lookonce.batch.sizing import should_use_process_pool
from lookonce.batch.tasks import SourceTask
from lookonce.errors import SourceError, UsageError
from lookonce.inference.watch import check_frame_stride, predict_sources
from lookonce.io.fingerprint import FrameFingerprinter
from lookonce.io.output_paths import OutputPath, get_rendered_paths, is_directory_output
from lookonce.io.packed import pack_result
from lookonce.io.result_iterator import FrameResult
from lookonce.io.writers import OutputWriter
from lookonce.media.sources import Source
from lookonce.models.model import Model
from lookonce.system.filesystem import expand_user_path
from lookonce.system.interrupts import defer_interrupts

if TYPE_CHECKING:
    from lookonce.batch.dispatcher import Dispatcher
    from lookonce.batch.executor import BatchExecutor

#: Takes the model's device, and a directory on the disk to which rendered files go, if there are any.
type ExecutorFactory = Callable[[str, Path | None], BatchExecutor]

#: A shorter run in which some sources failed is cheap to repeat, so it leaves no progress file.
_SHORT_RUN_SECONDS = 10.0
_JOURNAL_BUFFER_BYTES = 2**20

logger = logging.getLogger("lookonce")


class BatchJob:
    """A job over `sources`. The constructor checks everything that does not need the model.

    Args:
        sources: The sources, in output order.
        outputs: The files and directories to write. May be empty.
        frame_stride: Process every `frame_stride`-th frame of a video.
        color: The channel order of the sources that are arrays: "rgb" or "bgr".
        resume: Reuse the results in the progress file of an interrupted run.
        executor_factory: Creates the workers. By default a large job uses a process pool, and a small one no workers.
        show: The caller displays every frame, so the job stays in this process and writes no progress file.

    Raises:
        UsageError: The arguments conflict, or an output is invalid.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        outputs: Sequence[OutputPath],
        *,
        frame_stride: int = 1,
        color: str | None = None,
        resume: bool = False,
        executor_factory: ExecutorFactory | None = None,
        show: bool = False,
    ) -> None:
        self.sources = exclude_rendered_files(sources, outputs) if resume else sources
        #: The errors of the sources that could not be read to their end.
        self.failures: list[SourceError] = []
        check_frame_stride(frame_stride, self.sources)
        self._frame_stride = int(frame_stride)
        self._color = color
        self._resume = resume
        self._executor_factory = executor_factory
        self._show = show
        self._outputs = outputs
        self._writer = OutputWriter(outputs, self.sources)
        if executor_factory:
            self._check_repeatable("--cluster")
        if resume:
            self._check_repeatable("--resume")
        if resume and not outputs:
            raise UsageError("--resume needs the -o of the interrupted run, because the progress file is beside it.")

        self._tasks: dict[int, SourceTask] = {}
        self._reused_attempt_ids: dict[int, int] = {}
        self._journal: Journal | None = None
        self._dispatcher: Dispatcher | None = None

    @contextmanager
    def run(
        self,
        model: Model,
        on_error: Callable[[SourceError], object] | None = None,
        on_progress: Callable[[int], object] | None = None,
    ) -> Iterator[Iterator[FrameResult]]:
        """Run the job, once. Leaving the block finishes the outputs and stops the workers.

        Args:
            model: The model to run.
            on_error: Called for each source that fails, in source order.
            on_progress: Called with the number of frames processed since the last call.

        Yields:
            An iterator that drives the job, and gives each result after it has been written. Frames that come from a
            worker or from an earlier run have no image.
        """
        self._model = model
        self._on_error = on_error or _ignore
        self._on_progress = on_progress or _ignore
        self._tasks = self._create_tasks()
        tasks = list(self._tasks.values())
        settings = get_job_settings(model, self._frame_stride)
        progress_path = get_progress_path(self._outputs) if self._outputs else None
        supports_marker = progress_path is not None and len(tasks) == len(self.sources)
        has_progress = progress_path is not None and self._resume and progress_path.exists()

        if self._resume and supports_marker and not has_progress and is_job_complete(settings, tasks, self._outputs):
            logger.warning("That job is finished, and nothing has changed since.")
            yield iter(())
            return

        is_resumable = self._resume or (progress_path is not None and len(tasks) > 1)
        with ExitStack() as stack:
            if is_resumable or self._executor_factory or should_use_process_pool(model, tasks):
                self._journal = stack.enter_context(self._open_journal(progress_path, settings))
            stack.enter_context(self._writer)
            if self._journal:
                self._journal.write_temp_paths([str(path) for path in self._writer.temp_paths])
                self._start_workers(self._journal, stack)
            yield stack.enter_context(closing(self._generate_results()))

        is_costly_to_repeat = self._journal is not None or any(task.source.is_video for task in tasks)
        if supports_marker and is_costly_to_repeat and not self.failures:
            write_completion_marker(settings, tasks, self._outputs)

    def _check_repeatable(self, option: str) -> None:
        if self._show:
            raise UsageError(f"--show needs every frame in this process, so it cannot be combined with {option}.")
        for source in self.sources:
            if source.is_live:
                raise UsageError(f"{source.name} is live. {option} needs files, which can be read again in any order.")

    def _create_tasks(self) -> dict[int, SourceTask]:
        if self._show:
            return {}
        rendered_paths = get_rendered_paths(self._outputs, self.sources)
        return {
            index: SourceTask(index, source, signature, rendered_paths[index])
            for index, source in enumerate(self.sources)
            if (signature := get_source_signature(source))
        }

    @contextmanager
    def _open_journal(self, path: Path | None, settings: JobSettings) -> Iterator[Journal]:
        start_time = time.monotonic()
        new_directory = path.parent if path and not path.parent.exists() else None
        journal = open_journal(path, settings, resume=self._resume)
        is_complete = False
        try:
            if self._resume:
                self._load_progress(journal, settings)
            journal.start_run(settings)
            journal.write_render_directories(get_render_directories(self._outputs, self.sources))
            yield journal
            is_complete = True
        finally:
            with defer_interrupts():
                self._close_journal(journal, is_complete, time.monotonic() - start_time)
                if new_directory:
                    with suppress(OSError):  # It stays if anything was written to it.
                        new_directory.rmdir()

    def _load_progress(self, journal: Journal, settings: JobSettings) -> None:
        if any(run.finished_sources for run in journal.runs):
            self._reused_attempt_ids = find_reusable_attempts(journal, settings, list(self._tasks.values()))
            reused_count = len(self._reused_attempt_ids)
            logger.warning("Resuming: %s of %s sources are done.", f"{reused_count:,}", f"{len(self.sources):,}")
        remove_stale_temp_files(journal)

    def _close_journal(self, journal: Journal, is_complete: bool, elapsed_seconds: float) -> None:
        if is_complete and self._resume and len(self.failures) < len(self.sources):
            remove_partial_outputs(journal)
        with suppress(OSError):  # The disk may be full.
            if is_complete:
                journal.complete_run()
            else:
                signatures = {str(path.absolute()): get_file_signature(path) for path in self._writer.partial_paths}
                journal.write_partial_outputs({path: signature for path, signature in signatures.items() if signature})

        has_finished_sources = any(run.finished_sources for run in journal.runs)
        if is_complete:
            is_costly_to_repeat = self._resume or elapsed_seconds > _SHORT_RUN_SECONDS or len(journal.runs) > 1
            keep_journal = has_finished_sources and is_costly_to_repeat and bool(self.failures)
        else:
            keep_journal = has_finished_sources or bool(journal.partial_outputs)
        journal.close(delete=not keep_journal)

        made_progress = self._reused_attempt_ids or any(run.finished_sources for run in journal.runs[-1:])
        if keep_journal and journal.path and made_progress:
            effect = "retries only the sources that failed" if is_complete else "continues from there"
            logger.warning("Progress is saved in %s. The same command with --resume %s.", journal.path, effect)

    def _start_workers(self, journal: Journal, stack: ExitStack) -> None:
        """Start workers if the job asks for them or gains from them. Closing `stack` stops them."""
        pending_tasks = [task for index, task in self._tasks.items() if index not in self._reused_attempt_ids]
        if pending_tasks and self._executor_factory:
            self._dispatcher = self._start_dispatcher(self._executor_factory, pending_tasks, journal, stack)
        elif should_use_process_pool(self._model, pending_tasks):
            try:
                with ExitStack() as pool_stack:
                    dispatcher = self._start_dispatcher(create_process_executor, pending_tasks, journal, pool_stack)
                    dispatcher.wait_for_first_worker()
                    stack.enter_context(pool_stack.pop_all())
                self._dispatcher = dispatcher
            except Exception as error:  # The user did not ask for workers, so their failure must not fail the job.
                reason = str(error).strip().split("\n")[-1]
                logger.warning("Working in one process, because no worker process could start: %s", reason)

    def _start_dispatcher(
        self, executor_factory: ExecutorFactory, tasks: list[SourceTask], journal: Journal, stack: ExitStack
    ) -> Dispatcher:
        from lookonce.batch.dispatcher import Dispatcher

        directories = (expand_user_path(output) for output in self._outputs if is_directory_output(output))
        executor = executor_factory(self._model.options.device, next(directories, None))
        stack.callback(_call_uninterrupted, executor.close)
        dispatcher = Dispatcher(executor, tasks, self._model, self._frame_stride, journal)
        stack.callback(_call_uninterrupted, dispatcher.close)
        _call_uninterrupted(dispatcher.start)
        return dispatcher

    def _generate_results(self) -> Generator[FrameResult]:
        def runs_in_process(index: int) -> bool:
            is_dispatched = self._dispatcher is not None and index in self._tasks
            return not is_dispatched and index not in self._reused_attempt_ids

        for in_process, indices in groupby(range(len(self.sources)), runs_in_process):
            if in_process:
                yield from self._predict_in_process(list(indices))
                continue
            for index in indices:
                if index in self._reused_attempt_ids:
                    for frame_result in self._replay_attempt(index, self._reused_attempt_ids[index]):
                        self._on_progress(1)
                        yield frame_result
                else:
                    yield from self._collect_from_worker(index)

    def _collect_from_worker(self, index: int) -> Iterator[FrameResult]:
        assert self._dispatcher
        try:
            task_result = self._dispatcher.wait_for_task(index, self._on_progress)
        except KeyboardInterrupt:
            # Write the frames that have arrived, as one process would have done.
            _call_uninterrupted(self._dispatcher.close)
            if attempt_id := self._dispatcher.get_attempt_id(index):
                for _ in self._replay_attempt(index, attempt_id):
                    pass
            raise
        if task_result is None:
            yield from self._predict_in_process([index])
            return
        yield from self._replay_attempt(index, task_result.attempt_id)
        if task_result.failure:
            self._report_failure(SourceError(task_result.failure))

    def _replay_attempt(self, index: int, attempt_id: int) -> Iterator[FrameResult]:
        """Write and yield results from the journal. Their rendered files exist already."""
        assert self._journal
        task = self._tasks[index]
        source_path = task.source_path
        for frame, result in self._journal.read_results(attempt_id):
            if frame.source != task.source.name or frame.path != source_path:  # An earlier run used another path.
                frame = replace(frame, source=task.source.name, path=source_path)
            self._writer.write(frame, result, draw=False)
            yield frame, result

    def _predict_in_process(self, indices: list[int]) -> Iterator[FrameResult]:
        sources = [self.sources[index] for index in indices]
        with closing(predict_sources(sources, self._model, self._frame_stride, self._color)) as predictions_by_source:
            for index, predictions in zip(indices, predictions_by_source, strict=True):
                if self._journal and self._journal.path and len(self._tasks) > 1 and index in self._tasks:
                    predictions = self._journal_predictions(predictions, self._tasks[index], self._journal)
                for prediction in predictions:
                    if isinstance(prediction, SourceError):
                        self._report_failure(prediction)
                        continue
                    self._writer.write(*prediction)
                    self._on_progress(1)
                    yield prediction

    def _journal_predictions(
        self, predictions: Iterable[FrameResult | SourceError], task: SourceTask, journal: Journal
    ) -> Iterator[FrameResult | SourceError]:
        """Pass `predictions` through, and add each to `journal` after the caller has written it."""
        attempt_id = journal.start_attempt()
        add_fingerprint = FrameFingerprinter()
        buffer = bytearray()
        fingerprint = None
        failure = None
        for prediction in predictions:
            if isinstance(prediction, SourceError):
                failure = str(prediction)
                yield prediction
                continue
            frame, result = prediction
            frame = add_fingerprint(frame)
            yield frame, result
            fingerprint = frame.fingerprint
            buffer += pack_result(frame, result)
            if len(buffer) > _JOURNAL_BUFFER_BYTES:
                journal.append_results(attempt_id, bytes(buffer))
                buffer.clear()
        journal.append_results(attempt_id, bytes(buffer))
        self._writer.finish_source()
        journal.finish_attempt(attempt_id, task.create_outcome(fingerprint, failure))

    def _report_failure(self, error: SourceError) -> None:
        self.failures.append(error)
        self._writer.skip_source()
        self._on_error(error)


def create_process_executor(device: str, temp_root: Path | None) -> BatchExecutor:
    """The `ExecutorFactory` for this machine. It defers the import of loky, which a small job does not need."""
    from lookonce.batch.process_executor import ProcessExecutor

    return ProcessExecutor(device, temp_root)


def _call_uninterrupted(function: Callable[[], None]) -> None:
    with defer_interrupts():
        function()


def _ignore(value: object) -> None:
    """The default callback."""
