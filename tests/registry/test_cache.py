import subprocess
import sys
import time
from dataclasses import replace

import pytest

import lookonce as lo
from lookonce.registry.cache import (
    MAX_DEFERRAL_SECONDS,
    MIN_DEFERRAL_SECONDS,
    DownloadDeferredError,
    compute_download_bytes,
    fetch_weights,
    get_or_build_file,
    is_download_deferred,
    is_on_disk,
    is_probably_on_disk,
    store_weights,
)
from lookonce.registry.pretrained import MODEL_SPECS
from lookonce.registry.specs import HubFile
from tests.support.http_server import serve_http
from tests.support.weights_server import WeightsServer, make_archive, make_content

pytestmark = pytest.mark.usefixtures("cache_directory")

CONTENT = make_content("net.bin")


def test_fetch_downloads_once(server):
    weights = server.add_file("net.bin")
    path = fetch_weights(weights)
    assert fetch_weights(weights) == path
    assert path.read_bytes() == CONTENT
    assert server.requested_names == ["net.bin"]


def test_fetch_replaces_damaged_copy(server):
    weights = server.add_file("net.bin")
    fetch_weights(weights).write_bytes(bytes(len(CONTENT)))
    assert is_probably_on_disk(weights)
    assert not is_on_disk(weights)
    assert fetch_weights(weights).read_bytes() == CONTENT
    assert len(server.requested_names) == 2


@pytest.mark.parametrize(
    ("body", "reason"),
    [(None, "404"), (CONTENT[:-1], "checksum"), (CONTENT[::-1], "checksum")],
    ids=["missing", "short", "different"],
)
def test_fetch_error_gives_url_reason_and_workaround(body, reason, server, cache_directory):
    weights = server.add_file("net.bin", is_available=False)
    if body:
        server.contents["net.bin"] = body
    with pytest.raises(lo.ModelError) as error_info:
        fetch_weights(weights)
    for expected in (f"{server.url}/net.bin", "LOOKONCE_MODELS", weights.sha256, reason):
        assert expected in str(error_info.value)
    assert not [path for path in (cache_directory / "models").rglob("*") if path.is_file()]


def test_models_directory_file_with_wrong_checksum_is_reported(server, models_directory, monkeypatch):
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    (models_directory / "net.bin").write_bytes(CONTENT[::-1])
    with pytest.raises(lo.ModelError, match=r"LOOKONCE_OFFLINE.*has its name but not its checksum"):
        fetch_weights(server.add_file("net.bin"))
    assert not server.requested_names


def test_models_directory_is_searched_by_name_and_checksum(server, models_directory):
    (models_directory / "net.bin").write_bytes(CONTENT[::-1])
    (models_directory / "other").mkdir()
    (models_directory / "other/net.bin").write_bytes(CONTENT)
    assert fetch_weights(server.add_file("net.bin")) == models_directory / "other/net.bin"
    assert not server.requested_names


def test_members_are_extracted_from_one_download(server):
    for member in server.add_archive("all.zip", ["deep/a.bin", "b.bin"]):
        assert fetch_weights(member).read_bytes() == make_content(member.path)
    assert server.requested_names == ["all.zip"]


@pytest.mark.parametrize("first_body", [None, CONTENT[::-1]], ids=["missing", "different"])
def test_mirror_is_used_when_first_source_fails(first_body, server):
    first = server.add_file("net.bin", is_available=False)
    if first_body:
        server.contents["net.bin"] = first_body
    weights = replace(first, alternatives=(server.add_file("mirror.bin", CONTENT),))
    assert fetch_weights(weights).read_bytes() == CONTENT
    assert fetch_weights(weights).read_bytes() == CONTENT
    assert server.requested_names == ["net.bin", "mirror.bin"]


def test_mirror_with_wrong_checksum_is_rejected_and_both_urls_are_reported(server):
    mirror = server.add_file("mirror.bin", CONTENT)
    server.contents["mirror.bin"] = CONTENT[::-1]
    weights = replace(server.add_file("net.bin", is_available=False), alternatives=(mirror,))
    with pytest.raises(lo.ModelError, match=r"/net\.bin \(.*404.*/mirror\.bin \(.*checksum"):
        fetch_weights(weights)


def test_mirror_of_archive_is_used(server):
    (member,) = server.add_archive("all.zip", ["a.bin"], is_available=False)
    mirror = server.add_file("mirror.zip", make_archive(["a.bin"]))
    member = replace(member, archive=replace(member.archive, alternatives=(mirror,)))
    assert fetch_weights(member).read_bytes() == make_content("a.bin")


def test_alternative_archive_is_downloaded_when_first_fails(server):
    (wheel_member,) = server.add_archive("old.whl", ["a.bin"], is_available=False)
    weights = replace(wheel_member, alternatives=tuple(server.add_archive("bundle.task", ["b.bin"])))
    assert fetch_weights(weights).read_bytes() == make_content("b.bin")
    assert server.requested_names == ["old.whl", "bundle.task"]


def test_local_alternative_is_preferred_to_a_download(server, models_directory):
    (wheel_member,) = server.add_archive("old.whl", ["a.bin"])
    weights = replace(wheel_member, alternatives=tuple(server.add_archive("bundle.task", ["b.bin"])))
    (models_directory / "bundle.task").write_bytes(server.contents["bundle.task"])
    assert is_on_disk(weights)
    assert fetch_weights(weights).read_bytes() == make_content("b.bin")
    assert not server.requested_names


def test_repacked_local_archive_is_accepted_by_member_checksum(server, models_directory):
    (member,) = server.add_archive("bundle.task", ["a.bin"], is_available=False)
    (models_directory / "bundle.task").write_bytes(make_archive(["notice.txt", "a.bin"]))
    assert is_on_disk(member)
    assert fetch_weights(member).read_bytes() == make_content("a.bin")
    assert not server.requested_names


@pytest.mark.parametrize("content", [b"text", make_archive(["a.bin"]), make_archive(["b.bin"])], ids=range(3))
def test_local_archive_without_the_member_is_rejected(content, server, models_directory):
    (member,) = server.add_archive("bundle.task", ["a.bin"], is_available=False)
    member = replace(member, sha256="0" * 64, archive=replace(member.archive, sha256="1" * 64))
    (models_directory / "bundle.task").write_bytes(content)
    with pytest.raises(lo.ModelError, match="has its name but not its checksum"):
        fetch_weights(member)


def test_hub_mirror_is_downloaded_once_and_replaced_if_damaged(server, tmp_path, monkeypatch):
    first = server.add_file("net.bin", is_available=False)
    weights = replace(first, alternatives=(HubFile(first.path, first.size, first.sha256, "owner/name", "a" * 40),))
    force_flags = []

    def download_from_hub(repository, file_name, revision, force_download):
        force_flags.append(force_download)
        path = tmp_path / "hub/models--owner--name/snapshots" / revision / file_name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(CONTENT)
        return str(path)

    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda url: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_from_hub)
    path = fetch_weights(weights)
    assert fetch_weights(weights) == path
    path.write_bytes(b"damaged")
    assert fetch_weights(weights).read_bytes() == CONTENT
    assert force_flags == [False, True]


def test_hub_cache_lookup_agrees_with_huggingface_hub(tmp_path):
    from huggingface_hub import try_to_load_from_cache

    local_file = WeightsServer().add_file("net.bin")
    weights = HubFile("onnx/net.bin", local_file.size, local_file.sha256, "owner/name", "a" * 40)
    path = tmp_path / "hub/models--owner--name/snapshots" / weights.revision / weights.path
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    expected = try_to_load_from_cache(weights.repository, weights.path, revision=weights.revision)
    assert str(fetch_weights(weights)) == expected


def test_failed_download_is_deferred_only_on_request(server):
    weights = server.add_file("net.bin")
    server.queued_statuses["net.bin"] = [404]
    with pytest.raises(lo.ModelError):
        fetch_weights(weights)
    with pytest.raises(DownloadDeferredError, match="404"):
        fetch_weights(weights, allow_deferral=True)
    assert len(server.requested_names) == 1
    assert fetch_weights(weights).read_bytes() == CONTENT
    assert not is_download_deferred(weights)


def test_deferral_doubles_up_to_its_maximum(server, advance_clock):
    weights = server.add_file("net.bin", is_available=False)
    for failure_count in range(9):
        with pytest.raises(lo.ModelError):
            fetch_weights(weights, allow_deferral=True)
        advance_clock(min(MIN_DEFERRAL_SECONDS * 2**failure_count, MAX_DEFERRAL_SECONDS) - 10)
        assert is_download_deferred(weights)
        advance_clock(11)
        assert not is_download_deferred(weights)


def test_deferral_ends_when_clock_is_set_back(server, advance_clock):
    weights = server.add_file("net.bin", is_available=False)
    with pytest.raises(lo.ModelError):
        fetch_weights(weights)
    advance_clock(-1000)
    assert not is_download_deferred(weights)


def test_concurrent_processes_download_once():
    server = WeightsServer()

    def respond_slowly(request):
        time.sleep(1)
        server.respond(request)

    with serve_http(respond_slowly) as server.url:
        weights = server.add_file("net.bin")
        program = (
            "from lookonce.registry.cache import compute_sha256, fetch_weights\n"
            "from lookonce.registry.specs import UrlFile\n"
            f"print(compute_sha256(fetch_weights({weights!r})))"
        )
        command = [sys.executable, "-c", program]
        processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
        assert [process.communicate()[0].strip() for process in processes] == [weights.sha256] * 3
    assert server.requested_names == ["net.bin"]


def test_unwritable_cache_is_named_in_error(server, cache_directory):
    cache_directory.write_text("a file where the directory should be")
    with pytest.raises(lo.ModelError, match=r"Cannot write to the cache.*LOOKONCE_CACHE"):
        fetch_weights(server.add_file("net.bin"))


def test_stored_weights_need_no_download(server):
    weights = server.add_file("net.bin")
    assert store_weights(weights.name, weights.sha256, CONTENT) == fetch_weights(weights)
    assert not server.requested_names


def test_download_size_counts_an_archive_whole_and_once(server):
    first, second = server.add_archive("all.zip", ["a.bin", "b.bin", "unused.bin"])[:2]
    plain = server.add_file("net.bin")
    spec = replace(MODEL_SPECS["yunet"], weights={"first": first, "second": second, "plain": plain})
    assert compute_download_bytes(spec) == first.archive.size + plain.size
    fetch_weights(first)
    assert compute_download_bytes(spec, missing_only=True) == plain.size


def test_derived_file_is_built_once():
    path = get_or_build_file("graph", lambda: CONTENT)
    assert get_or_build_file("graph", lambda: pytest.fail("built twice")) == path


def test_damaged_derived_file_is_rebuilt():
    get_or_build_file("graph", lambda: CONTENT).write_bytes(CONTENT[:100])
    assert get_or_build_file("graph", lambda: CONTENT).read_bytes() == CONTENT
