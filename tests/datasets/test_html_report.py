import numpy as np

from lookonce.datasets.html_report import render_dataset_report
from lookonce.datasets.validation import validate_dataset
from tests.support.command import run_command
from tests.support.dataset_files import create_dataset, make_coco_document, write_files


def test_report_escapes_class_names_and_embeds_images(tmp_path):
    annotations = [{"bbox": [1, 2, 9, 9]}, {"bbox": [1, 2, 9, 9], "category_id": 2}]
    document = make_coco_document(annotations, ("../x", "<b>"))
    document["images"][0]["file_name"] = "../../a.jpg"
    root = write_files(tmp_path / "input/nested", {"a.json": document, "a.jpg": (40, 30)})

    assert run_command("data", "check", root, "-o", tmp_path / "report.html").returncode == 0

    html = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;b&gt;" in html
    assert "<b>" not in html
    assert "data:image/jpeg" in html


def test_report_lists_issue_location_relative_to_root(tmp_path):
    dataset = create_dataset(tmp_path, {"a.jpg": (40, 30), "a.txt": "0 .5 .5 .2 .2\n0 .5 .5 0 0"})
    html = render_dataset_report(validate_dataset(dataset))
    assert '<span class="error">impossible box</span>' in html
    assert "<td>a.txt, line 2</td>" in html


def test_report_shows_pixel_percentages_for_semantic_masks(tmp_path):
    dataset = create_dataset(tmp_path, {"images/a.jpg": (4, 1), "masks/a.png": np.array([[0, 0, 0, 3]], np.uint8)})
    html = render_dataset_report(validate_dataset(dataset))
    assert "% of pixels" in html
    assert "<td>75.0</td>" in html
