import subprocess
import sys

import pytest

from tests.support.command import run_command

pytestmark = pytest.mark.usefixtures("workspace")

MODEL = "blazeface-full"


def test_quiet_prints_results_but_no_status():
    process = run_command("find", MODEL, "photos", "--quiet")
    assert (process.returncode, process.stderr) == (0, "")
    assert "face" in process.stdout


def test_quiet_still_prints_errors():
    process = run_command("find", MODEL, "photos", "missing.jpg", "--quiet")
    assert process.returncode == 1
    assert "missing.jpg" in process.stderr


def test_verbose_prints_version_options_and_weights():
    process = run_command("--verbose", "find", MODEL, "photos")
    for expected in ("Python 3.", "threshold=0.5", ".tflite", "found 2 face"):
        assert expected in process.stderr


def run_entry_point(setup_code):
    """Run `lookonce models`, with `setup_code` executed while the command is running."""
    program = f"""
import sys
from lookonce.cli import main
from lookonce.cli.commands import models

def run(arguments):
    {setup_code}
    return False

models.run = run
sys.argv = ["lookonce", "models"]
main.run_and_exit()
"""
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_exit_runs_handlers_flushes_output_and_keeps_status():
    process = run_entry_point("import atexit; atexit.register(print, 'cleaned up')")
    assert (process.returncode, process.stdout) == (1, "cleaned up\n")


def test_exit_prints_no_nanobind_leak_report():
    pytest.importorskip("triton")
    process = run_entry_point("import onnx, triton.language; from torch import _dynamo")
    assert (process.returncode, process.stderr) == (1, "")
