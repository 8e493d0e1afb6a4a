"""Parses inference options from a query or a stream's JSON message, and describes them for OpenAPI.

One parser serves both, because a message changes the options that the stream's query set. It follows the command line:
flags need no value, lists can be repeated, and `then-only` is `then_only`.
"""

from collections.abc import Collection, Mapping
from typing import Any

from starlette.datastructures import QueryParams

from lookonce.errors import UsageError
from lookonce.models.factory import load_prompted_model
from lookonce.models.model import Model
from lookonce.models.options import (
    SECOND_STAGE_OPTION_NAMES,
    OptionSchema,
    get_option_schemas,
    make_unknown_option_error,
)
from lookonce.models.prompts import Prompts
from lookonce.server.errors import MAX_QUOTED_LENGTH, quote_value
from lookonce.server.model_pool import ModelPool

#: The unparsed values of each option, by name.
type RawOptions = dict[str, list[str]]

#: The server, not a request, decides where a model runs.
_OPTION_SCHEMAS = {name: schema for name, schema in get_option_schemas().items() if name != "device"}
#: Prompts can be repeated, and each value is a list of coordinates.
_PROMPT_DESCRIPTIONS = {
    "box": "X1,Y1,X2,Y2 around an object, for sam",
    "click": "X,Y on the object, for sam",
    "avoid": "X,Y off the object, for sam",
}
_OPTION_NAMES = (*_OPTION_SCHEMAS, *_PROMPT_DESCRIPTIONS)
_BOOLEAN_VALUES = {
    **dict.fromkeys(("", "1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}
_JSON_TYPES = {float: "number", int: "integer", str: "string", bool: "boolean"}
_TYPE_DESCRIPTIONS = {float: "a number", int: "an integer", str: "a string", bool: "true or false"}
#: The limit for `tile`. Its model-side parser would otherwise convert, and quote, a number of any length.
_MAX_OPTIONAL_VALUE_LENGTH = 100


def describe_option_parameters() -> dict[str, Any]:
    """Return the OpenAPI fields that list the options as query parameters."""
    parameters = [
        {"name": name, "in": "query", "description": schema.help, "schema": {"type": _JSON_TYPES[schema.value_type]}}
        for name, schema in _OPTION_SCHEMAS.items()
    ]
    parameters += [
        {"name": name, "in": "query", "description": description, "schema": {"type": "string"}}
        for name, description in _PROMPT_DESCRIPTIONS.items()
    ]
    return {"parameters": parameters}


def read_query_options(query: QueryParams, exclude: Collection[str]) -> RawOptions:
    """Return every parameter of `query` but those in `exclude`."""
    return {name.replace("-", "_"): query.getlist(name) for name in query if name not in exclude}


def merge_options(raw_options: RawOptions, message: Mapping[str, Any]) -> RawOptions:
    """Return `raw_options` with the changes in a JSON message. Null restores an option's default."""
    merged_options = dict(raw_options)
    for name, value in message.items():
        if value is None and name in _OPTION_NAMES:
            merged_options.pop(name, None)
        else:
            merged_options[name] = _convert_to_query_values(name, value)
    return merged_options


async def apply_options(model: Model, raw_options: RawOptions, model_pool: ModelPool) -> Model:
    """Return `model` with the options applied. `then` names a model in `model_pool`, never a path.

    Raises:
        UsageError: If an option is unknown, invalid, or not supported by `model`.
        HttpError: 404 if `then` is not a known model.
    """
    options = {name: _parse_option(name, values) for name, values in raw_options.items()}
    prompts = {name: options.pop(name, None) for name in _PROMPT_DESCRIPTIONS}
    second_stage_options = {
        name: options.pop(f"then_{name}") for name in SECOND_STAGE_OPTION_NAMES if f"then_{name}" in options
    }
    if "then" in options:
        second_stage = await model_pool.load_model(options["then"])
        options["then"] = second_stage.using(**second_stage_options)
    elif second_stage_options:
        raise UsageError(f"then_{next(iter(second_stage_options))} requires a second-stage model. Set `then`.")
    if any(prompts.values()):
        return load_prompted_model(model, Prompts.parse(**prompts), **options)
    return model.using(**options)


def _convert_to_query_values(name: str, value: Any) -> list[str]:
    """Return a JSON value as a query would have it. A prompt may be "5,7", [5, 7], or a list of those."""
    if not isinstance(value, list):
        return [str(value)]
    is_one_prompt = name in _PROMPT_DESCRIPTIONS and value and not isinstance(value[0], str | list)
    elements = [value] if is_one_prompt else value
    return [",".join(map(str, element)) if isinstance(element, list) else str(element) for element in elements]


def _parse_option(name: str, values: list[str]) -> Any:
    if name in _PROMPT_DESCRIPTIONS:
        return [_parse_coordinates(name, value) for value in values]
    if name not in _OPTION_SCHEMAS:
        raise make_unknown_option_error(name[:MAX_QUOTED_LENGTH], _OPTION_NAMES)
    schema = _OPTION_SCHEMAS[name]
    if not schema.is_list and len(values) != 1:
        raise UsageError(f"{name} takes one value, got {len(values)}.")
    text = ",".join(values)
    if schema.bare_value is not None:
        return _parse_optional_value(name, text, schema)
    try:
        if schema.value_type is bool:
            return _BOOLEAN_VALUES[text.strip().lower()]
        return schema.value_type(text)
    except ValueError, KeyError:
        raise UsageError(f"{name} must be {_TYPE_DESCRIPTIONS[schema.value_type]}, got {quote_value(text)}.") from None


def _parse_optional_value(name: str, text: str, schema: OptionSchema) -> str | bool | None:
    """Parse an option that is also a flag, as in `tile`, `tile=false` or `tile=640`."""
    if len(text) > _MAX_OPTIONAL_VALUE_LENGTH:
        raise UsageError(f"{name} must have at most {_MAX_OPTIONAL_VALUE_LENGTH} characters, got {len(text):,}.")
    is_enabled = _BOOLEAN_VALUES.get(text.strip().lower())
    if is_enabled is None:
        return text
    return schema.bare_value if is_enabled else False


def _parse_coordinates(name: str, text: str) -> list[float]:
    try:
        return [float(coordinate) for coordinate in text.split(",")]
    except ValueError:
        raise UsageError(f"{name} must be {_PROMPT_DESCRIPTIONS[name]}, got {quote_value(text)}.") from None
