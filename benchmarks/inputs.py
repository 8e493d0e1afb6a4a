"""Benchmark inputs: resized copies of the test data, and seeded synthetic annotations."""

import io
import json
from itertools import cycle, islice
from typing import NamedTuple

import av
import cv2
import numpy as np
from PIL import Image

import lookonce as lo

CLASS_COUNT = 80
FRAME_RATE = 30
IMAGE_WIDTH = 640
IMAGE_HEIGHT = 480
BOXES_PER_IMAGE = 10
DETECTIONS_PER_IMAGE = 100


class TrackedFrame(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    track_ids: np.ndarray


def copy_images(output_directory, paths, count, megapixels=None):
    """Write `count` images by cycling through `paths`, resized to `megapixels` unless it is None."""
    for index, path in enumerate(islice(cycle(paths), count)):
        output_path = output_directory / f"{index}.jpg"
        if megapixels is None:
            output_path.write_bytes(path.read_bytes())
        else:
            image = cv2.imread(path)
            scale = (megapixels * 1e6 / image.shape[0] / image.shape[1]) ** 0.5
            cv2.imwrite(output_path, cv2.resize(image, None, fx=scale, fy=scale))
    return output_directory


def write_looped_video(source_path, output_path, frame_count, height):
    """Loop a 4:3 video for `frame_count` frames, resized to `height` and padded to 16:9 with gray."""
    width = height * 16 // 9
    padding = height * 2 // 9
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        images = [frame.to_ndarray(format="rgb24") for frame in source.decode(video=0)]
        options = {"preset": "superfast"}
        stream = output.add_stream("libx264", rate=FRAME_RATE, width=width, height=height, options=options)
        canvas = np.full((height, width, 3), 128, np.uint8)
        for image in islice(cycle(images), frame_count):
            canvas[:, padding:-padding] = cv2.resize(image, (width - 2 * padding, height))
            output.mux(stream.encode(av.VideoFrame.from_ndarray(canvas, format="rgb24")))
        output.mux(stream.encode())
    return output_path


def simulate_tracks(track_count=200, frame_count=150):
    """Simulate noisy 30x70 boxes that move at constant velocity in a 1920x1080 image. 5% of detections are missed."""
    rng = np.random.default_rng(0)
    origins = rng.uniform(0, (1920, 1080), (track_count, 2))
    velocities = rng.normal(0, 1.5, (track_count, 2))
    frames = []
    for index in range(frame_count):
        boxes = np.tile(origins + velocities * index, 2) + rng.normal((0, 0, 30, 70), 1.5, (track_count, 4))
        is_detected = rng.random(track_count) > 0.05
        scores = rng.uniform(0.7, 0.95, is_detected.sum())
        frames.append(TrackedFrame(boxes[is_detected], scores, np.flatnonzero(is_detected) + 1))
    return frames


def write_mot_file(output_path, frames, *, include_ids=True, is_ground_truth=False):
    lines = []
    for frame_number, frame in enumerate(frames, 1):
        for (x1, y1, x2, y2), score, track_id in zip(*frame, strict=True):
            box = f"{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f}"
            last_columns = "1,1,1" if is_ground_truth else f"{score:.3f},-1,-1,-1"
            lines.append(f"{frame_number},{track_id if include_ids else -1},{box},{last_columns}\n")
    output_path.write_text("".join(lines))
    return output_path


def write_video_tracks(output_directory, video_path):
    """Write ten tracks for a video, as a results file for lookonce and as a MOT file for the peer."""
    with av.open(video_path) as container:
        stream = container.streams.video[0]
        width = stream.cctx.width
        height = stream.cctx.height
        frames = simulate_tracks(10, stream.frames)
    results = []
    for index, (boxes, scores, track_ids) in enumerate(frames):
        frame = lo.Frame(str(video_path), index, round(index / FRAME_RATE, 6))
        names = ["person"] * len(track_ids)
        result = lo.Found(width=width, height=height, names=names, scores=scores, boxes=boxes, ids=track_ids)
        results.append((frame, result))
    results_path = output_directory / "tracks.jsonl"
    lo.save(results, results_path)
    mot_path = write_mot_file(output_directory / "tracks.txt", frames)
    return {"video_path": video_path, "results_path": results_path, "mot_path": mot_path}


def write_scene(output_directory, source_path, box_count, megapixels, *, with_masks):
    """Write an image with random boxes, and with an elliptical mask in each box if `with_masks`.

    Returns:
        The annotations as a results file for lookonce, and as plain arrays for the peer.
    """
    image_path = copy_images(output_directory, [source_path], 1, megapixels) / "0.jpg"
    with Image.open(image_path) as image:
        size = image.size
    rng = np.random.default_rng(0)
    box_sizes = rng.uniform(0.05, 0.2, (box_count, 2)) * size
    origins = rng.random((box_count, 2)) * (size - box_sizes)
    boxes = np.hstack([origins, origins + box_sizes]).astype(int)
    mask_crops = []
    masks = []
    if with_masks:
        for left, top, right, bottom in boxes.tolist():
            crop = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (right - left, bottom - top)) > 0
            mask_crops.append(crop)
            masks.append(lo.Mask.from_array(crop, left, top, size))
    result = lo.Found(
        width=size[0],
        height=size[1],
        names=["person"] * box_count,
        scores=[0.9] * box_count,
        boxes=boxes,
        masks=masks or None,
    )
    results_path = output_directory / "results.jsonl"
    lo.save([(lo.Frame(str(image_path)), result)], results_path)
    return {
        "image_path": image_path,
        "size": size,
        "boxes": boxes,
        "mask_crops": mask_crops,
        "results_path": results_path,
    }


def write_yolo_config(root):
    (root / "data.yaml").write_text(json.dumps({"names": [f"c{class_id}" for class_id in range(CLASS_COUNT)]}))


def write_coco_labels(root, image_count, annotations):
    images = [
        {"id": image_id, "file_name": f"{image_id}.jpg", "width": IMAGE_WIDTH, "height": IMAGE_HEIGHT}
        for image_id in range(image_count)
    ]
    categories = [{"id": class_id, "name": f"c{class_id}"} for class_id in range(CLASS_COUNT)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (root / "labels.json").write_text(json.dumps(document))


def write_dataset(root, format_name, image_count):
    """Write a "yolo" or "coco" dataset with `BOXES_PER_IMAGE` random boxes on each image."""
    rng = np.random.default_rng(0)
    jpeg = io.BytesIO()
    Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8)).resize((IMAGE_WIDTH, IMAGE_HEIGHT)).save(jpeg, "JPEG")
    for name in ("images", "labels"):
        (root / name).mkdir(parents=True)
    annotations = []
    for image_id in range(image_count):
        (root / f"images/{image_id}.jpg").write_bytes(jpeg.getvalue())
        class_ids = rng.integers(0, CLASS_COUNT, BOXES_PER_IMAGE).tolist()
        boxes = rng.uniform(0.2, 0.4, (BOXES_PER_IMAGE, 4))
        lines = []
        for class_id, box in zip(class_ids, boxes, strict=True):
            lines.append(f"{class_id} {' '.join(f'{value:.6f}' for value in box)}\n")
            annotation = {"image_id": image_id, "category_id": class_id, "bbox": (box * IMAGE_HEIGHT).round(2).tolist()}
            annotations.append(annotation | {"id": len(annotations), "area": 100.0, "iscrowd": 0})
        if format_name == "yolo":
            (root / f"labels/{image_id}.txt").write_text("".join(lines))
    if format_name == "yolo":
        write_yolo_config(root)
    else:
        write_coco_labels(root, image_count, annotations)
    return root


def write_coco_evaluation_files(output_directory, image_count):
    """Write COCO ground truth with about 7 boxes on an image, as in COCO, and detections. Return the two paths."""
    rng = np.random.default_rng(0)
    annotations = []
    detections = []
    image_ids = range(1, image_count + 1)
    for image_id in image_ids:
        box_count = 1 + rng.poisson(6.3)
        boxes = _sample_xywh_boxes(rng, box_count)
        class_ids = rng.integers(1, CLASS_COUNT + 1, box_count)
        for box, class_id in zip(boxes.round(2).tolist(), class_ids.tolist(), strict=True):
            annotations.append(
                {
                    "image_id": image_id,
                    "category_id": class_id,
                    "bbox": box,
                    "id": len(annotations) + 1,
                    "area": box[2] * box[3],
                    "iscrowd": int(rng.random() < 0.01),
                }
            )
        detections += _sample_detections(rng, image_id, boxes, class_ids)
    ground_truth = {
        "info": {},
        "images": [
            {"id": image_id, "file_name": f"{image_id:012d}.jpg", "width": IMAGE_WIDTH, "height": IMAGE_HEIGHT}
            for image_id in image_ids
        ],
        "categories": [{"id": class_id, "name": f"class {class_id}"} for class_id in range(1, CLASS_COUNT + 1)],
        "annotations": annotations,
    }
    ground_truth_path = output_directory / "ground_truth.json"
    detections_path = output_directory / "detections.json"
    ground_truth_path.write_text(json.dumps(ground_truth))
    detections_path.write_text(json.dumps(detections))
    return ground_truth_path, detections_path


def _sample_xywh_boxes(rng, count):
    sizes = np.exp(rng.uniform(np.log(8), np.log(320), (count, 1)) + rng.normal(0, 0.25, (count, 2)))
    origins = rng.random((count, 2)) * np.maximum((IMAGE_WIDTH, IMAGE_HEIGHT) - sizes, 0)
    return np.hstack([origins, sizes])


def _sample_detections(rng, image_id, target_boxes, target_class_ids):
    """Sample the detections of one image. A third are jittered targets, and score higher the less they are jittered."""
    jittered_count = DETECTIONS_PER_IMAGE // 3
    target_indices = rng.integers(0, len(target_boxes), jittered_count)
    jitter_scales = rng.uniform(0.01, 0.3, (jittered_count, 1))
    boxes = _sample_xywh_boxes(rng, DETECTIONS_PER_IMAGE)
    class_ids = rng.integers(1, CLASS_COUNT + 1, DETECTIONS_PER_IMAGE)
    jitter = rng.normal(0, jitter_scales, (jittered_count, 4)) * np.tile(target_boxes[target_indices, 2:], 2)
    boxes[:jittered_count] = np.abs(target_boxes[target_indices] + jitter)
    has_target_class = rng.random(jittered_count) < 0.8
    class_ids[:jittered_count] = np.where(
        has_target_class, target_class_ids[target_indices], class_ids[:jittered_count]
    )
    scores = rng.random(DETECTIONS_PER_IMAGE) * 0.4
    scores[:jittered_count] += (0.3 - jitter_scales[:, 0]) * 2
    rows = zip(class_ids.tolist(), boxes.round(2).tolist(), scores.round(5).tolist(), strict=True)
    return [
        {"image_id": image_id, "category_id": class_id, "bbox": box, "score": score} for class_id, box, score in rows
    ]
