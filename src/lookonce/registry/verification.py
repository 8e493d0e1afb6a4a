"""Cached results of the known-answer check, which runs once for each set of weights that requires it.

The check itself runs a model, so it is in `lookonce.models` and is passed in as a callback.
"""

import hashlib
import shlex
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from lookonce.errors import ModelError
from lookonce.registry.cache import get_cache_directory, lock_cache, read_json, write_json
from lookonce.registry.specs import ModelSpec

#: Increment when the stored format or the criteria of the check change. Older results are then ignored.
CHECK_RESULT_VERSION = 1

#: Takes a spec and its files. Returns the reason why the model is wrong, or None if it passes.
type KnownAnswerCheck = Callable[[ModelSpec, Mapping[str, Path]], str | None]


class VerificationError(ModelError):
    """A model's weights failed the known-answer check."""


@dataclass(frozen=True)
class _CheckResult:
    #: None if the weights passed.
    failure_reason: str | None


def verify_weights(
    spec: ModelSpec, files: Mapping[str, Path], check: KnownAnswerCheck | None, *, refresh: bool = False
) -> None:
    """Run `check`, unless `spec` requires none or its weights have a cached result.

    Args:
        spec: The model. Its parts are not verified.
        files: The path of each entry of `spec.weights`.
        check: The known-answer check. Can be None only if `spec` does not require it.
        refresh: Run the check again if the cached result is a failure.

    Raises:
        VerificationError: The weights failed the check, or cannot be run.
    """
    if not spec.requires_check:
        return
    if check is None:
        raise TypeError(f"check must not be None: {spec.name} requires a known-answer check.")

    check_result = _read_check_result(spec)
    if check_result is None or (refresh and check_result.failure_reason):
        with ExitStack() as stack:
            with suppress(ModelError):  # with a read-only cache, the check runs on every load
                stack.enter_context(lock_cache(_get_check_result_path(spec).stem))
            check_result = None if refresh else _read_check_result(spec)
            check_result = check_result or _run_check(spec, files, check)
    if check_result.failure_reason:
        raise _make_verification_error(spec, check_result.failure_reason)


def raise_if_rejected(spec: ModelSpec) -> None:
    """Raise `VerificationError` if a failure is cached for the weights of `spec` or of one of its parts."""
    for component in (spec, *spec.parts.values()):
        check_result = _read_check_result(component) if component.requires_check else None
        if check_result and check_result.failure_reason:
            raise _make_verification_error(component, check_result.failure_reason)


def _run_check(spec: ModelSpec, files: Mapping[str, Path], check: KnownAnswerCheck) -> _CheckResult:
    try:
        failure_reason = check(spec, files)
    except Exception as error:  # the runtimes' errors have no common base
        # Not cached: the cause can be temporary, such as a lack of memory.
        summary = str(error).strip().partition("\n")[0] or type(error).__name__
        raise _make_verification_error(spec, f"it could not be run: {summary}") from error
    with suppress(OSError):
        content = {"version": CHECK_RESULT_VERSION, "model": spec.name, "failure": failure_reason}
        write_json(_get_check_result_path(spec), content)
    return _CheckResult(failure_reason)


def _read_check_result(spec: ModelSpec) -> _CheckResult | None:
    match read_json(_get_check_result_path(spec)):
        case {"version": version, "failure": str() | None as failure_reason} if version == CHECK_RESULT_VERSION:
            return _CheckResult(failure_reason)
    return None


def _get_check_result_path(spec: ModelSpec) -> Path:
    checksums = "".join(weights.sha256 for weights in spec.weights.values())
    return get_cache_directory() / "checks" / f"{hashlib.sha256(checksums.encode()).hexdigest()[:16]}.json"


def _make_verification_error(spec: ModelSpec, reason: str) -> VerificationError:
    return VerificationError(
        f"Model {spec.name!r} failed its known-answer check and is not used: {reason}. "
        f"Use another model, or run `lookonce models get {shlex.quote(spec.name)}` to check it again.",
        reason,
    )
