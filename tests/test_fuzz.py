"""Regression tests for the fuzzer's findings, and a short seeded run of its harness without atheris."""

import gzip
import json
import random
import re
import struct
import sys
import tracemalloc

import pytest

from lookonce.datasets.loader import load_dataset
from tests.support.paths import REPOSITORY_ROOT

sys.path.append(str(REPOSITORY_ROOT / "fuzz"))

from harness import FuzzHarness
from mutations import mutate_text_file
from samples import JPEG, SAMPLES

IMAGE_JSONL = ("image-jsonl", "results.jsonl")
VIDEO_JSONL = ("video-jsonl", "results.jsonl")
COCO_JSON = ("coco", "labels.json")
CVAT_XML = ("cvat", "annotations.xml")
MOT_TEXT = ("mot-results", "results.txt")
MAX_PEAK_BYTES = 100e6


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    return FuzzHarness(tmp_path_factory.mktemp("samples"), SAMPLES)


def run_with_replacement(harness, target, old, new, operation_name):
    """Replace the first `old` in the `target` file with `new`, and return the operation's error or None."""
    sample_name, filename = target
    content = SAMPLES[sample_name][filename]
    assert old.encode() in content
    return harness.run_operation(sample_name, filename, content.replace(old.encode(), new.encode(), 1), operation_name)


def format_test_id(value):
    return str(value)[:30]


@pytest.mark.parametrize("sample_name", SAMPLES)
def test_sample_has_valid_labels(harness, sample_name):
    path = harness.root / sample_name / harness.get_input_name(sample_name)
    dataset = load_dataset(path).require_valid_labels()
    assert sum(sample.label_count for sample in dataset.samples) > 0


@pytest.mark.parametrize(
    ("target", "old", "new", "operation_name", "expected_pattern"),
    [
        # Numbers that overflow.
        (("visdrone", "annotations/a.txt"), "5,5", "5,1e308", "to-yolo", "line 1: a value must be a number"),
        (MOT_TEXT, "1,1,4", "1,1,1e17", "track", "line 1: .*'pedestrian' exceeds the limit of 10,000,000"),
        (("mot-results", "seqinfo.ini"), "Rate=10", "Rate=1e-320", "track", "frame rate .* is too low"),
        (("labelme", "a.json"), 'Height": 30', 'Height": 9007199254740992', "to-coco", "width and height must be"),
        (("coco-boxes", "results.json"), "[5, 5,", "[5, 1e300,", "evaluate", "exceeds the limit"),
        (IMAGE_JSONL, '"box": [5', '"box": [1e308', "save", "line 1: .*position"),
        (IMAGE_JSONL, '"width": 40', '"width": 1e30', "to-coco", "width and height must be"),
        (VIDEO_JSONL, '"time": 0.1', '"time": 1e308', "draw", "line 2: .*time must be a number"),
        (VIDEO_JSONL, '"frame": 1', '"frame": 1e30', "track-offline", "frame must be an integer"),
        (VIDEO_JSONL, '"time": 0.6', '"time": 70000', "draw", "over 600 s apart"),
        # Values of the wrong type.
        (VIDEO_JSONL, '"path": "a.jpg"', '"path": 3.5', "draw", "path must be a string"),
        (VIDEO_JSONL, '"fingerprint": null', '"fingerprint": [1]', "draw", "fingerprint must be a string"),
        (VIDEO_JSONL, '"model": "m"', '"model": {"a": 1}', "to-coco", "model must be a string"),
        (IMAGE_JSONL, '["left_ear"', '[["left_ear"]', "evaluate", "must be strings"),
        (IMAGE_JSONL, '"pairs": [[0, 1]]', '"pairs": [[0, 9999]]', "draw", "index is out of range"),
        (IMAGE_JSONL, '"owner": 0', '"owner": 7', "draw", "owner should be the index"),
        (COCO_JSON, '"split": "train"', '"split": ["a"]', "to-coco", "split must be a string"),
        (COCO_JSON, '"split": "train"', '"split": "../../a"', "to-yolo", "split must be a plain name"),
        (("labelme", "a.json"), '"label": "nose", ', "", "to-coco", "the key 'label' is missing"),
        (
            IMAGE_JSONL,
            '"height": 30, "model": "m", "version": 1, "found": []',
            '"height": 0, "found": []',
            "to-yolo",
            "size",
        ),
        # Names that exceed the file system's limit.
        (VIDEO_JSONL, "a.jpg", "é" * 300, "draw", "cannot be found"),
        # Small inputs that would take hours or gigabytes.
        (("cvat-video", "annotations.xml"), "<size>3", "<size>9999999", "to-coco", "at most 1,000,000 may have no"),
        (("mot-results", "seqinfo.ini"), "Length=4", "Length=2147483648", "track", "at most 1,000,000 may have no"),
        (CVAT_XML, 'width="40" height="30"', 'width="70000" height="70000"', "to-masks", "over the limit"),
        (("labelme", "a.json"), '40, "imageHeight": 30', '70000, "imageHeight": 70000', "to-masks", "over the limit"),
        (COCO_JSON, "[[5, 5, 20, 5,", "[[5, 5, 9999999, 5,", "evaluate", "far outside its image"),
        (IMAGE_JSONL, '"size": [30, 40]', '"size": [70000, 70000]', "save", "its mask is 70000x70000"),
        (("yolo-poses", "data.yaml"), "[2, 3]", "[9999, 3]", "to-coco", "1 to 2,000 points"),
        (("masks", "masks/a.png"), "IDAT", "\0DAT", "to-masks", "a.png"),
    ],
    ids=format_test_id,
)
def test_invalid_value_is_rejected(harness, target, old, new, operation_name, expected_pattern):
    error = run_with_replacement(harness, target, old, new, operation_name)
    assert error is not None
    assert re.search(expected_pattern, str(error))


@pytest.mark.parametrize(
    ("target", "old", "new", "operation_name"),
    [
        # Numbers that overflow.
        (VIDEO_JSONL, '"time": 0.1', '"time": 1e-320', "draw"),
        # Values of the wrong type.
        (COCO_JSON, '"frame": 3', '"frame": "third"', "to-mot"),
        (("coco-boxes", "results.json"), '"image_id": 1', '"image_id": ["1"]', "to-coco"),
        (VIDEO_JSONL, '"box": [4,', '"box": [null,', "track"),
        # Names that exceed the file system's limit.
        (VIDEO_JSONL, "a.jpg", "é" * 300, "check"),
        (COCO_JSON, "b.jpg", "é" * 300, "to-voc"),
        # Small inputs that would take hours or gigabytes.
        (COCO_JSON, '"iscrowd": 1', '"iscrowd": 1e15', "to-yolo"),
        (COCO_JSON, '"iscrowd": 1', '"iscrowd": 1e30', "to-coco"),
    ],
    ids=format_test_id,
)
def test_unusual_value_is_accepted(harness, target, old, new, operation_name):
    assert run_with_replacement(harness, target, old, new, operation_name) is None


def test_error_names_mask_with_invalid_chunk_length(harness):
    content = SAMPLES["masks"]["masks/a.png"]
    offset = content.index(b"IDAT")
    corrupt_content = content[: offset - 4] + struct.pack(">I", 5) + content[offset:]
    error = harness.run_operation("masks", "masks/a.png", corrupt_content, "to-masks")
    assert "a.png: the image is damaged" in str(error)


def make_gzip_bomb():
    return gzip.compress(bytes(10**6)) * 500


def make_csv_bomb_files():
    return {"a.csv.gz": make_gzip_bomb()}


def make_idx_bomb_files():
    header = gzip.compress(b"\0\0\x08\x01\0\0\0\x01")
    return {"a-labels-idx1-ubyte.gz": b"", "a-images-idx3-ubyte.gz": header + make_gzip_bomb()}


def make_yaml_alias_bomb_files():
    aliases = "".join(f"a{depth + 1}: &a{depth + 1} [*a{depth}, *a{depth}]\n" for depth in range(60))
    config = f"a0: &a0 [x, x]\n{aliases}names: [a]\nkpt_shape: *a60"
    return {"a.jpg": JPEG, "a.txt": b"0 0.5 0.5 0.2 0.2", "data.yaml": config.encode()}


def make_sparse_column_files():
    rows = [{"name": "a", "box": [0, 0, 1, 1], f"key{index}": 1} for index in range(5000)]
    return {"a.jsonl": json.dumps({"source": "a", "width": 1, "height": 1, "found": rows}).encode()}


@pytest.mark.parametrize(
    ("make_files", "expected_message"),
    [
        (make_csv_bomb_files, "a line of over"),
        (make_idx_bomb_files, "contains more"),
        (make_yaml_alias_bomb_files, "must be a number"),
        (make_sparse_column_files, "1000 keys"),
    ],
)
def test_expanding_input_is_rejected_in_bounded_memory(make_files, expected_message, tmp_path):
    for filename, content in make_files().items():
        (tmp_path / filename).write_bytes(content)
    tracemalloc.start()
    try:
        issues = load_dataset(tmp_path).issues
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert expected_message in str(issues[0])
    assert peak_bytes < MAX_PEAK_BYTES


def test_mutated_samples_raise_only_lookonce_errors(harness):
    rng = random.Random(0)
    targets = harness.list_targets(SAMPLES)
    text_targets = [(name, filename) for name, filename in targets if not filename.endswith(("ubyte", ".png"))]
    errors = []
    for sample_name, filename in text_targets * 5:
        content = mutate_text_file(filename, SAMPLES[sample_name][filename], rng)
        operation_name = rng.choice(["check", "evaluate", "to-coco"])
        # A sequence of 70,000 frames is valid, and slow.
        if operation_name in harness.get_operations(sample_name) and b"70000" not in content:
            errors.append(harness.run_operation(sample_name, filename, content, operation_name))
    assert 0.2 < errors.count(None) / len(errors) < 0.9
