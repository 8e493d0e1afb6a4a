import pytest

import lookonce as lo


def test_missing_gpu_stops_training_before_any_output(tmp_path):
    pytest.importorskip("timm")
    with pytest.raises(lo.UsageError, match="cuda:99"):
        lo.train(tmp_path, tmp_path / "model", device="cuda:99")
    assert not list(tmp_path.iterdir())
