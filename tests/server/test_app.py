"""The OpenAPI schema, and the FastAPI features that must stay disabled."""

import json
import subprocess
import sys
from importlib.resources import files
from unittest.mock import Mock

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from opentelemetry import trace

from lookonce.models.options import get_option_schemas
from lookonce.server.app import create_app
from lookonce.server.state import ServerState
from tests.support.annotation import write_images
from tests.support.http_server import serve_http
from tests.support.server_inputs import SAMPLE_JPEG, assert_matches_schema


def test_openapi_document_is_valid(tmp_path):
    schema_path = files(pytest.importorskip("openapi_spec_validator")) / "resources/schemas/v3.1/schema.json"
    with TestClient(create_app(ServerState(write_images(tmp_path))), base_url="http://127.0.0.1") as client:
        document = client.get("/openapi.json").json()
        client.get("/label/overview")  # Waits for the indexing thread.
    assert {"/find/{model}", "/uploads", "/label/sheet", "/train/run"} <= document["paths"].keys()
    assert document["security"] == [{}, {"token": []}]
    pytest.importorskip("jsonschema").validate(document, json.loads(schema_path.read_text()))


def test_server_without_dataset_defers_slow_imports():
    script = (
        "import sys; from lookonce.server import runner; runner.create_app(runner.ServerState()); print(*sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    modules = set(process.stdout.split())
    assert "fastapi" in modules
    assert not modules & {"av", "onnxruntime", "segno", "lookonce.datasets.loader"}


def test_openapi_lists_every_option_but_device(openapi):
    names = [parameter["name"] for parameter in openapi["paths"]["/find/{model}"]["post"]["parameters"]]
    expected_names = {"model", "name", "box", "click", "avoid", *get_option_schemas()} - {"device"}
    assert {"threshold", "then"} <= expected_names
    assert sorted(names) == sorted(expected_names)


@pytest.mark.parametrize(
    "model_and_query", ["yunet", "yunet?threshold=1", "yolox-nano?then=yunet", "yunet?then=model-v1", "model-v1"]
)
def test_result_matches_schema(server, openapi, model_and_query):
    result = server.send_request("POST", f"/find/{model_and_query}", SAMPLE_JPEG).json
    assert_matches_schema(result, openapi, "POST", "/find/{model}")


@pytest.mark.parametrize(
    ("model", "query", "expected_keys"),
    [
        ("face-mesh-v2", "", {"points_3d", "blendshapes", "matrix", "yaw", "eyes"}),
        ("people-blaze", "masks", {"points_3d", "mask", "owner", "angles", "side", "gesture"}),
    ],
)
def test_landmark_result_matches_schema(server, openapi, load_model, model, query, expected_keys):
    load_model(model)
    result = server.send_request("POST", f"/find/{model}?{query}", SAMPLE_JPEG).json
    assert expected_keys <= result["found"][0].keys()
    assert_matches_schema(result, openapi, "POST", "/find/{model}")


@pytest.mark.parametrize(("model", "settings"), [("yunet", {"stages": True}), ("face-mesh-v2", {})])
def test_stream_result_matches_schema(server, openapi, load_model, model, settings):
    load_model(model)
    with server.open_stream(f"{model}?record") as stream:
        result = stream.exchange_messages(settings, SAMPLE_JPEG)
    assert {"ms", "live", "recorded", *settings} <= result.keys()
    assert_matches_schema(result, openapi, "POST", "/find/{model}")


@pytest.mark.parametrize("path", ["/docs", "/redoc"])
def test_documentation_pages_are_disabled(server, path):
    response = server.send_request("GET", path)
    assert response.status == 404
    assert response.json["error"]


def test_requests_are_not_traced(monkeypatch):
    tracer_provider = Mock(spec=trace.TracerProvider)
    tracer_provider.get_tracer.return_value = trace.NoOpTracer()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracer_provider)

    assert TestClient(create_app(ServerState()), base_url="http://127.0.0.1").get("/about").status_code == 200
    tracer_provider.get_tracer.assert_not_called()

    # The control: with its defaults, FastAPI does use the provider.
    TestClient(FastAPI()).get("/")
    tracer_provider.get_tracer.assert_called()


def test_environment_cannot_enable_telemetry(monkeypatch, caplog):
    monkeypatch.setenv("FASTAPI_OTEL_AUTO_CONFIGURE", "true")
    # FastAPI does not support this protocol, so an attempt to configure an exporter only logs a warning.
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with serve_http(lambda request: request.send_error(404)) as collector_url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector_url)
        with TestClient(create_app(ServerState())):
            assert "telemetry" not in caplog.text
        with TestClient(FastAPI()):  # The control.
            assert "telemetry" in caplog.text
