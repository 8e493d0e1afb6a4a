"""Follow docs/from-mediapipe.md in a new environment that has MediaPipe, and run the page's camera loop in a window.

    xvfb-run python benchmarks/migration.py [mediapipe==VERSION]

It installs packages from the package index, and takes about a minute.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from arguments import create_parser

REPOSITORY_ROOT = Path(__file__).parents[1]
VIDEO_PATH = REPOSITORY_ROOT.parent / "shared/data/videos/tfjs/asl_hand.25fps.mp4"
FINAL_ASSERTION = "assert results.multi_hand_landmarks and cv2.getWindowImageRect('Hands')[2] > 0"


def extract_first_code_block(markdown, language):
    return re.findall(rf"```{language}\n(.*?)```", markdown, re.DOTALL)[0]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("requirement", nargs="?", default="mediapipe==0.10.21", help="default: %(default)s")
    requirement = parser.parse_args().requirement
    page = (REPOSITORY_ROOT / "docs/from-mediapipe.md").read_text("utf-8")
    install_script = f"pip install {shlex.quote(requirement)}\n{extract_first_code_block(page, 'sh')}"
    camera_loop = extract_first_code_block(page, "py").replace("VideoCapture(0)", f"VideoCapture({str(VIDEO_PATH)!r})")
    with tempfile.TemporaryDirectory() as venv_directory:
        environment = os.environ | {"PATH": f"{venv_directory}/bin:{os.environ['PATH']}", "PYTHONPATH": ""}
        subprocess.run([sys.executable, "-m", "venv", venv_directory], check=True)
        subprocess.run(
            ["bash", "-ec", install_script], cwd=REPOSITORY_ROOT, env=environment, check=True, stdout=subprocess.DEVNULL
        )
        command = [f"{venv_directory}/bin/python", "-c", camera_loop + FINAL_ASSERTION]
        subprocess.run(command, cwd=venv_directory, env=environment, check=True)
    print(f"After migrating from {requirement}, the loop processed the video, detected the hand and showed its window.")


if __name__ == "__main__":
    main()
