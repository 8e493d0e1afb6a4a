import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import numpy as np
import pytest

from lookonce.datasets.loader import load_dataset
from lookonce.geometry.masks import Mask
from tests.support.annotation import CAT_LABEL, write_images, write_yolo_dataset
from tests.support.app_server import run_server
from tests.support.server_inputs import assert_matches_schema


def make_path(route, key):
    return f"/label/{route}?{urlencode({'name': key})}"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Contains `private`, and `dataset`, which refers to images in it."""
    root = tmp_path_factory.mktemp("annotation")
    write_images(root / "private", 2)
    directory = write_images(root / "dataset", 1)
    (directory / "link.jpg").symlink_to(root / "private/0.jpg")
    (directory / "text.jpg").write_text("not an image")
    images = [{"id": 1, "file_name": "0.jpg"}, {"id": 2, "file_name": "../private/1.jpg"}]
    (directory / "labels.json").write_text(json.dumps({"images": images, "annotations": [], "categories": []}))
    return root


@pytest.fixture(scope="module")
def dataset_server(root):
    """No test changes its dataset."""
    with run_server(root / "dataset") as running_server:
        yield running_server


def test_upright_jpeg_is_sent_unchanged(dataset_server, root):
    response = dataset_server.send_request("GET", make_path("picture", "0.jpg"))
    assert response.body == (root / "dataset/0.jpg").read_bytes()
    assert response.headers["picture-size"] == "64x48"


@pytest.mark.parametrize(
    ("key", "status"),
    [
        ("link.jpg", 403),
        ("../private/1.jpg", 403),
        ("text.jpg", 400),
        ("../private/0.jpg", 404),
        ("{root}/private/0.jpg", 404),
        ("labels.json", 404),
        pytest.param("\0", 404, id="nul"),
    ],
)
def test_only_images_inside_dataset_are_accessible(dataset_server, root, key, status):
    key = key.format(root=root)
    assert dataset_server.send_request("GET", make_path("picture", key)).status == status
    assert dataset_server.send_request("PUT", make_path("sheet", key), {"rows": [CAT_LABEL]}).status == status


def test_proposal_model_cannot_be_a_path(dataset_server, root):
    body = {"model": str(root / "private/0.jpg")}
    assert dataset_server.send_request("POST", make_path("proposals", "0.jpg"), body).status == 404


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("classes", {"name": None}, "class name must"),
        ("classes", {"name": "a", "skeleton": {"points": ["p", "p"]}}, "unique"),
        ("classes", {"name": "a", "skeleton": 3}, "Invalid skeleton"),
        ("classes", b'{"name": "\\ud800"}', "Invalid JSON"),
        ("classes", b"[]", "JSON object"),
        ("polygons", {"mask": {"counts": [1]}}, "64x48"),
        ("proposals", {}, "model is required"),
        ("batch", {}, "job is required"),
        ("batch", {"job": "train"}, "got 'train'"),
    ],
)
def test_invalid_body_is_rejected_without_changes(dataset_server, route, body, message):
    response = dataset_server.send_request("POST", make_path(route, "0.jpg"), body)
    assert response.status == 400
    assert message in response.json["error"]
    assert dataset_server.send_request("GET", "/label/overview").json["classes"] == []


@pytest.mark.parametrize(("query", "message"), [("layer=boxes", "Invalid layer"), ("since=-1", "Invalid since")])
def test_invalid_query_is_rejected(dataset_server, query, message):
    response = dataset_server.send_request("GET", f"/label/changes?{query}")
    assert response.status == 400
    assert message in response.json["error"]


@pytest.mark.parametrize(("method", "route", "limit_megabytes"), [("POST", "classes", 1), ("PUT", "sheet", 32)])
def test_oversized_json_body_is_rejected(dataset_server, method, route, limit_megabytes):
    headers = {"content-length": str(limit_megabytes * 10**6 + 1)}
    response = dataset_server.send_request(method, make_path(route, "0.jpg"), b"", headers)
    assert response.status == 413
    assert f"limit of {limit_megabytes} MB" in response.json["error"]


def test_responses_match_schema(load_model, tmp_path):
    load_model("yunet")
    mask = Mask.from_array(np.ones((48, 64), bool)).to_coco()
    with run_server(write_yolo_dataset(tmp_path)) as server:
        openapi = server.send_request("GET", "/openapi.json").json
        labels = server.send_request("GET", make_path("sheet", "images/0.jpg")).json
        for method, route, body in [
            ("PUT", "sheet", labels | {"rows": [CAT_LABEL]}),
            ("POST", "classes", {"name": "hand", "skeleton": "hand-21"}),
            ("POST", "proposals", {"model": "yunet"}),
            ("POST", "polygons", {"mask": mask}),
            ("POST", "batch", {"job": "empty"}),
            ("DELETE", "batch", None),
            ("GET", "sheet", None),
            ("GET", "changes", None),
            ("GET", "overview", None),
        ]:
            response = server.send_request(method, make_path(route, "images/0.jpg"), body)
            assert_matches_schema(response.json, openapi, method, f"/label/{route}")


def test_reread_finds_new_images(tmp_path):
    with run_server(write_images(tmp_path, 1)) as server:
        assert server.send_request("GET", "/label/overview").json["names"] == ["0.jpg"]
        write_images(tmp_path, 2)
        assert server.send_request("POST", "/label/reread").status == 204
        assert server.send_request("GET", "/label/overview").json["names"] == ["0.jpg", "1.jpg"]


def test_concurrent_servers_lose_no_edits_when_killed(tmp_path):
    rows_per_server = 15
    path = make_path("sheet", "0.jpg")

    def append_rows_then_kill(server):
        saved_count = 0
        while saved_count < rows_per_server:
            labels = server.send_request("GET", path).json
            row = CAT_LABEL | {"id": server.port * 100 + saved_count}
            response = server.send_request("PUT", path, labels | {"rows": [*labels["rows"], row]})
            assert response.status in (200, 409)
            if response.status == 200:
                saved_count += 1
        server.process.kill()

    write_images(tmp_path)
    with run_server(tmp_path) as first_server, run_server(tmp_path) as second_server, ThreadPoolExecutor() as executor:
        list(executor.map(append_rows_then_kill, (first_server, second_server)))
    assert len(set(load_dataset(tmp_path).samples[0].annotations.ids)) == 2 * rows_per_server
