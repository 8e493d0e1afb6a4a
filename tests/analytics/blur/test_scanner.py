from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

import lookonce as lo
from tests.support.media import load_photo
from tests.support.redaction import SAMPLE_FACE_WINDOW, is_smooth


@pytest.fixture(scope="module")
def annotated_images(shared_data):
    """Pairs of an image and its (faces, 68, 2) landmarks from dlib's annotations."""
    directory = shared_data / "dlib-faces-68"
    samples = []
    for element in ElementTree.parse(directory / "training_with_face_landmarks.xml").iter("image"):
        landmarks = [[[int(part.get("x")), int(part.get("y"))] for part in box] for box in element]
        samples.append((load_photo(directory / element.get("file")), np.array(landmarks)))
    return samples


def blur_array(image, model):
    return np.array(lo.blur(image, model=model, color="rgb"))


def assert_faces_redacted(original, redacted, face_landmarks):
    for landmarks in face_landmarks:
        left, top, width, height = cv2.boundingRect(landmarks.clip(0).astype(np.int32))
        window = np.s_[top : top + height, left : left + width]
        assert is_smooth(redacted[window]), (left, top)
        assert (original[window] != redacted[window]).any(axis=2).mean() > 0.98


@pytest.mark.parametrize("model_name", ["yunet", "blazeface-full"])
def test_annotated_faces_are_redacted(load_model, annotated_images, model_name):
    for image, face_landmarks in annotated_images:
        assert_faces_redacted(image, blur_array(image, load_model(model_name)), face_landmarks)


@pytest.mark.parametrize("model_name", ["yunet", "blazeface-full"])
def test_annotated_faces_are_redacted_in_4k_mosaic(load_model, annotated_images, model_name):
    mosaic = np.full((2160, 3840, 3), 90, np.uint8)
    mosaic_landmarks = []
    offsets = [(0, 0), (1100, 900), (3340, 500), (2200, 1785)]
    for (image, face_landmarks), (left, top) in zip(annotated_images, offsets, strict=True):
        mosaic[top : top + image.shape[0], left : left + image.shape[1]] = image
        mosaic_landmarks += list(np.add(face_landmarks, (left, top)))

    redacted = blur_array(mosaic, load_model(model_name))

    assert len(mosaic_landmarks) == 18
    assert_faces_redacted(mosaic, redacted, mosaic_landmarks)
    assert (redacted != mosaic).any(axis=2).mean() < 0.05


@pytest.mark.parametrize("degrees", [45, 90, 180, 250])
def test_rotated_faces_are_redacted(load_model, annotated_images, degrees):
    image, face_landmarks = annotated_images[0]
    transform = cv2.getRotationMatrix2D((250, 187), degrees, 1) + np.array([[0, 0, 70], [0, 0, 133]])
    rotated = cv2.warpAffine(image, transform, (640, 640))
    assert_faces_redacted(rotated, blur_array(rotated, load_model("yunet")), cv2.transform(face_landmarks, transform))


def test_faces_truncated_by_image_edge_are_redacted(load_model, annotated_images):
    image, face_landmarks = annotated_images[0]
    for landmarks in face_landmarks:
        center_x = int(landmarks[:, 0].mean())
        for crop, offset_x in ((image[:, :center_x], 0), (image[:, center_x:], center_x)):
            assert_faces_redacted(crop, blur_array(crop, load_model("yunet")), [landmarks - (offset_x, 0)])


def test_face_that_fills_image_is_redacted(load_model):
    close_up = cv2.resize(load_photo()[SAMPLE_FACE_WINDOW], (2000, 2000))
    assert blur_array(close_up, load_model("yunet")).std() < close_up.std() / 3
