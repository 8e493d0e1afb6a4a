import pytest

from tests.support.media import load_photo
from tests.support.scenes import predict_as_file, predict_as_stream


@pytest.fixture(scope="session")
def face_crop():
    return load_photo()[20:220, 130:320]


@pytest.fixture(scope="session")
def hand_crop(shared_data):
    return load_photo(shared_data / "sign-digits/5/IMG_1123.JPG", width=180)


@pytest.fixture
def instance_crop(request, model_name):
    """A crop of what the test's `model_name` parameter detects."""
    return request.getfixturevalue("hand_crop" if model_name == "hands-full" else "face_crop")


@pytest.fixture(params=[predict_as_file, predict_as_stream], ids=["file", "stream"])
def predict_video(request):
    return request.param
