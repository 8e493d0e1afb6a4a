"""A copy of the network in training, for validation and export."""

import copy
import threading
from functools import cached_property

import torch

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.backends.session import InferenceSession
from lookonce.geometry.arrays import Array
from lookonce.models.trained.metadata import ModelMetadata
from lookonce.training.checkpoint import StateDict, load_network_weights
from lookonce.training.networks.base import ExportableNetwork
from lookonce.training.onnx_export import OnnxTemplate


class TorchSession(InferenceSession):
    """Runs a network in float32, with the inputs and outputs of its ONNX file.

    Args:
        network: A network in evaluation mode.
        device: The device that `network` is on.
    """

    def __init__(self, network: ExportableNetwork, device: torch.device) -> None:
        self._network = network
        self._device = device
        self._input_names = list(network.get_input_specs())
        # A forward pass may write buffers, and already occupies the entire device.
        self._lock = threading.Lock()

    def __call__(self, *inputs: Array, **named_inputs: Array) -> list[Array]:
        """Run the network on inputs that are passed in order or by name, and return its outputs in order."""
        arrays = dict(zip(self._input_names, inputs, strict=False)) | named_inputs
        with self._lock, torch.no_grad():
            tensors = [torch.tensor(arrays[name], device=self._device) for name in self._input_names]
            outputs = self._network.forward_inference(*tensors)
            return [output.contiguous().numpy(force=True) for output in outputs.values()]


class NetworkSnapshot:
    """An evaluation-mode copy of a network. Using it never changes the original's mode, buffers or device.

    Args:
        network: The network to copy.
        device: The device that `network` is on.
    """

    def __init__(self, network: ExportableNetwork, device: torch.device) -> None:
        self._network = copy.deepcopy(network).eval()
        self._device = device
        self._weights: StateDict = self._network.state_dict()

    def load_weights(self, weights: StateDict) -> None:
        """Replace the weights with the state dict `weights`, which the caller must not modify afterwards."""
        load_network_weights(self._network, weights)
        self._weights = weights

    def create_session(self) -> InferenceSession:
        """Return a session that runs the current weights on the training device, until they are replaced.

        On a GPU it uses torch, which needs no CUDA build of ONNX Runtime. On the CPU it uses ONNX Runtime, which is
        about four times as fast as torch for one image at a time.
        """
        if self._device.type == "cpu":
            return OnnxSession(self._onnx_template.serialize(self._weights))
        return TorchSession(self._network, self._device)

    def export_onnx(self, metadata: ModelMetadata) -> bytes:
        """Return the content of `model.onnx` for the current weights. The network is traced only once."""
        return self._onnx_template.serialize(self._weights, metadata)

    @cached_property
    def _onnx_template(self) -> OnnxTemplate:
        template = OnnxTemplate(self._network.cpu())  # a trace on a GPU would record the device
        self._network.to(self._device)
        return template
