"""Backbones that are initialized from published weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor, nn

from lookonce.structures.class_names import COCO_CLASSES
from lookonce.training.networks.backbones import Backbone, MobileNetBackbone, YoloxBackbone
from lookonce.training.networks.detector import DetectionHead
from lookonce.training.networks.layers import FoldedConv2d, build_conv_bn_silu

#: The values of `InitialWeights.name`, apart from "timm/NAME@REVISION".
COCO_MODEL = "yolox-nano"
IMAGENET_MODEL = "mobilenetv3-large"
SCRATCH = "scratch"

_IMAGENET_TIMM_NAME = "mobilenetv3_large_100.ra_in1k"


class InitialWeights(NamedTuple):
    """The origin of a network's weights, which also determines its architecture.

    Attributes:
        name: `SCRATCH`, or the versioned name of a published model.
        license: The license of those weights.
        path: The file of the published weights. None for `SCRATCH`, and if a checkpoint will supply the weights.
    """

    name: str
    license: str
    path: Path | None = None


def create_timm_model(initial_weights: InitialWeights) -> Any:
    """Create a timm classifier, with pretrained weights if `initial_weights` has a path.

    Passing the verified file prevents timm from downloading another one, which might be a pickle.
    """
    import timm

    if initial_weights.name == IMAGENET_MODEL:
        name = _IMAGENET_TIMM_NAME
    else:
        name = initial_weights.name.removeprefix("timm/").partition("@")[0]
    if initial_weights.path is None:
        return timm.create_model(name, exportable=True)
    overlay = {"file": str(initial_weights.path)}
    return timm.create_model(name, exportable=True, pretrained=True, pretrained_cfg_overlay=overlay)


def build_backbone(initial_weights: InitialWeights) -> Backbone:
    """Build the backbone for `initial_weights`. Those of `COCO_MODEL` are loaded separately by `load_yolox_weights`."""
    if initial_weights.name == IMAGENET_MODEL:
        return MobileNetBackbone(create_timm_model(initial_weights))
    if initial_weights.name == SCRATCH:
        return YoloxBackbone(build_conv_bn_silu, freeze_stem=False)
    return YoloxBackbone(FoldedConv2d, freeze_stem=True)


def load_yolox_weights(
    onnx_path: Path, backbone: Backbone, heads: Sequence[nn.Module] = (), classes: Sequence[str] = ()
) -> None:
    """Copy the weights of the published YOLOX-Nano graph, matching convolutions by their order.

    Args:
        onnx_path: The published ONNX file.
        backbone: A `YoloxBackbone` of `FoldedConv2d` layers.
        heads: The `DetectionHead` of every level, or none to load only the backbone.
        classes: The class names of `heads`. A class that COCO has under the same name gets its pretrained logits.
    """
    graph = onnx.load(onnx_path).graph
    tensors = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    conv_parameters = [
        (tensors[node.input[1]], tensors[node.input[2]]) for node in graph.node if node.op_type == "Conv"
    ]
    focus_weight, focus_bias = conv_parameters[0]
    conv_parameters[0] = (_convert_focus_kernel(focus_weight), focus_bias)

    layers = [layer for module in (backbone, *heads) for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    class_layers = {head.class_logits for head in heads if isinstance(head, DetectionHead)}
    for layer, (weight, bias) in zip(layers, conv_parameters, strict=bool(heads)):
        assert layer.bias is not None
        if isinstance(layer, FoldedConv2d):
            layer.load_folded_weights(weight, bias)
        elif layer in class_layers:
            for class_index, class_name in enumerate(classes):
                if class_name.lower() in COCO_CLASSES:
                    coco_index = COCO_CLASSES.index(class_name.lower())
                    layer.weight.data[class_index] = weight[coco_index]
                    layer.bias.data[class_index] = bias[coco_index]
        else:
            layer.weight.data = weight
            layer.bias.data = bias


def _convert_focus_kernel(weight: Tensor) -> Tensor:
    """Convert a 3x3 kernel on space-to-depth BGR in [0, 255] to the equivalent 6x6 kernel on RGB in [0, 1]."""
    kernels = weight.view(-1, 2, 2, 3, 3, 3)  # filter, column parity, row parity, color, row, column
    return kernels.permute(0, 3, 4, 2, 5, 1).reshape(-1, 3, 6, 6).flip(1) * 255
