"""Reading of complete, truncated and damaged video files."""

import pytest

import lookonce as lo
from lookonce.media.video_reader import estimate_frame_count, read_video
from tests.support.media import make_noise_images, write_video

FORMATS_WITH_DECLARED_SIZE = [
    (".mp4", "libx264"),
    (".mkv", "libx264"),
    (".avi", "mpeg4"),
    (".webm", "libvpx"),
    (".wmv", "wmv2"),
]
OTHER_FORMATS = [
    (".avi", "libx264"),
    (".flv", "libx264"),
    (".ts", "libx264"),
    (".mpg", "mpeg2video"),
    (".h264", "libx264"),
]


@pytest.mark.parametrize(("suffix", "codec"), FORMATS_WITH_DECLARED_SIZE + OTHER_FORMATS)
def test_complete_file_gives_every_frame_at_its_time(suffix, codec, tmp_path):
    path = write_video(tmp_path / f"a{suffix}", make_noise_images(30, 320, 240), codec=codec)
    assert [frame.time for frame in read_video(path, "a")] == pytest.approx([index / 25 for index in range(30)])


def test_every_keeps_source_frame_indices(model, tmp_path):
    path = write_video(tmp_path / "a.mp4", make_noise_images(12))
    assert [frame.index for frame, _ in lo.watch(path, model, every=4)] == [0, 4, 8]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_frame_count_is_estimated_from_header(suffix, tmp_path):
    assert estimate_frame_count(write_video(tmp_path / f"a{suffix}", make_noise_images(12))) == 12


@pytest.mark.parametrize(("suffix", "codec"), FORMATS_WITH_DECLARED_SIZE)
@pytest.mark.parametrize("fraction", [0.5, 0.97])
def test_truncated_file_raises_after_readable_frames(fraction, suffix, codec, load_model, tmp_path):
    options = {"container_options": {"movflags": "+faststart"}} if suffix == ".mp4" else {}
    path = write_video(tmp_path / f"a{suffix}", make_noise_images(100), codec=codec, **options)
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * fraction)])
    indices = []
    with pytest.raises(lo.SourceError, match="ended early") as raised:
        indices.extend(frame.index for frame, _ in lo.watch(path, load_model("face-mesh-v1")))
    assert 10 < len(indices) <= 100
    assert indices == list(range(len(indices)))
    assert f"after {len(indices)} frames" in str(raised.value)


def test_damage_is_reported_after_remaining_frames(tmp_path):
    path = write_video(tmp_path / "a.mp4", make_noise_images(100))
    content = bytearray(path.read_bytes())
    damage_offset = len(content) // 2
    content[damage_offset : damage_offset + 5000] = bytes(5000)
    path.write_bytes(content)
    frames = []
    with pytest.raises(lo.SourceError, match="damaged near"):
        frames.extend(read_video(path, "a"))
    assert frames[-1].time == pytest.approx(3.96)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        pytest.param("a.mp4", b"", "empty", id="empty"),
        pytest.param("a.mp4", b"<!DOCTYPE html><html></html>", "web page", id="html"),
        pytest.param("a.mp4", b"\0\0\0\x18ftypisom" + bytes(500), "not a video", id="header_only"),
        pytest.param("a.txt", b"some notes\n" * 500, "no video", id="text"),
    ],
)
def test_non_video_error_names_cause(name, content, cause, model, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(lo.SourceError, match=f"{name}: .*{cause}"):
        list(lo.watch(tmp_path / name, model))
