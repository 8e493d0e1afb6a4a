"""Resolution of a model name to a spec and its local files.

An alias such as "objects" lists models in order of preference, and resolves to the first one that is usable now. No
selection is permanent: the stored selection only keeps a fallback from being reported on every load.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lookonce.errors import ModelError, UnknownNameError, make_unknown_name_error
from lookonce.registry.cache import (
    DownloadDeferredError,
    fetch_weights,
    get_cache_directory,
    is_download_deferred,
    is_probably_on_disk,
    read_json,
    write_json,
)
from lookonce.registry.pretrained import MODEL_ALIASES, MODEL_SPECS, REMOVED_MODELS
from lookonce.registry.specs import ModelSpec
from lookonce.registry.timm_hub import get_timm_spec, is_timm_name
from lookonce.registry.verification import KnownAnswerCheck, VerificationError, raise_if_rejected, verify_weights

SELECTION_FORMAT_VERSION = 2

_TIMM_NAME_WITHOUT_OWNER = re.compile(r"\w+\.\w*in\d+k\w*")

logger = logging.getLogger("lookonce")


@dataclass(frozen=True)
class Selection:
    """The model that an alias last resolved to."""

    model_name: str
    #: Why each preferred model was skipped, by its name: "download" or "check".
    skipped: Mapping[str, str]


def list_candidate_specs(name: str) -> list[ModelSpec]:
    """List the specs that a name can resolve to, in order of preference.

    Args:
        name: An alias, a versioned name or a timm name, in any case.

    Raises:
        UnknownNameError: No model has this name. The message suggests one.
    """
    key = _normalize_name(name)
    if is_timm_name(key):
        return [get_timm_spec(key)]
    if key in MODEL_ALIASES:
        return [MODEL_SPECS[model_name] for model_name in MODEL_ALIASES[key]]
    if key in MODEL_SPECS:
        return [MODEL_SPECS[key]]
    if removed := REMOVED_MODELS.get(key):
        raise UnknownNameError(f"Model {key!r} was removed because {removed.reason}. Use {removed.replacement!r}.")
    if _TIMM_NAME_WITHOUT_OWNER.fullmatch(key):
        raise UnknownNameError(f"There is no model {name!r}. Did you mean 'timm/{key}'?")
    raise make_unknown_name_error("model", name, [*MODEL_ALIASES, *MODEL_SPECS])


def resolve_model(
    name: str, *, check: KnownAnswerCheck | None = None, refresh: bool = False
) -> tuple[ModelSpec, dict[str, Path]]:
    """Resolve a model name, downloading and verifying its files if necessary.

    Args:
        name: An alias, a versioned name or a timm name, in any case.
        check: Runs the known-answer check. Required if a candidate has `requires_check`.
        refresh: Retry failed downloads and failed checks now, and look for a newer revision of a timm model.

    Returns:
        The spec, and the path of each entry of `spec.weights`. If an alias did not resolve to its first choice,
        `spec.fallback_notice` says so.

    Raises:
        UnknownNameError: No model has this name.
        ModelError: No candidate can be downloaded and passes its check.
    """
    specs = [get_timm_spec(name, refresh=refresh)] if is_timm_name(name) else list_candidate_specs(name)
    if len(specs) == 1:
        return specs[0], _prepare_files(specs[0], check, refresh=refresh, allow_deferral=False)

    alias = _normalize_name(name)
    spec, files, errors = _select_first_usable(alias, specs, check, refresh=refresh)
    _report_selection(alias, spec, errors, always=refresh)
    if errors:
        notice = f"`{alias}` ran {spec.name}, not its first choice, because {_describe_errors(errors)}"
        spec = replace(spec, fallback_notice=notice)
    return spec, files


def get_expected_spec(name: str) -> ModelSpec:
    """Return the spec that `resolve_model` would probably select, without downloading, hashing or running weights."""
    specs = list_candidate_specs(name)
    return next(filter(_is_probably_usable, specs), specs[0])


def read_selection(name: str) -> Selection | None:
    """Read the stored selection of the alias `name`. Returns None if there is none, or it is damaged."""
    match read_json(_get_selection_path(name)):
        case {"model": str(model_name), "skipped": dict(skipped)}:
            return Selection(model_name, skipped)
        case {"version": 1, "model": str(model_name)}:
            return Selection(model_name, {})
    return None


def _normalize_name(name: str) -> str:
    return str(name).strip().lower()


def _select_first_usable(
    alias: str, specs: Sequence[ModelSpec], check: KnownAnswerCheck | None, *, refresh: bool
) -> tuple[ModelSpec, dict[str, Path], dict[str, ModelError]]:
    """Return the first usable spec, its files, and the error of each spec before it."""
    errors: dict[str, ModelError] = {}
    pending = specs
    # A deferred download is retried early only if there is no fallback.
    for allow_deferral in (not refresh, False):
        for spec in pending:
            try:
                files = _prepare_files(spec, check, refresh=refresh, allow_deferral=allow_deferral)
            except ModelError as error:
                errors[spec.name] = error
                continue
            preferred_specs = specs[: specs.index(spec)]
            return spec, files, {preferred.name: errors[preferred.name] for preferred in preferred_specs}
        pending = [spec for spec in specs if isinstance(errors[spec.name], DownloadDeferredError)]

    details = "".join(f"\n  {model_name}: {error}" for model_name, error in errors.items())
    raise ModelError(f"None of the candidate models for `{alias}` can be used.{details}")


def _prepare_files(
    spec: ModelSpec, check: KnownAnswerCheck | None, *, refresh: bool, allow_deferral: bool
) -> dict[str, Path]:
    """Fetch and verify the files of `spec`. A part that fails its check stops the downloads of later parts."""
    if not refresh:
        raise_if_rejected(spec)
    files = {
        key: fetch_weights(weights, allow_deferral=allow_deferral)
        for key, weights in spec.weights.items()
        if key.partition("/")[0] not in spec.parts
    }
    for role, part in spec.parts.items():
        part_files = _prepare_files(part, check, refresh=refresh, allow_deferral=allow_deferral)
        files |= {f"{role}/{key}": path for key, path in part_files.items()}
    verify_weights(spec, files, check, refresh=refresh)
    return files


def _is_probably_usable(spec: ModelSpec) -> bool:
    try:
        raise_if_rejected(spec)
    except VerificationError:
        return False
    return all(is_probably_on_disk(weights) or not is_download_deferred(weights) for weights in spec.weights.values())


def _report_selection(alias: str, spec: ModelSpec, errors: Mapping[str, ModelError], *, always: bool) -> None:
    """Warn about a fallback or a change of model, unless an earlier load already did."""
    skipped = {
        model_name: "check" if isinstance(error, VerificationError) else "download"
        for model_name, error in errors.items()
    }
    previous = read_selection(alias)
    if previous == Selection(spec.name, skipped) and not always:
        return

    if errors:
        logger.warning(
            "`%s` is %s, because %s. `lookonce models get %s` tries again.",
            alias,
            spec.name,
            _describe_errors(errors),
            alias,
        )
    elif previous and previous.model_name != spec.name:
        logger.warning("`%s` is now %s instead of %s.", alias, spec.name, previous.model_name)
    with suppress(OSError):  # a read-only cache still serves its models
        content = {"version": SELECTION_FORMAT_VERSION, "model": spec.name, "skipped": skipped}
        write_json(_get_selection_path(alias), content)


def _describe_errors(errors: Mapping[str, ModelError]) -> str:
    descriptions = []
    for model_name, error in errors.items():
        outcome = "failed its known-answer check" if isinstance(error, VerificationError) else "could not be downloaded"
        descriptions.append(f"{model_name} {outcome} ({error.reason})")
    return " and ".join(descriptions)


def _get_selection_path(alias: str) -> Path:
    return get_cache_directory() / "choices" / f"{alias}.json"
