import pytest

import lookonce as lo
from lookonce.system import resources


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [("0::/a/b", "a/memory.max"), ("4:memory:/docker/a", "memory/memory.limit_in_bytes")],
    ids=["cgroup-v2", "cgroup-v1"],
)
def test_job_above_cgroup_limit_is_rejected(ddpm_directory, tmp_path, monkeypatch, membership, limit_file):
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / limit_file).parent.mkdir()
    (tmp_path / limit_file).write_text("1000000\n")
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    with pytest.raises(lo.UsageError, match="GB are free"):
        lo.generate(ddpm_directory)
