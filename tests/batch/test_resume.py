import errno
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lookonce as lo
from lookonce.batch import job
from tests.support.batch import (
    ALL_OUTPUTS,
    PROGRESS_PATH,
    compute_reference,
    get_output_paths,
    interrupt_job,
    is_journaled,
    read_outputs,
    wait_until,
)
from tests.support.command import COMMAND, run_command


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_resumed_job_equals_uninterrupted_job(model, predicted_names, error):
    Path("out").mkdir()
    Path("out/r.csv").write_text("earlier")
    interrupt_job(model, "7b.mp4", ALL_OUTPUTS, error)
    assert Path("out/r.csv").read_text() == "earlier"
    predicted_names.clear()

    lo.find("in", model, *get_output_paths(ALL_OUTPUTS), resume=True)

    assert predicted_names == ["7b.mp4", "8.jpg", "9.jpg"]
    assert read_outputs() == compute_reference(model, ALL_OUTPUTS)


def test_resume_detects_changed_sources_and_missing_rendered_files(model, predicted_names, caplog):
    interrupt_job(model, "9.jpg", ALL_OUTPUTS)
    modified_path = Path("in/1.jpg")
    status = modified_path.stat()
    content = bytearray(modified_path.read_bytes())
    content[-20] ^= 1
    modified_path.write_bytes(content)
    os.utime(modified_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    Path("in/2.jpg").touch()
    Path("in/4.jpg").rename("in/0a.jpg")
    Path("out/drawn/4.jpg").unlink()
    Path("out/drawn/5.jpg").unlink()
    predicted_names.clear()

    lo.find("in", model, *get_output_paths(ALL_OUTPUTS), resume=True, on_error=print)

    assert sorted(predicted_names) == ["0a.jpg", "1.jpg", "5.jpg", "9.jpg"]
    assert "1.jpg has changed" in caplog.text
    assert read_outputs() == compute_reference(model, ALL_OUTPUTS)


def test_resume_rejects_other_settings_and_keeps_progress(model, load_model):
    interrupt_job(model, "5.jpg")
    progress = PROGRESS_PATH.read_bytes()
    for options, message in (
        ({"threshold": 0.3}, "threshold was 0.6 and is now 0.3"),
        ({"every": 2}, "every was 1 and is now 2"),
        ({"then": load_model("face-mesh-v2")}, "then model was not set"),
    ):
        with pytest.raises(lo.UsageError, match=message):
            lo.find("in", model, *get_output_paths(), resume=True, **options)
    assert PROGRESS_PATH.read_bytes() == progress


def test_interrupted_run_without_resume_keeps_earlier_progress(model, predicted_names):
    interrupt_job(model, "5.jpg")
    interrupt_job(model.using(mirrored=True), "1.jpg")
    predicted_names.clear()

    lo.find("in", model, *get_output_paths(), resume=True)

    assert min(predicted_names) == "5.jpg"
    assert read_outputs() == compute_reference(model)


def test_short_run_with_failures_leaves_no_progress_file(model, monkeypatch):
    monkeypatch.setattr(job, "_SHORT_RUN_SECONDS", 600)
    Path("in/2.jpg").write_bytes(b"")
    lo.find("in", model, *get_output_paths(), on_error=print)
    assert not PROGRESS_PATH.exists()


def test_completed_runs_do_not_accumulate_in_progress_file(model, monkeypatch):
    monkeypatch.setattr(job, "_SHORT_RUN_SECONDS", 0)
    Path("in/2.jpg").write_bytes(b"")
    lo.find(["in/1.jpg", "in/2.jpg"], model, *get_output_paths(), on_error=print)
    size = PROGRESS_PATH.stat().st_size
    lo.find(["in/1.jpg", "in/2.jpg"], model, *get_output_paths(), on_error=print)
    assert PROGRESS_PATH.stat().st_size == size


def test_resume_retries_only_failed_sources(model, predicted_names, monkeypatch):
    monkeypatch.setattr(job, "_SHORT_RUN_SECONDS", 0)
    content = Path("in/2.jpg").read_bytes()
    Path("in/2.jpg").write_bytes(content[:900])
    with pytest.raises(lo.SourceError, match=r"2\.jpg"):
        lo.find("in", model, *get_output_paths())
    Path("in/2.jpg").write_bytes(content)
    predicted_names.clear()

    lo.find("in", model, *get_output_paths(), resume=True)

    assert predicted_names == ["2.jpg"]
    assert read_outputs() == compute_reference(model)


def test_resume_recognizes_sources_by_other_paths(model, predicted_names):
    sources = [Path("in").absolute(), shutil.copy("in/0.jpg", "in/.0.jpg")]
    interrupt_job(model, "9.jpg", ALL_OUTPUTS)
    predicted_names.clear()

    lo.find(sources, model, *get_output_paths(ALL_OUTPUTS, Path("out").absolute()), resume=True)

    assert sorted(Path(name).name for name in predicted_names) == [".0.jpg", "9.jpg"]
    assert read_outputs() == compute_reference(model, ALL_OUTPUTS, sources)


def test_resume_ignores_its_rendered_files_among_sources(model, predicted_names):
    names = ("r.jsonl", "../in/drawn/")
    expected = compute_reference(model, ["r.jsonl"])
    interrupt_job(model, "7b.mp4", names)
    predicted_names.clear()

    lo.find("in", model, *get_output_paths(names), resume=True)

    assert predicted_names == ["7b.mp4", "8.jpg", "9.jpg"]
    assert read_outputs() == expected


def test_resume_never_mistakes_sources_for_rendered_files(model):
    Path("in/drawn").mkdir()
    shutil.copy("in/0.jpg", "in/drawn/0.jpg")
    interrupt_job(model, "2.jpg", ["r.jsonl"])
    with pytest.raises(lo.UsageError, match="one of the sources"):
        lo.find("in", model, "out/r.jsonl", "in/drawn/", resume=True)


def test_other_job_keeps_partial_outputs(model):
    Path("out").mkdir()
    Path("out/r.csv").write_text("earlier")
    interrupt_job(model, "2.jpg")
    lo.find(["in/8.jpg", "in/9.jpg"], model, *get_output_paths())
    assert Path("out/r.partial.csv").exists()


def test_truncated_or_corrupt_progress_is_used_up_to_the_damage(model):
    expected = compute_reference(model)
    interrupt_job(model, "9.jpg")
    progress = PROGRESS_PATH.read_bytes()
    for offset in [0, 7, *np.random.default_rng(0).integers(0, len(progress), 2)]:
        corrupt = bytearray(progress)
        corrupt[offset] ^= 0xFF
        for content in (progress[:offset], corrupt):
            PROGRESS_PATH.write_bytes(content)
            lo.find("in", model, *get_output_paths(), resume=True)
            assert read_outputs() == expected


def test_command_resumes_after_sigkill(model, long_video_path):
    shutil.copy(long_video_path, "in/9z.mp4")
    os.mkfifo("blocked.mp4")  # It has no writer, so the first run cannot finish.
    sources = [*sorted(Path("in").iterdir()), "blocked.mp4"]
    arguments = ["find", "yunet", *sources, "-o", "out/r.jsonl"]
    with subprocess.Popen([*COMMAND, *arguments]) as process:
        try:
            wait_until(lambda: is_journaled(b'"name": "in/9.jpg"'), process)
            with pytest.raises(lo.UsageError, match="still running"):
                lo.find("in", model, "out/r.jsonl", resume=True)
        finally:
            process.kill()
    Path("blocked.mp4").unlink()
    shutil.copy("in/3b.mp4", "blocked.mp4")

    resumed = run_command(*arguments, "--resume")

    assert resumed.returncode == 0
    assert "Resuming: 1" in resumed.stderr
    assert read_outputs() == compute_reference(model, ["r.jsonl"], sources)


def test_resume_reprocesses_changed_storage_object(bucket_directory, model, caplog, monkeypatch):
    import s3fs

    monkeypatch.setattr(job, "_SHORT_RUN_SECONDS", 0)
    file_system = s3fs.S3FileSystem()
    image = Path("in/0.jpg").read_bytes()
    file_system.pipe({"bucket/more/a.jpg": image, "bucket/more/b.jpg": image, "bucket/more/bad.jpg": b"no"})
    lo.find("s3://bucket/more", model, "r.jsonl", on_error=print)
    file_system.pipe("bucket/more/b.jpg", Path("in/9.jpg").read_bytes())

    lo.find("s3://bucket/more", model, "r.jsonl", on_error=print, resume=True)

    assert "1 of 3 sources are done" in caplog.text
    assert list(lo.read("r.jsonl"))[1][1] == model("in/9.jpg")
