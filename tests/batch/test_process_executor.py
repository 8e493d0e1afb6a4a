import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import lookonce as lo
from lookonce.batch import process_executor
from tests.support.batch import (
    PROGRESS_PATH,
    compute_reference,
    find_process_reading_video,
    get_output_paths,
    get_surviving_processes,
    is_journaled,
    read_outputs,
    wait_until,
)
from tests.support.command import COMMAND

FIND_COMMAND = [*COMMAND, "find", "yunet", "in", *(f"-o{path}" for path in get_output_paths()), "--cluster", "local"]


def start_driver():
    return subprocess.Popen(FIND_COMMAND, stderr=subprocess.PIPE, text=True, start_new_session=True)


def test_killed_worker_loses_and_duplicates_nothing(model, long_videos):
    with start_driver() as driver:
        wait_until(lambda: is_journaled(b".mp4"), driver)
        wait_until(lambda: find_process_reading_video(driver.pid), driver).kill()
        stderr = driver.stderr.read()
    PROGRESS_PATH.unlink(missing_ok=True)

    failures = []
    assert read_outputs() == compute_reference(model, failures=failures)
    assert stderr.count("A worker was lost") == 1
    assert f"lookonce: {failures[0]}" in stderr.splitlines()
    assert driver.returncode == 1


def test_interrupt_leaves_no_process_and_resumes(model, long_videos, caplog):
    with start_driver() as driver:
        wait_until(lambda: is_journaled(b'"failure": null'), driver)
        children = psutil.Process(driver.pid).children(recursive=True)
        network_connections = [connection for child in children for connection in child.net_connections()]
        os.killpg(driver.pid, signal.SIGINT)  # As a terminal does.
        stderr = driver.stderr.read()

    assert children
    assert not get_surviving_processes(children)
    assert not network_connections
    assert all(line.startswith("lookonce: ") for line in stderr.splitlines()), stderr
    assert "--resume" in stderr

    lo.find("in", model, *get_output_paths(), resume=True, on_error=print)
    PROGRESS_PATH.unlink()
    assert "Resuming" in caplog.text
    assert read_outputs() == compute_reference(model)


def test_workers_exit_when_driver_is_killed(model, long_videos):
    with start_driver() as driver:
        wait_until(lambda: find_process_reading_video(driver.pid), driver)
        children = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    assert not get_surviving_processes(children)


def test_script_needs_no_main_guard_and_workers_ignore_working_directory(model):
    for name in ("signal", "loky", "numpy"):
        Path(f"in/{name}.py").write_text("raise SystemExit('imported from the working directory')")
    script_path = Path("script.py").absolute()
    script_path.write_text(
        "import lookonce as lo\nprint('started')\nlo.find('0.jpg', 'yunet', '../out/r.jsonl', cluster='local')"
    )
    process = subprocess.run([sys.executable, script_path], cwd="in", capture_output=True, text=True, check=True)
    assert process.stdout == "started\n"
    assert process.stderr == ""
    assert [result for _, result in lo.read("out/r.jsonl")] == [model("in/0.jpg")]


@pytest.fixture
def gpu_executor(monkeypatch, tmp_path):
    """An executor for two mock GPUs, whose workers are never started."""

    def get_device_count(count_pointer):
        count_pointer._obj.value = 2

    cuda = SimpleNamespace(cuInit=lambda flags: 0, cuDeviceGetCount=get_device_count)
    monkeypatch.setattr(process_executor.ctypes, "CDLL", lambda name: cuda)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    monkeypatch.setenv("LOOKONCE_CORES", "8")
    return process_executor.ProcessExecutor("cuda:0", tmp_path)


def get_gpu_id(worker):
    return worker._environment["CUDA_VISIBLE_DEVICES"]


def test_gpu_job_gets_one_node_for_each_visible_gpu(gpu_executor):
    assert gpu_executor.get_node_cpus() == [4, 4]
    assert [get_gpu_id(gpu_executor.create_worker(None, 4)) for _ in range(2)] == ["3", "1"]


def test_replacement_worker_gets_gpu_of_stopped_worker(gpu_executor):
    gpu_executor.create_worker(None, 4)
    gpu_executor.create_worker(None, 4).stop()
    assert get_gpu_id(gpu_executor.create_worker(None, 4)) == "1"


def test_gpu_job_fails_without_gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(lo.UsageError, match="needs a GPU"):
        process_executor.ProcessExecutor("cuda:0", tmp_path)
