"""MediaPipe's import paths, and `stand_in`."""

import importlib
import operator
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import lookonce as lo
import lookonce.mediapipe as mp


@pytest.mark.parametrize(
    "path",
    [
        "tasks.python:BaseOptions",
        "tasks.python.core.base_options:BaseOptions",
        "tasks.python.vision:RunningMode",
        "tasks.python.vision.core.vision_task_running_mode:VisionTaskRunningMode",
        "tasks.python.vision.core.image_processing_options:ImageProcessingOptions",
        "tasks.python.vision.core.image:Image",
        "tasks.python.vision.hand_landmarker:HandLandmarkerResult",
        "tasks.python.vision.face_landmarker:Blendshapes",
        "tasks.python.vision.drawing_utils:draw_landmarks",
        "tasks.python.components.containers:NormalizedLandmark",
        "tasks.python.components.containers.category:Category",
        "tasks.python.components.processors.classifier_options:ClassifierOptions",
        "solutions.drawing_styles:get_default_pose_landmarks_style",
        "python.solutions.hands:HandLandmark",
        "python.solutions.drawing_utils:_normalized_to_pixel_coordinates",
        "python.solutions.face_mesh_connections:FACEMESH_IRISES",
        "python._framework_bindings.image_frame:ImageFormat",
        "framework.formats.detection_pb2:Detection",
        "solutions.drawing_utils.landmark_pb2:NormalizedLandmarkList",
        "python.solutions.drawing_styles:HandLandmark",
        "python:Timestamp",
    ],
)
def test_import_and_attribute_access_give_the_same_object(path):
    module_name, name = path.split(":")
    module = importlib.import_module(f"lookonce.mediapipe.{module_name}")
    assert getattr(module, name) is operator.attrgetter(f"{module_name}.{name}")(mp)


def test_paths_that_editors_suggest_resolve():
    assert mp.solutions.mediapipe.python.solutions.hands is mp.solutions.hands
    assert mp.solutions.mediapipe.solutions.hands is mp.solutions.hands


def test_unsupported_task_error_names_an_alternative():
    with pytest.raises(AttributeError, match=r"solutions\.holistic"):
        mp.tasks.vision.HolisticLandmarkerOptions  # noqa: B018


def test_stand_in_redirects_mediapipe_imports_and_is_idempotent():
    script = """
        import lookonce.mediapipe as mp

        mp.stand_in()
        mp.stand_in()

        import mediapipe.python.solutions.hands as hands
        from mediapipe.framework.formats.landmark_pb2 import Landmark
        from mediapipe.tasks.python import vision

        assert hands is mp.solutions.hands
        assert vision is mp.tasks.vision
        assert Landmark is mp.messages.Landmark
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True)


def test_stand_in_rejects_already_imported_mediapipe(monkeypatch):
    monkeypatch.setitem(sys.modules, "mediapipe", np)
    with pytest.raises(lo.UsageError, match="has been imported"):
        mp.stand_in()
