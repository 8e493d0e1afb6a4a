import pytest

import lookonce as lo
from tests.support.generation import compute_max_difference
from tests.support.paths import TEST_DATA_DIRECTORY

TASKS = ["autoencoder", "gan", "diffusion"]


@pytest.mark.usefixtures("pipelines")
@pytest.mark.parametrize("task", TASKS)
def test_stored_seed_reproduces_image(task):
    model = TEST_DATA_DIRECTORY / f"{task}-v1"
    image = lo.generate(model, count=4, seed=2)[3]
    (reproduced,) = lo.generate(model, seed=int(image.info["seed"]), classes=image.info.get("class"))
    assert compute_max_difference(reproduced, image) <= 1


@pytest.mark.parametrize("task", TASKS)
def test_prompt_is_rejected(task):
    with pytest.raises(lo.UsageError, match="does not support the option 'prompt'"):
        lo.generate(TEST_DATA_DIRECTORY / f"{task}-v1", prompt="a cat")


def test_truncated_file_is_reported_as_corrupt(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes((TEST_DATA_DIRECTORY / "gan-v1/model.onnx").read_bytes()[:5000])
    with pytest.raises(lo.ModelError, match="not a complete ONNX graph"):
        lo.generate(path)
