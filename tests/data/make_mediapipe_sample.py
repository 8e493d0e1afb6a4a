"""Write mediapipe_sample.json: the results of MediaPipe 1.5 for the sample image.

Run it where that release is installed: python tests/data/make_mediapipe_sample.py MODELS_DIRECTORY
"""

import json
import sys
from pathlib import Path

import cv2
import mediapipe as mp
import numpy as np
from mediapipe.tasks.python import BaseOptions, vision

SAMPLE_PATH = Path(__file__).parents[2] / "src/lookonce/sample.jpg"
OUTPUT_PATH = Path(__file__).with_name("mediapipe_sample.json")


def run_task(task_class, options, image):
    with task_class.create_from_options(options) as task:
        return task.detect(image)


def round_to_list(values, decimals=4):
    return np.round(values, decimals).tolist()


def to_pixel_points(landmarks, image):
    return round_to_list([(landmark.x * image.width, landmark.y * image.height) for landmark in landmarks], decimals=2)


def to_xyxy(box):
    return [box.origin_x, box.origin_y, box.origin_x + box.width, box.origin_y + box.height]


def main(models_directory):
    image = mp.Image(mp.ImageFormat.SRGB, cv2.cvtColor(cv2.imread(str(SAMPLE_PATH)), cv2.COLOR_BGR2RGB))
    face_options = vision.FaceLandmarkerOptions(
        BaseOptions(f"{models_directory}/face_landmarker.task"),
        output_face_blendshapes=True,
        output_facial_transformation_matrixes=True,
    )
    pose_options = vision.PoseLandmarkerOptions(BaseOptions(f"{models_directory}/pose_landmarker_full.task"))
    object_options = vision.ObjectDetectorOptions(
        BaseOptions(f"{models_directory}/efficientdet_lite0.tflite"), score_threshold=0.25
    )
    face = run_task(vision.FaceLandmarker, face_options, image)
    pose = run_task(vision.PoseLandmarker, pose_options, image)
    detections = run_task(vision.ObjectDetector, object_options, image).detections

    top_categories = [detection.categories[0] for detection in detections]
    document = {
        "face_points": to_pixel_points(face.face_landmarks[0], image),
        "matrix": round_to_list(face.facial_transformation_matrixes[0].astype(float)),
        "pose_points": to_pixel_points(pose.pose_landmarks[0], image),
        "pose_points_3d": round_to_list([(point.x, point.y, point.z) for point in pose.pose_world_landmarks[0]]),
        "pose_visibility": round_to_list([landmark.visibility for landmark in pose.pose_landmarks[0]]),
        "object_boxes": [to_xyxy(detection.bounding_box) for detection in detections],
        "blendshapes": {category.category_name: round(category.score, 4) for category in face.face_blendshapes[0]},
        "objects": [(category.category_name, category.score) for category in top_categories],
    }
    OUTPUT_PATH.write_text(json.dumps(document) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
