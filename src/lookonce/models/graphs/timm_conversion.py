"""Conversion of timm classifiers to ONNX: directly for the architectures in `convnets`, and with torch for the rest."""

import io
import json
import warnings
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from lookonce.errors import ModelError
from lookonce.registry.cache import get_or_build_file
from lookonce.registry.specs import ModelSpec
from lookonce.registry.timm_hub import make_missing_extra_error

#: The keys of `pretrained_cfg` that timm needs to create a network.
_PRETRAINED_CONFIG_KEYS = ("input_size", "fixed_input_size", "first_conv", "classifier")
#: The absolute tolerance between the logits of the torch network and those of its ONNX graph.
_LOGIT_TOLERANCE = 0.01


def build_timm_graph(spec: ModelSpec, files: Mapping[str, Path]) -> Path:
    """Convert a timm classifier to ONNX, unless the cache has the result.

    Args:
        spec: The model's spec.
        files: The paths of its "network" (safetensors) and its "config" (JSON).

    Returns:
        The path of the ONNX file in the cache.

    Raises:
        ModelError: The architecture needs torch and timm and they are missing, or the conversion failed.
    """
    cache_key = f"{spec.weights['network'].sha256[:16]}-{spec.weights['config'].sha256[:8]}-timm-1"
    return get_or_build_file(cache_key, partial(_convert_to_onnx, spec, files))


def _convert_to_onnx(spec: ModelSpec, files: Mapping[str, Path]) -> bytes:
    # This imports onnx, which a cache hit does not need.
    from lookonce.models.graphs.convnets import SUPPORTED_ARCHITECTURES, build_classifier_graph

    config = json.loads(files["config"].read_bytes())
    if config["architecture"] in SUPPORTED_ARCHITECTURES and not config.get("model_args"):
        return build_classifier_graph(config["architecture"], files["network"])
    if not (find_spec("torch") and find_spec("timm")):
        raise make_missing_extra_error(spec.name)
    try:
        return _export_with_torch(_create_timm_network(config, files["network"]), spec.input_size)
    except Exception as error:  # timm, the exporter and ONNX Runtime share no exception class
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(f"{spec.name} cannot be converted to ONNX ({reason})") from error


def _create_timm_network(config: Mapping[str, Any], weights_path: Path) -> Any:
    import timm

    pretrained_config = {
        key: value for key, value in config["pretrained_cfg"].items() if key in _PRETRAINED_CONFIG_KEYS
    }
    pretrained_config["num_classes"] = config["num_classes"]
    # Passing the verified file prevents timm from downloading another one, which could be a pickle.
    pretrained_config["file"] = str(weights_path)
    model_arguments = config.get("model_args") or {}
    network = timm.create_model(
        config["architecture"], pretrained=True, pretrained_cfg=pretrained_config, exportable=True, **model_arguments
    )
    return network.eval()


def _export_with_torch(network: Any, input_size: int) -> bytes:
    """Trace `network` on one random image, and verify the graph on another.

    Like `training.onnx_export`, this uses the deprecated TorchScript exporter, because the `torch.export` exporter is
    many times slower.
    """
    import torch

    from lookonce.backends.onnx_runtime import onnxruntime  # type: ignore[attr-defined]
    from lookonce.models.graphs.convnets import CLASSIFIER_INPUT_NAME, CLASSIFIER_OUTPUT_NAME

    generator = torch.Generator().manual_seed(0)
    trace_input, verification_input = torch.randn((2, 1, 3, input_size, input_size), generator=generator)
    buffer: Any = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):  # the tracer warns about every constant
        torch.onnx.export(
            network,
            (trace_input,),
            buffer,
            input_names=[CLASSIFIER_INPUT_NAME],
            output_names=[CLASSIFIER_OUTPUT_NAME],
            dynamo=False,
        )
        expected_logits = network(verification_input).numpy()

    content: bytes = buffer.getvalue()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    logits = session.run(None, {CLASSIFIER_INPUT_NAME: verification_input.numpy()})[0]
    if not np.allclose(logits, expected_logits, atol=_LOGIT_TOLERANCE):
        raise ValueError(f"the logits of the ONNX graph differ from those of torch by more than {_LOGIT_TOLERANCE}")
    return content
