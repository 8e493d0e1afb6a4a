"""Trained models that run on a caller's session in place of their ONNX file."""

import lookonce as lo
from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.backends.session import InferenceSession
from lookonce.models.factory import create_model
from lookonce.models.trained.autoencoder import Autoencoder, AutoencoderSessions
from tests.support.paths import TEST_DATA_DIRECTORY


class CountingSession(InferenceSession):
    def __init__(self, path):
        self._session = OnnxSession(path)
        self.call_count = 0

    def __call__(self, *inputs):
        self.call_count += 1
        return self._session(*inputs)


def test_model_runs_on_given_session_without_files():
    model = lo.load(TEST_DATA_DIRECTORY / "model-v1")
    session = CountingSession(model.files["network"])
    expected = model(lo.SAMPLE, threshold=0)
    assert len(expected)
    assert create_model(model.spec, {}, session)(lo.SAMPLE, threshold=0) == expected
    assert session.call_count == 1


def test_autoencoder_runs_on_given_sessions_without_files():
    model = lo.load(TEST_DATA_DIRECTORY / "autoencoder-v1")
    predictor = Autoencoder(model.spec, {}, AutoencoderSessions.from_file(model.files["network"]))
    assert lo.Model.from_predictor(predictor).encode(lo.SAMPLE) == model.encode(lo.SAMPLE)
