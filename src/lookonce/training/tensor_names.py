"""The translation of tensor names in version 1 checkpoints to the attribute names of today's networks."""

from collections.abc import Mapping
from typing import NamedTuple

from lookonce.training.networks.detector import DETECTOR_TASKS


class _Renames(NamedTuple):
    """Replacements for the first component of a dotted name, and for all later components."""

    root: Mapping[str, str]
    nested: Mapping[str, str]


_CONVOLUTIONAL_NAMES = {
    # Both backbones
    "early": "stem",
    # YoloxBackbone
    "thin5": "lateral5",
    "down4": "top_down4",
    "thin4": "lateral4",
    "down3": "top_down3",
    "step3": "downsample3",
    "up4": "bottom_up4",
    "step4": "downsample4",
    "up5": "bottom_up5",
    # CspBlock and SpatialPyramidPooling
    "through": "main_conv",
    "around": "shortcut_conv",
    "necks": "bottlenecks",
    "thin": "input_conv",
    "merge": "output_conv",
    # MobileNetBackbone and UNetDecoder
    "deviation": "std",
    "sides": "lateral_convs",
    "blends": "fusion_convs",
    "last": "head",
    # DetectionHead
    "naming": "class_tower",
    "kinds": "class_logits",
    "placing": "box_tower",
    "box": "box_regression",
    "thing": "objectness",
}
_ENCODER_DECODER_NAMES = {"reader": "encoder", "maker": "decoder", "first": "projection", "body": "layers"}
_DETECTOR_RENAMES = _Renames(
    root={"trunk": "backbone", "levels": "heads", "extras": "task_heads", "fine": "dense_decoder"},
    nested=_CONVOLUTIONAL_NAMES,
)
_CLASSIFIER_RENAMES = _Renames(
    root={"normalise": "normalize", "body": "backbone", "last": "classifier"},
    nested={"deviation": "std"},
)
_RENAMES_BY_TASK = {
    **dict.fromkeys(DETECTOR_TASKS, _DETECTOR_RENAMES),
    **dict.fromkeys(("classify", "gesture", "posture"), _CLASSIFIER_RENAMES),
    "semantic": _Renames(root={"0": "backbone", "1": "decoder"}, nested=_CONVOLUTIONAL_NAMES),
    "autoencoder": _Renames(
        root={
            "reader": "encoder",
            "maker": "decoder",
            "last": "latent_projection",
            "centres": "cluster_centers",
            "bounds": "cluster_cdf",
            "spread": "cluster_std",
            "weights": "score_weights",
            "limit": "score_threshold",
            "hottest": "heatmap_scale",
        },
        nested=_ENCODER_DECODER_NAMES,
    ),
    "gan": _Renames(
        root={"forger": "generator", "critic": "discriminator"},
        nested={
            **_ENCODER_DECODER_NAMES,
            "classes": "class_embedding",
            "real": "unconditional_head",
            "varied": "diversity_head",
            "fits": "conditional_head",
            "names": "class_head",
        },
    ),
    "diffusion": _Renames(root={"where": "position_embedding"}, nested={}),
}


def upgrade_tensor_name(name: str, task: str) -> str:
    """Translate a version 1 tensor name of a network for `task`. The parts that timm and diffusers own do not change.

    Args:
        name: A key of the network's state dict, such as "levels.0.kinds.bias", or of the optimizer state, such as
            "levels.0.kinds.bias/exp_avg".
        task: The task in the checkpoint's metadata.
    """
    renames = _RENAMES_BY_TASK[task]
    parameter_name, separator, state_key = name.partition("/")
    root, *nested = parameter_name.split(".")
    components = [renames.root.get(root, root)]
    components += [renames.nested.get(component, component) for component in nested]
    return ".".join(components) + separator + state_key
