"""Check that the base install needs no compiler: python tools/wheels.py

For each platform, uv resolves all direct and transitive dependencies from wheels alone. Nothing is installed.
"""

import os
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
#: uv's name for each supported platform, which includes the oldest supported glibc.
PLATFORMS = ("aarch64-apple-darwin", "x86_64-pc-windows-msvc", "x86_64-manylinux_2_28", "aarch64-manylinux_2_28")
MIN_MACOS_VERSION = "14.0"


def check_platform(platform: str, python_version: str) -> bool:
    """Print the outcome for `platform`, and return whether every dependency has a wheel."""
    command = ["uv", "pip", "compile", str(REPOSITORY_ROOT / "pyproject.toml"), "--only-binary", ":all:", "--quiet"]
    command += ["--python-version", python_version, "--python-platform", platform]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": MIN_MACOS_VERSION}
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    outcome = process.stderr if process.returncode else f"{process.stdout.count('==')} packages, all with wheels"
    print(f"Python {python_version} on {platform}: {outcome}")
    return process.returncode == 0


if __name__ == "__main__":
    python_version = (REPOSITORY_ROOT / ".python-version").read_text().strip()
    outcomes = [check_platform(platform, python_version) for platform in PLATFORMS]
    sys.exit(0 if all(outcomes) else 1)
