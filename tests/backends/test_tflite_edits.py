import numpy as np

from lookonce.backends.litert import LiteRTSession
from lookonce.backends.tflite_edits import select_outputs, tile_prelu_slopes
from tests.support.media import load_photo


def run_network(content, input_size):
    return LiteRTSession(content, 0, 1)(load_photo(width=input_size))


def test_select_outputs_keeps_values_exactly(load_model):
    content = load_model("pose-full").files["landmarks"].read_bytes()
    expected = run_network(content, 256)
    first, second = run_network(select_outputs(content, [0, 3]), 256)
    assert np.array_equal(first, expected[0])
    assert np.array_equal(second, expected[3])


def test_tile_prelu_slopes_keeps_values_exactly(load_model):
    content = load_model("face-mesh-v1").files["landmarks"].read_bytes()
    expected = run_network(content, 192)
    first, second = run_network(tile_prelu_slopes(content), 192)
    assert np.array_equal(first, expected[0])
    assert np.array_equal(second, expected[1])
