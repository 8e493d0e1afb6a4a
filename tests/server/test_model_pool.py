import anyio

from lookonce.server import model_pool
from lookonce.server.model_pool import ModelPool


def test_unused_model_is_evicted_and_model_in_use_is_not(monkeypatch):
    loaded_names = []

    class FakeModel:
        def __init__(self, name):
            loaded_names.append(name)

    async def load_every_model():
        pool = ModelPool()
        model_in_use = await pool.load_model("hands")
        for name in pool.names:
            await pool.load_model(name)
        assert await pool.load_model("hands") is model_in_use
        await pool.load_model("objects")

    monkeypatch.setattr(model_pool, "get_model", FakeModel)
    anyio.run(load_every_model)
    assert loaded_names.count("hands") == 1
    assert loaded_names.count("objects") == 2


def test_register_model_assigns_one_unique_name_per_path(tmp_path):
    pool = ModelPool()
    names = [pool.register_model(tmp_path / path) for path in ("a/hands", "b/hands.onnx", "a/hands")]
    assert names == ["hands-2", "hands-3", "hands-2"]
