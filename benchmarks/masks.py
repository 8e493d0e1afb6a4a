"""Compare the masks and speed of SAM ViT-B in lookonce and transformers, with COCO's ground-truth boxes as prompts.

    python benchmarks/masks.py [COCO_DIRECTORY] [--images 8]

An image takes about 12 seconds on two CPUs. The documented results are for --images 30.
"""

from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
from arguments import create_parser
from measurement import time_call
from peers.reference_jobs import load_sam, predict_sam_masks
from pycocotools.coco import COCO

import lookonce as lo

DEFAULT_COCO_DIRECTORY = Path(__file__).parents[2] / "shared/data/coco-val2017"


def compute_mask_iou(mask, other_mask):
    return (mask & other_mask).sum() / max((mask | other_mask).sum(), 1)


def predict_masks(model, image_path, boxes):
    """Return one mask for each box, or None where the mask is empty."""
    encoded_image = model.encode(image_path)
    return [next(iter(encoded_image.outline(box).masks), None) for box in boxes]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("coco_directory", type=Path, nargs="?", default=DEFAULT_COCO_DIRECTORY)
    parser.add_argument("--images", type=int, default=8, help="use this many annotated images, in order of id")
    arguments = parser.parse_args()
    with redirect_stdout(None):
        coco = COCO(arguments.coco_directory / "annotations/instances_val2017.json")
    model = lo.load("sam-vit-b")
    weights = model.spec.weights["network"]
    checkpoint = (weights.repository, weights.revision)
    load_sam(*checkpoint)
    predictors = {
        "lookonce": partial(predict_masks, model),
        "transformers": partial(predict_sam_masks, checkpoint=checkpoint),
    }

    seconds = dict.fromkeys(predictors, 0.0)
    ious = {name: [] for name in predictors}
    mutual_ious = []
    image_ids = [image_id for image_id in sorted(coco.imgs) if coco.getAnnIds(image_id, iscrowd=False)]
    image_ids = image_ids[: arguments.images]
    for image_id in image_ids:
        image_path = arguments.coco_directory / "val2017" / coco.imgs[image_id]["file_name"]
        annotations = coco.loadAnns(coco.getAnnIds(image_id, iscrowd=False))
        xywh_boxes = [annotation["bbox"] for annotation in annotations]
        boxes = [[x, y, x + width, y + height] for x, y, width, height in xywh_boxes]
        expected_masks = [coco.annToMask(annotation) > 0 for annotation in annotations]
        masks = {}
        for name, predictor in predictors.items():
            predictions, image_seconds = time_call(predictor, image_path, boxes)
            seconds[name] += image_seconds
            masks[name] = [np.False_ if mask is None else np.asarray(mask) for mask in predictions]
            ious[name] += map(compute_mask_iou, masks[name], expected_masks, strict=True)
        mutual_ious += map(compute_mask_iou, masks["lookonce"], masks["transformers"], strict=True)

    mean_ious = {name: np.mean(values) for name, values in ious.items()}
    print(f"{len(image_ids)} images, {len(mutual_ious)} objects")
    for name in predictors:
        image_seconds = seconds[name] / len(image_ids)
        print(f"  {name:12}  {image_seconds:5.2f} s per image  mean IoU with the ground truth {mean_ious[name]:.4f}")
    print(f"  {seconds['transformers'] / seconds['lookonce']:.2f}x (target: over 1x)")
    print(f"  mean IoU differs by {mean_ious['lookonce'] - mean_ious['transformers']:+.4f} (target: within 0.01)")
    print(f"  mean IoU between the two libraries {np.mean(mutual_ious):.4f}")


if __name__ == "__main__":
    main()
