import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lookonce as lo
from lookonce.batch import ray_connection
from tests.support.batch import compute_reference, read_outputs
from tests.support.media import load_photo
from tests.support.object_storage import PREFIX_URL


@pytest.fixture
def find_on_cluster(tmp_path):
    """Calls `find` with a model that does not exist, and checks that nothing is written."""
    yield lambda cluster: lo.find(lo.SAMPLE, "no-such-model", tmp_path / "r.csv", cluster=cluster)
    assert not list(tmp_path.iterdir())


def test_find_takes_arrays_with_color(model):
    image = load_photo(width=160)
    lo.find([image[..., ::-1]], model, "r.jsonl", color="bgr")
    assert [result for _, result in lo.read("r.jsonl")] == [model(image, color="rgb")]


def test_find_passes_invalid_array_to_on_error(model):
    image = load_photo(width=160)
    failures = []
    lo.find([image, np.zeros(5, np.uint8), image], model, "r.jsonl", color="rgb", on_error=failures.append)
    assert [type(failure) for failure in failures] == [lo.SourceError]
    assert [result for _, result in lo.read("r.jsonl")] == [model(image, color="rgb")] * 2


def test_find_rejects_color_without_arrays(model):
    with pytest.raises(lo.UsageError, match="color"):
        lo.find("in", model, "r.jsonl", color="bgr")


def test_small_job_imports_neither_loky_nor_ray(model):
    script = (
        "import sys; from lookonce.cli.main import main; main(['find', 'yunet', 'in/0.jpg', '-o', 'r.jsonl']); "
        "print(sorted({'loky', 'ray', 'lookonce.batch.dispatcher'} & set(sys.modules)))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert Path("r.jsonl").exists()
    assert process.stdout.strip() == "[]"


def test_find_reads_object_storage_like_files(bucket_directory, model):
    failures = []
    lo.find(PREFIX_URL, model, "r.jsonl", "drawn", on_error=failures.append)

    file_results = lo.watch(bucket_directory, model, on_error=print)
    expected = [(f"{PREFIX_URL}/{frame.source}", frame.time, result) for frame, result in file_results]
    assert [(frame.source, frame.time, result) for frame, result in lo.read("r.jsonl")] == expected
    assert [str(failure).split(": ")[0] for failure in failures] == [f"{PREFIX_URL}/day2/truncated.mp4"]
    assert set(read_outputs("drawn")) == {"2.jpg", "10.png", "day2/a b.jpg", "day2/clip.mp4"}


def test_find_rejects_object_storage_output(model):
    with pytest.raises(lo.UsageError, match="s3://"):
        lo.find(lo.SAMPLE, model, "s3://bucket/r.jsonl")
    assert not Path("s3:").exists()


def test_unreachable_address_fails_before_model_loads(find_on_cluster, monkeypatch):
    monkeypatch.setattr(ray_connection, "find_spec", lambda name: True)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(lo.LookonceError, match="No Ray cluster answers"):
            find_on_cluster(f"127.0.0.1:{unused_socket.getsockname()[1]}")


@pytest.mark.parametrize("address", ["photos/", "", "127.0.0.1:99999"])
def test_malformed_address_fails_before_model_loads(find_on_cluster, address):
    with pytest.raises(lo.UsageError, match="HOST:PORT"):
        find_on_cluster(address)


def test_missing_ray_fails_before_model_loads(find_on_cluster, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(ray_connection, "find_spec", lambda name: None)
    with pytest.raises(lo.UsageError, match=r"lookonce\[cluster\]"):
        find_on_cluster("auto")


def test_ray_address_local_uses_process_pool_instead_of_starting_ray(model, predicted_names, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setitem(sys.modules, "ray", None)
    lo.find("in/0.jpg", model, "out/r.jsonl", cluster="auto")
    assert not predicted_names
    assert read_outputs() == compute_reference(model, ["r.jsonl"], "in/0.jpg")
