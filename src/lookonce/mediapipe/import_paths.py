"""MediaPipe's import paths. It has about sixty modules, so each module of this package has several aliases."""

import sys
from importlib import import_module

from lookonce.errors import UsageError

_ROOT_PACKAGE = "lookonce.mediapipe"

_SOLUTION_ALIASES = {
    "face_detection": "solutions.face_detection",
    "face_mesh": "solutions.face_mesh",
    "hands": "solutions.hands",
    "holistic": "solutions.holistic",
    "pose": "solutions.pose",
    "selfie_segmentation": "solutions.selfie_segmentation",
    "mediapipe": "",  # Editors suggest `solutions.mediapipe.python.solutions.hands`.
    "drawing_utils": "drawing_utils",
    "drawing_styles": "drawing_styles",
    "face_mesh_connections": "connections",
    "hands_connections": "connections",
    "pose_connections": "connections",
}
_VISION_TASK_MODULES = (
    "face_detector",
    "face_landmarker",
    "gesture_recognizer",
    "gesture_recognizer_result",
    "hand_landmarker",
    "image_segmenter",
    "object_detector",
    "pose_landmarker",
)
_CONTAINER_MODULES = ("bounding_box", "category", "detections", "keypoint", "landmark", "rect")
_MESSAGE_MODULES = ("landmark_pb2", "detection_pb2", "location_data_pb2")

#: For each MediaPipe package, the module here that implements each of its submodules. Names are relative to the root
#: package, which is "". A package is listed after its parent.
_ALIASES_BY_PACKAGE = {
    "": {"python": "", "framework": "messages"},
    "framework": {"formats": "messages"},
    "framework.formats": dict.fromkeys((*_MESSAGE_MODULES, "classification_pb2"), "messages"),
    "python": {"solutions": "solutions", "solution_base": "solutions.base", "_framework_bindings": "image"},
    "python._framework_bindings": {"image": "image", "image_frame": "image", "timestamp": "timestamp"},
    "python.solutions": _SOLUTION_ALIASES,
    "solutions": _SOLUTION_ALIASES,
    "solutions.drawing_utils": dict.fromkeys(_MESSAGE_MODULES, "messages"),
    "tasks": {"python": "tasks"},
    "tasks.python": {"vision": "tasks.vision", "core": "tasks.options", "components": "tasks.containers"},
    "tasks.python.core": {"base_options": "tasks.options"},
    "tasks.python.components": {"containers": "tasks.containers", "processors": "tasks.options"},
    "tasks.python.components.containers": dict.fromkeys(_CONTAINER_MODULES, "tasks.containers"),
    "tasks.python.components.processors": {"classifier_options": "tasks.options"},
    "tasks.python.vision": {
        **dict.fromkeys(_VISION_TASK_MODULES, "tasks.vision"),
        "drawing_utils": "drawing_utils",
        "drawing_styles": "drawing_styles",
        "core": "tasks.options",
    },
    "tasks.python.vision.core": {
        "image_processing_options": "tasks.options",
        "vision_task_running_mode": "tasks.options",
        "image": "image",
    },
}


def register_module_aliases() -> None:
    """Add each of MediaPipe's module paths to `sys.modules`, and as an attribute of its parent package."""
    for package, aliases in _ALIASES_BY_PACKAGE.items():
        package_name = _get_absolute_name(package)
        for alias, target in aliases.items():
            module = import_module(_get_absolute_name(target))
            sys.modules[f"{package_name}.{alias}"] = module
            setattr(sys.modules[package_name], alias, module)


def stand_in() -> None:
    """Make `import mediapipe` return this package, for libraries such as cvzone whose imports you cannot change.

    Raises:
        UsageError: If MediaPipe itself is already imported.
    """
    root_module = sys.modules[_ROOT_PACKAGE]
    if sys.modules.get("mediapipe", root_module) is not root_module:
        raise UsageError("MediaPipe itself has been imported. Call stand_in() before anything that imports it.")
    for name, module in list(sys.modules.items()):
        if name == _ROOT_PACKAGE or name.startswith(f"{_ROOT_PACKAGE}."):
            sys.modules[name.removeprefix("lookonce.")] = module


def _get_absolute_name(relative_name: str) -> str:
    return f"{_ROOT_PACKAGE}.{relative_name}" if relative_name else _ROOT_PACKAGE
