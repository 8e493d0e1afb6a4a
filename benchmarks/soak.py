"""Check that memory, threads and open files do not grow during long runs.

    python benchmarks/soak.py [--frames 100000] [--cascade-frames 5000] [--clips 300] [--drops 200]

Each job is measured after a fifth of its input, when its buffers are full, and again at its last frame.
"""

import argparse
import gc
import io
import logging
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import psutil
from PIL import Image

import lookonce as lo

WIDTH = 128
HEIGHT = 96
FPS = 10
#: A face crosses the image and disappears once in each loop, so every loop starts a new track.
LOOP_FRAME_COUNT = 50
FACE_FRAME_COUNT = 15
#: Libraries start their own threads on first use, so each job first runs with this count.
WARM_UP_COUNT = 5
MAX_GROWTH_MB = 20
CAMERA_REJECTION_PROBABILITY = 0.2


class ResourceUsage(NamedTuple):
    megabytes: float
    block_count: int
    thread_count: int
    file_count: int

    def __sub__(self, other):
        return ResourceUsage(*(value - other_value for value, other_value in zip(self, other, strict=True)))


def measure_resources():
    gc.collect()
    process = psutil.Process()
    megabytes = process.memory_info().rss / 1e6
    return ResourceUsage(megabytes, sys.getallocatedblocks(), process.num_threads(), process.num_fds())


class ResourceMonitor:
    """Measures the growth of resource usage between the first fifth of `total_count` frames and the last frame."""

    baseline: ResourceUsage
    growth: ResourceUsage

    def __init__(self, total_count):
        self._total_count = total_count
        self.frame_count = 0
        self.max_track_id = 0

    def observe_results(self, results, should_count=lambda frame: True):
        """Yield from `results` until `total_count` of its frames have satisfied `should_count`."""
        with closing(results):
            for frame, result in results:
                self.max_track_id = max([self.max_track_id, *result.ids.tolist()])
                if should_count(frame):
                    self.frame_count += 1
                    if self.frame_count == self._total_count // 5:
                        self.baseline = measure_resources()
                    if self.frame_count == self._total_count:
                        self.growth = measure_resources() - self.baseline
                yield frame, result
                if self.frame_count == self._total_count:
                    return


def generate_loop_images():
    face = Image.open(lo.SAMPLE).crop((130, 20, 320, 230)).resize((64, 70))
    for index in range(LOOP_FRAME_COUNT):
        image = Image.new("RGB", (WIDTH, HEIGHT), "gray")
        if index < FACE_FRAME_COUNT:
            image.paste(face, (10 + 3 * index, 12))
        yield image


def write_looped_video(path, frame_count):
    """Encode one loop, and repeat its packets for `frame_count` frames."""
    with av.open(path, "w") as output:
        stream = output.add_stream("mjpeg", FPS, width=WIDTH, height=HEIGHT, pix_fmt="yuvj420p")
        frames = map(av.VideoFrame.from_image, generate_loop_images())
        jpegs = [bytes(packet) for frame in frames for packet in stream.encode(frame)]
        for index in range(frame_count):
            packet = av.Packet(jpegs[index % LOOP_FRAME_COUNT])
            packet.stream = stream
            packet.time_base = stream.cctx.time_base
            packet.pts = index
            packet.dts = index
            output.mux(packet)
    return path


@contextmanager
def serve_unreliable_camera():
    """Yield the URL of a Motion JPEG camera on loopback.

    It closes each connection in the middle of the fourth frame, and rejects some connections after the first.
    """
    jpeg = io.BytesIO()
    next(generate_loop_images()).save(jpeg, "JPEG")
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (jpeg.tell(), jpeg.getvalue())
    chunks = [part, part, part, part[:200]]
    rng = np.random.default_rng(0)
    is_first_request = True

    class CameraHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            nonlocal is_first_request
            is_rejected = not is_first_request and rng.random() < CAMERA_REJECTION_PROBABILITY
            is_first_request = False
            self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if is_rejected else HTTPStatus.OK)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            if is_rejected:
                return
            with suppress(ConnectionError):
                for chunk in chunks:
                    self.wfile.write(chunk)
                    time.sleep(0.01)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), CameraHandler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def process_long_video(directory, model, frame_count):
    """Track a long video, and write every type of output."""
    monitor = ResourceMonitor(frame_count)
    video_path = write_looped_video(directory / "long.avi", frame_count + LOOP_FRAME_COUNT)
    output_paths = [directory / f"long{suffix}" for suffix in (".jsonl", ".csv", ".json", ".txt", ".mp4")]
    lo.save(monitor.observe_results(lo.watch(video_path, model)), *output_paths, trails=2)
    return monitor


def process_saved_results(directory, model, frame_count):
    """Track and count the results that `process_long_video` wrote to `directory`."""
    monitor = ResourceMonitor(frame_count - LOOP_FRAME_COUNT)
    lo.count(monitor.observe_results(lo.track(directory / "long.jsonl")), line=(0, 5, WIDTH, 5))
    return monitor


def process_many_videos(directory, model, video_count):
    monitor = ResourceMonitor(video_count)
    video_path = write_looped_video(directory / "short.avi", 5)
    results = lo.watch(iter([video_path] * video_count), model)
    lo.save(monitor.observe_results(results, lambda frame: frame.index == 0), directory / "videos.jsonl")
    return monitor


def process_unreliable_stream(directory, model, reconnection_count):
    monitor = ResourceMonitor(reconnection_count)
    with serve_unreliable_camera() as url:
        results = monitor.observe_results(lo.watch(url, model), lambda frame: frame.gap)
        lo.save(results, directory / "live.jsonl", directory / "live.mp4")
    return monitor


def run_job(job, directory, model, count):
    """Warm up and run `job`. Return its `ResourceMonitor`, and the resources that it did not release."""
    # A warm-up of this job has too few frames, and the libraries are already running.
    if job is not process_saved_results:
        job(directory, model, WARM_UP_COUNT)
    initial_usage = measure_resources()
    monitor = job(directory, model, count)
    return monitor, measure_resources() - initial_usage


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=100_000, help="video length for the face detector")
    parser.add_argument("--cascade-frames", type=int, default=5000, help="video length for the face mesh")
    parser.add_argument("--clips", type=int, default=300, help="number of short videos")
    parser.add_argument("--drops", type=int, default=200, help="number of dropped camera connections")
    arguments = parser.parse_args()
    # Each reconnection would log a warning.
    logging.getLogger("lookonce").setLevel(logging.ERROR)
    detector = lo.load("faces")
    cascade = lo.load("face-mesh")
    jobs = (
        ("long video", process_long_video, detector, arguments.frames),
        ("saved results", process_saved_results, detector, arguments.frames),
        ("long video", process_long_video, cascade, arguments.cascade_frames),
        ("many clips", process_many_videos, cascade, arguments.clips),
        ("dropping stream", process_unreliable_stream, cascade, arguments.drops),
    )
    has_leak = False
    print(f"{'':32}{'count':>8}{'last id':>9}{'MB':>7}{'growth':>8}{'blocks':>9}{'threads':>9}{'files':>7}  afterwards")
    with tempfile.TemporaryDirectory() as directory:
        for name, job, model, count in jobs:
            monitor, unreleased = run_job(job, Path(directory), model, count)
            growth = monitor.growth
            print(
                f"{f'{name}, {model.name}':32}{count:8,}{monitor.max_track_id:9,}{monitor.baseline.megabytes:7.0f}"
                f"{growth.megabytes:+8.1f}{growth.block_count:+9,}{growth.thread_count:+9}{growth.file_count:+7}"
                f"  {unreleased.thread_count:+} threads, {unreleased.file_count:+} files",
                flush=True,
            )
            has_leak |= growth.megabytes > MAX_GROWTH_MB or unreleased.thread_count > 0 or unreleased.file_count > 0
    if has_leak:
        sys.exit(f"Missed the target: at most {MAX_GROWTH_MB} MB of growth, and no threads or files left open.")


if __name__ == "__main__":
    main()
