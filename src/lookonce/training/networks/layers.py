"""Layers that several networks share."""

from collections.abc import Sequence
from typing import Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn import functional


class ConvFactory(Protocol):
    """Builds a convolution with its activation: `build_conv_bn_silu` or `FoldedConv2d`."""

    def __call__(
        self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, groups: int = 1
    ) -> nn.Module: ...


def build_conv_bn_silu(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, groups: int = 1
) -> nn.Module:
    """Build a convolution, batch normalization and SiLU, for layers that are trained from random weights."""
    padding = (kernel_size - 1) // 2
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.SiLU(inplace=True))


class FoldedConv2d(nn.Conv2d):
    """A convolution and SiLU for pretrained weights that have their batch normalization folded in.

    Folding leaves every filter with a different magnitude. The `scale` buffer holds that magnitude, so that one
    learning rate suits all filters.
    """

    scale: Tensor

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, groups: int = 1
    ) -> None:
        padding = (kernel_size - 1) // 2
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, groups=groups)
        self.register_buffer("scale", torch.ones(out_channels, 1, 1, 1))

    def load_folded_weights(self, weight: Tensor, bias: Tensor) -> None:
        """Set the parameters, splitting `weight` into `scale` and filters whose root mean square is 1/4."""
        assert self.bias is not None
        filter_rms = weight.square().mean((1, 2, 3), keepdim=True).sqrt()
        self.scale = filter_rms.clamp(min=1e-6) * 4
        self.weight.data = weight / self.scale
        self.bias.data = bias

    def forward(self, features: Tensor) -> Tensor:
        return functional.silu(self._conv_forward(features, self.weight * self.scale, self.bias))


def build_separable_conv(conv: ConvFactory, in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    """Build a 3x3 depthwise convolution followed by a pointwise convolution."""
    depthwise = conv(in_channels, in_channels, 3, stride, groups=in_channels)
    pointwise = conv(in_channels, out_channels)
    return nn.Sequential(depthwise, pointwise)


def upsample_2x(features: Tensor, mode: str = "nearest") -> Tensor:
    """Double the height and width of (N, C, H, W) `features`."""
    return functional.interpolate(features, scale_factor=2.0, mode=mode)


class Normalize(nn.Module):
    """Standardizes the three channels of an image."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class FrozenSequential(nn.Sequential):
    """Early pretrained layers whose parameters are not updated.

    These layers have the highest resolution, so skipping their gradients saves much of every step.

    The layers stay in the mode in which they were constructed. Batch normalization among them therefore uses the
    statistics of its input, in training and in inference, and never its running statistics. The layers that follow
    are trained on that behavior, so changing it would invalidate existing checkpoints.
    """

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        return self
