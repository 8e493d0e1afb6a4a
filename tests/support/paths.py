"""Directories that tests read from."""

from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
#: Samples that are committed with the tests.
TEST_DATA_DIRECTORY = REPOSITORY_ROOT / "tests" / "data"
#: Real images, videos and model files. Tests that need them skip where this directory is absent.
SHARED_DIRECTORY = REPOSITORY_ROOT.parent / "shared"
