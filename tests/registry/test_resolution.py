import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import lookonce as lo
from lookonce.registry.cache import MIN_DEFERRAL_SECONDS, fetch_weights
from lookonce.registry.pretrained import MODEL_ALIASES, MODEL_SPECS
from lookonce.registry.resolution import get_expected_spec, resolve_model
from tests.support.command import run_command
from tests.support.paths import SHARED_DIRECTORY
from tests.support.weights_server import make_content, register_model

pytestmark = pytest.mark.usefixtures("cache_directory")


@pytest.fixture
def alias(server, monkeypatch):
    """An alias whose first model is not on the server."""
    register_model(monkeypatch, "first", server.add_file("first", is_available=False))
    register_model(monkeypatch, "second", server.add_file("second"))
    monkeypatch.setitem(MODEL_ALIASES, "things", ("first", "second"))
    return "things"


@pytest.fixture
def faces_fallback(server, monkeypatch, caplog):
    """Makes `faces` fall back to the real YuNet, and consumes the warning of the first load."""
    if not (SHARED_DIRECTORY / "models").is_dir():
        pytest.skip("needs ../shared/models")
    monkeypatch.setenv("LOOKONCE_MODELS", str(SHARED_DIRECTORY / "models"))
    register_model(monkeypatch, "first", server.add_file("first", is_available=False))
    monkeypatch.setitem(MODEL_ALIASES, "faces", ("first", "yunet"))
    resolve_model("faces")
    caplog.clear()


def resolve_name(name, **options):
    spec, _ = resolve_model(name, **options)
    return spec.name


def test_first_choice_is_not_reported(alias, server, caplog):
    server.add_file("first")
    spec, files = resolve_model(alias)
    assert spec == MODEL_SPECS["first"]
    assert not spec.fallback_notice
    assert files["network"].read_bytes() == make_content("first")
    assert not caplog.messages


def test_fallback_is_reported_once(alias, caplog):
    assert [resolve_name(alias), resolve_name(" Things ")] == ["second", "second"]
    (message,) = caplog.messages
    assert "second, because first" in message
    assert "404" in message


def test_fallback_makes_no_request_until_the_deferral_ends(alias, server, advance_clock):
    resolve_model(alias)
    server.add_file("first")
    assert resolve_name(alias) == "second"
    assert server.requested_names == ["first", "second"]
    advance_clock(MIN_DEFERRAL_SECONDS + 1)
    assert resolve_name(alias) == "first"


def test_repeated_failure_is_not_reported_again(alias, server, advance_clock, caplog):
    resolve_model(alias)
    advance_clock(MIN_DEFERRAL_SECONDS + 1)
    assert resolve_name(alias) == "second"
    assert server.requested_names == ["first", "second", "first"]
    assert len(caplog.messages) == 1


def test_better_model_on_disk_ends_the_fallback_at_once(alias, models_directory, caplog):
    resolve_model(alias)
    (models_directory / "first").write_bytes(make_content("first"))
    assert [resolve_name(alias), resolve_name(alias)] == ["first", "first"]
    assert caplog.messages[1:] == ["`things` is now first instead of second."]


def test_refresh_ignores_the_deferral(alias, server):
    resolve_model(alias)
    server.add_file("first")
    assert resolve_name(alias, refresh=True) == "first"
    assert resolve_name(alias) == "first"


def test_offline_mode_defers_no_download(alias, server, monkeypatch):
    server.add_file("first")
    fetch_weights(MODEL_SPECS["second"].weights["network"])
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    assert resolve_name(alias) == "second"
    monkeypatch.delenv("LOOKONCE_OFFLINE")
    assert resolve_name(alias) == "first"


def test_deferred_downloads_are_retried_if_there_is_no_fallback(alias, server):
    del server.contents["second"]
    with pytest.raises(lo.ModelError, match=r"(?s)`things`.*first: .*404.*second: .*404"):
        resolve_model(alias)
    assert server.requested_names == ["first", "second"]
    server.add_file("first")
    assert resolve_name(alias) == "first"


def test_concurrent_loads_select_one_model(alias, server):
    server.add_file("first")
    server.queued_statuses["first"] = [404]
    with ThreadPoolExecutor(4) as executor:
        assert set(executor.map(resolve_name, [alias] * 4)) == {"second"}
    assert server.requested_names == ["first", "second"]


def test_fallback_works_with_an_unwritable_cache(alias, cache_directory, models_directory):
    cache_directory.write_text("a file where the directory should be")
    (models_directory / "second").write_bytes(make_content("second"))
    assert resolve_name(alias) == "second"


@pytest.mark.parametrize(
    ("content", "expected_messages"),
    [
        ('{"version": 1, "model": "dfine-n", "why": ""}', ["`things` is now first instead of dfine-n."]),
        ('{"version": 1, "model": "second", "why": "404"}', ["`things` is now first instead of second."]),
        ('{"version": 1, "model": "first", "why": ""}', []),
        ('{"version": 1, "mod', []),
        ("[]", []),
    ],
)
def test_old_or_damaged_selection_does_not_pin_a_model(
    content, expected_messages, alias, server, cache_directory, caplog
):
    server.add_file("first")
    (cache_directory / "choices").mkdir(parents=True)
    (cache_directory / "choices/things.json").write_text(content)
    assert [resolve_name(alias), resolve_name(alias)] == ["first", "first"]
    assert caplog.messages == expected_messages


def test_predicted_spec_follows_the_fallback(alias, advance_clock):
    assert get_expected_spec(alias).name == "first"
    resolve_model(alias)
    assert get_expected_spec(alias).name == "second"
    advance_clock(MIN_DEFERRAL_SECONDS + 1)
    assert get_expected_spec(alias).name == "first"


@pytest.mark.usefixtures("faces_fallback")
def test_model_sent_to_a_worker_keeps_its_selection(monkeypatch):
    serialized = pickle.dumps(lo.load("faces"))
    monkeypatch.setitem(MODEL_SPECS, "first", replace(MODEL_SPECS["yunet"], name="first"))
    assert lo.load("faces").name == "first"
    assert pickle.loads(serialized).name == "yunet"


@pytest.mark.usefixtures("faces_fallback")
def test_blur_reports_the_fallback_on_every_run(caplog):
    lo.blur(lo.SAMPLE)
    lo.blur(lo.SAMPLE, only="face")
    lo.blur(lo.SAMPLE, model=lo.load("faces"))
    assert len(caplog.messages) == 3
    assert all("`faces` ran yunet, not its first choice, because first" in message for message in caplog.messages)


@pytest.mark.usefixtures("faces_fallback")
def test_evaluate_reports_the_fallback_on_every_run(tmp_path, caplog):
    directory = tmp_path / "dataset"
    directory.mkdir()
    (directory / "sample.jpg").write_bytes(lo.SAMPLE.read_bytes())
    annotations = {
        "images": [{"id": 1, "file_name": "sample.jpg", "width": 512, "height": 512}],
        "categories": [{"id": 1, "name": "face"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [178, 62, 92, 115]}],
    }
    (directory / "labels.json").write_text(json.dumps(annotations))
    for _ in range(2):
        caplog.clear()
        lo.evaluate(directory / "labels.json", "faces")
        assert "`faces` ran yunet, not its first choice" in caplog.text


def test_versioned_name_has_no_fallback(monkeypatch):
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    process = run_command("find", "yolox-s", "--sample")
    assert process.returncode == 1
    assert not process.stdout
    for expected in ("yolox_s.onnx", "https://github.com/Megvii", "LOOKONCE_MODELS"):
        assert expected in process.stderr


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("hnads", {}, "Did you mean 'hands'"),
        ("yolox_nano", {}, "Did you mean 'yolox-nano'"),
        ("resnet18.a1_in1k", {}, "Did you mean 'timm/resnet18.a1_in1k'"),
        ("dfine-n", {}, "'dfine-n' was removed.*Use 'dfine-n-v2'"),
        ("Masks-Mobile", {}, "'masks-mobile' was removed.*Use 'masks-mobile-v2'"),
        ("objects", {"only": "person, aple"}, "Did you mean 'apple'"),
        ("objects", {"only": ["phone"]}, "Did you mean 'cell phone'"),
        ("objects", {"treshold": 0.5}, "Did you mean 'threshold'"),
        ("objects", {"threshold": 50}, "0 (to|and) 1"),
        ("yolox-nano", {"size": 500}, "multiple of 32"),
        ("hands", {"size": 320}, "cannot be changed"),
        ("hands", {"masks": True}, "no masks"),
    ],
)
def test_invalid_name_or_option_is_rejected_before_any_download(name, options, message, cache_directory):
    with pytest.raises(lo.UsageError, match=message):
        lo.load(name, **options)
    assert not cache_directory.exists()
