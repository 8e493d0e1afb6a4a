import shutil
from contextlib import closing
from pathlib import Path

import pytest

import lookonce as lo
from lookonce.batch.journal import Journal, SourceOutcome
from tests.support.batch import PROGRESS_PATH, get_output_paths, interrupt_job
from tests.support.paths import TEST_DATA_DIRECTORY


def describe_results(results):
    return [(frame.source, frame.index, frame.time, result) for frame, result in results]


def test_version_1_sample_opens(tmp_path):
    with closing(Journal(Path(shutil.copy(TEST_DATA_DIRECTORY / "progress-v1", tmp_path)))) as journal:
        (run,) = journal.runs
        results = [result for attempt_id in run.finished_sources for result in journal.read_results(attempt_id)]
    assert run.settings["model"] == "sample"
    assert describe_results(results) == describe_results(lo.read(TEST_DATA_DIRECTORY / "results-v1.jsonl"))


def test_outcome_has_version_1_keys():
    stored = {
        "name": "a.jpg",
        "path": "in/a.jpg",
        "stamp": [1, 2, 3, 4],
        "fingerprint": "1-00000000",
        "copies": {"drawn/a.jpg": [5, 6, 7, 8]},
        "failure": None,
    }
    assert SourceOutcome.from_json(stored).to_json() == stored


def test_newer_version_is_rejected(tmp_path):
    (tmp_path / "progress").write_bytes(b"lookonce progress 2\n")
    with pytest.raises(lo.UsageError, match="newer lookonce"):
        Journal(tmp_path / "progress")


def test_progress_file_is_private(model):
    interrupt_job(model, "2.jpg")
    assert PROGRESS_PATH.stat().st_mode & 0o077 == 0


def test_progress_file_is_not_written_through_symlink(model):
    Path("out").mkdir()
    Path("out/target").write_text("unrelated")
    PROGRESS_PATH.symlink_to("target")
    lo.find(["in/8.jpg", "in/9.jpg"], model, *get_output_paths())
    assert Path("out/target").read_text() == "unrelated"
