"""Answers the command and option names of other tools, such as Ultralytics' `predict` and `imgsz=640`, with ours."""

import argparse
import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

_COMMAND_NAMES = {
    **dict.fromkeys(("predict", "detect", "infer", "segment", "classify", "pose", "obb"), "find"),
    **dict.fromkeys(("val", "validate", "evaluate", "test"), "eval"),
    **dict.fromkeys(("finetune", "fit"), "train"),
    "convert": "data convert",
    "download": "models get",
}
#: In addition to the inference options in `PEER_OPTION_NAMES`.
_OPTION_NAMES = {
    **dict.fromkeys(("lr", "lr0", "learning_rate"), "rate"),
    **dict.fromkeys(("project", "save_dir", "output_dir"), "output"),
    **dict.fromkeys(("vid_stride", "stride"), "every"),
    "conf_thres": "threshold",
    "iou_thres": "iou",
    "pretrained": "from",
    "view_img": "show",
}
#: Other tools' options for what lookonce takes as a positional argument, with the metavar of that argument.
_POSITIONAL_NAMES = {"model": "MODEL", "weights": "MODEL", "source": "SOURCE", "data": "DATA"}


def describe_peer_command(tokens: Sequence[str]) -> str | None:
    """Return an error message if `tokens` start with another tool's command name."""
    if not tokens or tokens[0] not in _COMMAND_NAMES:
        return None
    # Ultralytics takes a task before the mode, as in `detect train`.
    mode = tokens[1] if len(tokens) > 1 else ""
    name = mode if mode in ("train", "export", "track") else _COMMAND_NAMES.get(mode, _COMMAND_NAMES[tokens[0]])
    return f"there is no command {tokens[0]!r}. Use `lookonce {name}`."


def describe_peer_option(tokens: Sequence[str], parser: argparse.ArgumentParser) -> str | None:
    """Return an error message for the first of `tokens` that is another tool's spelling of an argument of `parser`."""
    spellings = list(_iterate_option_spellings(tokens))
    own_words = set(re.findall(r"[\w-]+", parser.format_help())) if spellings else set()
    for spelling in spellings:
        if spelling in own_words:
            continue
        from lookonce.models.options import PEER_OPTION_NAMES

        name = spelling.strip("-=").replace("-", "_")
        for candidate in (name, (PEER_OPTION_NAMES | _OPTION_NAMES).get(name)):
            flag = f"--{candidate}".replace("_", "-")
            if flag in own_words:
                return f"there is no option {spelling}. Use {flag}."
        if _POSITIONAL_NAMES.get(name) in own_words:
            return f"there is no option {spelling}. Pass {_POSITIONAL_NAMES[name]} as a positional argument."
    return None


def _iterate_option_spellings(tokens: Sequence[str]) -> Iterator[str]:
    """Yield "--name" for each long option, and "name=" for each assignment that is neither a value nor a path."""
    for previous_token, token in pairwise(["", *tokens]):
        name, equals_sign, _ = token.partition("=")
        is_option_value = previous_token.startswith("-") and "=" not in previous_token
        if name.startswith("--"):
            yield name
        elif equals_sign and name.isidentifier() and not is_option_value and not _is_path(token):
            yield f"{name}="


def _is_path(token: str) -> bool:
    """Return whether `token`, such as "size=640/*.jpg", names existing files."""
    return os.path.lexists(token) or next(glob.iglob(token), None) is not None  # noqa: PTH207
