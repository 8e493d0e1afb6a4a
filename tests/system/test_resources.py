import math
import os

import pytest

import lookonce as lo
from lookonce.system import resources

MEMORY_CGROUPS = [("0::/a/b", "a/memory.max"), ("4:memory:/docker/a", "memory/memory.limit_in_bytes")]


@pytest.fixture
def create_cgroups(tmp_path, monkeypatch):
    """A function that sets this process's cgroup membership, and the files of the hierarchy."""

    def create(membership, files):
        for name, text in {**files, "cgroup": membership}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    resources.get_cpu_quota.cache_clear()
    yield create
    resources.get_cpu_quota.cache_clear()


@pytest.fixture
def large_machine(monkeypatch):
    """64 visible CPUs, and an empty environment."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "250000 100000\n"}, 2.5),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        (
            "3:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50\n", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            0.5,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
    ],
)
def test_cpu_quota_is_the_strictest_of_the_ancestors(membership, files, expected, create_cgroups):
    create_cgroups(f"4:memory:/m\n{membership}\n", files)
    assert resources.get_cpu_quota() == expected


def test_cpu_quota_is_infinite_without_cgroups(create_cgroups):
    assert resources.get_cpu_quota() == math.inf


@pytest.mark.parametrize(("quota", "expected"), [(20, 1), (240, 2), (250, 3), (300, 3), (10_000, 64)])
def test_cpu_count_rounds_the_quota(quota, expected, create_cgroups, large_machine):
    create_cgroups("0::/", {"cpu.max": f"{quota} 100"})
    assert resources.get_cpu_count() == expected


def test_library_threads_follow_the_quota_unless_set(create_cgroups, large_machine):
    create_cgroups("0::/", {"cpu.max": "300 100"})
    os.environ["OMP_NUM_THREADS"] = "1"
    resources.limit_library_threads()
    assert os.environ["OPENCV_FOR_THREADS_NUM"] == "3"
    assert os.environ["OMP_NUM_THREADS"] == "1"


def test_cpu_limit_environment_sets_the_cpu_count(large_machine):
    os.environ.update(resources.make_cpu_limit_environment(5))
    assert resources.get_cpu_count() == 5
    assert os.environ["OMP_NUM_THREADS"] == "5"


@pytest.mark.parametrize("value", ["many", "0", "-1", "1.5", "4097"])
def test_invalid_cpu_count_variable_is_rejected(value, monkeypatch):
    monkeypatch.setenv("LOOKONCE_CORES", value)
    with pytest.raises(lo.UsageError, match=f"LOOKONCE_CORES .* got '{value}'"):
        resources.get_cpu_count()


@pytest.mark.parametrize(("membership", "limit_file"), MEMORY_CGROUPS)
def test_memory_limit_follows_the_cgroup(membership, limit_file, create_cgroups):
    create_cgroups(membership, {limit_file: "2000000000", "memory.max": "max"})
    assert resources.get_memory_limit() == 2e9


@pytest.mark.parametrize(("membership", "limit_file"), MEMORY_CGROUPS)
def test_no_memory_is_available_over_the_cgroup_limit(membership, limit_file, create_cgroups):
    create_cgroups(membership, {limit_file: "1000000\n", "memory.max": "max\n"})
    assert resources.get_available_memory() == 0


def test_memory_is_available_without_cgroups(create_cgroups):
    assert resources.get_available_memory() > 1e6
