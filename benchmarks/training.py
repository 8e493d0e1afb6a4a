"""Train with the default settings, and evaluate on test images that the run never saw.

    python benchmarks/training.py --shared DIRECTORY [--peer ULTRALYTICS_PYTHON] [PART...]

The default parts, which are all but `ultralytics`, take about 50 minutes. docs/benchmarks.md has the results. Exits
with status 1 if a target is missed.
"""

import json
import math
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from arguments import add_parts_argument, add_shared_argument, create_parser, resolve_path, use_shared_models
from measurement import LOOKONCE_COMMAND, TargetChecker, measure_process
from peer import PeerProcess
from PIL import Image

import lookonce as lo
from lookonce.datasets.convert import convert_dataset
from lookonce.datasets.loader import load_dataset


class Experiment(NamedTuple):
    dataset_name: str
    #: The format in which the training and test sets are written.
    format_name: str
    options: str
    #: The maximum of "pixel_error", and the minimum of any other metric.
    targets: dict[str, float]


EXPERIMENTS = {
    "bccd": Experiment("bccd", "coco", "--minutes 5", {"AP": 0.6, "AP50": 0.9}),
    "bccd-30s": Experiment("bccd", "coco", "--minutes 0.5", {}),
    "bccd-30s-imagenet": Experiment("bccd", "coco", "--minutes 0.5 --from imagenet", {}),
    "camvid": Experiment("camvid-small", "masks", "--minutes 5 --ignore 11", {"mIoU": 0.6}),
    "mouse": Experiment("mouse-openfield", "coco", "--minutes 5", {"pixel_error": 2.4}),
    "ants": Experiment("ants-bees", "folders", "--minutes 1", {"accuracy": 0.94}),
    "signs": Experiment("sign-digits", "folders", "--minutes 1", {"accuracy": 0.97}),
    "gestures": Experiment("sign-digits", "folders", "--minutes 0.1666 --task gesture", {"accuracy": 0.97}),
    "mnist": Experiment("mnist-5k", "folders", "--minutes 1", {"accuracy": 0.98}),
    "dota": Experiment("dota-sample", "dota", "--minutes 2", {}),
    "masks": Experiment("coco-val2017", "coco", "--minutes 2 --only person", {}),
}
REPORTED_METRICS = ("AP", "AP50", "mIoU", "accuracy", "pixel_error")
TILE_SIZE = 320
INFERENCE_RUN_COUNT = 5
PEER_TRAINING_MINUTES = 5
LARGE_DATASET_IMAGE_COUNT = 50_000
MAX_LARGE_DATASET_RSS_KIB = 4_000_000


def get_tile_offsets(start, end):
    """Return the evenly spaced offsets of the fewest tiles that cover the range from `start` to `end`."""
    tile_length = min(TILE_SIZE, end - start)
    return np.linspace(start, end - tile_length, math.ceil((end - start) / TILE_SIZE)).astype(int).tolist()


def crop_oriented_boxes(annotations, left, top, width):
    """Return the annotations of a tile. A box that the tile's edge cuts is marked as difficult."""
    corners = annotations.corners - (left, top)
    is_corner_inside = ((corners >= 0) & (corners <= (width, TILE_SIZE))).all(axis=2)
    cropped = annotations.replace(
        width=TILE_SIZE,
        height=TILE_SIZE,
        corners=corners,
        boxes=annotations.boxes - (left, top, left, top),
        readings={"difficult": np.maximum(annotations["difficult"], ~is_corner_inside.all(axis=1))},
    )
    return cropped[is_corner_inside.any(axis=1)]


def split_into_tiles(dataset, output_directory):
    """Cut each image into tiles. Those of its right third share no pixel with the others, and form the test set."""
    tiles = []
    for sample in dataset.samples:
        image = Image.open(sample.path).convert("RGB")
        boundary = image.width * 2 // 3
        for split, start, end in (("train", 0, boundary), ("val", boundary, image.width)):
            width = min(TILE_SIZE, end - start)
            for left in get_tile_offsets(start, end):
                for top in get_tile_offsets(0, image.height):
                    path = output_directory / f"{sample.path.stem}-{left}-{top}.png"
                    # The second crop pads a narrow tile with black.
                    image.crop((left, top, left + width, top + TILE_SIZE)).crop((0, 0, TILE_SIZE, TILE_SIZE)).save(path)
                    annotations = crop_oriented_boxes(sample.annotations, left, top, width)
                    tiles.append(
                        replace(
                            sample, name=path.name, path=path, annotations=annotations, split=split, line_numbers=None
                        )
                    )
    return replace(dataset, samples=tuple(tiles))


def write_train_and_test_sets(dataset_path, format_name, output_directory):
    """Write the dataset's own train and val splits, or else hold out every fourth image. Return the two paths."""
    dataset = load_dataset(dataset_path)
    if format_name == "dota":
        dataset = split_into_tiles(dataset, output_directory)
    if "train" in dataset.splits and "val" in dataset.splits:
        train_samples = dataset.select_split("train").samples
        test_samples = dataset.select_split("val").samples
    else:
        train_samples = tuple(sample for index, sample in enumerate(dataset.samples) if index % 4 != 3)
        test_samples = dataset.samples[3::4]
    paths = (output_directory / "train", output_directory / "val")
    for path, samples in zip(paths, (train_samples, test_samples), strict=True):
        unsplit_samples = tuple(replace(sample, split=None) for sample in samples)
        convert_dataset(replace(dataset, samples=unsplit_samples), format_name, path)
    return paths


def meets_target(metric_name, value, target):
    return value <= target if metric_name == "pixel_error" else value >= target


def compare_inference_speed(model, image_directory):
    models = {"trained": model, "yolox-nano": lo.load("yolox-nano")}
    seconds = {name: [] for name in models}
    for _ in range(INFERENCE_RUN_COUNT):
        for name in models:
            start_time = time.perf_counter()
            list(lo.watch(image_directory, models[name]))
            seconds[name].append(time.perf_counter() - start_time)
    speedup = median(seconds["yolox-nano"]) / median(seconds["trained"])
    print(f"       it runs at {speedup:.2f}x the speed of yolox-nano (target 1)", flush=True)


def run_experiment(name, data_directory, output_directory, targets):
    experiment = EXPERIMENTS[name]
    dataset_path = data_directory / experiment.dataset_name
    train_path, test_path = write_train_and_test_sets(dataset_path, experiment.format_name, output_directory)
    model_directory = output_directory / "model"
    usage = measure_process(*LOOKONCE_COMMAND, "train", train_path, "-o", model_directory, *experiment.options.split())
    model = lo.load(model_directory)
    test_set = load_dataset(test_path)
    ignored_classes = [class_name for class_name in test_set.classes if class_name not in model.classes]
    scores = lo.evaluate(test_set, model, ignore=ignored_classes)
    metrics = {metric: round(scores[metric], 3) for metric in REPORTED_METRICS if metric in scores}
    targets.report_outcome(
        all(meets_target(metric, scores[metric], target) for metric, target in experiment.targets.items()),
        f"{name}: {metrics} on {len(test_set.samples)} images (targets {experiment.targets});"
        f" {usage.seconds:.1f} s, {usage.peak_rss_kib / 1024:.0f} MB",
    )
    if name == "bccd":
        compare_inference_speed(model, test_path)


def evaluate_ultralytics(peer_python, data_directory, output_directory):
    """Train Ultralytics on bccd. It selects its checkpoint on an eighth of the training images."""
    dataset = load_dataset(data_directory / "bccd")
    _, test_path = write_train_and_test_sets(data_directory / "bccd", "coco", output_directory)
    samples = tuple(
        replace(sample, split="train" if index % 8 else "val")
        for index, sample in enumerate(dataset.select_split("train").samples)
    )
    yolo_root = output_directory / "yolo"
    convert_dataset(replace(dataset, samples=samples), "yolo", yolo_root)
    config_path = next(yolo_root.glob("*.yaml"))
    image_directory = next(test_path.rglob("*.jpg")).parent
    with PeerProcess(peer_python, "peers.ultralytics_jobs", yolo_root) as peer:
        response = peer.call(
            "train_and_predict", config_path, PEER_TRAINING_MINUTES, output_directory / "runs", image_directory
        )
    detections_path = output_directory / "peer.json"
    detections_path.write_text(json.dumps(response["detections"]))
    average_precision = lo.evaluate(test_path, detections_path)["AP"] if response["detections"] else 0
    print(
        f"       Ultralytics after {PEER_TRAINING_MINUTES} minutes from scratch: AP {average_precision:.3f},"
        " which is the target for bccd-30s"
    )


def write_large_dataset(data_directory, root):
    """Write a one-class YOLO dataset whose images are symbolic links to those of bccd."""
    samples = load_dataset(data_directory / "bccd").samples
    for name in ("images", "labels"):
        (root / name).mkdir()
    for index in range(LARGE_DATASET_IMAGE_COUNT):
        sample = samples[index % len(samples)]
        annotations = sample.annotations
        (root / f"images/{index}.jpg").symlink_to(sample.path.absolute())
        boxes = annotations.boxes / np.tile((annotations.width, annotations.height), 2)
        lines = [
            f"0 {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}\n"
            for x1, y1, x2, y2 in boxes.tolist()
            if x2 - x1 > 0.01
        ]
        (root / f"labels/{index}.txt").write_text("".join(lines))


def measure_large_dataset_memory(data_directory, output_directory, targets):
    write_large_dataset(data_directory, output_directory)
    usage = measure_process(
        *LOOKONCE_COMMAND, "train", output_directory, "-o", output_directory / "model", "--minutes=3"
    )
    targets.report_outcome(
        usage.peak_rss_kib < MAX_LARGE_DATASET_RSS_KIB,
        f"{LARGE_DATASET_IMAGE_COUNT:,} images: {usage.peak_rss_kib / 1024:.0f} MB (target 4,000),"
        f" {usage.seconds:.0f} s",
    )


def main():
    parser = create_parser(__doc__)
    add_parts_argument(parser, [*EXPERIMENTS, "many", "ultralytics"])
    add_shared_argument(parser)
    parser.add_argument("--peer", metavar="PYTHON", help="interpreter with ultralytics")
    parser.add_argument("--keep", type=resolve_path, metavar="DIRECTORY", help="write the datasets and models here")
    arguments = parser.parse_args()
    if "ultralytics" in arguments.parts and not arguments.peer:
        parser.error("the part 'ultralytics' requires --peer")
    use_shared_models(arguments.shared)
    data_directory = arguments.shared / "data"
    targets = TargetChecker()
    with tempfile.TemporaryDirectory() as temp_directory:
        for part in arguments.parts or [*EXPERIMENTS, "many"]:
            output_directory = Path(arguments.keep or temp_directory, part)
            output_directory.mkdir(parents=True)
            match part:
                case "ultralytics":
                    evaluate_ultralytics(arguments.peer, data_directory, output_directory)
                case "many":
                    measure_large_dataset_memory(data_directory, output_directory, targets)
                case _:
                    run_experiment(part, data_directory, output_directory, targets)
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
