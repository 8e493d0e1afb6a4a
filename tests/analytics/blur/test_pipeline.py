import av
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, PngImagePlugin

import lookonce as lo
from tests.support.command import run_command
from tests.support.media import load_photo, read_frame_times, write_video
from tests.support.redaction import SAMPLE_FACE_WINDOW, is_smooth

LOCATION_TEXT = b"Secret Street"
JPEG_MAGIC = b"\xff\xd8\xff"


def add_location_metadata(stream):
    stream.container.metadata.update({"location": "+48.8584+002.2945/", "comment": LOCATION_TEXT.decode()})
    stream.container.metadata["com.apple.quicktime.location.ISO6709"] = "+48.8584+002.2945/"
    stream.metadata["handler_name"] = LOCATION_TEXT.decode()


def write_images_with_metadata(directory):
    """Write the sample in four formats, each with a location and a second embedded image."""
    image = Image.open(lo.SAMPLE).convert("RGB")
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = LOCATION_TEXT.decode()
    png_info = PngImagePlugin.PngInfo()
    png_info.add_text("Location", LOCATION_TEXT.decode())

    image.save(directory / "a.jpg", exif=exif, xmp=LOCATION_TEXT, comment=LOCATION_TEXT)
    with (directory / "a.jpg").open("ab") as file:  # Phones append a preview or a short video.
        file.write(lo.SAMPLE.read_bytes())
    image.save(directory / "b.mpo", exif=exif, save_all=True, append_images=[image])
    image.save(directory / "c.png", exif=exif, pnginfo=png_info, save_all=True, append_images=[image.rotate(3)])
    pillow_heif.from_pillow(image).save(directory / "d.heic", exif=exif.tobytes(), thumbnails=[128], quality=60)


def test_video_keeps_audio_and_timestamps_without_location_or_face(load_model, tmp_path):
    images = [load_photo()[:256, 100:356].copy() for _ in range(12)]
    for index in (0, 1, 6, 7, 11):  # Too dark to detect, but the face could be recovered by brightening.
        images[index] //= 60
    assert not load_model("yunet")(images[0], color="rgb", threshold=0.3)
    input_path = write_video(
        tmp_path / "input.mov",
        images,
        times_ms=[0, 33, 66, 200, 233, 266, 300, 333, 366, 400, 433, 466],
        audio=("aac", 0, 0.2),
        prepare=add_location_metadata,
        container_options={"movflags": "use_metadata_tags"},
    )
    assert b"48.8584" in input_path.read_bytes()
    output_path = tmp_path / "output.mp4"

    process = run_command("blur", input_path, "-o", output_path, "-o", tmp_path / "boxes.jsonl")

    assert process.returncode == 0
    assert read_frame_times(output_path) == pytest.approx(read_frame_times(input_path), abs=1e-3)
    assert b"48.8584" not in output_path.read_bytes()
    assert LOCATION_TEXT not in output_path.read_bytes()
    with av.open(str(output_path)) as container:
        assert [stream.type for stream in container.streams] == ["video", "audio"]
        assert all(is_smooth(frame.to_ndarray(format="rgb24")[90:160, 90:160]) for frame in container.decode(video=0))
    for _, result in lo.read(tmp_path / "boxes.jsonl"):
        assert ((result.boxes[:, :2] < 90) & (result.boxes[:, 2:] > 160)).all(axis=1).any()


def test_copies_omit_metadata_embedded_images_and_unreadable_files(load_model, tmp_path):
    load_model("yunet")
    input_directory = tmp_path / "input"
    input_directory.mkdir()
    write_images_with_metadata(input_directory)
    assert all(LOCATION_TEXT in path.read_bytes() for path in input_directory.iterdir())
    (input_directory / "truncated.jpg").write_bytes(lo.SAMPLE.read_bytes()[:20_000])

    process = run_command("blur", input_directory, "-o", tmp_path / "output")

    assert process.returncode == 1
    assert "truncated.jpg" in process.stderr
    output_paths = sorted((tmp_path / "output").iterdir())
    assert [path.name for path in output_paths] == ["a.jpg", "b.mpo.jpg", "c.png", "d.heic.jpg"]
    for path in output_paths:
        assert LOCATION_TEXT not in path.read_bytes()
        assert path.read_bytes().count(JPEG_MAGIC) <= 1 or path.suffix == ".png"
        with Image.open(path) as image:
            assert getattr(image, "n_frames", 1) == 1
            assert dict(image.getexif()) == {}
            assert is_smooth(np.array(image)[SAMPLE_FACE_WINDOW])


def test_only_redacts_requested_class(load_model):
    model = load_model("yolox-nano")
    assert not model(lo.blur(lo.SAMPLE, model=model, only="person"), only="person")


def test_image_without_requested_class_is_unchanged(load_model):
    np.testing.assert_array_equal(lo.blur(lo.SAMPLE, model=load_model("yolox-nano"), only="giraffe"), load_photo())


def test_hand_class_selects_hand_model(shared_data, load_model):
    image = load_photo(shared_data / "stills/hands/two-open-hands.jpg")
    hands = load_model("hands-full")(image, color="rgb")

    redacted = np.asarray(lo.blur(image, only="Hands", color="rgb"))

    assert len(hands) == 2
    for left, top, right, bottom in hands.boxes.astype(int):
        assert is_smooth(redacted[top:bottom, left:right])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([lo.SAMPLE], {"pad": -1}, "pad must be"),
        ([lo.SAMPLE], {"only": "car"}, "no yunet class 'car'"),
        ([lo.SAMPLE], {"color": "rgb"}, "only for arrays"),
        ([lo.SAMPLE, lo.SAMPLE], {}, "never overwrites"),
        ([lo.SAMPLE, "boxes.jsonl"], {}, "blurred copy"),
        ([[lo.SAMPLE] * 2], {}, "output is required"),
    ],
)
def test_invalid_arguments_write_nothing(load_model, tmp_path, monkeypatch, arguments, options, message):
    model = load_model("yunet")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lo.UsageError, match=message):
        lo.blur(*arguments, model=model, **options)
    assert not list(tmp_path.iterdir())


def test_missing_source_raises(load_model, tmp_path):
    with pytest.raises(lo.SourceError, match="no such file"):
        lo.blur(tmp_path / "missing.jpg", model=load_model("yunet"))
    assert not list(tmp_path.iterdir())
