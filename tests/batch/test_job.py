import multiprocessing.spawn  # noqa: F401
import sys
from pathlib import Path

import loky  # noqa: F401  # It and multiprocessing store `sys.executable` on import, and a test patches that.
import pytest

import lookonce as lo
from lookonce.batch import sizing
from lookonce.batch.job import BatchJob, create_process_executor
from lookonce.media.sources import list_sources
from tests.support.batch import ALL_OUTPUTS, compute_reference, get_output_paths, read_outputs


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (0, {"resume": True}, "camera 0 is live"),
        (
            "rtsp://user:secret@127.0.0.1:9/a",
            {"executor_factory": create_process_executor},
            "rtsp://127.0.0.1:9/a is live. --cluster",
        ),
        (lo.SAMPLE, {"executor_factory": create_process_executor, "show": True}, "--show"),
        (lo.SAMPLE, {"resume": True}, "needs the -o"),
    ],
)
def test_job_rejects_what_cannot_be_distributed_or_resumed(source, options, message):
    with pytest.raises(lo.UsageError, match=message):
        BatchJob(list(list_sources(source)), [], **options)


def test_small_job_stays_in_process(model, predicted_names, monkeypatch):
    monkeypatch.setenv("LOOKONCE_CORES", "6")
    lo.find("in", model, "r.csv")
    assert len(predicted_names) == 12


def test_large_job_uses_process_pool(model, predicted_names, monkeypatch):
    Path("in/5.jpg").write_text("<html>")
    expected_failures = []
    expected = compute_reference(model, ALL_OUTPUTS, failures=expected_failures)
    monkeypatch.setenv("LOOKONCE_CORES", "6")
    monkeypatch.setattr(sizing, "_BREAK_EVEN_IMAGE_COUNT", 4)
    monkeypatch.setattr("lookonce.batch.job._SHORT_RUN_SECONDS", 600)
    failures = []

    lo.find("in", model, *get_output_paths(ALL_OUTPUTS), on_error=failures.append)

    assert not predicted_names
    assert read_outputs() == expected
    (message,) = map(str, failures)
    assert [message] == expected_failures
    assert message.startswith("in/5.jpg: ")
    assert "web page" in message


@pytest.mark.parametrize(
    ("target", "name", "value", "expects_warning"),
    [
        (sys, "executable", "/usr/bin/blender", False),
        (sizing, "get_memory_limit", lambda: 10**9, False),
        (sys, "executable", "/missing/python", True),
    ],
)
def test_large_job_stays_in_process_if_workers_cannot_run(
    model, predicted_names, monkeypatch, caplog, target, name, value, expects_warning
):
    sources = ["in/1.jpg", "in/2.jpg"]
    expected = compute_reference(model, source=sources)
    monkeypatch.setenv("LOOKONCE_CORES", "6")
    monkeypatch.setattr(sizing, "_BREAK_EVEN_IMAGE_COUNT", 1)
    monkeypatch.setattr(target, name, value)

    lo.find(sources, model, *get_output_paths())

    assert predicted_names == sources
    assert read_outputs() == expected
    assert ("Working in one process" in caplog.text) if expects_warning else not caplog.text
