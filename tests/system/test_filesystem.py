import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from lookonce.system import filesystem
from lookonce.system.filesystem import DiskFullError, atomic_write_path


def test_atomic_write_creates_missing_directories(tmp_path):
    path = tmp_path / "new/output.txt"
    with atomic_write_path(path) as temp_path:
        temp_path.write_text("content")
        assert not path.exists()
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "content"


def test_atomic_write_follows_a_link_and_keeps_permissions(tmp_path):
    target_path = tmp_path / "target.txt"
    target_path.touch(0o600)
    (tmp_path / "link.txt").symlink_to(target_path)
    with atomic_write_path(tmp_path / "link.txt") as temp_path:
        temp_path.write_text("content")
    assert target_path.read_text() == "content"
    assert stat.S_IMODE(target_path.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("error_number", "error_class", "message"),
    [(errno.ENOSPC, DiskFullError, r"output\.txt \(no space left"), (errno.EACCES, PermissionError, "raw message")],
)
def test_failed_write_keeps_the_previous_file(error_number, error_class, message, tmp_path):
    path = tmp_path / "output.txt"
    path.write_text("previous")
    with pytest.raises(error_class, match=message), atomic_write_path(path) as temp_path:
        temp_path.write_text("partial")
        raise OSError(error_number, "raw message")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "previous"


def test_only_temp_files_of_exited_local_processes_are_removed(tmp_path):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as exited_process:
        pass
    live_name = filesystem.make_temp_path(tmp_path / "other/output.txt").name
    stale_name = live_name.replace(f"-{os.getpid()}-", f"-{exited_process.pid}-")
    foreign_name = f".lookonce-00000000-{exited_process.pid}-0.part"
    directory = tmp_path / "outputs"
    directory.mkdir()
    for name in (live_name, stale_name, foreign_name):
        (directory / name).touch()
    filesystem.make_temp_path(directory / "output.txt")
    assert {path.name for path in directory.iterdir()} == {live_name, foreign_name}


def test_expand_user_path_accepts_an_unknown_user():
    assert filesystem.expand_user_path("~/a") == Path.home() / "a"
    assert filesystem.expand_user_path("~no-such-user.jpg") == Path("~no-such-user.jpg")


def test_format_path_escapes_invalid_utf8():
    assert filesystem.format_path(os.fsdecode(b"caf\xe9/a.jpg")) == r"caf\xe9/a.jpg"


def test_file_id_is_shared_by_links(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(tmp_path / "file")
    assert filesystem.get_file_id(tmp_path / "link") == filesystem.get_file_id(tmp_path / "file") is not None
    assert filesystem.get_file_id(tmp_path / "missing") is None


def test_paths_are_relative_to_the_common_directory():
    files = [(Path("top/a/x/1.jpg"), Path("top/a")), (Path("top/a/../b/1.jpg"), Path("top/b"))]
    assert filesystem.relativize_to_common_directory(files) == [Path("a/x/1.jpg"), Path("b/1.jpg")]


@pytest.mark.parametrize(("image_format", "expected"), [(None, "JPEG"), ("PNG", "PNG")])
def test_image_format_defaults_to_the_suffix(image_format, expected, tmp_path):
    filesystem.save_pil_image(Image.new("RGB", (4, 4)), tmp_path / "image.jpg", image_format)
    with Image.open(tmp_path / "image.jpg") as image:
        assert image.format == expected
