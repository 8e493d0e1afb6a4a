"""Evaluate and time lookonce's tracker against those of the `trackers` package, all with their default settings.

python benchmarks/tracking.py --peer PEER_PYTHON --shared DIRECTORY [--only scores|times]
"""

import time
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from arguments import add_shared_argument, create_parser
from inputs import simulate_tracks
from peer import PeerProcess

import lookonce as lo
from lookonce.metrics.mot import compute_tracking_metrics
from lookonce.replay.saved_results import read_saved_results
from lookonce.tracking.tracker import Tracker

PEER_TRACKERS = ("SORT", "ByteTrack", "OCSORT", "BoTSORT", "CBIoU", "McByte")
#: The directory of each sequence, and its detections if they are not the public ones in det/det.txt.
SEQUENCE_PATHS = {
    "TUD": ("mot15/train/TUD-Campus", None),
    "PETS09": ("mot15/train/PETS09-S2L1", None),
    "05": ("mot17/train/MOT17-05-FRCNN", None),
    "09": ("mot17/train/MOT17-09-FRCNN", None),
    "05 YOLOX": ("mot17/train/MOT17-05-FRCNN", "mot17/detections-yolox-x/MOT17-05-FRCNN.txt"),
    "09 YOLOX": ("mot17/train/MOT17-09-FRCNN", "mot17/detections-yolox-x/MOT17-09-FRCNN.txt"),
}
ONLINE_TARGET_HOTA_GAIN = 1
OFFLINE_TARGET_HOTA_GAIN = 3
RUN_COUNT = 3
MAX_TIMED_VIDEO_FRAMES = 100


class TrackerInput(NamedTuple):
    #: The (boxes, scores) of each frame.
    frames: list
    fps: int
    #: The video for camera motion compensation, if any.
    video_path: str | Path | None = None

    def decode_images(self):
        if self.video_path is None:
            return [None] * len(self.frames)
        with av.open(self.video_path) as container:
            return [frame.to_ndarray(format="rgb24") for frame in islice(container.decode(video=0), len(self.frames))]


@dataclass(frozen=True)
class MotSequence:
    name: str
    #: A (frame, result) pair for each frame.
    detections: list
    ground_truth: list
    fps: int
    protocol: str

    @property
    def video_path(self):
        first_frame, _ = self.detections[0]
        return first_frame.path

    def to_tracker_input(self, *, with_video=False, max_frames=None):
        frames = [(np.array(result.boxes), np.array(result.scores)) for _, result in self.detections[:max_frames]]
        return TrackerInput(frames, self.fps, self.video_path if with_video else None)

    def compute_hota(self, results):
        tracks = [result[result.ids >= 0] for result in results]
        return 100 * compute_tracking_metrics({self.name: (self.ground_truth, tracks)}, self.protocol)["HOTA"]


def load_sequence(data_directory, name):
    directory, detections_path = SEQUENCE_PATHS[name]
    frames, ground_truth = zip(*read_saved_results(data_directory / directory / "gt/gt.txt"), strict=True)
    fps = round(1 / frames[1].time)
    detections = list(read_saved_results(data_directory / (detections_path or f"{directory}/det/det.txt"), fps))
    return MotSequence(name, detections, list(ground_truth), fps, protocol=directory.partition("/")[0])


def run_peer_tracker(peer, tracker_name, tracker_input):
    return peer.call(
        "track_frames", tracker_name, tracker_input.frames, tracker_input.fps, tracker_input.decode_images()
    )


def evaluate_peer_tracker(peer, tracker_name, sequence, *, with_video):
    response = run_peer_tracker(peer, tracker_name, sequence.to_tracker_input(with_video=with_video))
    return sequence.compute_hota(
        lo.Found(width=0, height=0, names=["person"] * len(ids), scores=[1] * len(ids), boxes=boxes, ids=ids)
        for boxes, ids in response["frames"]
    )


def evaluate_tracker(sequence, *, offline, with_video):
    detections = sequence.detections
    if not with_video:
        detections = [(replace(frame, path=None), result) for frame, result in detections]
    return sequence.compute_hota(result for _, result in lo.track(detections, offline=offline))


def print_hota_row(tracker_name, with_video, values):
    label = f"{tracker_name}, with video" if with_video else tracker_name
    print(f"{label:28}", *(f"{value:9.1f}" for value in values), f"{np.mean(values):9.2f}", flush=True)


def compare_accuracy(peer, sequences):
    print(f"{'HOTA':28}", *(f"{sequence.name:>9}" for sequence in sequences), f"{'mean':>9}")
    best_peer_hota = 0
    for tracker_name, with_video in [*((name, False) for name in PEER_TRACKERS), ("BoTSORT", True)]:
        values = [evaluate_peer_tracker(peer, tracker_name, sequence, with_video=with_video) for sequence in sequences]
        print_hota_row(tracker_name, with_video, values)
        best_peer_hota = max(best_peer_hota, np.mean(values))
    for tracker_name, offline, target_gain in (
        ("track", False, ONLINE_TARGET_HOTA_GAIN),
        ("track --offline", True, OFFLINE_TARGET_HOTA_GAIN),
    ):
        for with_video in (False, True):
            values = [evaluate_tracker(sequence, offline=offline, with_video=with_video) for sequence in sequences]
            print_hota_row(tracker_name, with_video, values)
        print(f"  {np.mean(values) - best_peer_hota:+.2f} over the best peer, with video (target: +{target_gain})")


def time_tracker(tracker_input):
    """Return the seconds per frame. Only `update` is timed."""
    tracker = Tracker()
    images = tracker_input.decode_images()
    frames = [(boxes, np.full(len(boxes), "person"), scores) for boxes, scores in tracker_input.frames]
    start_time = time.perf_counter()
    for index, (columns, image) in enumerate(zip(frames, images, strict=True)):
        tracker.update(index / tracker_input.fps, *columns, image=image)
    return (time.perf_counter() - start_time) / len(frames)


def time_peer_tracker(peer, tracker_input):
    return run_peer_tracker(peer, "BoTSORT", tracker_input)["seconds"] / len(tracker_input.frames)


def compare_speed(peer, sequences):
    inputs = {sequence.name: sequence.to_tracker_input() for sequence in sequences}
    for sequence in sequences:
        if sequence.video_path:
            tracker_input = sequence.to_tracker_input(with_video=True, max_frames=MAX_TIMED_VIDEO_FRAMES)
            inputs[f"{sequence.name}, with video"] = tracker_input
    inputs["200 objects"] = TrackerInput([(frame.boxes, frame.scores) for frame in simulate_tracks(200)], 30)
    runs = []
    peer_runs = []
    for _ in range(RUN_COUNT):
        peer_runs.append([time_peer_tracker(peer, tracker_input) for tracker_input in inputs.values()])
        runs.append([time_tracker(tracker_input) for tracker_input in inputs.values()])
    frame_seconds = np.column_stack([np.min(runs, axis=0), np.min(peer_runs, axis=0)])
    frame_counts = [len(sequence.detections) for sequence in sequences]
    overall_seconds = np.average(frame_seconds[: len(sequences)], axis=0, weights=frame_counts)
    heading = f"ms per frame, best of {RUN_COUNT}"
    print(f"{heading:28} {'lookonce':>9} {'BoT-SORT':>9} {'ratio':>9} (targets: ratio 3; 5 ms with 200 objects)")
    for name, (seconds, peer_seconds) in [("all six", overall_seconds), *zip(inputs, frame_seconds, strict=True)]:
        print(f"{name:28} {seconds * 1000:9.3f} {peer_seconds * 1000:9.3f} {peer_seconds / seconds:9.1f}")


def main():
    parts = {"scores": compare_accuracy, "times": compare_speed}
    parser = create_parser(__doc__)
    parser.add_argument("--peer", required=True, metavar="PYTHON", help="interpreter with trackers==2.6.1")
    add_shared_argument(parser)
    parser.add_argument("--only", choices=parts, help="run one part")
    arguments = parser.parse_args()
    sequences = [load_sequence(arguments.shared / "data", name) for name in SEQUENCE_PATHS]
    with PeerProcess(arguments.peer, "peers.supervision_jobs") as peer:
        for name, run_part in parts.items():
            if arguments.only in (None, name):
                run_part(peer, sequences)


if __name__ == "__main__":
    main()
