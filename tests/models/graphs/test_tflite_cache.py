import numpy as np
import pytest

from lookonce.backends.litert import LiteRTSession
from lookonce.backends.tflite_edits import get_input_shape
from lookonce.backends.tflite_graph import TFLiteGraph
from lookonce.models.graphs.tflite_cache import get_optimized_tflite
from lookonce.registry.cache import get_cache_directory
from tests.support.media import load_photo


@pytest.fixture
def uncached_content(load_model, monkeypatch, tmp_path):
    """The selfie segmenter's file. The test runs with an empty cache."""
    content = load_model("selfie-general").files["network"].read_bytes()
    monkeypatch.setenv("LOOKONCE_CACHE", str(tmp_path))
    return content


@pytest.mark.parametrize(
    ("model_name", "file_role"),
    [("hands-full", "landmarks"), ("pose-full", "landmarks"), ("pose-full", "detector"), ("selfie-general", "network")],
)
def test_outputs_differ_only_by_rounding(load_model, model_name, file_role):
    content = load_model(model_name).files[file_role].read_bytes()
    optimized_content = get_optimized_tflite(content)
    assert optimized_content != content

    original_session = LiteRTSession(content, 0, 1)
    optimized_session = LiteRTSession(optimized_content, 0, 1)
    input_size = get_input_shape(content)[1]
    noise_image = np.random.default_rng(0).integers(0, 256, (input_size, input_size, 3), np.uint8)
    for image in (load_photo(width=input_size), noise_image):
        for expected, actual in zip(original_session(image), optimized_session(image), strict=True):
            assert np.quantile(np.abs(actual - expected), 0.99) <= 1e-4 * max(1, np.abs(expected).max())


def test_original_is_returned_if_optimization_changes_outputs(uncached_content, monkeypatch):
    add_constant = TFLiteGraph.add_constant
    monkeypatch.setattr(TFLiteGraph, "add_constant", lambda graph, values: add_constant(graph, values * 0.5))
    assert get_optimized_tflite(uncached_content) == uncached_content


def test_original_is_returned_if_optimization_raises(uncached_content, monkeypatch):
    def raise_error(graph, values):
        raise ValueError("unsupported operator")

    monkeypatch.setattr(TFLiteGraph, "add_constant", raise_error)
    assert get_optimized_tflite(uncached_content) == uncached_content


def test_truncated_cache_file_is_rebuilt(uncached_content):
    expected = get_optimized_tflite(uncached_content)
    (cached_path,) = (get_cache_directory() / "built").iterdir()
    cached_path.write_bytes(expected[:1000])
    assert get_optimized_tflite(uncached_content) == expected != uncached_content


def test_unwritable_cache_gives_same_result(uncached_content, monkeypatch, tmp_path):
    expected = get_optimized_tflite(uncached_content)
    regular_file = tmp_path / "not_a_directory"
    regular_file.touch()
    monkeypatch.setenv("LOOKONCE_CACHE", str(regular_file))
    assert get_optimized_tflite(uncached_content) == expected != uncached_content
