"""The arguments for inference options, generated from their schema."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from lookonce.cli.arguments import JoinAction
from lookonce.errors import UsageError
from lookonce.models.options import SECOND_STAGE_OPTION_NAMES, get_option_schemas

if TYPE_CHECKING:
    from lookonce.models.model import Model

SECOND_STAGE_ARGUMENT_NAMES = ("then", *(f"then_{name}" for name in SECOND_STAGE_OPTION_NAMES))


def add_inference_arguments(parser: argparse.ArgumentParser, names: Iterable[str], **help_overrides: str) -> None:
    """Add an argument for each of the inference options `names`.

    Args:
        parser: The command's parser.
        names: Keys of `get_option_schemas()`.
        **help_overrides: Help text by option name, where the option has its own meaning or default in this command.
    """
    schemas = get_option_schemas()
    for name in names:
        schema = schemas[name]
        options: dict[str, Any] = {"help": help_overrides.get(name, schema.help)}
        if schema.value_type is bool:
            options |= {"action": "store_true", "default": None}
        else:
            options |= {"type": schema.value_type, "metavar": schema.metavar}
        if schema.is_list:
            options["action"] = JoinAction
        if schema.bare_value is not None:
            options |= {"nargs": "?", "const": schema.bare_value}
        if name == "then":
            options["action"] = "append"  # a repeated --then is rejected, instead of overriding the first
        parser.add_argument("--" + name.replace("_", "-"), **options)


def load_second_stage(arguments: argparse.Namespace) -> Model | None:
    """Load the model that `--then` names, on the same device as the first."""
    options: Any = {name: getattr(arguments, f"then_{name}") for name in SECOND_STAGE_OPTION_NAMES}
    if not arguments.then:
        if any(value is not None for value in options.values()):
            raise UsageError("--then-threshold and --then-only are for the model that --then names")
        return None
    if len(arguments.then) > 1:
        raise UsageError("--then takes one model")
    from lookonce.models.factory import get_model

    return get_model(arguments.then[0], device=arguments.device, **options)
