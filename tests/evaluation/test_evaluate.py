"""Validation of the arguments of `lookonce eval`."""

import pytest

from tests.support.command import run_command
from tests.support.evaluation_files import make_annotation, write_coco_dataset


@pytest.mark.parametrize(
    ("arguments", "exit_status", "message"),
    [
        (["--kind", "mask"], 2, "do not support the kind mask"),
        (["--split", "val"], 2, "no splits"),
        (["--ignore", "cta"], 2, "ground-truth class 'cta'"),
        (["--size", 320], 2, "size is an option of a model"),
        (["-o", "report.pdf"], 2, "ends in .html"),
        (["missing.json"], 1, "no such file"),
    ],
)
def test_command_rejects_invalid_arguments(tmp_path, arguments, exit_status, message):
    labels_path = write_coco_dataset(tmp_path / "labels.json", [make_annotation()])

    process = run_command("eval", labels_path, labels_path, *arguments, cwd=tmp_path)

    assert process.returncode == exit_status
    assert process.stdout == ""
    assert message in process.stderr
