"""Compare `lookonce.mediapipe` with MediaPipe by running the same programs under both.

    python benchmarks/dropin.py stills|speed PEER_PYTHON [PROGRAM...]

PEER_PYTHON has mediapipe 0.10.21, or a later version if only tasks are compared. It runs without network access, and
imports this module.
"""

import argparse
import sys
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import cv2
import numpy as np
from peer import PeerProcess

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.mediapipe_programs import SOLUTIONS, TASKS, create_program, flatten_result, read_rgb_image
from tests.support.paths import SHARED_DIRECTORY

DATA_DIRECTORY = SHARED_DIRECTORY / "data"
COCO_IMAGE_COUNT = 84
MAX_FRAMES = 40
FRAME_INTERVAL_MS = 33
RUN_COUNT = 3
#: The video for each prefix of a program's name.
VIDEOS_BY_PREFIX = {
    "Hand": "tfjs/asl_hand.25fps.mp4",
    "Gesture": "tfjs/asl_hand.25fps.mp4",
    "Pose": "tfjs/pose_squats.mp4",
    "Face": "grid/bbaf2n.mpg",
}
DEFAULT_VIDEO = "intel/thanks.mkv"
#: With no person in view, both libraries run the detector on every frame.
EMPTY_VIDEO = "intel/car-detection.mp4"
EMPTY_VIDEO_PROGRAMS = ("Hands", "Pose", "FaceMesh")
#: The keys of a flattened result that are compared besides "points".
SECONDARY_KEYS = ("depths", "metres", "scores", "masks", "matrices")


def process_images(program_name, library_name):
    """Return the flattened result of each test image, by file name."""
    paths = sorted([*DATA_DIRECTORY.glob("stills/*/*.jpg"), *DATA_DIRECTORY.glob("dlib-faces-68/*.jpg")])
    paths += sorted(DATA_DIRECTORY.glob("coco-val2017/val2017/*.jpg"))[:COCO_IMAGE_COUNT]
    task, process_image = create_program(import_module(library_name), program_name)
    results = {}
    with task:
        for path in paths:
            image = read_rgb_image(path)
            results[path.name] = flatten_result(process_image(image), image)
    return {"results": results}


def time_video(video_path, output_directory, program_name, library_name, max_frames=MAX_FRAMES, keep_results=True):
    """Time every frame but the first, in which MediaPipe finishes initializing. Decoding is not timed."""
    capture = cv2.VideoCapture(str(video_path))
    frames = []
    while len(frames) < max_frames:
        has_frame, bgr = capture.read()
        if not has_frame:
            break
        frames.append(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))
    task, process_frame = create_program(import_module(library_name), program_name, video=True)
    with task:
        results = [process_frame(frames[0], 0)]
        start_time = time.perf_counter()
        for index, frame in enumerate(frames[1:], 1):
            result = process_frame(frame, FRAME_INTERVAL_MS * index)
            if keep_results:
                results.append(result)
        seconds = time.perf_counter() - start_time
        return {"seconds": seconds, "results": [flatten_result(result, frames[0]) for result in results]}


def compute_max_errors(results, peer_results, key):
    """Return the largest difference under `key` in each image whose names match, or [0] if there is none."""
    errors = [
        np.abs(np.subtract(result[key], peer_result[key])).max()
        for result, peer_result in zip(results, peer_results, strict=True)
        if result["names"] == peer_result["names"] and peer_result[key]
    ]
    return np.array(errors or [0])


def compare_images(call_lookonce, call_peer, program_name):
    results = call_lookonce("process_images", program_name)["results"]
    peer_results = call_peer("process_images", program_name)["results"]
    mismatched_images = [name for name in results if results[name]["names"] != peer_results[name]["names"]]
    point_errors = compute_max_errors(results.values(), peer_results.values(), "points")
    max_errors = {key: compute_max_errors(results.values(), peer_results.values(), key).max() for key in SECONDARY_KEYS}
    print(
        f"{program_name:22} same names in {len(results) - len(mismatched_images)} of {len(results)};"
        f" within 0.3% in {sum(point_errors <= 0.003)} of {len(point_errors)};"
        f" largest point error of an image: median {np.median(point_errors):.3%}, max {point_errors.max():.2%};",
        *(f"{key} {error:.4f}" for key, error in max_errors.items() if error),
        *mismatched_images,
    )


def select_videos(program_name):
    matches = (video for prefix, video in VIDEOS_BY_PREFIX.items() if program_name.startswith(prefix))
    videos = [next(matches, DEFAULT_VIDEO)]
    if program_name in EMPTY_VIDEO_PROGRAMS:
        videos.append(EMPTY_VIDEO)
    return [DATA_DIRECTORY / "videos" / video for video in videos]


def compare_speed(call_lookonce, call_peer, program_name):
    for video_path in select_videos(program_name):
        runs = []
        peer_runs = []
        for _ in range(RUN_COUNT):
            runs.append(call_lookonce("time_video", video_path, None, program_name))
            peer_runs.append(call_peer("time_video", video_path, None, program_name))
        results = runs[0]["results"]
        peer_results = peer_runs[0]["results"]
        timed_frame_count = len(results) - 1
        frame_ms = np.median([run["seconds"] for run in runs]) * 1000 / timed_frame_count
        peer_frame_ms = np.median([run["seconds"] for run in peer_runs]) * 1000 / timed_frame_count
        match_count = sum(result["names"] == peer["names"] for result, peer in zip(results, peer_results, strict=True))
        point_error = np.median(compute_max_errors(results, peer_results, "points"))
        print(
            f"{program_name:20} {video_path.name:19} {frame_ms:5.1f} ms against {peer_frame_ms:5.1f}:"
            f" {peer_frame_ms / frame_ms:.2f}x (target 1.3x). Same names in {match_count} of {len(results)};"
            f" largest point error of a frame: median {point_error:.2%}",
            flush=True,
        )


def main():
    comparisons = {"stills": compare_images, "speed": compare_speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("peer_python", metavar="PEER_PYTHON", help="interpreter with mediapipe")
    parser.add_argument("programs", nargs="*", default=[*SOLUTIONS, *TASKS], metavar="PROGRAM", help="default: all")
    arguments = parser.parse_args()
    with PeerProcess(sys.executable, "dropin") as process, PeerProcess(arguments.peer_python, "dropin") as peer:
        call_lookonce = partial(process.call, library_name="lookonce.mediapipe")
        call_peer = partial(peer.call, library_name="mediapipe")
        for program_name in arguments.programs:
            comparisons[arguments.comparison](call_lookonce, call_peer, program_name)


if __name__ == "__main__":
    main()
