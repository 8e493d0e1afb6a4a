"""The options, video state and life cycle of `mp.solutions`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import lookonce as lo
from lookonce.mediapipe.solutions.face_detection import FaceDetection
from lookonce.mediapipe.solutions.face_mesh import FaceMesh
from lookonce.mediapipe.solutions.hands import Hands
from lookonce.mediapipe.solutions.holistic import Holistic
from lookonce.mediapipe.solutions.pose import Pose
from lookonce.mediapipe.solutions.selfie_segmentation import SelfieSegmentation
from tests.support.mediapipe_programs import flatten_result, read_rgb_image
from tests.support.mediapipe_tasks import SAMPLE_RGB


def count_hands(model, rgb):
    return len(model.process(rgb).multi_hand_landmarks or ())


def test_outputs_are_none_without_detections(two_hands_rgb):
    with Hands(static_image_mode=True) as model:
        output_names = model.process(two_hands_rgb)._fields
        assert vars(model.process(np.zeros_like(SAMPLE_RGB))) == dict.fromkeys(output_names)


def test_video_mode_detects_in_each_of_unrelated_images(two_hands_rgb, shared_data):
    height, width = two_hands_rgb.shape[:2]
    one_hand_rgb = cv2.resize(read_rgb_image(shared_data / "stills/hands/thumb-up.jpg"), (width, height))
    black = np.zeros_like(two_hands_rgb)
    frames = (black, black, one_hand_rgb, two_hands_rgb, black, two_hands_rgb)
    with Hands() as model:
        assert [count_hands(model, frame) for frame in frames] == [0, 0, 1, 2, 0, 2]


@pytest.mark.parametrize(
    ("options", "expected_count"),
    [({"max_num_hands": 1}, 1), ({"min_detection_confidence": 0.999}, 0), ({"min_tracking_confidence": 1}, 0)],
)
def test_hands_options_apply_to_every_frame(options, expected_count, two_hands_rgb):
    with Hands(**options) as model:
        assert {count_hands(model, two_hands_rgb) for _ in range(8)} == {expected_count}


def test_face_detection_applies_min_detection_confidence():
    assert FaceDetection(0.99, model_selection=1).process(SAMPLE_RGB).detections is None


def test_reset_discards_video_state():
    with Holistic(enable_segmentation=True, refine_face_landmarks=True) as model:
        first_result = model.process(SAMPLE_RGB)
        assert model.process(np.roll(SAMPLE_RGB, 3, axis=1)).face_landmarks != first_result.face_landmarks
        model.reset()
        assert flatten_result(model.process(SAMPLE_RGB), SAMPLE_RGB) == flatten_result(first_result, SAMPLE_RGB)


def test_unavailable_pose_model_error_suggests_default_complexity(monkeypatch):
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    with pytest.raises(lo.ModelError, match=r"pose_landmarker_heavy\.task.*model_complexity=1"):
        Pose(model_complexity=2)


@pytest.mark.parametrize(
    ("solution_class", "arguments", "parameter_name"),
    [
        (Hands, (False, 2, 0.7, 0.7), "model_complexity"),
        (FaceMesh, (False, 2, 0.7, 0.7), "refine_landmarks"),
        (Pose, (False, 1, True, 0.7, 0.7), "enable_segmentation"),
        (Holistic, (False, 1, True, False, True, 0.7, 0.7), "refine_face_landmarks"),
    ],
)
def test_positional_arguments_of_older_releases_are_rejected(solution_class, arguments, parameter_name):
    with pytest.raises(lo.UsageError, match=parameter_name):
        solution_class(*arguments)


def test_process_rejects_grayscale_array():
    with pytest.raises(ValueError, match="three channel"):
        SelfieSegmentation().process(SAMPLE_RGB[..., 0])


def test_process_rejects_closed_solution():
    model = Hands(static_image_mode=True)
    model.close()
    with pytest.raises(ValueError, match="closed"):
        model.process(SAMPLE_RGB)


def test_close_releases_networks_and_keeps_subclass_attributes():
    class FaceCounter(FaceMesh):
        def count_faces(self):
            self.face_count = len(self.process(SAMPLE_RGB).multi_face_landmarks)

    with FaceCounter() as counter:
        counter.count_faces()
    assert vars(counter) == {"face_count": 1, "_is_closed": True}


def test_process_accepts_read_only_views_of_varying_size_from_threads():
    def locate_nose(stride):
        rgb = np.ascontiguousarray(SAMPLE_RGB[..., ::-1])[::stride, ::stride, ::-1]
        rgb.flags.writeable = False
        (face,) = model.process(image=rgb).multi_face_landmarks
        return face.landmark[1].x, face.landmark[1].y

    with FaceMesh() as model, ThreadPoolExecutor(4) as executor:
        positions = list(executor.map(locate_nose, [1, 1, 2] * 20))
    assert np.ptp(positions, axis=0).max() < 0.01


def test_solution_cannot_be_pickled():
    """MediaPipe's cannot be either. A copy would lose its options."""
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(Hands(max_num_hands=1))
