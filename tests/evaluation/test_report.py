import json
import re

import pytest

import lookonce as lo
from tests.support.command import run_command
from tests.support.evaluation_files import (
    XYWH_BOX,
    make_annotation,
    write_blank_image,
    write_coco_dataset,
    write_json,
)

SECOND_BOX = [100, 10, 50, 50]


@pytest.fixture(scope="module")
def input_paths(tmp_path_factory):
    """Labels with markup in their class names, and results that give both objects the first class."""
    directory = tmp_path_factory.mktemp("report")
    annotations = [make_annotation(category_id=1), make_annotation(category_id=2, box=SECOND_BOX)]
    labels_path = write_coco_dataset(directory / "dataset/labels.json", annotations, classes=["<b>", '"><script>'])
    write_blank_image(directory / "dataset/a.jpg")
    results = [make_annotation(box=box, score=0.7) for box in (XYWH_BOX, SECOND_BOX)]
    return labels_path, write_json(directory / "a&b.json", results)


@pytest.fixture(scope="module")
def comparison(input_paths, tmp_path_factory):
    """The JSON output and the HTML report of comparing the results with the labels themselves."""
    labels_path, results_path = input_paths
    report_path = tmp_path_factory.mktemp("comparison") / "new/report.html"
    process = run_command("eval", labels_path, results_path, labels_path, "--json", "-o", report_path)
    return json.loads(process.stdout), report_path.read_text("utf-8")


def test_comparison_has_both_evaluations(comparison):
    metrics, html = comparison
    assert metrics["other"]["AP"] == pytest.approx(1)
    assert "best: 0.700" in html
    assert "best: 1.000" in html
    assert "<span>background</span>" in html


def test_report_escapes_names(comparison):
    _, html = comparison
    assert "<script" not in html
    assert "predicted as &lt;b&gt;" in html
    assert "a&amp;b.json vs. labels.json" in html


def test_report_has_no_external_resources(comparison):
    _, html = comparison
    urls = re.findall(r'(?:href|src)="([^"]*)', html)
    assert {url.partition(";")[0] for url in urls} == {"data:image/jpeg"}
    assert "url(" not in html


def test_report_does_not_overwrite_input_through_symlink(input_paths, tmp_path):
    labels_path, results_path = input_paths
    link = tmp_path / "link.html"
    link.symlink_to(labels_path.with_name("a.jpg"))
    original_bytes = link.read_bytes()

    with pytest.raises(lo.UsageError, match="is an input"):
        lo.evaluate(labels_path, results_path).report(link)
    assert link.read_bytes() == original_bytes


def test_report_rejects_scores_of_different_kinds(input_paths, tmp_path):
    with pytest.raises(lo.UsageError, match="same kind"):
        lo.evaluate(*input_paths).report(tmp_path / "report.html", lo.evaluate(*input_paths, kind="voc"))
    assert not (tmp_path / "report.html").exists()
