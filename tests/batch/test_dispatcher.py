import itertools
import threading
from pathlib import Path

import pytest

import lookonce as lo
from lookonce.batch import dispatcher, worker
from tests.support.batch import ALL_OUTPUTS, InProcessExecutor, compute_reference, read_outputs, run_job

pytestmark = pytest.mark.usefixtures("restore_logger")


def test_source_that_crashes_workers_fails_alone(model):
    executor = InProcessExecutor(should_crash=lambda source_names: "1.jpg" in source_names)
    assert run_job(executor, model) == ["in/1.jpg: 3 workers died while processing it."]
    assert executor.start_count == 4
    Path("in/1.jpg").unlink()
    assert read_outputs() == compute_reference(model)


@pytest.mark.parametrize("event_count", [3, 9], ids=["during frames", "during rendered file"])
def test_crash_inside_video_duplicates_nothing(model, monkeypatch, event_count):
    monkeypatch.setattr(worker, "_MAX_READ_SECONDS", 0)  # One event for each read.
    read_counter = itertools.count()
    executor = InProcessExecutor(should_crash=lambda source_names: next(read_counter) == event_count)
    assert run_job(executor, model, ALL_OUTPUTS, "in/3b.mp4") == []
    assert executor.start_count == 2
    assert read_outputs() == compute_reference(model, ALL_OUTPUTS, "in/3b.mp4")


def test_interrupt_writes_frames_that_have_arrived(model, monkeypatch):
    def interrupt_on_first_frame(frame_count):
        if frame_count:
            raise KeyboardInterrupt

    monkeypatch.setattr(worker, "_MAX_READ_SECONDS", 0)
    read_counter = itertools.count()
    stopped = threading.Event()
    executor = InProcessExecutor(should_crash=lambda source_names: next(read_counter) == 2 and stopped.wait(60))
    executor.stop = stopped.set

    with pytest.raises(KeyboardInterrupt):
        run_job(executor, model, ["r.jsonl"], "in/3b.mp4", interrupt_on_first_frame)

    written = read_outputs()["r.jsonl"]
    assert written.count(b"\n") in (1, 2)
    assert compute_reference(model, ["r.jsonl"], "in/3b.mp4")["r.jsonl"].startswith(written)


def test_worker_with_other_build_is_rejected(model, monkeypatch):
    monkeypatch.setattr(dispatcher, "get_code_checksum", lambda: "00000000")
    with pytest.raises(lo.UsageError, match="Install the same build on every node"):
        run_job(InProcessExecutor(), model)
    assert not Path("out").exists()


def test_job_fails_if_no_worker_starts(model):
    def fail_to_start():
        raise worker.WorkerLostError("Out of memory.")

    executor = InProcessExecutor()
    executor.start = fail_to_start
    with pytest.raises(lo.LookonceError, match=r"No worker could be started\. Out of memory"):
        run_job(executor, model)


def test_driver_reads_sources_that_worker_cannot_open(model, predicted_names, monkeypatch):
    monkeypatch.setattr(worker.BatchWorker, "_find_local_source", lambda self, item: None)
    sources = ["in/0.jpg", "in/3b.mp4"]
    assert run_job(InProcessExecutor(), model, ALL_OUTPUTS, sources) == []
    assert predicted_names == sources
    assert read_outputs() == compute_reference(model, ALL_OUTPUTS, sources)
