"""The overhead of running a job on workers, compared with one process on the same CPUs.

    python benchmarks/cluster.py DATA [photos|videos|driver]... [--cluster ADDRESS]

DATA contains coco-val2017/ and videos/. Throughput is measured from the moment that all workers are ready to the last
result, and start-up is reported separately. With --cluster, a running Ray cluster is measured too.
"""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import lookonce as lo
from lookonce.batch.api import create_executor_factory
from lookonce.batch.job import BatchJob
from lookonce.io.packed import pack_result, unpack_results
from lookonce.media.sources import list_sources
from lookonce.system.resources import get_cpu_count

TARGET_RELATIVE_THROUGHPUT = 0.85
PARTS = ("photos", "videos", "driver")
DRIVER_CLIPS = {
    "yolox-nano": "mot15/**/*.mp4",
    "pose-full": "videos/tfjs/pose*.mp4",
    "face-mesh-v2": "videos/grid/*.mpg",
}
DRIVER_REPEAT_COUNT = 20


class SynchronizedStart:
    """An executor factory whose workers get no work until there is a ready one for each CPU."""

    def __init__(self, executor_factory):
        self._executor_factory = executor_factory
        self.ready_time = None

    def __call__(self, device, temp_root):
        executor = self._executor_factory(device, temp_root)
        barrier = threading.Barrier(sum(executor.get_node_cpus()), self._record_ready_time)
        create_worker = executor.create_worker

        def create_synchronized_worker(config, cpu_count):
            worker = create_worker(config, cpu_count)
            start = worker.start

            def start_and_wait():
                start()
                barrier.wait(timeout=120)

            worker.start = start_and_wait
            return worker

        executor.create_worker = create_synchronized_worker
        return executor

    def _record_ready_time(self):
        self.ready_time = time.perf_counter()


def measure_job(sources, model, output_path, cluster=None):
    """Return the start-up time in seconds, and the frames per second after it."""
    executor_factory = SynchronizedStart(create_executor_factory(cluster)) if cluster else None
    start_time = time.perf_counter()
    job = BatchJob(list(list_sources(sources)), [output_path], executor_factory=executor_factory)
    with job.run(model, on_error=print) as results:
        frame_count = sum(1 for _ in results)
        end_time = time.perf_counter()
    ready_time = executor_factory.ready_time if executor_factory else start_time
    return ready_time - start_time, frame_count / (end_time - ready_time)


def compare_executors(label, sources, model_name, clusters, directory):
    model = lo.load(model_name)
    baseline_path = directory / "baseline.jsonl"
    output_path = directory / "distributed.jsonl"
    _, baseline_throughput = measure_job(sources, model, baseline_path)
    print(f"{label}, {model_name}: one process {baseline_throughput:.1f}/s")
    for cluster in clusters:
        startup_seconds, throughput = measure_job(sources, model, output_path, cluster)
        is_identical = output_path.read_bytes() == baseline_path.read_bytes()
        print(
            f"  --cluster {cluster}: {throughput / baseline_throughput:.0%} (target {TARGET_RELATIVE_THROUGHPUT:.0%})"
            f" after {startup_seconds:.1f} s; same bytes: {is_identical}"
        )


def measure_driver_costs(model_name, source, directory):
    """Print the CPU time for each frame of inference, and of the work that only the driver does."""
    start_time = time.process_time()
    results = [
        (lo.Frame(frame.source, frame.index, frame.time), result) for frame, result in lo.watch(source, model_name)
    ]
    seconds_per_frame = {"inference": (time.process_time() - start_time) / len(results)}

    results *= DRIVER_REPEAT_COUNT
    start_time = time.process_time()
    packed_results = b"".join(pack_result(frame, result) for frame, result in results)
    seconds_per_frame["journal"] = (time.process_time() - start_time) / len(results)

    for suffix in (".jsonl", ".csv", ".parquet"):
        output_path = directory / f"results{suffix}"
        lo.save(results[:1], output_path)  # Imports the writer.
        start_time = time.process_time()
        lo.save(unpack_results(packed_results), output_path)
        seconds_per_frame[suffix] = (time.process_time() - start_time) / len(results)

    costs = ", ".join(f"{stage} {1000 * seconds:.3f}" for stage, seconds in seconds_per_frame.items())
    print(f"{model_name}, ms per frame: {costs}")
    print(f"  {len(packed_results) / len(results) / 1000:.1f} kB of progress per frame")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--cluster", metavar="ADDRESS", help="the address of a running Ray cluster")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    clusters = ["local", arguments.cluster] if arguments.cluster else ["local"]

    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        if "photos" in parts:
            sources = [arguments.data / "coco-val2017/val2017"] * (2 * get_cpu_count())
            compare_executors("photos", sources, "yolox-nano", clusters, directory)
        if "videos" in parts:
            sources = [arguments.data / "videos/tfjs/pose_squats.mp4"] * (2 * get_cpu_count() + 1)
            compare_executors("videos", sources, "pose-full", clusters, directory)
        if "driver" in parts:
            for model_name, pattern in DRIVER_CLIPS.items():
                measure_driver_costs(model_name, str(arguments.data / pattern), directory)


if __name__ == "__main__":
    main()
