"""Comparisons with the detectors and SAM of `transformers`, which the `reference` extra installs."""

import numpy as np
import pytest
from PIL import Image

from lookonce.registry.pretrained import MODEL_SPECS
from tests.support.media import load_photo

_BOX = (20, 15, 365, 380)
#: The arguments for lookonce, the equivalent ones for transformers, and its `multimask_output`.
_SAM_PROMPTS = [
    ({"box": _BOX}, {"input_boxes": [[list(_BOX)]]}, True),
    ({"click": (225, 130)}, {"input_points": [[[225, 130]]], "input_labels": [[1]]}, True),
    (
        {"click": (225, 130), "avoid": (130, 330)},
        {"input_points": [[[225, 130], [130, 330]]], "input_labels": [[1, 0]]},
        False,
    ),
    (
        {"box": _BOX, "avoid": (225, 130)},
        {"input_boxes": [[list(_BOX)]], "input_points": [[[225, 130]]], "input_labels": [[0]]},
        False,
    ),
]


def import_reference_libraries():
    """Return the modules `torch` and `transformers`, or skip the test."""
    return pytest.importorskip("torch"), pytest.importorskip("transformers")


def load_reference_network(network_class, model_name):
    """Load the revision of the weights that the model `model_name` uses."""
    weights = MODEL_SPECS[model_name].weights["network"]
    return network_class.from_pretrained(weights.repository, revision=weights.revision).eval()


def run_reference_detector(processor, network, image, threshold):
    """Return the labels, the scores and the xyxy boxes, which are clipped to `image`."""
    torch, _ = import_reference_libraries()
    height, width = image.shape[:2]
    with torch.no_grad():
        outputs = network(**processor(images=Image.fromarray(image), return_tensors="pt"))
    (result,) = processor.post_process_object_detection(outputs, threshold=threshold, target_sizes=[(height, width)])
    boxes = result["boxes"].numpy().clip(0, (width, height, width, height))
    return result["labels"].numpy(), result["scores"].numpy(), boxes


def assert_detections_match(result, expected_names, expected_scores, expected_boxes):
    assert len(result) == len(expected_names) > 0
    for name, score, box in zip(expected_names, expected_scores, expected_boxes, strict=True):
        has_same_box = np.abs(result.boxes - box).max(axis=1) < 1
        has_same_score = np.abs(result.scores - score) < 0.01
        assert name in result.names[has_same_box & has_same_score]


def assert_masks_match(model, reference_network):
    """Compare the mask and score of `model` with those of a `SamModel`, for each combination of prompt types."""
    torch, transformers = import_reference_libraries()
    processor = transformers.SamProcessor(transformers.SamImageProcessorPil())
    image = load_photo()[:384]
    encoded_image = model.encode(image, color="rgb")
    with torch.no_grad():
        embeddings = reference_network.get_image_embeddings(processor(image, return_tensors="pt")["pixel_values"])

    for prompts, reference_prompts, multimask_output in _SAM_PROMPTS:
        inputs = processor(image, **reference_prompts, return_tensors="pt")
        prompt_tensors = {key: inputs[key] for key in reference_prompts}
        with torch.no_grad():
            outputs = reference_network(
                image_embeddings=embeddings, multimask_output=multimask_output, **prompt_tensors
            )
        masks = processor.post_process_masks(
            outputs.pred_masks, inputs["original_sizes"], inputs["reshaped_input_sizes"]
        )
        expected_mask = masks[0][0].numpy()[outputs.iou_scores.argmax()]
        expected_score = outputs.iou_scores.max().clamp(0, 1).item()

        (instance,) = encoded_image.outline(**prompts)
        assert instance.score == pytest.approx(expected_score, abs=0.002)
        assert 0.001 < expected_mask.mean() < 0.99
        assert (expected_mask & instance.mask).sum() / (expected_mask | instance.mask).sum() > 0.97
