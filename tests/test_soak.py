"""Resource leaks in long runs, a full disk, and a killed process. benchmarks/soak.py has the runs at full length."""

import errno
import os
import resource
import signal
import subprocess
import time
from contextlib import contextmanager
from importlib.util import find_spec

import pytest
from PIL import Image

import lookonce as lo
from benchmarks import soak
from lookonce.cli.main import main
from lookonce.system.filesystem import atomic_write_path, make_temp_path
from tests.support.command import COMMAND
from tests.support.media import load_photo, write_video

REQUIRES_PYARROW = pytest.mark.skipif(not find_spec("pyarrow"), reason="needs pyarrow")
PREVIOUS_CONTENT = "previous output"
TEMP_FILE_PATTERN = ".*.part"


@contextmanager
def limit_file_size():
    """Simulate a full disk: no file can grow beyond ten bytes."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory, load_model):
    """A directory with a YOLO dataset, a video and its tracks."""
    directory = tmp_path_factory.mktemp("inputs")
    image = load_photo(width=128)
    (directory / "data").mkdir()
    for stem, sample_image in (("a", image), ("b", image[::-1])):
        Image.fromarray(sample_image).save(directory / f"data/{stem}.jpg")
        (directory / f"data/{stem}.txt").write_text("0 0.5 0.5 0.4 0.4\n")
    video_path = write_video(directory / "clip.mp4", [image] * 3)
    lo.save(lo.watch(video_path, load_model("yunet")), directory / "tracks.jsonl")
    # The model must be in the cache before file sizes are limited.
    load_model("selfie-general")
    return directory


@pytest.mark.parametrize(
    ("job", "model_name", "count", "min_track_id"),
    [
        (soak.process_long_video, "yunet", 750, 15),
        (soak.process_many_videos, "face-mesh-v1", 15, 1),
        (soak.process_unreliable_stream, "face-mesh-v1", 6, 1),
    ],
)
def test_long_run_does_not_leak_resources(job, model_name, count, min_track_id, load_model, tmp_path):
    monitor, unreleased = soak.run_job(job, tmp_path, load_model(model_name), count)
    assert monitor.frame_count == count
    assert monitor.max_track_id >= min_track_id
    assert monitor.growth.block_count < 1500
    assert monitor.growth.megabytes < 20
    assert unreleased.thread_count <= 0
    assert unreleased.file_count <= 0


# capsys keeps stdout in memory. By default pytest captures it in a file, to which the size limit would apply.
@pytest.mark.usefixtures("capsys")
@pytest.mark.parametrize(
    "command_line",
    [
        *(f"find yunet clip.mp4 -o old{suffix}" for suffix in (".jsonl", ".csv", ".json", ".txt", ".mp4", ".mkv")),
        pytest.param("find yunet clip.mp4 -o old.parquet", marks=REQUIRES_PYARROW),
        "find yunet data/a.jpg -o old.jpg",
        "track tracks.jsonl -o old.jsonl",
        "count tracks.jsonl --line 9,0,9,99 -o old.csv",
        "count tracks.jsonl --line 9,0,9,99 -o old.mp4",
        "draw tracks.jsonl -o old.mp4",
        "blur data/a.jpg --model yunet -o old.png",
        "cutout data/a.jpg --model selfie-general -o old.png",
        "eval data data -o old.html",
        "data check data -o old.html",
        "data convert data --to coco -o old.json",
        "data convert data --to voc -o new",
        "data split data --val 0.5 -o new",
    ],
)
def test_full_disk_leaves_output_directory_unchanged(command_line, input_directory, tmp_path, monkeypatch, caplog):
    *arguments, output_name = command_line.split()
    output_path = tmp_path / output_name
    expected_files = {}
    if output_name.startswith("old"):
        output_path.write_text(PREVIOUS_CONTENT)
        expected_files[output_name] = PREVIOUS_CONTENT
    monkeypatch.chdir(input_directory)
    # `main` would change these for the whole test process.
    monkeypatch.setattr("lookonce.cli.main.configure_logging", lambda level: None)
    monkeypatch.setattr(signal, "signal", lambda *_: signal.default_int_handler)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    with limit_file_size():
        exit_status = main([*arguments, str(output_path)])
    assert exit_status == 1
    assert f"not enough space for {output_path} (file too large)" in caplog.text
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == expected_files


def test_full_disk_raises_os_error_with_output_path(tmp_path):
    with (
        pytest.raises(OSError, match=r"not enough space for .*a\.txt") as exception_info,
        limit_file_size(),
        atomic_write_path(tmp_path / "a.txt") as temp_path,
    ):
        temp_path.write_text("more than ten bytes")
    assert exception_info.value.errno == errno.EFBIG
    assert isinstance(exception_info.value, lo.LookonceError)


def test_killed_run_keeps_outputs_and_next_run_removes_its_temp_files(input_directory, tmp_path):
    results_path = tmp_path / "old.jsonl"
    video_path = tmp_path / "old.mp4"
    results_path.write_text(PREVIOUS_CONTENT)
    video_path.write_text(PREVIOUS_CONTENT)
    with soak.serve_unreliable_camera() as url:
        process = subprocess.Popen([*COMMAND, "find", "yunet", url, "-o", results_path, "-o", video_path])
        try:
            while len(list(tmp_path.glob(TEMP_FILE_PATTERN))) < 2 and process.poll() is None:
                time.sleep(0.02)
            # This call removes stale temporary files, and must keep those of the running process.
            own_temp_path = make_temp_path(results_path)
            own_temp_path.touch()
            assert len(list(tmp_path.glob(TEMP_FILE_PATTERN))) == 3
        finally:
            process.kill()
            process.wait()
    assert results_path.read_text() == PREVIOUS_CONTENT
    assert video_path.read_text() == PREVIOUS_CONTENT

    # Whether a process on another host is running cannot be checked, so its file must be kept.
    remote_temp_path = tmp_path / f".lookonce-00000000-{process.pid}-0.part"
    remote_temp_path.touch()
    subprocess.run([*COMMAND, "track", input_directory / "tracks.jsonl", "-o", results_path], check=True)
    assert set(tmp_path.iterdir()) == {results_path, video_path, own_temp_path, remote_temp_path}
    assert str(os.getpid()) in own_temp_path.name
    assert len(list(lo.read(results_path))) == 3
