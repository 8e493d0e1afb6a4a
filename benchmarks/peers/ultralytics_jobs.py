"""Peer jobs for Ultralytics. Model files are written to the working directory.

Trained weights are not available offline. The weights are random, and calibrated so that scores vary and a few dozen
cells pass the threshold.
"""

import os
import time
from functools import cache
from pathlib import Path

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=str(Path.cwd()))

import cv2
import numpy as np
import torch
from measurement import measure_throughput
from ultralytics import YOLO

TRAINING_OPTIONS = {"device": "cpu", "plots": False, "amp": False, "pretrained": False}
CALIBRATION_IMAGE_SIZE = (320, 320)
#: Long enough for "one2one_cv3.", the longest name of a branch of the head.
BRANCH_PREFIX_LENGTH = 12


def export_model(architecture, options, filename, calibration_paths):
    """Export `architecture` to the ONNX file `filename`, unless that exists."""
    if not Path(filename).exists():
        model = YOLO(_create_weights(architecture, calibration_paths))
        Path(model.export(format="onnx", **options)).rename(filename)


def predict_images(filename, image_paths, options):
    """Return the columns of each image's result as numpy arrays."""
    model = YOLO(filename)
    predictions = []
    for path in image_paths:
        results = model.predict([path] * options.get("batch", 1), max_det=10_000, **options)
        predictions.append(_get_result_columns(results[0]))
    return {"predictions": predictions}


def predict_source(source, output_directory, filename):
    """Run the default predictor, which uses torch."""
    for _ in _load_model(filename).predict(source, stream=True):
        pass


def measure_gpu_throughput(weights_path, source, options):
    """Return the frames per second on the first GPU, including the copy of the boxes to the CPU."""
    model = YOLO(str(weights_path))

    def predict_boxes():
        return (result.boxes.cpu() for result in model.predict(str(source), stream=True, device=0, **options))

    return {"fps": measure_throughput(predict_boxes)}


def train_and_predict(config_path, minutes, output_directory, image_directory):
    """Train from scratch with the default settings, and return COCO results for the images in `image_directory`."""
    model = YOLO("yolo26n.yaml")
    model.train(data=str(config_path), time=minutes / 60, project=str(output_directory), **TRAINING_OPTIONS)
    detections = []
    for result in model.predict(str(image_directory), conf=0.001, stream=True, verbose=False):
        filename = Path(result.path).name
        for x1, y1, x2, y2, score, class_id in result.boxes.data.tolist():
            detections.append(
                {
                    "image_id": filename,
                    "file_name": filename,
                    "category_id": int(class_id),
                    "category_name": result.names[int(class_id)],
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "score": score,
                }
            )
    return {"detections": detections}


def train_one_epoch(root, output_directory, image_size):
    """Train from scratch. The time includes validation and saving."""
    start_time = time.perf_counter()
    model = YOLO("yolo26n.yaml")
    model.train(data=root / "data.yaml", epochs=1, imgsz=image_size, project=output_directory, **TRAINING_OPTIONS)
    return {"seconds": time.perf_counter() - start_time}


@cache
def _load_model(filename):
    return YOLO(filename)


def _create_weights(architecture, calibration_paths):
    path = Path(f"{architecture}.pt")
    if not path.exists():
        torch.manual_seed(0)
        model = YOLO(f"{architecture}.yaml")
        images = [cv2.resize(cv2.imread(name), CALIBRATION_IMAGE_SIZE)[..., ::-1] for name in calibration_paths]
        _calibrate_network(model.model, torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255)
        model.save(path)
    return path


def _calibrate_network(network, batch):
    """Fit the batch normalization statistics and the scale of the output layers to `batch`."""
    output_layers = {
        name: layer
        for name, layer in network.model[-1].named_modules()
        if type(layer) is torch.nn.Conv2d and layer.bias is not None
    }
    class_layers = {layer for name, layer in output_layers.items() if "cv3." in name[:BRANCH_PREFIX_LENGTH]}
    box_layers = {layer for name, layer in output_layers.items() if "cv2." in name[:BRANCH_PREFIX_LENGTH]}

    def rescale_layer(layer, inputs, output):
        layer.bias.zero_()
        layer.weight /= output.std((0, 2, 3))[:, None, None, None]
        layer.bias -= layer._conv_forward(inputs[0], layer.weight, None).mean((0, 2, 3))
        if layer in class_layers:
            max_logits = layer._conv_forward(inputs[0], layer.weight, layer.bias).amax(1)
            layer.bias -= max_logits.flatten().quantile(0.99) + 1
        elif layer in box_layers and layer.out_channels == 4:
            layer.weight *= 0.5
            layer.bias += 4

    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            # These values keep the network nearly linear. Otherwise a few images get all the high scores.
            layer.weight.data.fill_(0.3)
            layer.bias.data.fill_(1.0)
    hooks = [layer.register_forward_hook(rescale_layer) for layer in output_layers.values()]
    with torch.no_grad():
        network.train()(batch)
    for hook in hooks:
        hook.remove()
    network.eval()


def _get_result_columns(result):
    detections = result.obb if result.obb is not None else result.boxes
    if detections is None:
        names = [result.names[class_id] for class_id in result.probs.top5]
        return {"names": names, "scores": result.probs.top5conf.numpy()}
    columns = {
        "names": [result.names[int(class_id)] for class_id in detections.cls],
        "scores": detections.conf.numpy(),
        "boxes": detections.xyxy.numpy(),
    }
    if result.obb is not None:
        columns["corners"] = detections.xyxyxyxy.numpy()
    if result.keypoints is not None:
        columns["points"] = result.keypoints.data.numpy()
    if result.masks is not None:
        # The masks include the letterbox padding.
        masks = result.masks.data.numpy() > 0
        height, width = result.orig_shape
        top = (masks.shape[1] - height) // 2
        left = (masks.shape[2] - width) // 2
        columns["masks"] = np.packbits(masks[:, top : top + height, left : left + width], axis=-1)
    return columns
