"""Measure the accuracy and cost of tiling, and the recall and cost of `blur`. docs/benchmarks.md has the results.

python benchmarks/tiling.py DIRECTORY [PART...]
"""

import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from itertools import batched, cycle, islice
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from arguments import add_parts_argument, add_shared_argument, create_parser, use_shared_models
from measurement import LOOKONCE_COMMAND, measure_process
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import lookonce as lo
from lookonce.analytics.blur.pipeline import load_blur_models
from lookonce.analytics.blur.scanner import MultiViewDetector
from lookonce.geometry.boxes import round_boxes_outward
from lookonce.media.images import read_image

MOSAIC_CELL_SIZE = 640
MOSAIC_PADDING_VALUE = 114
#: 12 mosaics of 4x4 images.
EVALUATION_IMAGE_COUNT = 192
#: COCO's 100 detections for each of a mosaic's 16 images.
MAX_DETECTIONS = 1600
COCO_VISIBLE_FLAG = 2
#: Runs a command, and prints its peak memory in KiB.
LAUNCHER_SCRIPT = """
import os
import sys

_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(usage.ru_maxrss)
sys.exit(bool(status))
"""


class CocoSample(NamedTuple):
    image: np.ndarray
    annotations: list[dict]


def load_coco(data_directory, annotation_name):
    """Return the decoded samples and the categories of a COCO annotation file."""
    root = data_directory / "coco-val2017"
    document = json.loads((root / f"annotations/{annotation_name}_val2017.json").read_text())
    samples = []
    for image in document["images"]:
        annotations = [annotation for annotation in document["annotations"] if annotation["image_id"] == image["id"]]
        samples.append(CocoSample(read_image(root / "val2017" / image["file_name"]), annotations))
    return samples, document["categories"]


def make_mosaic(samples, column_count):
    """Arrange `samples` in a square grid, and return it as one sample."""
    size = column_count * MOSAIC_CELL_SIZE
    canvas = np.full((size, size, 3), MOSAIC_PADDING_VALUE, np.uint8)
    mosaic_annotations = []
    for index, (image, annotations) in enumerate(samples):
        left = index % column_count * MOSAIC_CELL_SIZE
        top = index // column_count * MOSAIC_CELL_SIZE
        height, width = image.shape[:2]
        canvas[top : top + height, left : left + width] = image
        for annotation in annotations:
            mosaic_annotations.append(annotation | {"bbox": np.add(annotation["bbox"], (left, top, 0, 0)).tolist()})
    return CocoSample(canvas, mosaic_annotations)


def evaluate_detector(model, samples, categories):
    """Return the COCO AP in percent, and the seconds per image."""
    category_ids = {category["name"]: category["id"] for category in categories}
    detections = []
    start_time = time.perf_counter()
    for image_id, sample in enumerate(samples):
        for row in model(sample.image, color="rgb"):
            box = [*row.box[:2], *(row.box[2:] - row.box[:2])]
            detections.append(
                {"image_id": image_id, "category_id": category_ids[row.name], "score": row.score, "bbox": box}
            )
    image_seconds = (time.perf_counter() - start_time) / len(samples)
    with redirect_stdout(None):
        ground_truth = COCO()
        ground_truth.dataset = {
            "info": {},
            "images": [{"id": image_id} for image_id in range(len(samples))],
            "annotations": [
                annotation | {"image_id": image_id}
                for image_id, sample in enumerate(samples)
                for annotation in sample.annotations
            ],
            "categories": categories,
        }
        ground_truth.createIndex()
        evaluator = COCOeval(ground_truth, ground_truth.loadRes(detections), "bbox")
        evaluator.params.maxDets = [MAX_DETECTIONS]
        evaluator.params.areaRng = evaluator.params.areaRng[:1]
        evaluator.evaluate()
        evaluator.accumulate()
    precision = evaluator.eval["precision"]
    return 100 * precision[precision > -1].mean(), image_seconds


def measure_tiling_accuracy(data_directory):
    samples, categories = load_coco(data_directory, "instances")
    samples = samples[:EVALUATION_IMAGE_COUNT]
    mosaics = [make_mosaic(batch, 4) for batch in batched(samples, 16, strict=False)]
    model = lo.load("yolox-nano", threshold=0.01)
    for name, inputs, tile_sizes in (("mosaics", mosaics, (False, 640, 1280)), ("photos", samples, (False, 640, 320))):
        for tile_size in tile_sizes:
            average_precision, image_seconds = evaluate_detector(model.using(tile=tile_size), inputs, categories)
            print(f"{name}, tile {tile_size}: AP {average_precision:.1f}, {image_seconds:.3f} s per image")


def print_command_usage(title, *arguments):
    """Run `lookonce` from a small launcher process, because a child starts with the peak memory of its parent."""
    usage = measure_process(sys.executable, "-c", LAUNCHER_SCRIPT, *LOOKONCE_COMMAND, *arguments)
    peak_rss_kib = int(usage.stdout.split()[-1])
    print(f"{title}: {usage.seconds:.1f} s, {peak_rss_kib / 1000:.0f} MB")


def measure_tiling_memory(data_directory):
    samples, _ = load_coco(data_directory, "instances")
    with tempfile.TemporaryDirectory() as directory:
        image_path = Path(directory, "mosaic.jpg")
        Image.fromarray(make_mosaic(islice(cycle(samples), 256), 16).image).save(image_path)
        arguments = ("find", "yolox-nano", image_path, "--tile", "-o")
        print_command_usage("105 MP, tiled", *arguments, Path(directory, "results.jsonl"))
        print_command_usage("  and drawn (target: 2000 MB)", *arguments, Path(directory, "annotated.jpg"))


def get_visible_faces(annotations):
    """Return the visible nose and eye keypoints, (K, 2), of each person whose nose and at least one eye are visible."""
    faces = []
    for annotation in annotations:
        nose_and_eyes = np.reshape(annotation["keypoints"][:9], (3, 3))
        is_visible = nose_and_eyes[:, 2] == COCO_VISIBLE_FLAG
        if is_visible[0] and is_visible[1:].any():
            faces.append(nose_and_eyes[is_visible, :2])
    return faces


def predict_blur_mask(detector, image, quarter_turns=0):
    """Return the pixels of `image` that `blur` covers when the image is rotated by `quarter_turns`."""
    result = detector(np.rot90(image, quarter_turns), color="rgb")
    mask = np.zeros((result.height, result.width), bool)
    for left, top, right, bottom in round_boxes_outward(result.boxes, result.width, result.height):
        mask[top:bottom, left:right] = True
    return np.rot90(mask, -quarter_turns)


def count_blurred_faces(detector, samples, quarter_turns):
    """Return the numbers of blurred faces and of all faces. A blurred face has all its visible keypoints covered."""
    outcomes = []
    for image, annotations in samples:
        faces = get_visible_faces(annotations)
        if faces:
            mask = predict_blur_mask(detector, image, quarter_turns)
            outcomes += [mask[points[:, 1], points[:, 0]].all() for points in faces]
    return sum(outcomes), len(outcomes)


def measure_blur_recall(data_directory):
    samples, _ = load_coco(data_directory, "person_keypoints")
    # BlazeFace gets no rotated images, and only a third of the images with no person.
    for model_name, rotations, negative_stride in (("yunet", (0, 1), 1), ("blazeface-full", (0,), 3)):
        models = load_blur_models(model_name, only=None, threshold=None)
        detector = MultiViewDetector(models, pad=None, is_video=False).to_model()
        for quarter_turns in rotations:
            blurred_count, face_count = count_blurred_faces(detector, samples, quarter_turns)
            print(f"{model_name}, rotated {90 * quarter_turns}: {blurred_count} of {face_count} faces")
        negatives = [image for image, annotations in samples[::negative_stride] if not annotations]
        coverage = np.mean([predict_blur_mask(detector, image).mean() for image in negatives])
        print(f"{model_name} covers {coverage:.1%} of {len(negatives)} images with no person")


def write_1080p_video(source_path, output_path):
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        stream = output.add_stream("libx264", 30, {"preset": "ultrafast"}, width=1920, height=1080)
        for frame in source.decode(video=0):
            image = cv2.resize(frame.to_ndarray(format="rgb24"), (1920, 1080))
            output.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        output.mux(stream.encode(None))
    return output_path


def measure_blur_speed(data_directory):
    samples, _ = load_coco(data_directory, "instances")
    with tempfile.TemporaryDirectory() as directory:
        image_path = Path(directory, "mosaic.jpg")
        Image.fromarray(make_mosaic(samples[:49], 7).image[:3000, :4000]).save(image_path)
        video_path = data_directory / "videos/intel/yes.mkv"
        large_video_path = write_1080p_video(video_path, Path(directory, "1080p.mp4"))
        for title, source_path, output_name in (
            ("blur, 12 MP", image_path, "blurred.jpg"),
            ("blur, 65 frames of 640x480", video_path, "blurred.mp4"),
            ("blur, 65 frames of 1920x1080", large_video_path, "blurred.mp4"),
        ):
            print_command_usage(title, "blur", source_path, "--model=yunet", "-o", Path(directory, output_name))


PARTS = {
    "tiles": measure_tiling_accuracy,
    "memory": measure_tiling_memory,
    "faces": measure_blur_recall,
    "speed": measure_blur_speed,
}


def main():
    parser = create_parser(__doc__)
    add_shared_argument(parser, "shared")
    add_parts_argument(parser, PARTS)
    arguments = parser.parse_args()
    use_shared_models(arguments.shared)
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.shared / "data")


if __name__ == "__main__":
    main()
