"""Resolution of a model's name or path to its spec and files."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from lookonce.errors import UsageError
from lookonce.models.families import get_predictor_class
from lookonce.models.importers.loader import open_model_file
from lookonce.models.model_files import is_model_file
from lookonce.models.option_validation import check_first_stage_overrides
from lookonce.models.options import InferenceOptions
from lookonce.registry.resolution import get_expected_spec, list_candidate_specs, resolve_model
from lookonce.registry.specs import ModelSpec
from lookonce.registry.verification import KnownAnswerCheck, verify_weights


def find_model_files(
    name: str | PathLike[str],
    overrides: Mapping[str, Any],
    check: KnownAnswerCheck,
    *,
    refresh: bool = False,
) -> tuple[ModelSpec, Mapping[str, Path]]:
    """Return the spec and the files for a registered name or a path, downloading them if necessary.

    Args:
        name: An alias, a versioned name, or the path of a model file or of a trained model's directory.
        overrides: The options that the caller will apply. Nothing is downloaded if they are invalid.
        check: The known-answer check for weights that the project has never run. It returns the reason for a failure.
        refresh: As for `resolve_model`.

    Raises:
        UsageError: `name` is unknown, or no model behind it accepts `overrides`.
        ModelError: The files cannot be obtained or read, or they fail `check`.
    """
    if isinstance(name, PathLike) or is_model_file(name):
        spec, files = open_model_file(name)
        verify_weights(spec, files, check)  # The file can be that of a pretrained model.
        return spec, files
    if overrides:
        _check_overrides_before_download(name, overrides)
    return resolve_model(name, check=check, refresh=refresh)


def _check_overrides_before_download(name: str, overrides: Mapping[str, Any]) -> None:
    errors: dict[str, UsageError] = {}
    for spec in list_candidate_specs(name):
        capabilities = get_predictor_class(spec).get_capabilities(spec)
        try:
            check_first_stage_overrides(InferenceOptions.from_spec(spec), overrides, spec, capabilities)
        except UsageError as error:
            errors[spec.name] = error
        else:
            return
    raise errors[get_expected_spec(name).name]
