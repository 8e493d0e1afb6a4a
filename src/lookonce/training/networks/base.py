"""The interface between a trained network and its ONNX file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn


class InputSpec(NamedTuple):
    """One input of an exported network.

    Attributes:
        example: A CPU tensor with the input's dtype and rank, used for tracing.
        dynamic_axes: The name of every axis whose length may differ from that of `example`, by axis index.
    """

    example: Tensor
    dynamic_axes: Mapping[int, str]


class ExportableNetwork(nn.Module, ABC):
    """A network with a training pass, `forward`, and an inference pass, `forward_inference`.

    The names and the order of the inference inputs and outputs are part of the `model.onnx` format.
    """

    @abstractmethod
    def get_input_specs(self) -> dict[str, InputSpec]:
        """Return the inputs of `forward_inference`, in order, by their names in the ONNX file."""

    @abstractmethod
    def forward_inference(self, *inputs: Tensor) -> dict[str, Tensor]:
        """Compute the outputs of the ONNX file, in order, by name."""


def make_image_input_specs() -> dict[str, InputSpec]:
    """Return the input specs of a network that takes one uint8 RGB image whose sides are multiples of 32."""
    example = torch.zeros((1, 64, 96, 3), dtype=torch.uint8)
    return {"image": InputSpec(example, {1: "height", 2: "width"})}


def to_float_images(images: Tensor) -> Tensor:
    """Convert (N, H, W, 3) uint8 images to (N, 3, H, W) floats in [0, 1], in channels-last memory format."""
    return images.permute(0, 3, 1, 2).float() * (1 / 255)
