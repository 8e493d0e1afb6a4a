import shutil

import pytest

import lookonce as lo
from lookonce.exporters.site_directory import write_site
from tests.support.paths import TEST_DATA_DIRECTORY

INITIAL_FILES = {"page.js": b"1\r\n", "obsolete.js": b"", "CNAME": b"example.org"}


@pytest.fixture
def site(tmp_path):
    """An export with one file that the user added, and one whose line endings git converted."""
    directory = tmp_path / "parent" / "site"
    write_site(directory, {"page.js": b"1\n", "obsolete.js": b""})
    (directory / "CNAME").write_bytes(b"example.org")
    (directory / "page.js").write_bytes(b"1\r\n")
    return directory


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name != "lookonce-export.json"}


def test_new_export_replaces_only_exported_files(site):
    write_site(site, {"page.js": b"2"})
    assert read_files(site) == {"page.js": b"2", "CNAME": b"example.org"}


def test_failed_write_changes_nothing(site):
    with pytest.raises(FileNotFoundError):
        write_site(site, {"page.js": b"2", "missing/directory/file": b""})
    assert read_files(site) == INITIAL_FILES


def test_user_file_is_not_overwritten(site):
    with pytest.raises(lo.UsageError, match="would be overwritten: CNAME"):
        write_site(site, {"page.js": b"2", "CNAME": b""})
    assert read_files(site) == INITIAL_FILES


def test_edited_file_is_not_overwritten(site):
    (site / "page.js").write_bytes(b"edited")
    with pytest.raises(lo.UsageError, match=r"have been edited: page\.js"):
        write_site(site, {"page.js": b"2"})
    assert read_files(site) == INITIAL_FILES | {"page.js": b"edited"}


def test_unrelated_directory_is_rejected(site):
    with pytest.raises(lo.UsageError, match="not an earlier export"):
        write_site(site.parent, {"page.js": b"2"})
    assert list(site.parent.iterdir()) == [site]


def test_version_1_export_is_replaced(tmp_path):
    directory = shutil.copytree(TEST_DATA_DIRECTORY / "export-v1", tmp_path / "site")
    write_site(directory, {"page.js": b""})
    assert not (directory / "model.onnx").exists()
