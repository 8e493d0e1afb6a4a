import pytest

from tests.support.mediapipe_programs import read_rgb_image


@pytest.fixture(autouse=True)
def require_models(shared_data, load_model):
    """Skip unless the shared data and MediaPipe's model files are available."""
    load_model("hands-full")


@pytest.fixture
def two_hands_rgb(shared_data):
    return read_rgb_image(shared_data / "stills/hands/two-open-hands.jpg")
