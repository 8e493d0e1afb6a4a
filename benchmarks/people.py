"""Evaluate `people` and its attributes, and time it against MediaPipe's pose, hand and face tasks run together.

    python benchmarks/people.py --shared DIRECTORY [--peer PEER_PYTHON] [accuracy] [speed]

Exits with status 1 if a target is missed.
"""

import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean, median

import av
import numpy as np
from arguments import add_parts_argument, add_shared_argument, create_parser, use_shared_models
from measurement import TargetChecker
from peer import PeerProcess
from speed import PEER_MODULE, compare_with_peer, find_video

import lookonce as lo
from lookonce.datasets.loader import load_dataset
from lookonce.geometry.boxes import box_iou

PARTS = ("accuracy", "speed")
MIN_SPEEDUP = 2.0
MIN_KEYPOINT_AP = 36
MIN_PROMINENT_PERSON_AP = 78
MIN_ATTRIBUTE_ACCURACY = 0.95
#: A prominent person has this many labeled keypoints, and is "large" by COCO's definition.
MIN_PROMINENT_KEYPOINTS = 10
MIN_PROMINENT_AREA = 96**2
MATCH_IOU_THRESHOLD = 0.5
SINGLE_PERSON_VIDEOS = ("bbaf2n.mpg", "thanks.mkv", "yes.mkv", "pose_squats.mp4")
#: The raised fingers of the digits in American Sign Language.
RAISED_FINGERS_BY_DIGIT = {
    "1": "index",
    "2": "index middle",
    "3": "thumb index middle",
    "4": "index middle ring pinky",
    "5": "thumb index middle ring pinky",
    "6": "index middle ring",
    "7": "index middle pinky",
    "8": "index ring pinky",
    "9": "middle ring pinky",
}


def get_expected_hands_up(keypoints):
    """Return whether a wrist is above the nose, or None if the labeled COCO `keypoints` do not determine that."""
    nose_y, *wrist_ys = keypoints[[0, 9, 10], 1]
    if any(wrist_y < nose_y for wrist_y in wrist_ys):
        return True
    return False if np.isfinite([nose_y, *wrist_ys]).all() else None


def get_expected_facing(keypoints):
    """Return the head's direction if it is in profile or the nose is well between both ears, and otherwise None."""
    nose, left_eye, right_eye, left_ear, right_ear = keypoints[:5, 0]
    if np.isfinite([nose, left_ear, right_ear]).all():
        nose_position = (nose - right_ear) / (left_ear - right_ear + 1e-9)
        return "front" if 0.3 < nose_position < 0.7 else None
    profiles = {"left": (right_eye, right_ear, left_eye), "right": (left_eye, left_ear, right_eye)}
    for direction, (near_eye, near_ear, far_eye) in profiles.items():
        # False if the far eye is not labeled.
        is_nose_between_eyes = abs(nose - near_eye) < 0.8 * abs(far_eye - near_eye)
        if np.isfinite([nose, near_eye, near_ear]).all() and not is_nose_between_eyes:
            return direction
    return None


ATTRIBUTE_RULES = {"hands_up": get_expected_hands_up, "facing": get_expected_facing}


def count_keypoints(sample):
    return np.isfinite(sample.annotations.points[..., 0]).sum()


def evaluate_keypoints(dataset, targets):
    single_person_samples = tuple(
        sample for sample in dataset.samples if len(sample.annotations) == 1 and count_keypoints(sample)
    )
    prominent_samples = tuple(
        sample
        for sample in single_person_samples
        if count_keypoints(sample) >= MIN_PROMINENT_KEYPOINTS and sample.annotations["area"][0] > MIN_PROMINENT_AREA
    )
    for model_name in ("pose-full", "people-blaze", "people-yolox", "people-movenet"):
        model = lo.load(model_name, only="person")
        overall_ap, single_person_ap, prominent_ap = (
            100 * lo.evaluate(replace(dataset, samples=samples), model, kind="points")["AP"]
            for samples in (dataset.samples, single_person_samples, prominent_samples)
        )
        print(
            f"  {model_name:15} AP {overall_ap:.1f}; {single_person_ap:.1f} on {len(single_person_samples)} images of"
            f" one person; {prominent_ap:.1f} on the {len(prominent_samples)} in which that person is mostly visible"
        )
    # The targets apply to the last model, which is the default for `people`.
    targets.check_value("keypoint AP", overall_ap, minimum=MIN_KEYPOINT_AP)
    targets.check_value("keypoint AP, one person who is mostly visible", prominent_ap, minimum=MIN_PROMINENT_PERSON_AP)


def evaluate_body_attributes(dataset, targets):
    outcomes = {name: Counter() for name in ATTRIBUTE_RULES}
    results = lo.watch([sample.path for sample in dataset.samples], "people")
    for sample, (_, result) in zip(dataset.samples, results, strict=True):
        people = result[result.names == "person"]
        for annotation, ious in zip(sample.annotations, box_iou(sample.annotations.boxes, people.boxes), strict=True):
            if ious.max(initial=0) <= MATCH_IOU_THRESHOLD:
                continue
            person = people[int(ious.argmax())]
            for name, get_expected_value in ATTRIBUTE_RULES.items():
                expected = get_expected_value(annotation.points)
                if expected is None:
                    continue
                if person[name] is None:
                    outcomes[name]["unknown"] += 1
                else:
                    outcomes[name]["correct" if person[name] == expected else "incorrect"] += 1
    for name, counts in outcomes.items():
        print(f"  {name}: {dict(counts)}")
        accuracy = counts["correct"] / (counts["correct"] + counts["incorrect"])
        targets.check_value(f"{name}, where known", accuracy, minimum=MIN_ATTRIBUTE_ACCURACY)


def evaluate_raised_fingers(data_directory):
    outcomes = []
    for frame, result in lo.watch(data_directory / "sign-digits", "hands"):
        digit = frame.source[0]
        if digit != "0":
            outcomes.append(RAISED_FINGERS_BY_DIGIT[digit] in result["raised"].tolist())
    print(f"  raised fingers: {sum(outcomes)} of {len(outcomes)}")


def print_blink_frames(data_directory):
    for model_name in ("face-mesh-v2", "face-mesh-v1", "people"):
        results = lo.watch(find_video(data_directory, "bbaf2n.mpg"), model_name)
        indices = [frame.index for frame, result in results if any(result["blink"])]
        print(f"  {model_name} blinks end at frames {indices}")


def compare_speed(data_directory, peer_python, run_count, targets):
    speedups = []
    with PeerProcess(peer_python, PEER_MODULE) as peer:
        for filename in SINGLE_PERSON_VIDEOS:
            path = find_video(data_directory, filename)
            comparison = compare_with_peer(peer, "process_video", "people", path, run_count)
            speedups.append(comparison.speedup)
            print(f"  {filename:16} {comparison.format_times()}")
    targets.check_value("people, one person", geometric_mean(speedups), minimum=MIN_SPEEDUP)


def write_repeated_video(path, images, copy_count):
    """Write a video in which each of `images` is repeated `copy_count` times side by side."""
    height, width = images[0].shape[:2]
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", rate=30, width=width * copy_count, height=height)
        for image in images:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.tile(image, (1, copy_count, 1)))))
        output.mux(stream.encode())
    return path


def measure_person_scaling(data_directory, run_count):
    model = lo.load("people")
    images = [frame.image[:, 160:480] for frame, _ in lo.watch(find_video(data_directory, "thanks.mkv"), "faces")]
    with tempfile.TemporaryDirectory() as directory:
        for person_count in (1, 2, 4):
            path = write_repeated_video(Path(directory, f"{person_count}.mp4"), images, person_count)
            frame_seconds = []
            for _ in range(run_count):
                start_time = time.perf_counter()
                row_count = sum(len(result) for _, result in lo.watch(path, model))
                frame_seconds.append((time.perf_counter() - start_time) / len(images))
            print(
                f"  {person_count} side by side: {median(frame_seconds) * 1000:.1f} ms,"
                f" {row_count / len(images):.1f} rows per frame"
            )


def main():
    parser = create_parser(__doc__)
    add_parts_argument(parser, PARTS)
    parser.add_argument("--peer", default=sys.executable, metavar="PYTHON", help="interpreter with mediapipe==1.5.0")
    add_shared_argument(parser)
    parser.add_argument("--repeats", type=int, default=3, help="report the median of this many runs")
    arguments = parser.parse_args()
    use_shared_models(arguments.shared)
    data_directory = arguments.shared / "data"
    parts = arguments.parts or PARTS
    targets = TargetChecker()
    if "accuracy" in parts:
        dataset = load_dataset(data_directory / "coco-val2017", annotation_type="points")
        evaluate_keypoints(dataset, targets)
        evaluate_body_attributes(dataset, targets)
        evaluate_raised_fingers(data_directory)
        print_blink_frames(data_directory)
    if "speed" in parts:
        compare_speed(data_directory, arguments.peer, arguments.repeats, targets)
        measure_person_scaling(data_directory, arguments.repeats)
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
