import logging
import subprocess
import sys

import pytest

from lookonce.cli.parser import COMMANDS, parse_arguments
from lookonce.models.options import get_option_schemas


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_verbosity_options(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse_arguments([command, "--help"])
    help_text = capsys.readouterr().out
    assert "--quiet" in help_text
    assert "--verbose" in help_text


def test_top_level_help_does_not_import_numpy():
    process = subprocess.run([sys.executable, "-X", "importtime", "-m", "lookonce"], capture_output=True, text=True)
    assert "exit status" in process.stdout
    assert "numpy" not in process.stderr


@pytest.mark.parametrize(
    ("argv", "expected_level"),
    [
        ("find faces a.jpg", logging.INFO),
        ("find faces -q a.jpg", logging.WARNING),
        ("-v find faces a.jpg", logging.DEBUG),
        ("data --quiet check set", logging.WARNING),
        ("data check set --verbose", logging.DEBUG),
    ],
)
def test_verbosity_is_accepted_at_any_position(argv, expected_level):
    assert parse_arguments(argv.split()).log_level == expected_level


def test_find_has_an_argument_for_every_inference_option():
    assert vars(parse_arguments(["find", "faces"])).keys() >= get_option_schemas().keys()


def test_repeated_list_option_is_joined():
    assert parse_arguments(["find", "objects", "a.jpg", "--only", "cat", "--only", "dog,bird"]).only == "cat,dog,bird"


def test_bare_tile_option_does_not_consume_source():
    arguments = parse_arguments(["find", "objects", "--tile", "a.jpg"])
    assert (arguments.tile, arguments.sources) == ("auto", ["a.jpg"])


@pytest.mark.parametrize("anchor", ["center", "centre"])
def test_count_accepts_both_spellings_of_center(anchor):
    assert parse_arguments(["count", "r.jsonl", "--anchor", anchor]).anchor == anchor


@pytest.mark.parametrize(
    ("argv", "hint"),
    [
        ("predict model=best.onnx source=a.jpg", "Use `lookonce find`"),
        ("val data=coco.yaml", "Use `lookonce eval`"),
        ("detect train data=coco.yaml", "Use `lookonce train`"),
        ("fnid faces", "maybe you meant 'find'"),
        ("find objects a.jpg --conf 0.5", "no option --conf. Use --threshold"),
        ("find objects a.jpg --conf-thres=0.5", "no option --conf-thres. Use --threshold"),
        ("find objects a.jpg imgsz=640", "no option imgsz=. Use --size"),
        ("find objects a.jpg threshold=0.5", "no option threshold=. Use --threshold"),
        ("find objects --source a.jpg", "Pass SOURCE as a positional argument"),
        ("train cells --lr0 0.01", "no option --lr0. Use --rate"),
        ("train data=cells.yaml", "Pass DATA as a positional argument"),
    ],
)
def test_other_tools_names_are_answered_with_ours(argv, hint, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse_arguments(argv.split())
    assert hint in capsys.readouterr().err


def test_file_and_option_value_with_equals_sign_are_not_taken_for_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "size=640").mkdir()
    (tmp_path / "size=640/a.jpg").touch()
    assert parse_arguments(["find", "objects", "size=640", "size=640/*.jpg"]).sources == ["size=640", "size=640/*.jpg"]
    assert parse_arguments(["count", "r.jsonl", "--zone", "source=0,0,9,9", "--source", "a.mp4"]).zone == [
        "source=0,0,9,9"
    ]
