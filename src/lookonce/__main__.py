"""Runs the command for `python -m lookonce`."""

from lookonce.cli.main import run_and_exit

if __name__ == "__main__":
    run_and_exit()
