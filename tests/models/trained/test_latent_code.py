"""Code files, and the commands `encode` and `decode`."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from lookonce.models.trained.latent_code import LatentCode
from tests.support.command import run_command
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.shape_datasets import make_left_bright_image

MODEL_DIRECTORY = TEST_DATA_DIRECTORY / "autoencoder-v1"
CODE_PATH = TEST_DATA_DIRECTORY / "left-v1.code"


@pytest.fixture
def image_directory(tmp_path):
    directory = tmp_path / "images"
    (directory / "nested").mkdir(parents=True)
    Image.fromarray(make_left_bright_image()).save(directory / "a.png")
    Image.fromarray(make_left_bright_image(150)).save(directory / "a.bmp")
    Image.fromarray(make_left_bright_image(240, 40, 24)).save(directory / "nested/b.png")
    return directory


def test_version_1_code_decodes():
    decoded = np.asarray(lo.load(MODEL_DIRECTORY).decode(CODE_PATH), float)
    assert np.abs(decoded - make_left_bright_image(200, 16, 8)).mean() < 20


def test_version_1_code_is_written_back_unchanged():
    assert bytes(lo.load(MODEL_DIRECTORY).predictor.read(CODE_PATH)) == CODE_PATH.read_bytes()


def test_any_corrupted_byte_is_rejected():
    rng = np.random.default_rng(0)
    content = CODE_PATH.read_bytes()
    for _ in range(300):
        corrupted = bytearray(content)
        corrupted[rng.integers(len(content))] ^= int(rng.integers(1, 256))
        length = rng.choice([len(content), rng.integers(len(content))])
        with pytest.raises(lo.SourceError):
            LatentCode.from_bytes(bytes(corrupted[:length]))


def test_commands_report_actual_sizes_and_errors(image_directory, tmp_path):
    code_directory = tmp_path / "codes"
    decoded_directory = tmp_path / "decoded"
    encoding = json.loads(
        run_command("encode", MODEL_DIRECTORY, image_directory, "-o", code_directory, "--json").stdout
    )
    decoding = json.loads(
        run_command("decode", MODEL_DIRECTORY, code_directory, "-o", decoded_directory, "--json").stdout
    )
    names = [path.relative_to(decoded_directory).as_posix() for path in sorted(decoded_directory.rglob("*.png"))]
    assert names == ["a.bmp.png", "a.png.png", "nested/b.png"]
    for encoded, decoded in zip(encoding.pop("files"), decoding.pop("files"), strict=True):
        original = np.asarray(Image.open(encoded["source"]), float)
        reconstruction = np.asarray(Image.open(decoded["output"]), float)
        assert encoded["error"] == pytest.approx(np.square(original - reconstruction).mean() ** 0.5, abs=0.01)
        assert encoded["pixel_bytes"] == original.size
        assert encoded["code_bytes"] == (tmp_path / encoded["output"]).stat().st_size
    assert encoding == decoding
    assert encoding["code_bytes"] == 3 * (16 + 8)


def test_decode_reports_invalid_files_and_processes_the_rest(tmp_path):
    content = CODE_PATH.read_bytes()
    code = LatentCode.from_bytes(content)
    invalid_files = {
        "other_model": (bytes(replace(code, model_digest="00000000")), "the model @00000000"),
        "truncated": (content[:-3], "damaged"),
        "bit_flip": (content[:15] + bytes([content[15] ^ 1]) + content[16:], "damaged"),
        "newer": (content[:3] + b"\2" + content[4:], "newer lookonce"),
        "oversized": (bytes(replace(code, width=65535, height=65535)), "limit"),
        "empty": (b"", "not a code file"),
    }
    (tmp_path / "valid.code").write_bytes(content)
    expected_reasons = {"absent": "no such file"}
    for name, (invalid_content, reason) in invalid_files.items():
        (tmp_path / f"{name}.code").write_bytes(invalid_content)
        expected_reasons[name] = reason

    process = run_command("decode", MODEL_DIRECTORY, tmp_path, tmp_path / "absent.code", "-o", tmp_path / "output")
    assert process.returncode == 1
    assert [path.name for path in (tmp_path / "output").iterdir()] == ["valid.png"]
    for name, reason in expected_reasons.items():
        assert any(f"{name}.code" in line and reason in line for line in process.stderr.splitlines()), name


def test_decode_replaces_a_file_only_with_overwrite(image_directory):
    output_path = image_directory / "a.png"
    original_content = output_path.read_bytes()
    arguments = ("decode", MODEL_DIRECTORY, CODE_PATH, "-o", output_path)
    assert "--overwrite" in run_command(*arguments).stderr
    assert output_path.read_bytes() == original_content
    assert run_command(*arguments, "--overwrite").returncode == 0
    assert Image.open(output_path).size == (16, 8)


def test_encode_rejects_one_output_file_for_several_images(image_directory, tmp_path):
    assert run_command("encode", MODEL_DIRECTORY, image_directory, "-o", tmp_path / "one.code").returncode == 2


def test_encode_rejects_other_model_types(image_directory, tmp_path):
    assert "--task autoencoder" in run_command("encode", "objects", image_directory, "-o", tmp_path / "output").stderr
