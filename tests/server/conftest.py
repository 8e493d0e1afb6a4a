import os

import pytest

from tests.support.app_server import run_server
from tests.support.server_inputs import TRAINED_MODEL_DIRECTORY


@pytest.fixture(scope="package")
def server_temp_directory(tmp_path_factory):
    """The TMPDIR of `server`."""
    return tmp_path_factory.mktemp("server-temp")


@pytest.fixture(scope="package")
def server(load_model, server_temp_directory):
    """An offline server without a dataset, which also offers the trained model `model-v1`."""
    for name in ("yolox-nano", "yunet", "hands-full"):
        load_model(name)
    environment = os.environ | {"TMPDIR": str(server_temp_directory), "LOOKONCE_OFFLINE": "1"}
    with run_server("--model", TRAINED_MODEL_DIRECTORY, env=environment) as running_server:
        yield running_server


@pytest.fixture(scope="package")
def openapi(server):
    return server.send_request("GET", "/openapi.json").json
