"""D-FINE's preprocessing and decoding, on an ONNX export of a small network with random weights."""

import numpy as np
import pytest
from PIL import Image

from lookonce.models.factory import create_model
from lookonce.registry.pretrained import MODEL_SPECS
from lookonce.structures.class_names import COCO_CLASSES
from tests.support.media import load_photo
from tests.support.transformers_reference import (
    assert_detections_match,
    import_reference_libraries,
    run_reference_detector,
)


def create_random_network(pixel_values):
    """Return a small D-FINE. Its batch norms are fitted to `pixel_values`, or it would hardly depend on its input."""
    torch, transformers = import_reference_libraries()
    torch.manual_seed(0)
    backbone_config = transformers.HGNetV2Config(
        stem_channels=[3, 8, 8],
        stage_in_channels=[8, 16, 32, 64],
        stage_mid_channels=[8, 8, 16, 32],
        stage_out_channels=[16, 32, 64, 128],
        hidden_sizes=[16, 32, 64, 128],
        out_indices=[2, 3, 4],
    )
    config = transformers.DFineConfig(
        backbone_config=backbone_config,
        num_labels=80,
        decoder_layers=2,
        encoder_hidden_dim=32,
        d_model=32,
        decoder_in_channels=[32] * 3,
        encoder_in_channels=[32, 64, 128],
    )
    network = transformers.DFineForObjectDetection(config).eval()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train()
            module.momentum = 1.0
    with torch.no_grad():
        network(pixel_values)
    return network.eval()


def export_network(network, pixel_values, output_path):
    torch, _ = import_reference_libraries()

    class ExportWrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, pixel_values):
            outputs = self.network(pixel_values)
            return outputs.logits, outputs.pred_boxes

    torch.onnx.export(
        ExportWrapper().eval(),
        (pixel_values,),
        output_path,
        input_names=["pixel_values"],
        output_names=["logits", "pred_boxes"],
        dynamo=False,
    )


def select_threshold(descending_scores):
    """Return the middle of the widest gap among ranks 10 to 60, so that rounding moves no score across it."""
    scores = descending_scores[10:60]
    gaps = -np.diff(scores)
    return float(scores[gaps.argmax()] - gaps.max() / 2)


@pytest.mark.filterwarnings("ignore")  # the tracer warns about every constant
def test_dfine_matches_transformers(tmp_path):
    _, transformers = import_reference_libraries()
    image = load_photo()[:384]
    processor = transformers.RTDetrImageProcessorPil()
    pixel_values = processor(images=Image.fromarray(image), return_tensors="pt")["pixel_values"]
    network = create_random_network(pixel_values)
    export_network(network, pixel_values, tmp_path / "model.onnx")
    _, all_scores, _ = run_reference_detector(processor, network, image, threshold=0)
    threshold = select_threshold(all_scores)
    labels, scores, boxes = run_reference_detector(processor, network, image, threshold)

    model = create_model(MODEL_SPECS["dfine-n-v2"], {"network": tmp_path / "model.onnx"})
    result = model(image, color="rgb", threshold=threshold)

    assert_detections_match(result, [COCO_CLASSES[label] for label in labels], scores, boxes)
    # The comparison is meaningful only if the random network depends on its input.
    assert model(image, color="bgr", threshold=threshold) != result
