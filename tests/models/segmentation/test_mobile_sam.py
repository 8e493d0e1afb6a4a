"""MobileSAM's preprocessing and decoding, on ONNX exports with the signatures of the published files.

MobileSAM has SAM's decoder. One random convolution replaces its encoder.
"""

import pytest

from lookonce.models.factory import create_model
from lookonce.registry.pretrained import MODEL_SPECS
from tests.support.transformers_reference import assert_masks_match, import_reference_libraries, load_reference_network

INPUT_SIZE = 1024
BOX_CORNER_LABELS = (2, 3)
DECODER_INPUT_SHAPES = {
    "image_embeddings": (1, 256, 64, 64),
    "point_coords": (1, 5, 2),
    "point_labels": (1, 5),
    "mask_input": (1, 1, 256, 256),
    "has_mask_input": (1,),
    "orig_im_size": (2,),
}


def export_encoder(patch_embedding, output_path):
    torch, _ = import_reference_libraries()

    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.patch_embedding = patch_embedding

        def forward(self, image):
            normalized = (image - torch.tensor([123.675, 116.28, 103.53])) / torch.tensor([58.395, 57.12, 57.375])
            padding = (0, INPUT_SIZE - image.shape[1], 0, INPUT_SIZE - image.shape[0])
            padded = torch.nn.functional.pad(normalized.permute(2, 0, 1), padding)
            return self.patch_embedding(padded[None]) / 4

    torch.onnx.export(
        Encoder().eval(),
        (torch.zeros(700, INPUT_SIZE, 3),),
        output_path,
        input_names=["input_image"],
        dynamic_axes={"input_image": {0: "height", 1: "width"}},
        dynamo=False,
    )


def export_decoder(network, output_path):
    torch, _ = import_reference_libraries()

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, image_embeddings, points, labels, mask, has_mask, image_size):
            prompt_encoder = self.network.prompt_encoder
            sparse_embeddings = prompt_encoder._embed_points(points[None], labels[None], pad=False)
            for label in BOX_CORNER_LABELS:
                corner_embeddings = (labels[..., None] == label) * prompt_encoder.point_embed[label].weight
                sparse_embeddings = sparse_embeddings + corner_embeddings
            no_mask_embedding = prompt_encoder.no_mask_embed.weight.reshape(1, -1, 1, 1)
            dense_embeddings = has_mask * prompt_encoder.mask_embed(mask) + (1 - has_mask) * no_mask_embedding
            position_embeddings = self.network.get_image_wide_positional_embeddings()

            inputs = (image_embeddings, position_embeddings, sparse_embeddings, dense_embeddings)
            single_mask_outputs = self.network.mask_decoder(*inputs, multimask_output=False)
            multimask_outputs = self.network.mask_decoder(*inputs, multimask_output=True)
            logits = torch.cat([single_mask_outputs[0], multimask_outputs[0]], dim=2)[0]
            ious = torch.cat([single_mask_outputs[1], multimask_outputs[1]], dim=2)[0]
            # Select the single mask if there are more than two points, and otherwise the best of the other three.
            single_mask_bias = (labels.shape[1] - 2.5) * torch.tensor([1000, 0, 0, 0])
            best_index = (ious + single_mask_bias).argmax(1)
            # The first output uses `image_size` only so that the exporter keeps that input.
            return logits[:, best_index] * image_size[0], ious[:, best_index], logits[:, best_index]

    torch.onnx.export(
        Decoder().eval(),
        tuple(torch.ones(shape) for shape in DECODER_INPUT_SHAPES.values()),
        output_path,
        input_names=list(DECODER_INPUT_SHAPES),
        output_names=["masks", "iou_predictions", "low_res_masks"],
        dynamic_axes={"point_coords": {1: "points"}, "point_labels": {1: "points"}},
        dynamo=False,
    )


@pytest.mark.filterwarnings("ignore")  # the tracer warns about every constant
def test_mobile_sam_matches_transformers(load_model, tmp_path):
    torch, transformers = import_reference_libraries()
    load_model("sam-vit-b")  # skips if the weights are unavailable
    network = load_reference_network(transformers.SamModel, "sam-vit-b")
    torch.manual_seed(0)
    patch_embedding = torch.nn.Conv2d(3, 256, kernel_size=16, stride=16)
    network.get_image_embeddings = lambda pixel_values: patch_embedding(pixel_values) / 4

    files = {"encoder": tmp_path / "encoder.onnx", "decoder": tmp_path / "decoder.onnx"}
    export_encoder(patch_embedding, files["encoder"])
    export_decoder(network, files["decoder"])

    assert_masks_match(create_model(MODEL_SPECS["mobile-sam"], files), network)
