"""An anchor-free single-stage detector: every cell of three grids predicts one object."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lookonce.models.grids import STRIDES
from lookonce.training.networks.backbones import Backbone, UNetDecoder
from lookonce.training.networks.base import ExportableNetwork, InputSpec, make_image_input_specs, to_float_images
from lookonce.training.networks.layers import ConvFactory, build_separable_conv

#: The tasks that `DetectorNetwork` performs, and those for which it has a `dense_decoder`.
DETECTOR_TASKS = frozenset({"detect", "oriented", "segment", "points"})
DENSE_OUTPUT_TASKS = frozenset({"segment", "points"})
#: The weight of the predicted cosine and sine of four times the angle of a rotated box.
QUADRUPLE_ANGLE_WEIGHT = 0.3

_PROTOTYPE_COUNT = 16
_HEAD_CHANNELS = 64
_MAX_LOG_SIZE = 8
#: The initial logit of objectness and of keypoint heatmaps: a probability of about 0.02.
_PRIOR_LOGIT = -4.0


class DetectorOutputs(NamedTuple):
    """The raw predictions for N images of C grid cells.

    Attributes:
        cells: (C, 3) left, top and stride of every cell, in pixels.
        centers: (N, C, 2) box centers, in pixels.
        log_sizes: (N, C, 2) logarithms of box width and height, in pixels.
        objectness_logits: (N, C, 1).
        class_logits: (N, C, class_count).
        task_outputs: (N, C, K) angle terms, mask coefficients or keypoints. K is 0 for the task "detect".
        dense_maps: (N, M, H / 4, W / 4) mask prototypes, or one heatmap per keypoint followed by the x and y offsets
            of every keypoint. None for the other tasks.
    """

    cells: Tensor
    centers: Tensor
    log_sizes: Tensor
    objectness_logits: Tensor
    class_logits: Tensor
    task_outputs: Tensor
    dense_maps: Tensor | None

    def compute_boxes(self) -> Tensor:
        """Return (N, C, 4) boxes as x1, y1, x2, y2."""
        half_sizes = self.log_sizes.exp() / 2
        return torch.cat([self.centers - half_sizes, self.centers + half_sizes], -1)

    def compute_scores(self) -> Tensor:
        """Return (N, C, class_count) confidence scores."""
        return self.objectness_logits.sigmoid() * self.class_logits.sigmoid()

    def to_cpu(self) -> DetectorOutputs:
        """Return the same outputs on the CPU, with their gradients attached."""
        return DetectorOutputs._make(None if tensor is None else tensor.cpu() for tensor in self)


class DetectionHead(nn.Module):
    """YOLOX's decoupled head for one pyramid level. Layers are declared in the order of the published graph."""

    def __init__(self, conv: ConvFactory, in_channels: int, class_count: int) -> None:
        super().__init__()
        self.stem = conv(in_channels, _HEAD_CHANNELS)
        self.class_tower = _build_tower(conv)
        self.class_logits = nn.Conv2d(_HEAD_CHANNELS, class_count, 1)
        self.box_tower = _build_tower(conv)
        self.box_regression = nn.Conv2d(_HEAD_CHANNELS, 4, 1)
        self.objectness = nn.Conv2d(_HEAD_CHANNELS, 1, 1)
        _initialize_output_layer(self.class_logits, 0.0)
        _initialize_output_layer(self.objectness, _PRIOR_LOGIT)
        # The initial box is centered on its cell and is four strides wide.
        _initialize_output_layer(self.box_regression, [0.5, 0.5, math.log(4), math.log(4)])

    def forward(self, features: Tensor, task_head: nn.Module | None) -> Tensor:
        """Return (N, 5 + class_count + K, H, W): box regression, objectness, class logits and task outputs."""
        features = self.stem(features)
        class_features = self.class_tower(features)
        box_features = self.box_tower(features)
        with torch.autocast(features.device.type, enabled=False):  # bfloat16 would round a box by a pixel
            class_features = class_features.float()
            box_features = box_features.float()
            outputs = [
                self.box_regression(box_features),
                self.objectness(box_features),
                self.class_logits(class_features),
            ]
            if task_head is not None:
                outputs.append(task_head(torch.cat([class_features, box_features], 1)))
        return torch.cat(outputs, 1)


class DetectorNetwork(ExportableNetwork):
    """Predicts boxes and, depending on `task`, their angles, instance masks or keypoints.

    Args:
        backbone: The feature extractor.
        task: One of `DETECTOR_TASKS`.
        class_count: The number of classes.
        keypoint_count: The number of keypoints per instance, for the task "points".
    """

    def __init__(self, backbone: Backbone, task: str, class_count: int, keypoint_count: int = 0) -> None:
        super().__init__()
        self._task = task
        self._class_count = class_count
        self.backbone = backbone
        self.heads = nn.ModuleList(
            DetectionHead(backbone.head_conv, channels, class_count) for channels in backbone.out_channels[1:]
        )
        task_channels = {"oriented": 3, "segment": _PROTOTYPE_COUNT, "points": 3 * keypoint_count}.get(task, 0)
        self.task_heads = nn.ModuleList()
        if task_channels:
            for _ in STRIDES:
                task_head = nn.Conv2d(2 * _HEAD_CHANNELS, task_channels, 1)
                _initialize_output_layer(task_head, 0.0)
                self.task_heads.append(task_head)
        self.dense_decoder: UNetDecoder | None = None
        if task in DENSE_OUTPUT_TASKS:
            self.dense_decoder = UNetDecoder(backbone.out_channels[:3], task_channels)
            if task == "points":
                biases = [_PRIOR_LOGIT] * keypoint_count + [0.0] * (2 * keypoint_count)
                _initialize_output_layer(self.dense_decoder.head[-1], biases)

    def forward(self, images: Tensor) -> DetectorOutputs:
        """Predict for (N, 3, H, W) RGB images in [0, 1], where H and W are multiples of 32."""
        features = self.backbone(images)
        level_predictions = []
        level_cells = []
        for level, (head, stride) in enumerate(zip(self.heads, STRIDES, strict=True)):
            task_head = self.task_heads[level] if self.task_heads else None
            level_predictions.append(head(features[level + 1], task_head).flatten(2))
            level_cells.append(_make_grid_cells(features[level + 1], stride))
        predictions = torch.cat(level_predictions, 2).transpose(1, 2)
        cells = torch.cat(level_cells)
        strides = cells[:, 2:]
        class_end = 5 + self._class_count
        centers = cells[:, :2] + predictions[..., :2] * strides
        log_sizes = predictions[..., 2:4].clamp(max=_MAX_LOG_SIZE) + strides.log()
        dense_maps = None if self.dense_decoder is None else self.dense_decoder(features).float()
        return DetectorOutputs(
            cells=cells,
            centers=centers,
            log_sizes=log_sizes,
            objectness_logits=predictions[..., 4:5],
            class_logits=predictions[..., 5:class_end],
            task_outputs=predictions[..., class_end:],
            dense_maps=dense_maps,
        )

    def get_input_specs(self) -> dict[str, InputSpec]:
        return make_image_input_specs()

    def forward_inference(self, *inputs: Tensor) -> dict[str, Tensor]:
        (images,) = inputs
        raw: DetectorOutputs = self(to_float_images(images))
        outputs = {"boxes": raw.compute_boxes(), "scores": raw.compute_scores()}
        if self._task == "oriented":
            outputs["boxes"] = decode_rotated_boxes(raw.centers, raw.log_sizes, raw.task_outputs)
        elif self._task == "segment":
            assert raw.dense_maps is not None
            outputs["weights"] = raw.task_outputs
            outputs["prototypes"] = raw.dense_maps
        elif self._task == "points":
            assert raw.dense_maps is not None
            keypoints, visibility_logits = decode_keypoints(raw.centers, raw.log_sizes, raw.task_outputs)
            keypoint_count = visibility_logits.shape[-1]
            outputs["points"] = torch.cat([keypoints, visibility_logits.sigmoid()[..., None]], -1)
            outputs["heat"] = raw.dense_maps[:, :keypoint_count].sigmoid()
            outputs["offsets"] = raw.dense_maps[:, keypoint_count:]
        return outputs


def decode_keypoints(centers: Tensor, log_sizes: Tensor, task_outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Decode the regressed keypoints, which the network predicts relative to its own box.

    Returns:
        (..., K, 2) coordinates in pixels, and (..., K) visibility logits.
    """
    predictions = torch.unflatten(task_outputs, -1, (-1, 3))
    box_size = log_sizes.amax(-1, keepdim=True).exp()
    offsets = predictions[..., :2] * box_size.detach()[..., None] * 0.5
    return centers.detach()[..., None, :] + offsets, predictions[..., 2]


def compute_elongation(log_sizes: Tensor, task_outputs: Tensor) -> Tensor:
    """Return (..., 2): log(length / width) of a rotated box times the cosine and the sine of twice its angle.

    This encoding is continuous at every angle. Its second term is 0 for an axis-aligned box, so weights that were
    pretrained on axis-aligned boxes are a good initialization.
    """
    return torch.stack([log_sizes[..., 0] - log_sizes[..., 1], task_outputs[..., 0]], -1)


def decode_rotated_boxes(centers: Tensor, log_sizes: Tensor, task_outputs: Tensor) -> Tensor:
    """Return (..., 5) rotated boxes as center x, center y, width, height and angle in radians.

    A square has no elongation, so the network also predicts the cosine and the sine of four times the angle.
    """
    cos_term, sin_term = compute_elongation(log_sizes, task_outputs).unbind(-1)
    cosine = cos_term * cos_term - sin_term * sin_term + QUADRUPLE_ANGLE_WEIGHT * task_outputs[..., 1]
    sine = 2 * cos_term * sin_term + QUADRUPLE_ANGLE_WEIGHT * task_outputs[..., 2]
    angles = torch.atan2(sine, cosine + 1e-9) / 4
    log_aspect_ratios = cos_term * (2 * angles).cos() + sin_term * (2 * angles).sin()
    mean_log_sizes = log_sizes.mean(-1)
    widths = (mean_log_sizes + log_aspect_ratios / 2).exp()
    heights = (mean_log_sizes - log_aspect_ratios / 2).exp()
    return torch.cat([centers, torch.stack([widths, heights, angles], -1)], -1)


def _build_tower(conv: ConvFactory) -> nn.Sequential:
    return nn.Sequential(
        build_separable_conv(conv, _HEAD_CHANNELS, _HEAD_CHANNELS),
        build_separable_conv(conv, _HEAD_CHANNELS, _HEAD_CHANNELS),
    )


def _initialize_output_layer(layer: nn.Module, bias: float | list[float]) -> None:
    """Make the initial output of the convolution `layer` approximately `bias`."""
    assert isinstance(layer, nn.Conv2d) and layer.bias is not None
    layer.weight.data *= 0.05
    layer.bias.data[:] = torch.tensor(bias)


def _make_grid_cells(features: Tensor, stride: int) -> Tensor:
    """Return (H * W, 3) left, top and stride. Broadcasting by addition keeps H and W dynamic in the traced graph."""
    ys = torch.arange(features.shape[2], device=features.device).float() * stride
    xs = torch.arange(features.shape[3], device=features.device).float() * stride
    left = xs[None, :] + 0 * ys[:, None]
    top = ys[:, None] + 0 * xs[None, :]
    return torch.stack([left, top, 0 * left + stride], 2).flatten(0, 1)
