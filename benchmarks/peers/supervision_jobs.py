"""Peer jobs for OpenCV, supervision and trackers, with their default settings except where noted.

Each job imports only the libraries that it uses, so that its startup time is not inflated by the others.
"""

import os
import time
from functools import cache
from pathlib import Path

import cv2
import numpy as np

MODEL_DIRECTORY = Path(os.environ.get("LOOKONCE_MODELS", ""))
#: The JPEG settings that lookonce uses.
JPEG_PARAMETERS = (
    cv2.IMWRITE_JPEG_QUALITY,
    92,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
)
YOLOX_INPUT_SIZE = 416
YOLOX_STRIDES = (8, 16, 32)
YOLOX_PADDING_VALUE = 114
YOLOX_SCORE_THRESHOLD = 0.3
YOLOX_IOU_THRESHOLD = 0.45


def detect_objects(source, output_directory):
    for image in _read_images(source):
        _run_yolox(image)


def detect_in_tiles(source, output_directory, tile_size):
    import supervision as sv

    def detect_in_tile(tile):
        boxes, scores, class_ids = _run_yolox(tile)
        return sv.Detections(boxes, confidence=scores, class_id=class_ids)

    for image in _read_images(source):
        sv.InferenceSlicer(detect_in_tile, tile_size)(image)


def detect_faces(source, output_directory):
    for image in _read_images(source):
        _run_yunet(image)


def blur_faces(source, output_directory):
    import supervision as sv

    def blur_image(image, index):
        return sv.BlurAnnotator().annotate(image, sv.Detections(_run_yunet(image)))

    if source.is_dir():
        for index, image in enumerate(_read_images(source)):
            cv2.imwrite(output_directory / f"{index}.jpg", blur_image(image, index), JPEG_PARAMETERS)
    else:
        sv.process_video(str(source), str(output_directory / "blurred.mp4"), blur_image)


def track_mot_file(path, output_directory):
    import trackers

    tracker = trackers.BoTSORTTracker(frame_rate=30)
    with (output_directory / "tracks.txt").open("w") as file:
        for frame_number, detections in enumerate(_read_mot_frames(path), 1):
            tracks = tracker.update(detections)
            for (x1, y1, x2, y2), track_id in zip(tracks.xyxy.tolist(), tracks.tracker_id.tolist(), strict=True):
                file.write(f"{frame_number},{track_id},{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},1,-1,-1,-1\n")


def track_frames(tracker_name, frames, fps, images):
    """Track the (boxes, scores) of each frame, and return its (boxes, track ids). Only `update` is timed."""
    import supervision as sv
    import trackers

    tracker = getattr(trackers, f"{tracker_name}Tracker")(frame_rate=fps)
    inputs = [sv.Detections(boxes, confidence=scores, class_id=np.zeros(len(boxes), int)) for boxes, scores in frames]
    start_time = time.perf_counter()
    results = [tracker.update(detections, image) for detections, image in zip(inputs, images, strict=True)]
    seconds = time.perf_counter() - start_time
    return {
        "seconds": seconds,
        "frames": [(tracks.xyxy, tracks.tracker_id if len(tracks) else []) for tracks in results],
    }


def evaluate_tracks(paths, output_directory):
    from trackers.eval import evaluate_mot_sequence

    evaluate_mot_sequence(*paths, ["CLEAR", "HOTA", "Identity"])


def count_crossings(path, output_directory, line):
    import supervision as sv

    zone = sv.LineZone(sv.Point(*line[:2]), sv.Point(*line[2:]), [sv.Position.BOTTOM_CENTER])
    for tracks in _read_mot_frames(path):
        zone.trigger(tracks)


def annotate_image(scene, output_directory):
    """Read, annotate and save an image. Building the detections is not timed."""
    import supervision as sv

    boxes = scene["boxes"]
    masks = None
    if scene["mask_crops"]:
        width, height = scene["size"]
        masks = np.zeros((len(boxes), height, width), bool)
        for mask, (left, top, right, bottom), crop in zip(masks, boxes, scene["mask_crops"], strict=True):
            mask[top:bottom, left:right] = crop
    detections = sv.Detections(boxes.astype(float), masks, np.full(len(boxes), 0.9), np.arange(len(boxes)))
    start_time = time.perf_counter()
    image = _draw_detections(cv2.imread(scene["image_path"]), detections)
    cv2.imwrite(output_directory / "annotated.jpg", image, JPEG_PARAMETERS)
    return {"seconds": time.perf_counter() - start_time}


def annotate_video(paths, output_directory):
    import supervision as sv

    frames = _read_mot_frames(paths["mot_path"])
    output_path = output_directory / "annotated.mp4"
    sv.process_video(str(paths["video_path"]), str(output_path), lambda image, _: _draw_detections(image, next(frames)))


def read_dataset(root, output_directory):
    return {"annotation_count": sum(map(len, _load_dataset(root).annotations.values()))}


def convert_dataset(root, output_directory):
    _load_dataset(root).as_coco(annotations_path=str(output_directory / "labels.json"))


def _read_images(source):
    """Yield the images of a directory or the frames of a video."""
    if source.is_dir():
        for path in sorted(source.iterdir()):
            yield cv2.imread(path)
        return
    capture = cv2.VideoCapture(source)
    while True:
        has_frame, image = capture.read()
        if not has_frame:
            return
        yield image


@cache
def _load_yolox():
    """Return the network, and the (x, y, stride) of each output cell."""
    cells = [
        (x, y, stride)
        for stride in YOLOX_STRIDES
        for y in range(YOLOX_INPUT_SIZE // stride)
        for x in range(YOLOX_INPUT_SIZE // stride)
    ]
    return cv2.dnn.readNet(MODEL_DIRECTORY / "yolox_nano.onnx"), np.array(cells)


def _run_yolox(bgr):
    """Return boxes, scores and class ids, by the steps of OpenCV's model zoo."""
    network, all_cells = _load_yolox()
    scale = YOLOX_INPUT_SIZE / max(bgr.shape[:2])
    resized = cv2.resize(bgr, None, fx=scale, fy=scale)
    padded = np.full((YOLOX_INPUT_SIZE, YOLOX_INPUT_SIZE, 3), YOLOX_PADDING_VALUE, np.uint8)
    padded[: resized.shape[0], : resized.shape[1]] = resized
    network.setInput(cv2.dnn.blobFromImage(padded))
    output = network.forward()[0]
    is_candidate = output[:, 4] > YOLOX_SCORE_THRESHOLD
    rows = output[is_candidate]
    cells = all_cells[is_candidate]
    sizes = np.exp(rows[:, 2:4]) * cells[:, 2:] / scale
    origins = (rows[:, :2] + cells[:, :2]) * cells[:, 2:] / scale - sizes / 2
    scores = rows[:, 4] * rows[:, 5:].max(axis=1)
    class_ids = rows[:, 5:].argmax(axis=1)
    xywh = np.hstack([origins, sizes])
    keep_indices = cv2.dnn.NMSBoxesBatched(xywh, scores, class_ids, YOLOX_SCORE_THRESHOLD, YOLOX_IOU_THRESHOLD)
    keep_indices = np.array(keep_indices, int)
    return np.hstack([origins, origins + sizes])[keep_indices], scores[keep_indices], class_ids[keep_indices]


@cache
def _load_yunet():
    return cv2.FaceDetectorYN.create(MODEL_DIRECTORY / "face_detection_yunet_2023mar.onnx", "", (320, 320))


def _run_yunet(bgr):
    detector = _load_yunet()
    height, width = bgr.shape[:2]
    detector.setInputSize((width, height))
    _, rows = detector.detect(bgr)
    if rows is None:
        return np.zeros((0, 4))
    return np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])


def _read_mot_frames(path):
    """Yield the detections of each frame in a MOT text file."""
    import supervision as sv

    table = np.loadtxt(path, delimiter=",", ndmin=2)
    frame_starts = np.flatnonzero(np.diff(table[:, 0])) + 1
    for rows in np.split(table, frame_starts):
        yield sv.Detections(
            sv.xywh_to_xyxy(rows[:, 2:6]),
            confidence=rows[:, 6],
            class_id=np.zeros(len(rows), int),
            tracker_id=rows[:, 1].astype(int),
        )


def _draw_detections(image, detections):
    """Draw masks, boxes and labels, at the sizes that supervision recommends."""
    import supervision as sv

    height, width = image.shape[:2]
    if detections.mask is not None:
        image = sv.MaskAnnotator().annotate(image, detections)
    thickness = sv.calculate_optimal_line_thickness((width, height))
    image = sv.BoxAnnotator(thickness=thickness).annotate(image, detections)
    labels = [f"person {score:.0%}" for score in detections.confidence]
    text_scale = sv.calculate_optimal_text_scale((width, height)) / 2
    return sv.LabelAnnotator(text_scale=text_scale).annotate(image, detections, labels)


def _load_dataset(root):
    import supervision as sv

    if (root / "labels.json").exists():
        return sv.DetectionDataset.from_coco(str(root / "images"), str(root / "labels.json"))
    return sv.DetectionDataset.from_yolo(str(root / "images"), str(root / "labels"), str(root / "data.yaml"))
