import json
from types import SimpleNamespace

import cv2
import pytest

from lookonce.datasets.loader import load_dataset
from lookonce.datasets.validation import validate_dataset
from tests.support.command import run_command
from tests.support.dataset_files import YOLO_BOX_ROW, make_smooth_image, write_files


def read_all_files(root):
    return {path: path.read_bytes() for path in root.rglob("*.*")}


@pytest.fixture(scope="module")
def check_run(tmp_path_factory):
    """The result of `data check --json` on a YOLO dataset with one defect of several types."""
    root = tmp_path_factory.mktemp("defects")
    images = {
        "images/train/a.png": make_smooth_image(0),
        "images/train/b.png": make_smooth_image(1),
        "images/train/c.png": make_smooth_image(2),
        "images/val/a.png": make_smooth_image(0),
        "images/val/b.jpg": cv2.resize(make_smooth_image(1), (192, 144)),
        "images/val/d.jpg": make_smooth_image(5),
    }
    labels = {name.replace("images", "labels")[:-3] + "txt": YOLO_BOX_ROW for name in images}
    labels["labels/train/c.txt"] = "0 .5 .5 .2 .2\n0 .5 .5 0 .2\n0 1.5 .5 .2 .2\n7.5 0 0 0 0"
    labels["labels/val/e.txt"] = "0 .5 .5 .1 .1"
    write_files(root, images | labels)
    truncated_path = root / "images/val/d.jpg"
    truncated_path.write_bytes(truncated_path.read_bytes()[:900])
    padded_path = root / "images/val/b.jpg"
    padded_path.write_bytes(padded_path.read_bytes() + b"trailing")

    original_files = read_all_files(root)
    process = run_command("data", "check", root, "--json")
    return SimpleNamespace(
        root=root, original_files=original_files, returncode=process.returncode, report=json.loads(process.stdout)
    )


def test_check_reports_type_file_and_line_of_issues(check_run):
    issues = {
        (issue["kind"], issue["file"].removeprefix(f"{check_run.root}/"), issue["line"])
        for issue in check_run.report["problems"]
    }
    assert issues == {
        ("broken label", "labels/train/c.txt", 4),
        ("impossible box", "labels/train/c.txt", 2),
        ("impossible box", "labels/train/c.txt", 3),
        ("orphan label", "labels/val/e.txt", None),
        ("unreadable image", "images/val/d.jpg", None),
        ("duplicate across splits", "images/val/a.png", None),
        ("near-duplicate across splits", "images/val/b.jpg", None),
    }
    assert check_run.returncode == 1


def test_check_counts_splits_and_labels(check_run):
    assert check_run.report["splits"] == {"train": 3, "val": 3}
    assert check_run.report["classes"]["0"]["labels"] == 8


def test_check_json_has_stable_keys(check_run):
    assert list(check_run.report) == ["format", "kinds", "images", "labels", "splits", "classes", "problems"]
    assert list(check_run.report["classes"]["0"]) == ["labels", "images", "small", "medium", "large"]
    assert list(check_run.report["problems"][0]) == ["kind", "file", "line", "message"]


def test_check_modifies_no_file(check_run):
    assert read_all_files(check_run.root) == check_run.original_files


def test_validate_finds_single_pixel_boxes_in_bccd(shared_data):
    report = validate_dataset(load_dataset(shared_data / "bccd"))
    issues = [issue for issue in report.issues if issue.issue_type == "impossible box"]
    assert [issue.file[-9:] for issue in issues] == ["00338.xml", "00343.xml"]
    assert all(issue.line for issue in issues)
