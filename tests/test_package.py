"""The top-level package: its public names, and what importing and running it must not do."""

import os
import subprocess
import sys

import pytest

import lookonce as lo


def run_python(program):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    process = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize("name", [name for name in lo.__all__ if name != "SAMPLE"])
def test_public_name_resolves_and_is_documented(name):
    assert getattr(lo, name).__doc__


def test_import_loads_no_heavy_module():
    run_python("import sys, lookonce; assert not {'numpy', 'cv2', 'PIL'} & sys.modules.keys()")


def test_inference_opens_no_socket_and_does_not_import_torch(load_model):
    load_model("yolox-nano")
    load_model("pose-full")
    run_python("""
import os, sys, lookonce as lo
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
assert lo.load("yolox-nano")(lo.SAMPLE) and lo.load("pose")(lo.SAMPLE)
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and "torch" not in sys.modules
""")
