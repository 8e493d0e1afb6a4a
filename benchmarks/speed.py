"""Time lookonce and MediaPipe alternately, and compare their results. docs/benchmarks.md has the method and results.

    python benchmarks/speed.py --peer PEER_PYTHON --shared DIRECTORY [PART...]

Exits with status 1 if a target is missed.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, mean, median
from typing import NamedTuple
from unittest import mock

import cv2
import numpy as np
from arguments import add_parts_argument, add_shared_argument, create_parser, use_shared_models
from inputs import write_looped_video
from measurement import LOOKONCE_COMMAND, TargetChecker, time_process
from peer import PeerProcess

import lookonce as lo

PEER_MODULE = "peers.mediapipe_jobs"
MIN_VIDEO_SPEEDUPS = {"hands": 3.0, "pose": 2.5, "face-mesh": 2.0, "efficientdet-lite0": 2.0}
MIN_IMAGE_SPEEDUP = 2.0
MIN_LIVE_SPEEDUP = 1.5
MIN_STARTUP_SPEEDUP = 2.0
MAX_IMPORT_SECONDS = 0.2
MAX_MEMORY_MB = 500
MIN_RECALL = 0.95
#: Distances are fractions of the diagonal of MediaPipe's instance.
MAX_MEAN_DISTANCE = 0.02
MAX_MATCH_DISTANCE = 0.1

VIDEO_SUFFIXES = (".mp4", ".mkv", ".mpg", ".avi")
#: The videos that contain what each model detects. In the others, every detection is a false positive.
POSITIVE_VIDEOS = {
    "hands": {"thanks", "yes", "asl_hand", "pose_squats"},
    "pose": {"vtest", "TUD-Campus", "bbaf2n", "thanks", "yes", "pose_squats"},
    "face-mesh": {"bbaf2n", "thanks", "yes"},
    "efficientdet-lite0": {
        "vtest",
        "TUD-Campus",
        "bbaf2n",
        "car-detection",
        "thanks",
        "yes",
        "asl_hand",
        "pose_squats",
    },
}
LIVE_VIDEOS = {"hands": "yes.mkv", "pose": "yes.mkv", "face-mesh": "bbaf2n.mpg", "efficientdet-lite0": "TUD-Campus.mp4"}
LIVE_SECONDS = 3
IMAGE_DIRECTORIES = ("coco-val2017/val2017", "sign-digits", "stills")
MEMORY_SCRIPT = """
import sys
import lookonce as lo

def read_megabytes(key):
    with open("/proc/self/status") as file:
        return int(file.read().split(key)[1].split()[0]) / 1024

sizes = [read_megabytes("VmRSS:") for _ in lo.watch(sys.argv[2], lo.load(sys.argv[1]))]
print(read_megabytes("VmHWM:"), max(sizes[300:600]), max(sizes[-300:]))
"""


class Comparison(NamedTuple):
    """The median durations of both libraries on one source, and the outputs of their last runs."""

    seconds: float
    peer_seconds: float
    results: list
    peer_response: dict

    @property
    def speedup(self):
        return self.peer_seconds / self.seconds

    @property
    def row_count(self):
        return sum(map(len, self.results))

    def format_times(self):
        image_ms = self.seconds / len(self.results) * 1000
        peer_image_ms = self.peer_seconds / len(self.results) * 1000
        return f"{image_ms:5.2f} ms against {peer_image_ms:5.2f}: {self.speedup:4.2f}x"


class PacedCamera:
    """A mock `cv2.VideoCapture` that delivers a video's frames at its frame rate. They are decoded in advance."""

    def __init__(self, video_path, seconds):
        self._capture = cv2.VideoCapture(str(video_path))
        self._fps = self._capture.get(cv2.CAP_PROP_FPS)
        reads = [self._capture.read() for _ in range(round(seconds * self._fps))]
        self._images = [image for has_frame, image in reads if has_frame]
        self.arrival_times = []

    def isOpened(self):
        return True

    def read(self):
        index = len(self.arrival_times)
        if index >= len(self._images):
            return False, None
        if index:
            time.sleep(max(0, self.arrival_times[0] + index / self._fps - time.perf_counter()))
        self.arrival_times.append(time.perf_counter())
        return True, self._images[index]

    def release(self):
        self._capture.release()


def list_videos(data_directory):
    paths = sorted([*data_directory.glob("videos/*/*"), *data_directory.glob("mot15/train/*/*")])
    return [path for path in paths if path.suffix in VIDEO_SUFFIXES]


def find_video(data_directory, filename):
    return next(path for path in list_videos(data_directory) if path.name == filename)


def compare_with_peer(peer, function_name, model_name, source, run_count):
    """Run the peer's job and `lo.watch` alternately on `source`. Loading the model is not timed."""
    seconds = []
    peer_seconds = []
    for _ in range(run_count):
        peer_response = peer.call(function_name, source, None, model_name)
        peer_seconds.append(peer_response["seconds"])
        model = lo.load(model_name)
        start_time = time.perf_counter()
        results = [result for _, result in lo.watch(source, model)]
        seconds.append(time.perf_counter() - start_time)
    return Comparison(median(seconds), median(peer_seconds), results, peer_response)


def compute_match_distances(results, peer_frames):
    """Return, for each of MediaPipe's instances, the mean point distance to lookonce's nearest instance.

    A distance is a fraction of the instance's diagonal, or None if it is over `MAX_MATCH_DISTANCE`.
    """
    match_distances = []
    for result, peer_instances in zip(results, peer_frames, strict=True):
        points = result.boxes.reshape(-1, 2, 2) if result.points is None else result.points
        for peer_points in map(np.array, peer_instances):
            diagonal = np.linalg.norm(np.ptp(peer_points, axis=0))
            distances = np.linalg.norm(points - peer_points, axis=2).mean(axis=1) / diagonal
            distance = float(distances.min(initial=1))
            match_distances.append(distance if distance <= MAX_MATCH_DISTANCE else None)
    return match_distances


def drop_unmatched(distances):
    return [distance for distance in distances if distance is not None]


class SpeedBenchmark:
    def __init__(self, data_directory, model_names, run_count, peer_python, peer):
        self._data_directory = data_directory
        self._model_names = model_names
        self._run_count = run_count
        self._peer_python = peer_python
        self._peer = peer
        self.targets = TargetChecker()

    def measure_videos(self):
        for model_name in self._model_names:
            speedups = {"all videos": [], "positive videos": []}
            distances = {"all videos": [], "positive videos": []}
            for path in list_videos(self._data_directory):
                comparison = compare_with_peer(self._peer, "process_video", model_name, path, self._run_count)
                video_distances = compute_match_distances(comparison.results, comparison.peer_response["points"])
                is_positive = path.name.partition(".")[0] in POSITIVE_VIDEOS[model_name]
                for subset in speedups if is_positive else ["all videos"]:
                    speedups[subset].append(comparison.speedup)
                    distances[subset] += video_distances
                matches = drop_unmatched(video_distances)
                print(
                    f"  {model_name} {path.name:19} {comparison.format_times()}; {comparison.row_count} rows, which"
                    f" match {len(matches)} of MediaPipe's {len(video_distances)} at {mean(matches or [0]):.2%}",
                    flush=True,
                )
            for subset in speedups:
                self._check_video_targets(model_name, subset, speedups[subset], distances[subset])

    def measure_images(self):
        for model_name in self._model_names:
            speedups = []
            for directory in IMAGE_DIRECTORIES:
                all_paths = sorted((self._data_directory / directory).rglob("*"))
                paths = [str(path) for path in all_paths if path.suffix.lower() == ".jpg"]
                comparison = compare_with_peer(self._peer, "process_images", model_name, paths, self._run_count)
                speedups.append(comparison.speedup)
                print(
                    f"  {model_name} {directory:20} {comparison.format_times()};"
                    f" {comparison.row_count} rows against {comparison.peer_response['instance_count']}",
                    flush=True,
                )
            self.targets.check_value(f"{model_name}, photos", geometric_mean(speedups), minimum=MIN_IMAGE_SPEEDUP)

    def measure_live_latency(self):
        for model_name in self._model_names:
            path = find_video(self._data_directory, LIVE_VIDEOS[model_name])
            latencies = []
            peer_latencies = []
            dropped_count = 0
            for _ in range(self._run_count):
                peer_latencies += self._peer.call("process_video", path, None, model_name, LIVE_SECONDS)["latencies"]
                camera = PacedCamera(path, LIVE_SECONDS)
                model = lo.load(model_name)
                with mock.patch("cv2.VideoCapture", return_value=camera):
                    for frame, _ in lo.watch(0, model, on_error=lambda error: None):
                        latencies.append(time.perf_counter() - camera.arrival_times[frame.index])
                        dropped_count += frame.dropped
            print(
                f"  {model_name} mean {mean(latencies) * 1000:.2f} ms against {mean(peer_latencies) * 1000:.2f};"
                f" median {median(latencies) * 1000:.2f} against {median(peer_latencies) * 1000:.2f};"
                f" {dropped_count} frames dropped"
            )
            speedup = mean(peer_latencies) / mean(latencies)
            self.targets.check_value(f"{model_name}, live", speedup, minimum=MIN_LIVE_SPEEDUP)

    def measure_startup(self):
        image_path = str(self._data_directory / "stills/bodies/arms-out.jpg")
        for model_name in self._model_names:
            script = f"import lookonce as lo; lo.load({model_name!r})({image_path!r})"
            runs = [
                (
                    self._time_peer_startup(model_name, image_path),
                    time_process(sys.executable, "-c", script),
                    time_process(*LOOKONCE_COMMAND, "find", model_name, image_path),
                )
                for _ in range(2 * self._run_count + 1)
            ]
            peer_seconds, python_seconds, command_seconds = np.median(runs, axis=0)
            print(
                f"  {model_name} Python {python_seconds:.2f} s, command {command_seconds:.2f} s,"
                f" against {peer_seconds:.2f} s"
            )
            speedup = peer_seconds / max(python_seconds, command_seconds)
            self.targets.check_value(f"{model_name}, start", speedup, minimum=MIN_STARTUP_SPEEDUP)
        import_seconds = median(time_process(sys.executable, "-c", "import lookonce") for _ in range(5))
        self.targets.check_value(
            "seconds to start Python and import lookonce", import_seconds, maximum=MAX_IMPORT_SECONDS
        )

    def measure_memory(self):
        with tempfile.TemporaryDirectory() as directory:
            source_path = find_video(self._data_directory, "yes.mkv")
            video_path = write_looped_video(source_path, Path(directory, "long.mp4"), frame_count=3000, height=1080)
            for model_name in ("hands", "pose", "face-mesh", "yolox-nano"):
                output = subprocess.check_output([sys.executable, "-c", MEMORY_SCRIPT, model_name, video_path])
                peak_mb, early_mb, late_mb = map(float, output.split())
                print(f"  {model_name} {early_mb:.0f} MB in frames 300-600, {late_mb:.0f} MB in frames 2700-3000")
                self.targets.check_value(f"{model_name}, peak MB at 1080p", peak_mb, maximum=MAX_MEMORY_MB)

    def _check_video_targets(self, model_name, subset, speedups, distances):
        check_value = self.targets.check_value
        matches = drop_unmatched(distances)
        check_value(f"{model_name}, video, {subset}", geometric_mean(speedups), minimum=MIN_VIDEO_SPEEDUPS[model_name])
        recall = len(matches) / len(distances)
        check_value(f"{model_name}, recall of MediaPipe's instances, {subset}", recall, minimum=MIN_RECALL)
        check_value(f"{model_name}, distance from them, {subset}", mean(matches), maximum=MAX_MEAN_DISTANCE)

    def _time_peer_startup(self, model_name, image_path):
        start_time = time.perf_counter()
        with PeerProcess(self._peer_python, PEER_MODULE) as peer:
            peer.call("process_images", [image_path], None, model_name)
            return time.perf_counter() - start_time


PARTS = {
    "video": SpeedBenchmark.measure_videos,
    "photos": SpeedBenchmark.measure_images,
    "live": SpeedBenchmark.measure_live_latency,
    "start": SpeedBenchmark.measure_startup,
    "memory": SpeedBenchmark.measure_memory,
}


def main():
    parser = create_parser(__doc__)
    add_parts_argument(parser, PARTS)
    parser.add_argument("--peer", required=True, metavar="PYTHON", help="interpreter with mediapipe==1.5.0")
    add_shared_argument(parser)
    parser.add_argument("--models", default=",".join(MIN_VIDEO_SPEEDUPS), help="comma-separated subset of %(default)s")
    parser.add_argument("--repeats", type=int, default=3, help="report the median of this many runs")
    arguments = parser.parse_args()
    use_shared_models(arguments.shared)
    model_names = arguments.models.split(",")
    with PeerProcess(arguments.peer, PEER_MODULE) as peer:
        benchmark = SpeedBenchmark(arguments.shared / "data", model_names, arguments.repeats, arguments.peer, peer)
        for part in arguments.parts or PARTS:
            PARTS[part](benchmark)
    return benchmark.targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
