from dataclasses import dataclass, field, replace

import pytest

import lookonce as lo
from lookonce.registry import verification
from lookonce.registry.cache import fetch_weights
from lookonce.registry.pretrained import MODEL_ALIASES, MODEL_SPECS
from lookonce.registry.resolution import get_expected_spec, resolve_model
from lookonce.registry.verification import VerificationError
from tests.support.weights_server import make_content, register_model


@dataclass
class RecordingCheck:
    #: The failure reason, or the exception to raise, by model name. Other models pass.
    outcomes: dict = field(default_factory=dict)
    checked_names: list = field(default_factory=list)

    def __call__(self, spec, files):
        assert files["network"].read_bytes() == make_content(spec.weights["network"].name)
        self.checked_names.append(spec.name)
        outcome = self.outcomes.get(spec.name)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


@pytest.fixture
def check(server, monkeypatch):
    """A check, for a registry with "things" = ("first", "second") and a composite of "first" and "other"."""
    parts = {
        "detector": register_model(monkeypatch, "first", server.add_file("first"), requires_check=True),
        "segmenter": register_model(monkeypatch, "other", server.add_file("other"), requires_check=True),
    }
    second = register_model(monkeypatch, "second", server.add_file("second"))
    weights = {f"{role}/network": part.weights["network"] for role, part in parts.items()}
    monkeypatch.setitem(MODEL_SPECS, "composite", replace(second, name="composite", weights=weights, parts=parts))
    monkeypatch.setitem(MODEL_ALIASES, "things", ("first", "second"))
    return RecordingCheck()


def test_check_runs_once_for_each_set_of_weights(check):
    for name in ("first", "things", "composite", "composite", "other", "second"):
        resolve_model(name, check=check)
    assert check.checked_names == ["first", "other"]


def test_new_weights_are_checked_again(check, server, monkeypatch):
    resolve_model("first", check=check)
    register_model(monkeypatch, "first", server.add_file("new"), requires_check=True)
    resolve_model("first", check=check)
    assert check.checked_names == ["first", "first"]


def test_check_result_of_another_version_is_ignored(check, monkeypatch):
    resolve_model("first", check=check)
    monkeypatch.setattr(verification, "CHECK_RESULT_VERSION", verification.CHECK_RESULT_VERSION + 1)
    resolve_model("first", check=check)
    assert check.checked_names == ["first", "first"]


def test_weights_in_models_directory_are_checked(check, server, models_directory):
    (models_directory / "first").write_bytes(make_content("first"))
    resolve_model("first", check=check)
    assert check.checked_names == ["first"]
    assert not server.requested_names


def test_failure_is_cached_and_gives_the_reason(check):
    check.outcomes["first"] = "it detected 3 of 57"
    for _ in range(2):
        with pytest.raises(VerificationError, match=r"'first' failed .*3 of 57.*lookonce models get first"):
            resolve_model("first", check=check)
    assert check.checked_names == ["first"]


def test_failing_first_choice_falls_back_with_the_reason(check, caplog):
    check.outcomes["first"] = "it detected 3 of 57"
    for _ in range(2):
        spec, _ = resolve_model("things", check=check)
        assert spec.name == "second"
        assert "first failed its known-answer check (it detected 3 of 57)" in spec.fallback_notice
    (message,) = caplog.messages
    assert "first failed its known-answer check (it detected 3 of 57)" in message
    assert get_expected_spec("things").name == "second"


def test_failed_check_is_reported_after_a_failed_download(check, server, models_directory, caplog):
    check.outcomes["first"] = "it detected 3 of 57"
    (models_directory / "second").write_bytes(make_content("second"))
    content = server.contents.pop("first")
    resolve_model("things", check=check)
    (models_directory / "first").write_bytes(content)
    resolve_model("things", check=check)
    assert "could not be downloaded" in caplog.messages[0]
    assert "3 of 57" in caplog.messages[1]


def test_failing_part_stops_the_download_of_later_parts(check, server):
    check.outcomes["first"] = "it detected 3 of 57"
    with pytest.raises(VerificationError, match="'first' failed"):
        resolve_model("composite", check=check)
    assert server.requested_names == ["first"]


def test_refresh_repeats_only_failed_checks(check):
    check.outcomes["other"] = "wrong masks"
    with pytest.raises(VerificationError):
        resolve_model("composite", check=check)
    check.outcomes.clear()
    resolve_model("composite", check=check, refresh=True)
    resolve_model("composite", check=check)
    assert check.checked_names == ["first", "other", "other"]


def test_crash_falls_back_but_is_not_cached(check, caplog):
    check.outcomes["first"] = MemoryError()
    assert resolve_model("things", check=check)[0].name == "second"
    assert "could not be run: MemoryError" in caplog.text
    check.outcomes.clear()
    assert resolve_model("things", check=check)[0].name == "first"


def test_unwritable_cache_does_not_prevent_the_check(check, cache_directory, models_directory):
    cache_directory.write_text("a file where the directory should be")
    (models_directory / "first").write_bytes(make_content("first"))
    assert resolve_model("first", check=check)[0].name == "first"
    assert check.checked_names == ["first"]


def test_check_cannot_be_omitted(check):
    with pytest.raises(TypeError, match="first requires a known-answer check"):
        resolve_model("first")


@pytest.mark.parametrize("is_path", [False, True], ids=["name", "path"])
def test_load_runs_the_real_check(is_path, load_model, tmp_path, monkeypatch):
    spec = load_model("yolox-nano").spec
    path = fetch_weights(spec.weights["network"])
    monkeypatch.setenv("LOOKONCE_CACHE", str(tmp_path))
    # With the classes rotated, the network's people get another name.
    rotated_classes = (*spec.classes[1:], spec.classes[0])
    monkeypatch.setitem(MODEL_SPECS, spec.name, replace(spec, classes=rotated_classes, requires_check=True))
    with pytest.raises(lo.ModelError, match=r"known-answer check.*detected 0 of the 57 people"):
        lo.load(path if is_path else spec.name)


def test_load_accepts_sound_weights(load_model, tmp_path, monkeypatch):
    spec = load_model("yolox-nano").spec
    monkeypatch.setenv("LOOKONCE_CACHE", str(tmp_path))
    monkeypatch.setitem(MODEL_SPECS, spec.name, replace(spec, requires_check=True))
    assert lo.load(spec.name).name == spec.name
    assert len(list((tmp_path / "checks").iterdir())) == 1
