import pytest

from lookonce.generation import api
from tests.support.generation import NoiseGenerator


@pytest.fixture
def noise_model(monkeypatch):
    """A model name that `generate` resolves to a `NoiseGenerator`."""
    monkeypatch.setattr(api, "open_generator", lambda _: NoiseGenerator())
    return "noise"


@pytest.fixture(scope="module")
def pipelines():
    """The module `tests.support.diffusion_pipelines`, with torch limited to one thread.

    Tiny networks are no faster on more threads, and much slower if another process is busy.
    """
    pytest.importorskip("diffusers")
    import torch

    from tests.support import diffusion_pipelines

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield diffusion_pipelines
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="module")
def ddpm_directory(pipelines, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ddpm")
    pipelines.save_ddpm_pipeline(directory)
    return directory
