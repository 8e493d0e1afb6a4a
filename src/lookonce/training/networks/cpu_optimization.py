"""Workarounds for slow CPU kernels in training."""

from functools import partial

import torch
from torch import Tensor, nn


def optimize_for_training(network: nn.Module) -> None:
    """Convert `network` to channels-last, and avoid oneDNN's two slow paths for depthwise convolutions."""
    network.to(memory_format=torch.channels_last)
    for layer in network.modules():
        if not isinstance(layer, nn.Conv2d) or layer.groups == 1:
            continue
        if layer.kernel_size[0] > 3:
            # The weight gradient takes ten times as long as the rest of the layer's forward and backward passes.
            layer.weight.requires_grad_(False)
        if layer.stride[0] > 1 and layer.weight.is_cpu:
            # A strided depthwise convolution takes thirty times as long in bfloat16.
            layer._conv_forward = partial(_convolve_in_float32, layer)  # type: ignore[method-assign]


def _convolve_in_float32(layer: nn.Conv2d, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return nn.Conv2d._conv_forward(layer, features.float(), weight, bias).to(features.dtype)
