import shutil
import time

import psutil
import pytest

from tests.support.app_server import run_server
from tests.support.server_inputs import TRAINED_MODEL_DIRECTORY, assert_matches_schema
from tests.support.server_training import wait_for_run
from tests.support.shape_datasets import write_classification_dataset

EXISTING_MODEL_BYTES = (TRAINED_MODEL_DIRECTORY / "model.onnx").read_bytes()


def write_dataset_with_model(root):
    """Write the classification dataset `toys` with the model `toys-7`, whose report is a symlink to another file."""
    data_path = write_classification_dataset(root / "toys")
    model_directory = shutil.copytree(TRAINED_MODEL_DIRECTORY, data_path / ".lookonce-models/toys-7")
    (root / "secret").write_text("secret")
    (model_directory / "report.html").symlink_to(root / "secret")
    return data_path


@pytest.fixture(scope="module")
def data_path(tmp_path_factory):
    return write_dataset_with_model(tmp_path_factory.mktemp("training"))


@pytest.fixture(scope="module")
def training_server(data_path):
    pytest.importorskip("timm")
    with run_server(data_path) as running_server:
        yield running_server


def test_existing_model_is_served(training_server):
    assert training_server.send_request("GET", "/models/toys-7").status == 200
    assert training_server.send_request("GET", "/train/models/toys-7/onnx").body == EXISTING_MODEL_BYTES


@pytest.mark.parametrize("name", ["toys-7", "..", "%2e%2e%2f..", "toys-9"])
def test_symlinked_or_unknown_report_is_not_found(training_server, name):
    assert training_server.send_request("GET", f"/train/models/{name}/report").status == 404


@pytest.mark.parametrize(
    "fields",
    [{"minutes": 0}, {"minutes": "5"}, {"minutes": None}, {"task": []}, {"task": "gan"}, {"output": "other"}],
    ids=str,
)
def test_invalid_settings_are_rejected(training_server, fields):
    response = training_server.send_request("POST", "/train/run", {"task": "classify"} | fields)
    assert response.status == 400
    assert next(iter(fields)) in response.json["error"]


def test_immediate_stop_leaves_no_model(training_server):
    assert training_server.send_request("POST", "/train/run", {"task": "classify"}).status == 202
    training_server.send_request("DELETE", "/train/run")
    assert wait_for_run(training_server, lambda run: run["state"] == "stopped")["model"] is None


def test_unsupported_task_fails_with_reason(training_server):
    training_server.send_request("POST", "/train/run", {"task": "detect"})
    run = wait_for_run(training_server, lambda run: run["state"] == "failed")
    assert "do not allow the task detect" in run["error"]


def test_finished_run_adds_model_and_keeps_existing_one(training_server, data_path):
    training_server.send_request("POST", "/train/run", {"task": "classify", "minutes": 0.01})
    run = wait_for_run(training_server, lambda run: run["state"] not in ("preparing", "learning"))
    assert run["state"] == "finished"
    assert run["model"] == "toys-8"
    assert run["figure"] == "accuracy"
    last_validation_fraction, _ = run["scores"][-1]
    assert last_validation_fraction == 1

    status = training_server.send_request("GET", "/train/run").json
    assert [model["name"] for model in status["models"]] == ["toys-8", "toys-7"]
    assert (data_path / ".lookonce-models/toys-7/model.onnx").read_bytes() == EXISTING_MODEL_BYTES
    assert_matches_schema(status, training_server.send_request("GET", "/openapi.json").json, "GET", "/train/run")


def test_dataset_summary_matches_schema(training_server):
    summary = training_server.send_request("GET", "/train/material").json
    assert summary["tasks"]
    assert_matches_schema(summary, training_server.send_request("GET", "/openapi.json").json, "GET", "/train/material")


def test_training_process_exits_when_server_is_killed(tmp_path):
    pytest.importorskip("timm")
    data_path = write_dataset_with_model(tmp_path)
    with run_server(data_path) as server:
        server.send_request("POST", "/train/run", {"task": "classify", "minutes": 30})
        (training_process,) = psutil.Process(server.process.pid).children()
        server.process.kill()
        deadline = time.monotonic() + 30
        while training_process.is_running() and training_process.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.1)
    assert (data_path / ".lookonce-models/toys-7/model.onnx").read_bytes() == EXISTING_MODEL_BYTES
