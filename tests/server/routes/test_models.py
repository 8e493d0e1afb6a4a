import pytest

from tests.support.server_inputs import assert_matches_schema


def test_custom_model_is_listed_first(server):
    assert server.send_request("GET", "/models").json["models"][0]["name"] == "model-v1"


def test_details_list_unsupported_options(server):
    assert set(server.send_request("GET", "/models/hands-full").json["refused"]) == {"size", "masks"}


@pytest.mark.parametrize(
    ("path", "route"),
    [
        ("/about", "/about"),
        ("/models", "/models"),
        ("/models/yolox-nano", "/models/{model}"),
        ("/models/model-v1", "/models/{model}"),
    ],
)
def test_response_matches_schema(server, openapi, path, route):
    assert_matches_schema(server.send_request("GET", path).json, openapi, "GET", route)
