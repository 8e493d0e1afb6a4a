import pytest

from tests.support.media import write_video
from tests.support.server_inputs import SAMPLE_JPEG, assert_matches_schema, make_face_strip


def test_upload_is_stored_until_deleted(server, server_temp_directory, openapi):
    upload = server.send_request("POST", "/uploads?name=a.jpg", SAMPLE_JPEG).json
    assert_matches_schema(upload, openapi, "POST", "/uploads")
    assert upload["size"] == [512, 512]
    assert list(server_temp_directory.glob("lookonce-*"))
    server.send_request("DELETE", f"/uploads/{upload['upload']}")
    assert not list(server_temp_directory.glob("lookonce-*"))


@pytest.mark.parametrize(
    ("name", "body_template"),
    [
        pytest.param("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{path}\n#EXT-X-ENDLIST\n", id="hls"),
        pytest.param("../a.mp4", "ffconcat version 1.0\nfile {path}\n", id="ffconcat"),
        pytest.param("a.jpg", "", id="empty"),
    ],
)
def test_playlist_or_empty_upload_is_rejected(server, server_temp_directory, tmp_path, name, body_template):
    private_video = write_video(tmp_path / "private.ts", [make_face_strip(1)] * 3)
    response = server.send_request("POST", f"/uploads?name={name}", body_template.format(path=private_video))
    assert response.status == 400
    assert response.json["error"].startswith(f"{name}: ")
    assert not list(server_temp_directory.glob("lookonce-*"))
