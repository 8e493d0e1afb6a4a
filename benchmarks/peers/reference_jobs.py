"""Peer jobs for pycocotools, timm, transformers and diffusers, which follow those libraries' own examples.

Loading a network is not timed, except where noted. Each job imports only its own library, so that its startup time is
not inflated by the others.
"""

import json
import time
from functools import cache

import numpy as np
from PIL import Image, ImageOps

#: timm is fastest with this batch size.
TIMM_BATCH_SIZE = 8


def evaluate_boxes(paths, output_directory):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    ground_truth_path, detections_path = paths
    ground_truth = COCO(ground_truth_path)
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(str(detections_path)), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()


def save_masks(scene, output_directory):
    """Run-length encode full-image masks in pycocotools' native column-major order. Only the encoding is timed."""
    from pycocotools.mask import encode

    width, height = scene["size"]
    mask = np.zeros((height, width), np.uint8, order="F")
    encoded_masks = []
    seconds = 0.0
    for (left, top, right, bottom), crop in zip(scene["boxes"], scene["mask_crops"], strict=True):
        mask[top:bottom, left:right] = crop
        start_time = time.perf_counter()
        encoded_masks.append(encode(mask))
        seconds += time.perf_counter() - start_time
        mask[top:bottom, left:right] = 0
    (output_directory / "masks.json").write_text(json.dumps(encoded_masks, default=bytes.decode))
    return {"seconds": seconds}


def read_masks(scene, output_directory):
    from pycocotools.mask import decode

    for row in json.loads(scene["results_path"].read_text())["found"]:
        decode(row["mask"])


class ImageDataset:
    """A map-style torch dataset of image files."""

    def __init__(self, paths, transform):
        self._paths = paths
        self._transform = transform

    def __len__(self):
        return len(self._paths)

    def __getitem__(self, index):
        image = Image.open(self._paths[index])
        ImageOps.exif_transpose(image, in_place=True)
        return self._transform(image if image.mode == "RGB" else image.convert("RGB"))


@cache
def load_classifier(repository, revision):
    import timm

    network = timm.create_model(f"hf-hub:{repository}@{revision}", pretrained=True).eval()
    return network, timm.data.create_transform(**timm.data.resolve_model_data_config(network))


def classify_images(image_directory, output_directory, checkpoint):
    import torch

    network, transform = load_classifier(*checkpoint)
    with torch.inference_mode():
        dataset = ImageDataset(sorted(image_directory.iterdir()), transform)
        for batch in torch.utils.data.DataLoader(dataset, TIMM_BATCH_SIZE):
            network(batch).softmax(1).topk(5)


@cache
def load_sam(repository, revision):
    from transformers import SamModel, SamProcessor

    network = SamModel.from_pretrained(repository, revision=revision)
    return network, SamProcessor.from_pretrained(repository, revision=revision)


def predict_sam_masks(image_path, boxes, checkpoint):
    """Return one mask for each box: of SAM's three candidates, the one with the highest predicted IoU."""
    import torch

    network, processor = load_sam(*checkpoint)
    inputs = processor(Image.open(image_path).convert("RGB"), input_boxes=[boxes], return_tensors="pt")
    with torch.inference_mode():
        outputs = network(**inputs)
    logits = outputs.pred_masks[:, range(len(boxes)), outputs.iou_scores[0].argmax(1), None]
    return processor.post_process_masks(logits, inputs["original_sizes"], inputs["reshaped_input_sizes"])[0][:, 0]


def segment_boxes(scene, output_directory, checkpoint):
    load_sam(*checkpoint)
    start_time = time.perf_counter()
    predict_sam_masks(scene["image_path"], scene["boxes"].tolist(), checkpoint)
    return {"seconds": time.perf_counter() - start_time}


def generate_images(image_count, output_directory, model_name, step_count):
    """Sample with DDIM. The time includes loading the network, as that of `lo.generate` does."""
    from diffusers import DDIMPipeline

    start_time = time.perf_counter()
    pipeline = DDIMPipeline.from_pretrained(model_name, use_safetensors=True, local_files_only=True)
    for index, image in enumerate(pipeline(image_count, num_inference_steps=step_count).images):
        image.save(output_directory / f"{index}.png")
    return {"seconds": time.perf_counter() - start_time}
