import errno
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

import lookonce as lo
from lookonce.generation import image_writer
from lookonce.generation.api import GenerationJob
from tests.support.generation import compute_max_difference


def test_grid_column_count_is_multiple_of_class_count(noise_model, tmp_path):
    lo.generate(noise_model, tmp_path, count=12, grid=True)
    assert Image.open(tmp_path / "grid-0001.png").size == (6 * 52 - 2, 2 * 42 - 2)


def test_existing_files_are_not_replaced(noise_model, tmp_path):
    existing_names = ["0001.png", "GRID-0003.PNG", "strip-0004.png", ".lookonce-0006.part", "notes.txt"]
    for name in existing_names:
        (tmp_path / name).write_text("original")
    paths = lo.generate(noise_model, tmp_path, count=2, grid=True)
    assert [path.name for path in paths] == ["0005.png", "0007.png"]
    assert {path.name for path in tmp_path.iterdir()} == {*existing_names, "0005.png", "0007.png", "grid-0005.png"}
    assert all((tmp_path / name).read_text() == "original" for name in existing_names)


def test_concurrent_jobs_share_directory(noise_model, tmp_path):
    jobs = [GenerationJob(noise_model, tmp_path, {"count": 40, "seed": seed, "grid": True}) for seed in range(3)]
    with ThreadPoolExecutor(3) as executor:
        paths_by_seed = list(executor.map(lambda job: list(job.write_images()), jobs))
    for seed, paths in enumerate(paths_by_seed):
        expected = lo.generate(noise_model, count=40, seed=seed)
        assert compute_max_difference([Image.open(path) for path in paths], expected) == 0
    assert len(list(tmp_path.iterdir())) == 3 * 41


def test_memory_does_not_grow_with_count(noise_model, tmp_path, monkeypatch):
    monkeypatch.setattr(image_writer, "_MAX_GRID_IMAGES", 9)
    paths = GenerationJob(noise_model, tmp_path, {"count": 10**9, "grid": True}).write_images()
    tracemalloc.start()
    for _ in range(400):
        next(paths)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    paths.close()
    total_image_bytes = 400 * 50 * 40 * 3
    assert allocated_bytes < total_image_bytes / 2
    assert len(list(tmp_path.glob("grid-*"))) == 45


def test_failed_write_leaves_no_partial_file(noise_model, tmp_path, monkeypatch):
    def write_to_full_disk(path, _):
        path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)
    with pytest.raises(lo.LookonceError, match="not enough space for"):
        lo.generate(noise_model, tmp_path)
    assert not list(tmp_path.iterdir())
