from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

from lookonce.geometry.boxes import box_iou
from tests.support.media import load_photo


def test_yunet_matches_opencv_decoder(load_model):
    model = load_model("yunet")
    image = load_photo(width=320)
    result = model(image, color="rgb")
    opencv_detector = cv2.FaceDetectorYN.create(str(model.files["network"]), "", (320, 320), 0.6)
    _, (expected,) = opencv_detector.detect(image[..., ::-1].copy())
    left, top, width, height = expected[:4]
    assert result.boxes == pytest.approx(np.array([[left, top, left + width, top + height]]), abs=0.05)
    assert result.points.ravel() == pytest.approx(expected[4:14], abs=0.05)


@pytest.mark.parametrize("width", [30, 130, 400, 1200, 4000])
def test_one_face_gives_one_row_at_any_size(width, load_model):
    image = cv2.resize(load_photo()[50:190, 160:290], (width, width * 14 // 13))
    assert len(load_model("yunet")(image, color="rgb")) == 1


def test_batch_of_different_pyramids_matches_single_images(load_model):
    model = load_model("yunet")
    images = [load_photo(width=1400), load_photo(width=200), load_photo()]
    assert model.predict_batch(images) == [model(image, color="rgb") for image in images]


def test_small_and_turned_faces_are_detected(shared_data, load_model):
    directory = shared_data / "dlib-faces-68"
    true_positive_count = 0
    false_positive_count = 0
    for image in ElementTree.parse(directory / "training.xml").iter("image"):
        boxes = np.array([[float(box.get(key)) for key in ("left", "top", "width", "height")] for box in image])
        boxes[:, 2:] += boxes[:, :2]
        matches = box_iou(load_model("yunet")(directory / image.get("file")).boxes, boxes) > 0.3
        true_positive_count += matches.any(axis=0).sum()
        false_positive_count += (~matches.any(axis=1)).sum()
    assert true_positive_count == 18
    assert false_positive_count < 2
