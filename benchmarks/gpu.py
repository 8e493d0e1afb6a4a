"""Time `device="cuda"` against Ultralytics on the same GPU, and compare its results with those of the CPU.

    python benchmarks/gpu.py --peer PEER_PYTHON YOLO.pt YOLO.onnx SOURCE...

YOLO.onnx is the export of YOLO.pt with dynamic=True. Exits with status 1 if the target speedup over Ultralytics'
default predictor is missed.
"""

import sys
import tempfile

import numpy as np
from arguments import create_parser, resolve_path
from measurement import measure_throughput
from peer import PeerProcess

import lookonce as lo

MIN_SPEEDUP = 2.0
#: The largest difference in pixels between the sums of a coordinate over all boxes of a frame.
MAX_BOX_SUM_ERROR = 0.1
PEER_SETTINGS = {"default": {}, "batch 16, half": {"batch": 16, "half": True}}


def are_results_close(result, expected):
    box_sum_error = np.abs(result.boxes.sum(0) - expected.boxes.sum(0)).max()
    return sorted(result.names) == sorted(expected.names) and box_sum_error < MAX_BOX_SUM_ERROR


def compare_on_source(peer_python, weights_path, export_path, source):
    """Print the comparison for one source, and return the speedup over the default predictor."""
    # The peer exits first, so that it holds no GPU memory while lookonce runs.
    with (
        tempfile.TemporaryDirectory() as directory,
        PeerProcess(peer_python, "peers.ultralytics_jobs", directory) as peer,
    ):
        peer_fps = {
            name: peer.call("measure_gpu_throughput", weights_path, source, options)["fps"]
            for name, options in PEER_SETTINGS.items()
        }
    model = lo.load(export_path, device="cuda")
    fps = measure_throughput(lambda: lo.watch(source, model))
    pairs = zip(lo.watch(source, model), lo.watch(source, model, device="cpu"), strict=True)
    matches = [are_results_close(gpu_result, cpu_result) for (_, gpu_result), (_, cpu_result) in pairs]
    speedups = ", ".join(f"{fps / value:.2f}x {name} ({value:.0f})" for name, value in peer_fps.items())
    print(f"{source}: {fps:.0f} frames/s, {speedups}; {sum(matches)} of {len(matches)} match the CPU", flush=True)
    return fps / peer_fps["default"]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--peer", required=True, metavar="PYTHON", help="interpreter with ultralytics")
    parser.add_argument("weights", type=resolve_path, metavar="YOLO.pt")
    parser.add_argument("export", type=resolve_path, metavar="YOLO.onnx")
    parser.add_argument("sources", type=resolve_path, nargs="+", metavar="SOURCE", help="a video or an image directory")
    arguments = parser.parse_args()
    speedups = [
        compare_on_source(arguments.peer, arguments.weights, arguments.export, source) for source in arguments.sources
    ]
    return 0 if min(speedups) >= MIN_SPEEDUP else 1


if __name__ == "__main__":
    sys.exit(main())
