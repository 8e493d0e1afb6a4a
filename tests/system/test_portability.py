"""Failures that occur only on Windows, as far as Linux can reproduce them."""

import json
import os

import pytest

import lookonce as lo
from lookonce.datasets.output_files import sanitize_file_name
from tests.support.command import run_command


def test_json_output_is_utf8_under_legacy_code_page(tmp_path):
    result = lo.Found(width=9, height=9, names=["猫"], scores=[1], boxes=[[1, 1, 5, 5]], ids=[1])
    results_path = tmp_path / "r.jsonl"
    lo.save([(lo.Frame("é😀.mp4", time=0.0), result)], results_path)
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = run_command("count", results_path, "--line", "5,0,5,9", "--json", env=environment, encoding="utf-8")
    assert "é😀.mp4" in json.loads(process.stdout)["sources"]


@pytest.mark.parametrize(
    ("name", "expected_name"), [("aux", "aux_"), ("CON.jpg", "CON_.jpg"), ("com1", "com1_"), ("cone", "cone")]
)
def test_file_name_avoids_reserved_device_names(name, expected_name):
    assert sanitize_file_name(name) == expected_name
