"""Programs like those of MediaPipe's tutorials, which run under either library and reduce their results to lists.

This module does not import lookonce, and also runs on the older Python that MediaPipe needs. To record the reference
results in tests/data/mediapipe_programs.json, run this where mediapipe==0.10.21 is installed:

    python -m tests.support.mediapipe_programs
"""

import hashlib
import json
from dataclasses import fields
from typing import NamedTuple

import cv2
import numpy as np

from tests.support.paths import REPOSITORY_ROOT, SHARED_DIRECTORY, TEST_DATA_DIRECTORY

REFERENCE_PATH = TEST_DATA_DIRECTORY / "mediapipe_programs.json"

#: The module, class and options of each program that uses a solution.
SOLUTIONS = {
    "Hands": ("hands", "Hands", {}),
    "Hands lite": ("hands", "Hands", {"model_complexity": 0}),
    "Pose": ("pose", "Pose", {}),
    "Pose mask": ("pose", "Pose", {"enable_segmentation": True}),
    "FaceMesh": ("face_mesh", "FaceMesh", {}),
    "FaceMesh refined": ("face_mesh", "FaceMesh", {"refine_landmarks": True, "max_num_faces": 3}),
    "FaceDetection": ("face_detection", "FaceDetection", {}),
    "FaceDetection full": ("face_detection", "FaceDetection", {"model_selection": 1}),
    "Holistic": ("holistic", "Holistic", {}),
    "SelfieSegmentation": ("selfie_segmentation", "SelfieSegmentation", {"model_selection": 1}),
}
#: The model file, method and options of each program that uses a task. The first word of a name is the task's class.
TASKS = {
    "HandLandmarker": ("hand_landmarker.task", "detect", {"num_hands": 2}),
    "GestureRecognizer": ("gesture_recognizer.task", "recognize", {"num_hands": 2}),
    "PoseLandmarker": ("pose_landmarker_full.task", "detect", {}),
    "PoseLandmarker mask": ("pose_landmarker_full.task", "detect", {"num_poses": 3, "output_segmentation_masks": True}),
    "FaceLandmarker": (
        "face_landmarker.task",
        "detect",
        {"output_face_blendshapes": True, "output_facial_transformation_matrixes": True},
    ),
    "FaceDetector": ("blaze_face_short_range.tflite", "detect", {}),
    "ObjectDetector": ("efficientdet_lite0.tflite", "detect", {"score_threshold": 0.5}),
    "ImageSegmenter": ("selfie_segmenter.tflite", "segment", {"output_category_mask": True}),
    "ImageSegmenter classes": (
        TEST_DATA_DIRECTORY / "colour_segmenter.tflite",
        "segment",
        {"output_category_mask": True},
    ),
}
VIDEO_PROGRAMS = ("Pose mask", "FaceMesh refined", "FaceLandmarker", "PoseLandmarker")

# These paths are part of the keys of the reference file. "main/" is the repository.
_SAMPLE_IMAGE = "main/src/lookonce/sample.jpg"
_HANDS_IMAGE = "shared/data/stills/hands/two-open-hands.jpg"
_BODY_IMAGE = "shared/data/stills/bodies/arms-out.jpg"

#: The keys of a flattened result, as the reference file spells them.
_RESULT_KEYS = ("names", "points", "depths", "metres", "scores", "masks", "matrices")
_POSE_LANDMARK_COUNT = 33
#: The reference file has every seventh landmark of a face mesh.
_REFERENCE_MESH_STRIDE = 7
_MASK_GRID_SIZE = (8, 8)


class ImageCase(NamedTuple):
    program_name: str
    image_path: str
    #: The image is rotated counterclockwise by this, and the task is told to undo that.
    rotation_degrees: int = 0

    @property
    def reference_key(self):
        return " | ".join(map(str, self))


IMAGE_CASES = [
    *(
        ImageCase(name, _HANDS_IMAGE if name.startswith(("Hand", "Gesture")) else _SAMPLE_IMAGE)
        for name in [*SOLUTIONS, *TASKS]
    ),
    ImageCase("Holistic", _BODY_IMAGE),
    ImageCase("ObjectDetector", "shared/data/dlib-faces-68/2007_007763.jpg"),  # Its top boxes have equal scores.
    ImageCase("GestureRecognizer", "shared/data/stills/hands/victory.jpg"),
    ImageCase("GestureRecognizer", _HANDS_IMAGE, 90),
    ImageCase("FaceDetector", _SAMPLE_IMAGE, 270),
    ImageCase("FaceLandmarker", _SAMPLE_IMAGE, 180),
]


def create_program(mp, name, *, video=False, degrees=0):
    """Return a solution or task to close afterwards, and a function `predict(rgb, timestamp_ms=0)` that runs it."""
    if name in SOLUTIONS:
        module_name, class_name, options = SOLUTIONS[name]
        if module_name not in ("face_detection", "selfie_segmentation"):
            options = options | {"static_image_mode": not video}
        solution = getattr(getattr(mp.solutions, module_name), class_name)(**options)
        return solution, lambda rgb, timestamp_ms=0: solution.process(rgb)

    filename, method_name, options = TASKS[name]
    class_name = name.split()[0]
    vision = mp.tasks.vision
    base_options = mp.tasks.BaseOptions(str(SHARED_DIRECTORY / "models" / filename))
    running_mode = vision.RunningMode.VIDEO if video else vision.RunningMode.IMAGE
    task_options = getattr(vision, f"{class_name}Options")(base_options, running_mode, **options)
    task = getattr(vision, class_name).create_from_options(task_options)
    processing_options = vision.ImageProcessingOptions(rotation_degrees=degrees)

    def predict(rgb, timestamp_ms=0):
        image = mp.Image(mp.ImageFormat.SRGB, rgb)
        if video:
            return getattr(task, f"{method_name}_for_video")(image, timestamp_ms)
        return getattr(task, method_name)(image, processing_options)

    return task, predict


def flatten_result(result, rgb, mesh_stride=1):
    """Return the labels, normalized points, depths, scores and so on of a result, as flat lists in its own order."""
    flattened = {key: [] for key in _RESULT_KEYS}
    height, width = rgb.shape[:2]

    def add_array(name, array):
        if "matrix" in name:
            flattened["matrices"] += array.ravel().tolist()
        else:
            mask = array.astype(np.float32) / (255 if array.dtype == np.uint8 else 1)
            flattened["masks"] += cv2.resize(mask, _MASK_GRID_SIZE, interpolation=cv2.INTER_AREA).ravel().tolist()

    def add_landmarks(name, landmarks):
        flattened["names"].append(f"{name} {len(landmarks)}")
        stride = mesh_stride if len(landmarks) > _POSE_LANDMARK_COUNT else 1
        for landmark in landmarks[::stride]:
            if "world" in name:
                flattened["metres"] += [landmark.x, landmark.y, landmark.z]
                continue
            flattened["points"] += [landmark.x, landmark.y]
            flattened["depths"].append(landmark.z)
            if "pose" in name:
                flattened["scores"] += [landmark.visibility, landmark.presence or 0]

    def add_box(box, keypoints):
        flattened["points"] += box
        for keypoint in keypoints or ():
            flattened["points"] += [keypoint.x, keypoint.y]

    def add_value(name, value):
        if value is None:
            return
        if hasattr(value, "numpy_view"):
            add_array(name, value.numpy_view())
        elif isinstance(value, np.ndarray):
            add_array(name, value)
        elif hasattr(value, "landmark") or (isinstance(value, list) and value and hasattr(value[0], "z")):
            add_landmarks(name, list(getattr(value, "landmark", value)))
        elif isinstance(value, list) or hasattr(value, "classification"):
            for element in getattr(value, "classification", value):
                add_value(name, element)
        elif hasattr(value, "location_data"):  # A solution's detection.
            box = value.location_data.relative_bounding_box
            add_box([box.xmin, box.ymin, box.width, box.height], value.location_data.relative_keypoints)
            flattened["names"].append(f"{name} {value.label_id[0]}")
            flattened["scores"] += value.score
        elif hasattr(value, "bounding_box"):  # A task's detection.
            box = value.bounding_box
            relative_box = [box.origin_x / width, box.origin_y / height, box.width / width, box.height / height]
            add_box(relative_box, value.keypoints)
            add_value(name, value.categories)
        else:  # A classification or a category.
            flattened["names"].append(f"{value.index} {getattr(value, 'label', None) or value.category_name}")
            flattened["scores"].append(value.score)

    for output_name in getattr(result, "_fields", None) or [field.name for field in fields(result)]:
        add_value(output_name, getattr(result, output_name))
    return flattened


def read_rgb_image(path):
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def run_image_case(mp, case):
    """Return the flattened result of an `ImageCase`."""
    rgb = np.ascontiguousarray(np.rot90(_read_case_image(case.image_path), case.rotation_degrees // 90))
    model, predict = create_program(mp, case.program_name, degrees=case.rotation_degrees)
    with model:
        return flatten_result(predict(rgb), rgb, _REFERENCE_MESH_STRIDE)


def run_video_case(mp, name):
    """Return the flattened result for the last of three frames, in which an image moves to the right."""
    rgb = _read_case_image(_BODY_IMAGE if "Pose" in name else _SAMPLE_IMAGE)
    model, predict = create_program(mp, name, video=True)
    with model:
        for frame_index in range(3):
            result = predict(np.roll(rgb, 2 * frame_index, axis=1), 40 * (frame_index + 1))
        return flatten_result(result, rgb, _REFERENCE_MESH_STRIDE)


def describe_constants(mp):
    """Return a checksum of every set of connections and every default style, and the names of the landmarks."""
    solutions = mp.solutions
    connection_sets = {
        name: value
        for name, value in vars(solutions.face_mesh).items()
        if name.startswith("FACEMESH") and isinstance(value, frozenset)
    }
    connection_sets |= {"hand": solutions.hands.HAND_CONNECTIONS, "pose": solutions.pose.POSE_CONNECTIONS}
    description = {name: compute_checksum(sorted(connections)) for name, connections in connection_sets.items()}

    for name, get_style in vars(solutions.drawing_styles).items():
        if not name.startswith("get_default"):
            continue
        styles = [get_style(), get_style(1)] if "contours" in name else [get_style()]
        for style in styles:
            specs = style if isinstance(style, dict) else {0: style}
            rows = sorted((np.ravel(key).tolist(), *vars(spec).values()) for key, spec in specs.items())
            description[f"{name} {len(rows)}"] = compute_checksum(rows)

    enums = (solutions.hands.HandLandmark, solutions.pose.PoseLandmark, solutions.face_detection.FaceKeyPoint)
    description["names"] = [member.name for enum in enums for member in enum]
    return description


def compute_checksum(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def _read_case_image(image_path):
    root_name, _, relative_path = image_path.partition("/")
    return read_rgb_image((REPOSITORY_ROOT if root_name == "main" else SHARED_DIRECTORY) / relative_path)


def _write_reference():
    import mediapipe

    results = {case.reference_key: run_image_case(mediapipe, case) for case in IMAGE_CASES}
    results["facts"] = describe_constants(mediapipe)
    results |= {f"{name} | video": run_video_case(mediapipe, name) for name in VIDEO_PROGRAMS}
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 4))
    lines = [f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in rounded.items()]
    REFERENCE_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    _write_reference()
