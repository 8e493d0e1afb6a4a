"""ONNX export that traces a network once, and then only replaces its weights."""

import io
import warnings
from collections.abc import Mapping
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from lookonce.models.trained.metadata import METADATA_KEY, ModelMetadata
from lookonce.training.networks.base import ExportableNetwork

_OPSET_VERSION = 17
#: The prefix of a weight's name in the graph, which is the attribute of `_InferenceWrapper`.
_WEIGHT_PREFIX = "network."


class OnnxTemplate:
    """The inference graph of a network, without weights.

    The graph has no constant folding, so every initializer is one tensor of the state dict. ONNX Runtime folds batch
    normalization and weight scales into the convolutions when it loads the file.

    Args:
        network: A network on the CPU. Tracing puts it in evaluation mode, and runs it on its example inputs.
    """

    def __init__(self, network: ExportableNetwork) -> None:
        self._model = _trace_without_weights(network)
        input_count = len(network.get_input_specs())
        self._weight_names = [value.name for value in self._model.graph.input[input_count:]]
        del self._model.graph.input[input_count:]

    def serialize(self, weights: Mapping[str, Tensor], metadata: ModelMetadata | None = None) -> bytes:
        """Return an ONNX file with `metadata` and the state dict `weights`, which may be on any device."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        for name in self._weight_names:
            array = weights[name.removeprefix(_WEIGHT_PREFIX)].numpy(force=True)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        if metadata is not None:
            model.metadata_props.add(key=METADATA_KEY, value=metadata.to_json())
        return bytes(model.SerializeToString())


class _InferenceWrapper(nn.Module):
    """Exposes `forward_inference` as `forward`, which is the method that the exporter traces."""

    def __init__(self, network: ExportableNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network.forward_inference(*inputs).values())


def _trace_without_weights(network: ExportableNetwork) -> onnx.ModelProto:
    """Return a graph whose inputs are those of the network, followed by its weights.

    This uses the deprecated TorchScript exporter, which takes under a second. The `torch.export` exporter takes
    15 seconds, which is half of a 30-second run.
    """
    input_specs = network.get_input_specs()
    example_inputs = tuple(spec.example for spec in input_specs.values())
    wrapper = _InferenceWrapper(network).eval()
    buffer: Any = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # the tracer warns about every constant
        torch.onnx.export(
            wrapper,
            example_inputs,
            buffer,
            input_names=list(input_specs),
            output_names=list(network.forward_inference(*example_inputs)),
            dynamic_axes={name: dict(spec.dynamic_axes) for name, spec in input_specs.items()},
            opset_version=_OPSET_VERSION,
            dynamo=False,
            export_params=False,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,  # otherwise weights that have equal values now would be merged
        )
    return onnx.ModelProto.FromString(buffer.getvalue())
