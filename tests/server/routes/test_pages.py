import pytest


def test_index_page_has_content_security_policy(server):
    headers = {"host": f"localhost:{server.port}", "origin": f"http://localhost:{server.port}"}
    response = server.send_request("GET", "/", headers=headers)
    assert response.status == 200
    assert "default-src 'self'" in response.headers["content-security-policy"]


@pytest.mark.parametrize("path", ["/static/../app.py", "/static/%2e%2e/app.py", "/static//etc/passwd", "/static/a%00"])
def test_path_outside_static_directory_is_not_found(server, path):
    assert server.send_request("GET", path).status == 404


@pytest.mark.parametrize("path", ["/label/overview", "/train/run"])
def test_dataset_routes_are_not_found_without_dataset(server, path):
    assert server.send_request("GET", path).status == 404
