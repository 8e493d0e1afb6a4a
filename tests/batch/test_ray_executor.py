"""Ray runs only inside `start_ray_cluster`. The tests of object storage use a stub for the actor."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import lookonce as lo
from lookonce.batch.worker import BatchWorker
from lookonce.media.object_storage import StorageObject
from lookonce.media.sources import list_sources
from tests.support.batch import (
    ALL_OUTPUTS,
    PROGRESS_PATH,
    TEXT_OUTPUTS,
    InProcessExecutor,
    compute_reference,
    find_process_reading_video,
    get_output_paths,
    get_surviving_processes,
    is_journaled,
    read_outputs,
    run_job,
    wait_until,
)
from tests.support.command import COMMAND
from tests.support.object_storage import PREFIX_URL
from tests.support.ray_cluster import start_ray_cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its nodes have no models, and may not download any."""
    cache_directory = tmp_path_factory.mktemp("node-cache")
    node_environment = {"LOOKONCE_OFFLINE": "1", "LOOKONCE_MODELS": "", "LOOKONCE_CACHE": str(cache_directory)}
    with start_ray_cluster(node_environment) as cluster:
        yield cluster


@pytest.fixture
def stub_executor(monkeypatch, restore_logger):
    """An executor with the real `RayWorker`, whose actor calls run at once in this process."""
    pytest.importorskip("ray")
    from lookonce.batch import ray_executor

    stub_ray = SimpleNamespace(get=lambda value: value, kill=lambda actor: None, exceptions=ray_executor.ray.exceptions)
    monkeypatch.setattr(ray_executor, "ray", stub_ray)

    class StubActor:
        def __init__(self):
            self._worker = BatchWorker()

        def __getattr__(self, name):
            method = SimpleNamespace(remote=getattr(self._worker, name), options=lambda **options: method)
            return method

    executor = InProcessExecutor()
    executor.create_worker = lambda config, cpu_count: ray_executor.RayWorker(StubActor(), config)
    return executor


def start_driver(cluster, source="in", names=TEXT_OUTPUTS, address=None):
    outputs = [f"-o{path}" for path in get_output_paths(names)]
    argv = cluster.wrap_command([*COMMAND, "find", "yunet", source, *outputs, "--cluster", address or cluster.address])
    environment = cluster.environment | {"PYTHONSAFEPATH": "1"}
    return subprocess.Popen(
        argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment, start_new_session=True
    )


def test_killed_actor_loses_and_duplicates_nothing(model, long_videos, cluster):
    with start_driver(cluster) as driver:
        wait_until(lambda: is_journaled(b".mp4"), driver)
        wait_until(lambda: find_process_reading_video(cluster.pid), driver).kill()
        stdout, stderr = driver.communicate()
    PROGRESS_PATH.unlink(missing_ok=True)

    failures = []
    assert read_outputs() == compute_reference(model, failures=failures), stderr
    assert "A worker was lost" in stderr
    assert f"lookonce: {failures[0]}" in stderr.splitlines()
    assert all(line.startswith("lookonce: ") for line in stderr.splitlines()), stderr
    assert stdout == ""
    assert driver.returncode == 1


def test_sources_reach_workers_without_shared_disk(model, cluster):
    source = "/proc/self/cwd/in"  # For a worker, this path leads to another directory.
    Path("in/7b.mp4").write_bytes(Path("in/7b.mp4").read_bytes()[:500])
    Path("in/5.jpg").write_bytes(b"")
    Path("numpy.py").write_text("raise SystemExit('imported from the working directory')")
    with start_driver(cluster, source, ALL_OUTPUTS, address="auto") as driver:
        _, stderr = driver.communicate()
    PROGRESS_PATH.unlink(missing_ok=True)

    failures = []
    assert read_outputs() == compute_reference(model, ALL_OUTPUTS, source, failures), stderr
    assert len(failures) == 2
    assert {f"lookonce: {failure}" for failure in failures} <= set(stderr.splitlines())


def test_interrupt_stops_actors_and_resumes(model, long_videos, cluster, caplog):
    with start_driver(cluster) as driver:
        wait_until(lambda: is_journaled(b'"failure": null'), driver)
        actor_process = wait_until(lambda: find_process_reading_video(cluster.pid), driver)
        assert not psutil.Process(driver.pid).children()
        os.killpg(driver.pid, signal.SIGINT)
        stdout, stderr = driver.communicate()

    assert not get_surviving_processes([actor_process])
    assert all(line.startswith("lookonce: ") for line in stderr.splitlines()), stderr
    assert stdout == ""
    assert "--resume" in stderr

    lo.find("in", model, *get_output_paths(), resume=True, on_error=print)
    PROGRESS_PATH.unlink()
    assert "Resuming" in caplog.text
    assert read_outputs() == compute_reference(model)


def test_connection_leaves_signal_handlers_and_has_usage_statistics_off(model, cluster):
    script = f"""
import os, signal
from lookonce.batch.ray_executor import RayExecutor, ray
executor = RayExecutor({cluster.address!r}, "cpu")
assert executor.get_node_cpus() == [1, 1]
RayExecutor("auto", "cpu").close()
assert ray.is_initialized()  # The second executor did not own the connection.
executor.close()
assert not ray.is_initialized()
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
"""
    environment = cluster.environment | {"RAY_USAGE_STATS_ENABLED": "1"}
    argv = cluster.wrap_command([sys.executable, "-c", script])
    process = subprocess.run(argv, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_other_file_at_same_path_is_not_mistaken_for_source(model, stub_executor, predicted_names, monkeypatch):
    other_path = Path(shutil.copy("in/0.jpg", "other.jpg")).absolute()
    find_local_source = BatchWorker._find_local_source

    def find_other_file(worker, item):
        return find_local_source(worker, replace(item, file_identity=replace(item.file_identity, path=str(other_path))))

    monkeypatch.setattr(BatchWorker, "_find_local_source", find_other_file)
    assert run_job(stub_executor, model) == []
    assert not predicted_names
    assert read_outputs() == compute_reference(model)


@pytest.mark.parametrize("has_access", [True, False])
def test_workers_read_object_storage_or_receive_its_objects(
    bucket_directory, model, stub_executor, predicted_names, monkeypatch, has_access
):
    names = ("r.jsonl", "drawn")
    expected_failures = []
    expected = compute_reference(model, names, PREFIX_URL, expected_failures)
    assert next(list_sources(PREFIX_URL)).storage_object.is_unchanged()
    monkeypatch.setattr(StorageObject, "is_unchanged", lambda self: has_access)

    assert run_job(stub_executor, model, names, PREFIX_URL) == expected_failures

    assert not predicted_names
    assert read_outputs() == expected


def test_ray_does_not_upload_working_directory_under_uv_run():
    pytest.importorskip("ray")
    program = """
from lookonce.batch.ray_connection import import_ray
assert not import_ray()._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
"""
    subprocess.run([sys.executable, "-c", program], check=True)
