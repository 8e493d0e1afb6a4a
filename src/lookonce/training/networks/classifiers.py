"""Classifiers of images and of landmarks. All of them end in a linear layer named `classifier`."""

import math
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from lookonce.training.networks.base import ExportableNetwork, InputSpec
from lookonce.training.networks.layers import Normalize, build_conv_bn_silu

#: The L2 norm of both parts of a pretrained classifier's features.
_FEATURE_NORM = 12
_SMALL_CLASSIFIER_WIDTHS = (16, 32, 64, 96, 128, 160, 192)
_LANDMARK_HIDDEN_SIZE = 128


class ImageClassifierNetwork(ExportableNetwork):
    """Maps (N, 3, input_size, input_size) RGB images in [0, 1] to (N, class_count) logits."""

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self._input_size = input_size

    def get_input_specs(self) -> dict[str, InputSpec]:
        return {"planes": InputSpec(torch.zeros(1, 3, self._input_size, self._input_size), {})}

    def forward_inference(self, *inputs: Tensor) -> dict[str, Tensor]:
        return {"logits": self(*inputs)}


class PretrainedClassifier(ImageClassifierNetwork):
    """A timm model with a new linear classifier."""

    def __init__(self, timm_model: Any, input_size: int, class_count: int) -> None:
        super().__init__(input_size)
        self.normalize = Normalize(timm_model.pretrained_cfg["mean"], timm_model.pretrained_cfg["std"])
        self.backbone = timm_model
        self.classifier = nn.Linear(timm_model.head_hidden_size + timm_model.num_classes, class_count)
        # The first fifth of the parameters work at the highest resolution and are the least specific to a dataset.
        parameters = list(timm_model.parameters())
        for parameter in parameters[: len(parameters) // 5]:
            parameter.requires_grad_(False)
        timm_model.get_classifier().requires_grad_(False)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, so that batch normalization keeps its pretrained statistics."""
        return super().train(False)

    def extract_features(self, images: Tensor) -> Tensor:
        """Return the last hidden layer and the pretrained logits, which weight its meaningful directions."""
        feature_maps = self.backbone.forward_features(self.normalize(images))
        hidden = self.backbone.forward_head(feature_maps, pre_logits=True)
        logits = self.backbone.forward_head(feature_maps)
        return torch.cat([functional.normalize(part.float()) * _FEATURE_NORM for part in (hidden, logits)], 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.extract_features(images))


class SmallClassifier(ImageClassifierNetwork):
    """Stages of two convolutions that halve the resolution until it is about 4x4, trained from random weights."""

    def __init__(self, input_size: int, class_count: int) -> None:
        super().__init__(input_size)
        stage_count = max(round(math.log2(input_size / 4)), 1)
        first_stage = 1 if input_size <= 48 else 0
        widths = [3, *_SMALL_CLASSIFIER_WIDTHS[first_stage : first_stage + stage_count]]
        layers = []
        for in_channels, out_channels in pairwise(widths):
            layers.append(build_conv_bn_silu(in_channels, out_channels, 3, stride=2))
            layers.append(build_conv_bn_silu(out_channels, out_channels, 3))
        self.backbone = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.classifier = nn.Linear(widths[-1], class_count)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.backbone(images))


class LandmarkClassifier(ExportableNetwork):
    """Maps the (N, K, 6) output of `build_point_features` to (N, class_count) logits.

    Its features are the landmark scores, the normalized 2D coordinates, which encode orientation, and the pairwise 2D
    and 3D distances, which are invariant to rotation.
    """

    def __init__(self, landmark_count: int, class_count: int) -> None:
        super().__init__()
        self._landmark_count = landmark_count
        self._first_indices, self._second_indices = torch.triu_indices(landmark_count, landmark_count, 1).tolist()
        feature_count = 3 * landmark_count + 2 * len(self._first_indices)
        self.backbone = nn.Sequential(
            nn.BatchNorm1d(feature_count, eps=1e-2),
            nn.Dropout(0.2),
            nn.Linear(feature_count, _LANDMARK_HIDDEN_SIZE),
            nn.SiLU(),
        )
        self.classifier = nn.Linear(_LANDMARK_HIDDEN_SIZE, class_count)

    def forward(self, landmarks: Tensor) -> Tensor:
        weights = landmarks[..., 5:] + 0.02  # the coordinates of invisible landmarks are unreliable
        points_2d = _standardize_points(landmarks[..., :2], weights)
        points_3d = _standardize_points(landmarks[..., 2:5], weights)
        pair_weights = (weights[:, self._first_indices] * weights[:, self._second_indices])[..., 0]
        features = [
            landmarks[..., 5],
            self._compute_pair_distances(points_2d) * pair_weights,
            (points_2d * weights).flatten(1),
            self._compute_pair_distances(points_3d) * pair_weights,
        ]
        return self.classifier(self.backbone(torch.cat(features, 1)))

    def get_input_specs(self) -> dict[str, InputSpec]:
        return {"points": InputSpec(torch.ones(2, self._landmark_count, 6), {0: "subjects"})}

    def forward_inference(self, *inputs: Tensor) -> dict[str, Tensor]:
        return {"chances": self(*inputs).softmax(1)}

    def _compute_pair_distances(self, points: Tensor) -> Tensor:
        return (points[:, self._first_indices] - points[:, self._second_indices]).square().sum(2).sqrt()


def _standardize_points(points: Tensor, weights: Tensor) -> Tensor:
    """Translate and scale (N, K, D) `points` to a weighted mean of 0 and a weighted mean squared norm of 1."""
    total_weights = weights.sum(1, keepdim=True)
    centered = points - (points * weights).sum(1, keepdim=True) / total_weights
    variances = (centered.square() * weights).sum((1, 2), keepdim=True) / total_weights
    return centered / (variances + 1e-9).sqrt()
