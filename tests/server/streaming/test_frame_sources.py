"""Playback of uploads, and the export of results."""

import csv
import io
from contextlib import contextmanager
from urllib.parse import urlencode

import numpy as np
from PIL import Image

import lookonce as lo
from tests.support.command import run_command
from tests.support.media import make_noise_images, write_video
from tests.support.server_inputs import encode_image, make_face_strip

TWO_FACES = encode_image(make_face_strip(2))
FRAME_COUNT = 8


def write_face_video(path):
    return write_video(path, [np.roll(make_face_strip(2), shift, axis=1) for shift in range(FRAME_COUNT)])


@contextmanager
def stream_upload(server, name, content, **options):
    key = server.send_request("POST", f"/uploads?{urlencode({'name': name})}", content).json["upload"]
    try:
        with server.open_stream(f"yunet?{urlencode({'upload': key, **options})}") as stream:
            yield stream
    finally:
        server.send_request("DELETE", f"/uploads/{key}")


def test_video_export_equals_command_output_at_any_playback_position(server, server_temp_directory, tmp_path):
    video_path = write_face_video(tmp_path / "a b.mkv")
    suffixes = (".jsonl", ".csv", ".json", ".txt")
    output_arguments = [f"-oexpected{suffix}" for suffix in suffixes]
    run_command("find", "yunet", video_path.name, "--iou=0.4", *output_arguments, cwd=tmp_path)
    with stream_upload(server, video_path.name, video_path.read_bytes(), iou=0.4) as stream:
        assert [stream.exchange_messages({"next": True})["frame"] for _ in range(2)] == [0, 1]
        for suffix in suffixes:
            content, final_message = stream.download_results(suffix)
            assert content == (tmp_path / f"expected{suffix}").read_bytes()
            assert final_message == {"saved": FRAME_COUNT, "warning": None}
    assert not list(server_temp_directory.glob("lookonce-*"))


def test_rendered_video_export_has_every_frame(server, tmp_path):
    with stream_upload(server, "a.mkv", write_face_video(tmp_path / "a.mkv").read_bytes()) as stream:
        content, _ = stream.download_results(".mp4")
    (tmp_path / "rendered.mp4").write_bytes(content)
    assert len(list(lo.watch(tmp_path / "rendered.mp4", "yunet"))) == FRAME_COUNT


def test_truncated_video_is_exported_with_warning(server, tmp_path):
    video = write_video(tmp_path / "a.mkv", make_noise_images(30, width=64, height=64)).read_bytes()
    with stream_upload(server, "half.mkv", video[: len(video) // 2]) as stream:
        content, final_message = stream.download_results(".jsonl")
    assert 0 < content.count(b"\n") == final_message["saved"] < 30
    assert final_message["warning"].startswith("half.mkv: it ended early")


def test_empty_recording_cannot_be_exported(server):
    with server.open_stream("yunet?record") as stream:
        _, final_message = stream.download_results(".csv")
    assert "no results" in final_message["error"]


def test_recording_contains_every_result_and_continues_after_export(server):
    with server.open_stream("yunet?record&name==cam") as stream:
        results = [stream.exchange_messages(TWO_FACES) for _ in range(3)]
        content, _ = stream.download_results(".csv")
        assert stream.exchange_messages(TWO_FACES)["recorded"] == 4
    csv_rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))
    expected_scores = [row["score"] for result in results for row in result["found"]]
    assert [float(row["score"]) for row in csv_rows] == expected_scores
    assert csv_rows[0]["source"] == "'=cam"


def test_image_export_is_last_client_frame(server):
    with server.open_stream("yunet?record") as stream:
        stream.exchange_messages(encode_image(make_face_strip(1)))
        stream.exchange_messages(TWO_FACES)
        content, _ = stream.download_results(".jpg")
    assert Image.open(io.BytesIO(content)).size == (256, 128)
