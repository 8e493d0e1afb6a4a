"""Backbones with a feature pyramid, and the decoder that merges the pyramid into one high-resolution map."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lookonce.training.networks.layers import (
    ConvFactory,
    FrozenSequential,
    Normalize,
    build_conv_bn_silu,
    build_separable_conv,
    upsample_2x,
)


class Backbone(nn.Module):
    """Maps (N, 3, H, W) RGB images in [0, 1] to four feature maps, at strides 4, 8, 16 and 32."""

    #: The channel count of the four feature maps.
    out_channels: ClassVar[tuple[int, int, int, int]]
    #: The type of convolution for the detection heads on this backbone.
    head_conv: ConvFactory


class YoloxBackbone(Backbone):
    """The CSPDarknet and path aggregation network of YOLOX-Nano (Ge et al. 2021).

    Layers are declared in the order of the published graph, which `load_yolox_weights` relies on.
    """

    out_channels = (32, 64, 128, 256)

    def __init__(self, conv: ConvFactory, *, freeze_stem: bool) -> None:
        super().__init__()
        self.head_conv = conv
        stem_layers = (
            conv(3, 16, 6, 2),  # equivalent to the Focus layer
            build_separable_conv(conv, 16, 32, stride=2),
            CspBlock(conv, 32, 32, residual=True),
        )
        self.stem = FrozenSequential(*stem_layers) if freeze_stem else nn.Sequential(*stem_layers)
        self.stage3 = nn.Sequential(
            build_separable_conv(conv, 32, 64, stride=2),
            CspBlock(conv, 64, 64, depth=3, residual=True),
        )
        self.stage4 = nn.Sequential(
            build_separable_conv(conv, 64, 128, stride=2),
            CspBlock(conv, 128, 128, depth=3, residual=True),
        )
        self.stage5 = nn.Sequential(
            build_separable_conv(conv, 128, 256, stride=2),
            SpatialPyramidPooling(conv, 256),
            CspBlock(conv, 256, 256),
        )
        self.lateral5 = conv(256, 128)
        self.top_down4 = CspBlock(conv, 256, 128)
        self.lateral4 = conv(128, 64)
        self.top_down3 = CspBlock(conv, 128, 64)
        self.downsample3 = build_separable_conv(conv, 64, 64, stride=2)
        self.bottom_up4 = CspBlock(conv, 128, 128)
        self.downsample4 = build_separable_conv(conv, 128, 128, stride=2)
        self.bottom_up5 = CspBlock(conv, 256, 256)

    def forward(self, images: Tensor) -> list[Tensor]:
        c2 = self.stem(images)
        c3 = self.stage3(c2)
        c4 = self.stage4(c3)
        c5 = self.stage5(c4)
        lateral5 = self.lateral5(c5)
        lateral4 = self.lateral4(self.top_down4(torch.cat([upsample_2x(lateral5), c4], 1)))
        p3 = self.top_down3(torch.cat([upsample_2x(lateral4), c3], 1))
        p4 = self.bottom_up4(torch.cat([self.downsample3(p3), lateral4], 1))
        p5 = self.bottom_up5(torch.cat([self.downsample4(p4), lateral5], 1))
        return [c2, p3, p4, p5]


class CspBlock(nn.Module):
    """A cross-stage partial block: half of the channels pass through the bottlenecks, and half bypass them."""

    def __init__(
        self, conv: ConvFactory, in_channels: int, out_channels: int, *, depth: int = 1, residual: bool = False
    ) -> None:
        super().__init__()
        hidden_channels = out_channels // 2
        self._residual = residual
        self.main_conv = conv(in_channels, hidden_channels)
        self.shortcut_conv = conv(in_channels, hidden_channels)
        self.bottlenecks = nn.ModuleList()
        for _ in range(depth):
            pointwise = conv(hidden_channels, hidden_channels)
            separable = build_separable_conv(conv, hidden_channels, hidden_channels)
            self.bottlenecks.append(nn.Sequential(pointwise, separable))
        self.output_conv = conv(out_channels, out_channels)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.main_conv(features)
        for bottleneck in self.bottlenecks:
            output = bottleneck(hidden)
            hidden = output + hidden if self._residual else output
        return self.output_conv(torch.cat([hidden, self.shortcut_conv(features)], 1))


class SpatialPyramidPooling(nn.Module):
    """Max pooling with kernel sizes 5, 9 and 13, computed as three successive 5x5 poolings."""

    def __init__(self, conv: ConvFactory, channels: int) -> None:
        super().__init__()
        self.input_conv = conv(channels, channels // 2)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.output_conv = conv(2 * channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        pooled = [self.input_conv(features)]
        for _ in range(3):
            pooled.append(self.pool(pooled[-1]))
        return self.output_conv(torch.cat(pooled, 1))


class MobileNetBackbone(Backbone):
    """timm's MobileNetV3-Large with a 64-channel feature pyramid network."""

    out_channels = (24, 64, 64, 64)

    def __init__(self, timm_model: Any) -> None:
        super().__init__()
        self.head_conv = build_conv_bn_silu
        blocks = timm_model.blocks
        normalize = Normalize(timm_model.pretrained_cfg["mean"], timm_model.pretrained_cfg["std"])
        self.stem = FrozenSequential(normalize, timm_model.conv_stem, timm_model.bn1, *blocks[:2])
        self.stages = nn.ModuleList([blocks[2], blocks[3:5], blocks[5]])
        self.lateral_convs = nn.ModuleList(build_conv_bn_silu(channels, 64) for channels in (40, 112, 160))
        self.fusion_convs = nn.ModuleList(build_separable_conv(build_conv_bn_silu, 64, 64) for _ in self.stages)

    def forward(self, images: Tensor) -> list[Tensor]:
        features = [self.stem(images)]
        for stage in self.stages:
            features.append(stage(features[-1]))
        top_level = len(features) - 1
        for level in range(top_level, 0, -1):
            lateral = self.lateral_convs[level - 1](features[level])
            if level < top_level:
                lateral = lateral + upsample_2x(features[level + 1])
            features[level] = self.fusion_convs[level - 1](lateral)
        return features


class UNetDecoder(nn.Module):
    """The expanding path of a U-Net (Ronneberger et al. 2015), which ends at stride 4.

    Args:
        in_channels: The channel count of every backbone feature map to use, starting at stride 4.
        out_channels: The channel count of the output.
        width: The hidden channel count at stride 4. Other levels have twice as many.
    """

    def __init__(self, in_channels: Sequence[int], out_channels: int, width: int = 32) -> None:
        super().__init__()
        hidden_channels = [width] + [2 * width] * (len(in_channels) - 1)
        self.lateral_convs = nn.ModuleList(
            build_conv_bn_silu(channels, hidden) for channels, hidden in zip(in_channels, hidden_channels, strict=True)
        )
        self.fusion_convs = nn.ModuleList(
            build_separable_conv(build_conv_bn_silu, 2 * width, hidden) for hidden in hidden_channels[:-1]
        )
        self.head = nn.Sequential(
            build_separable_conv(build_conv_bn_silu, width, width),
            nn.Conv2d(width, out_channels, 1),
        )

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        top_level = len(self.lateral_convs) - 1
        merged = self.lateral_convs[top_level](features[top_level])
        for level in reversed(range(top_level)):
            lateral = self.lateral_convs[level](features[level])
            merged = lateral + upsample_2x(self.fusion_convs[level](merged), "bilinear")
        return self.head(merged)
