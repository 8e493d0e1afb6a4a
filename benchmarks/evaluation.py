"""Time the `lookonce eval` command against a pycocotools script, on seeded synthetic COCO files.

python benchmarks/evaluation.py [--runs 3] [--keep DIRECTORY]
"""

import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from operator import attrgetter
from pathlib import Path

import numpy as np
from arguments import create_parser
from inputs import DETECTIONS_PER_IMAGE, write_coco_evaluation_files
from measurement import LOOKONCE_COMMAND, measure_process

COMPARISON_IMAGE_COUNT = 2000
#: The size of COCO val2017.
FULL_IMAGE_COUNT = 5000
#: In the order of `COCOeval.stats`.
METRIC_NAMES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")
PYCOCOTOOLS_SCRIPT = """
import json
import sys
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

ground_truth = COCO(sys.argv[1])
evaluator = COCOeval(ground_truth, ground_truth.loadRes(sys.argv[2]), "bbox")
evaluator.evaluate()
evaluator.accumulate()
evaluator.summarize()
print(json.dumps(evaluator.stats.tolist()))
"""


def write_inputs(root, image_count):
    """Write the files in another process, because the measured commands inherit the peak memory of this one."""
    directory = root / str(image_count)
    directory.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(1) as executor:
        return executor.submit(write_coco_evaluation_files, directory, image_count).result()


def print_heading(image_count):
    print(f"{image_count:,} images, {image_count * DETECTIONS_PER_IMAGE:,} detections")


def format_usage(name, usage):
    return f"  {name:11}  {usage.seconds:6.2f} s  {usage.peak_rss_kib * 1024 / 1e6:5.0f} MB"


def parse_last_line(usage):
    return json.loads(usage.stdout.splitlines()[-1])


def compare_with_pycocotools(root, run_count):
    paths = write_inputs(root, COMPARISON_IMAGE_COUNT)
    runs = []
    peer_runs = []
    for _ in range(run_count):
        runs.append(measure_process(*LOOKONCE_COMMAND, "eval", *paths, "--json"))
        peer_runs.append(measure_process(sys.executable, "-c", PYCOCOTOOLS_SCRIPT, *paths))
    usage = min(runs, key=attrgetter("seconds"))
    peer_usage = min(peer_runs, key=attrgetter("seconds"))
    metrics = parse_last_line(usage)
    max_error = np.abs(np.subtract([metrics[name] for name in METRIC_NAMES], parse_last_line(peer_usage))).max()
    print_heading(COMPARISON_IMAGE_COUNT)
    print(format_usage("pycocotools", peer_usage))
    print(f"{format_usage('lookonce', usage)}  {peer_usage.seconds / usage.seconds:.1f}x")
    print(f"  AP {metrics['AP']:.4f}; the largest difference in {len(METRIC_NAMES)} metrics is {max_error:.1e}")


def measure_full_size(root):
    command = [*LOOKONCE_COMMAND, "eval", *write_inputs(root, FULL_IMAGE_COUNT), "--json"]
    print_heading(FULL_IMAGE_COUNT)
    print(format_usage("lookonce", measure_process(*command)))
    print(format_usage("with report", measure_process(*command, "-o", root / "report.html")))


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--runs", type=int, default=3, help="report the fastest of this many runs")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="write the files to this directory")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        root = arguments.keep or Path(temp_directory)
        compare_with_pycocotools(root, arguments.runs)
        measure_full_size(root)


if __name__ == "__main__":
    main()
