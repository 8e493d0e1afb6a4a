import json
import struct
import zlib

import pytest

import lookonce as lo
from lookonce.io.jsonl import decode_result_line
from tests.support.command import run_command
from tests.support.server_inputs import SAMPLE_JPEG, TRAINED_MODEL_DIRECTORY


def make_png_with_declared_size(size):
    """Return a tiny PNG whose header declares `size` by `size` pixels."""

    def encode_chunk(chunk_type, content):
        checksum = zlib.crc32(chunk_type + content)
        return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", checksum)

    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", size, size, 8, 0, 0, 0, 0))
    first_row = encode_chunk(b"IDAT", zlib.compress(bytes(size + 1)))
    return b"\x89PNG\r\n\x1a\n" + header + first_row + encode_chunk(b"IEND", b"")


@pytest.mark.parametrize(
    "query",
    ["", "threshold=0.02&iou=0.4&only=person&only=tie&size=320", "mirrored&then=yunet&then-threshold=0.7", "tile=256"],
)
def test_response_equals_command_output(server, tmp_path, query):
    arguments = [f"--{parameter}" for parameter in query.split("&") if parameter]
    output_path = tmp_path / "results.jsonl"
    run_command("find", "yolox-nano", "sample.jpg", *arguments, "-o", output_path, cwd=lo.SAMPLE.parent)
    expected = json.loads(output_path.read_text())
    del expected["fingerprint"]

    curl_headers = {"content-type": "application/x-www-form-urlencoded"}
    response = server.send_request("POST", f"/find/yolox-nano?name=sample.jpg&{query}", SAMPLE_JPEG, curl_headers)
    assert expected["found"]
    assert response.body.count(b"\n") == 1
    assert response.json == expected


@pytest.mark.parametrize(("query", "tile"), [("tile", True), ("tile=true", True), ("tile=false", False)])
def test_tile_is_also_a_flag(server, load_model, query, tile):
    _, result = decode_result_line(server.send_request("POST", f"/find/yolox-nano?{query}", SAMPLE_JPEG).body)
    assert result == load_model("yolox-nano", tile=tile)(lo.SAMPLE)


def test_unusual_formats_are_decoded_like_files(server, shared_data, load_model):
    model = load_model("yunet", size=320)
    directory = shared_data / "awkward-media"
    for path in [directory / "exif-orientation/Portrait_6.jpg", *directory.glob("pillow*/*")]:
        _, result = decode_result_line(server.send_request("POST", "/find/yunet?size=320", path.read_bytes()).body)
        assert result == model(path)


def test_custom_model_is_named_case_insensitively(server):
    _, result = decode_result_line(server.send_request("POST", "/find/Model-V1", SAMPLE_JPEG).body)
    assert result == lo.load(TRAINED_MODEL_DIRECTORY)(lo.SAMPLE)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        pytest.param(b"", 400, "empty", id="empty"),
        pytest.param(SAMPLE_JPEG[:9000], 400, "truncated", id="truncated"),
        pytest.param(SAMPLE_JPEG[:30], 400, "upload: ", id="truncated-header"),
        pytest.param(b"<html></html>", 400, "web page", id="html"),
        pytest.param(make_png_with_declared_size(10_000), 413, "70,000,000 pixels", id="above-server-limit"),
        pytest.param(make_png_with_declared_size(100_000), 413, "70,000,000 pixels", id="above-pillow-limit"),
    ],
)
def test_invalid_image_is_rejected(server, body, status, message):
    response = server.send_request("POST", "/find/yunet", body)
    assert response.status == status
    assert message in response.json["error"]


@pytest.mark.parametrize(
    ("model_and_query", "status", "message"),
    [
        ("yunte", 404, "Did you mean 'yunet'"),
        ("timm%2Fresnet18.a1_in1k", 404, ""),
        ("pyproject.toml", 404, "no model"),
        pytest.param(f"yunet?then={TRAINED_MODEL_DIRECTORY}", 404, "no model", id="then-path"),
        ("yolox-s", 424, "LOOKONCE_OFFLINE"),
    ],
)
def test_unavailable_model_is_rejected(server, model_and_query, status, message):
    response = server.send_request("POST", f"/find/{model_and_query}", SAMPLE_JPEG)
    assert response.status == status
    assert message in response.json["error"]


@pytest.mark.parametrize(
    ("model_and_query", "message"),
    [
        ("yunet?treshold=0.5", "Did you mean 'threshold'"),
        ("yunet?conf=0.5", "it is called 'threshold'"),
        ("yunet?device=cuda", "no option 'device'"),
        ("yunet?threshold=nan", "between 0 and 1"),
        ("yunet?threshold=0.1&threshold=0.2", "one value"),
        pytest.param("yunet?tile=" + "9" * 5000, "tile must", id="long-tile"),
        ("yunet?size=big", "size must be an integer, got 'big'"),
        ("yunet?mirrored=perhaps", "true or false"),
        ("yunet?then_only=face", "`then`"),
        ("yunet?click=5,5", "no box or click"),
        ("yunet?click=5,x", "click must be X,Y"),
        ("hands-full?size=320", "cannot be changed"),
    ],
)
def test_invalid_option_is_rejected(server, model_and_query, message):
    response = server.send_request("POST", f"/find/{model_and_query}", SAMPLE_JPEG)
    assert response.status == 400
    assert message in response.json["error"]


def test_multipart_form_is_rejected(server):
    headers = {"content-type": "multipart/form-data; boundary=x"}
    response = server.send_request("POST", "/find/yunet", b"--x--", headers)
    assert response.status == 415
    assert "--data-binary" in response.json["error"]


def test_declared_length_is_checked_before_body_and_model_are_loaded(server):
    assert server.send_request("POST", "/find/yolox-s", b"", {"content-length": str(10**11)}).status == 413


def test_oversized_chunked_body_is_rejected(server):
    chunks = (bytes(10**6) for _ in range(102))
    assert server.send_request("POST", "/find/yunet", chunks).status == 413


def test_chunked_body_is_accepted(server):
    chunks = iter([SAMPLE_JPEG[:999], SAMPLE_JPEG[999:]])
    assert server.send_request("POST", "/find/yunet", chunks).json["found"]
