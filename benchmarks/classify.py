"""Time a classifier in lookonce and in timm on the same images, and compare their top-1 classes.

python benchmarks/classify.py [DIRECTORY] [--model timm/resnet18.a1_in1k] [--runs 3]
"""

import math
from pathlib import Path

import numpy as np
import torch
from arguments import create_parser
from measurement import time_call
from peers.reference_jobs import ImageDataset, load_classifier
from torch.utils.data import DataLoader

import lookonce as lo
from lookonce.system.resources import get_cpu_count

DEFAULT_IMAGE_DIRECTORY = Path(__file__).parents[2] / "shared/data/coco-val2017/val2017"


def compare_jobs(title, job, peer_jobs, run_count):
    """Run the jobs alternately, and compare `job` with the fastest peer job. Each returns a class name per image."""
    jobs = {"lookonce": job, **peer_jobs}
    image_ms = dict.fromkeys(jobs, math.inf)
    predictions = {}
    for _ in range(run_count):
        for name, run_job in jobs.items():
            predictions[name], seconds = time_call(run_job)
            image_ms[name] = min(image_ms[name], seconds / len(predictions[name]) * 1000)
    fastest_peer = min(peer_jobs, key=image_ms.__getitem__)
    speedup = image_ms[fastest_peer] / image_ms["lookonce"]
    agreement = np.mean(np.array(predictions["lookonce"]) == predictions[fastest_peer])
    print(f"{title}: " + "; ".join(f"{name} {milliseconds:.1f}" for name, milliseconds in image_ms.items()))
    print(f"  {speedup:.2f}x (target 2x); the same top-1 class on {agreement:.1%} (target 99%)")


def main():
    parser = create_parser(__doc__)
    parser.add_argument("directory", type=Path, nargs="?", default=DEFAULT_IMAGE_DIRECTORY, help="JPEG images")
    parser.add_argument("--model", default="classify")
    parser.add_argument("--runs", type=int, default=3, help="report the minimum time of this many runs")
    arguments = parser.parse_args()
    paths = sorted(arguments.directory.rglob("*.jpg"))
    model = lo.load(arguments.model, threshold=0)
    weights = model.spec.weights["network"]
    network, transform = load_classifier(weights.repository, weights.revision)
    dataset = ImageDataset(paths, transform)
    cpu_count = get_cpu_count()

    @torch.inference_mode()
    def run_timm(batches):
        return [model.classes[top5[0]] for batch in batches for top5 in network(batch).softmax(1).topk(5).indices]

    print(f"{model.name}, {len(paths)} images, {cpu_count} CPUs; ms per image, including decoding")
    compare_jobs(
        "one call per image",
        lambda: [model(path)[0].name for path in paths],
        {"timm": lambda: run_timm(dataset[index][None] for index in range(len(dataset)))},
        arguments.runs,
    )
    compare_jobs(
        "a directory",
        lambda: [result[0].name for _, result in lo.watch(paths, model)],
        {
            "timm, batches of 8": lambda: run_timm(DataLoader(dataset, 8)),
            f"timm, batches of 32, {cpu_count} workers": lambda: run_timm(
                DataLoader(dataset, 32, num_workers=cpu_count)
            ),
        },
        arguments.runs,
    )


if __name__ == "__main__":
    main()
