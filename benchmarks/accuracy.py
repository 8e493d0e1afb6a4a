"""Evaluate every object, face, hand and pose model that is on disk. docs/benchmarks.md has the method and results.

python benchmarks/accuracy.py DIRECTORY [MODEL...]
"""

import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from arguments import add_shared_argument, create_parser, use_shared_models
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import lookonce as lo
from lookonce.geometry.boxes import box_iou
from lookonce.registry.cache import is_on_disk
from lookonce.registry.pretrained import MODEL_SPECS

#: The index among dlib's 68 landmarks of each face mesh point that is compared.
DLIB_INDICES = {
    "right_eye_outer": 36,
    "right_eye_inner": 39,
    "left_eye_inner": 42,
    "left_eye_outer": 45,
    "mouth_right": 48,
    "mouth_left": 54,
    "chin": 8,
}
FACE_IOU_THRESHOLD = 0.3
#: The margin on each side of a face crop, as a fraction of the face's width.
FACE_CROP_MARGIN = 0.6


def compute_coco_ap(model, data_directory, annotation_name, iou_type):
    root = data_directory / "coco-val2017"
    with redirect_stdout(None), tempfile.TemporaryDirectory() as directory:
        ground_truth = COCO(root / f"annotations/{annotation_name}_val2017.json")
        image_paths = [root / "val2017" / image["file_name"] for image in ground_truth.imgs.values()]
        results_path = Path(directory, "results.json")
        lo.save(lo.watch(image_paths, model), results_path)
        evaluator = COCOeval(ground_truth, ground_truth.loadRes(str(results_path)), iou_type)
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return 100 * evaluator.stats[0]


def read_dlib_faces(data_directory):
    """Yield the path, the (N, 4) boxes and the (N, 68, 2) landmarks of each image."""
    root = data_directory / "dlib-faces-68"
    for image in ElementTree.parse(root / "training_with_face_landmarks.xml").iter("image"):
        boxes = np.array([[float(box.attrib[key]) for key in ("left", "top", "width", "height")] for box in image])
        boxes[:, 2:] += boxes[:, :2]
        landmarks = np.array([[[float(part.attrib[axis]) for axis in "xy"] for part in box] for box in image])
        yield root / image.attrib["file"], boxes, landmarks


def evaluate_object_detector(model, data_directory):
    return f"AP {compute_coco_ap(model.using(threshold=0.01), data_directory, 'instances', 'bbox'):.1f}"


def evaluate_pose_model(model, data_directory):
    return f"keypoint AP {compute_coco_ap(model, data_directory, 'person_keypoints', 'keypoints'):.1f}"


def evaluate_face_detector(model, data_directory):
    face_count = 0
    detected_count = 0
    false_positive_count = 0
    for path, boxes, _ in read_dlib_faces(data_directory):
        is_match = box_iou(model(path).boxes, boxes) > FACE_IOU_THRESHOLD
        face_count += len(boxes)
        detected_count += is_match.any(axis=0).sum()
        false_positive_count += (~is_match.any(axis=1)).sum()
    return f"{detected_count} of {face_count} faces, {false_positive_count} false positives"


def evaluate_face_mesh(model, data_directory):
    """Report the mean landmark error on face crops, as a fraction of the distance between the outer eye corners."""
    errors = []
    for path, boxes, image_landmarks in read_dlib_faces(data_directory):
        for box, landmarks in zip(boxes, image_landmarks, strict=True):
            margin = FACE_CROP_MARGIN * (box[2] - box[0])
            crop_box = (box + np.array([-margin, -margin, margin, margin])).round()
            # dlib's coordinates are pixel indices, and the center of pixel 0 is at 0.5.
            expected = landmarks[list(DLIB_INDICES.values())] + 0.5 - crop_box[:2]
            faces = model(Image.open(path).crop(tuple(crop_box)))
            distances = [
                np.linalg.norm([face.point(name) for name in DLIB_INDICES] - expected, axis=1).mean() for face in faces
            ]
            interocular_distance = np.linalg.norm(expected[0] - expected[3])
            errors.append(min(distances, default=np.nan) / interocular_distance)
    return f"error {np.nanmean(errors):.1%} on {np.isfinite(errors).sum()} of {len(errors)} faces"


def evaluate_hand_model(model, data_directory):
    hand_counts = [len(result) for _, result in lo.watch(data_directory / "sign-digits", model)]
    return f"{hand_counts.count(1)} of {len(hand_counts)} hands"


EVALUATORS_BY_TASK = {
    "objects": evaluate_object_detector,
    "pose": evaluate_pose_model,
    "faces": evaluate_face_detector,
    "face-mesh": evaluate_face_mesh,
    "hands": evaluate_hand_model,
}


def main():
    specs = {name: spec for name, spec in MODEL_SPECS.items() if spec.task in EVALUATORS_BY_TASK}
    parser = create_parser(__doc__)
    add_shared_argument(parser, "shared")
    parser.add_argument("models", nargs="*", choices=list(specs), metavar="MODEL", help="any of: %(choices)s")
    arguments = parser.parse_args()
    use_shared_models(arguments.shared)
    names = arguments.models or [name for name, spec in specs.items() if all(map(is_on_disk, spec.weights.values()))]
    for name in names:
        evaluate_model = EVALUATORS_BY_TASK[specs[name].task]
        print(f"{name:19}", evaluate_model(lo.load(name), arguments.shared / "data"), flush=True)


if __name__ == "__main__":
    main()
