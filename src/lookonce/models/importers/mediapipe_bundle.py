"""MediaPipe's `.task` and `.tflite` files. Each network is identified by the shapes of its tensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path

from lookonce.models.detection.efficientdet import get_detector_incompatibility, get_slot_class_names
from lookonce.models.graphs.tflite_metadata import TFLITE_READ_ERRORS, TFLiteFile, read_zip_members
from lookonce.models.model_files import (
    describe_weights,
    format_versioned_name,
    is_tflite,
    is_zip_archive,
    make_corrupt_model_error,
    make_unknown_graph_error,
)
from lookonce.registry.cache import compute_sha256, get_cache_directory, lock_cache
from lookonce.registry.pretrained import MODEL_SPECS
from lookonce.registry.specs import ModelSpec, WeightsFile
from lookonce.system.filesystem import atomic_write_path


class _NetworkType(Enum):
    SHORT_RANGE_FACE_DETECTOR = auto()
    FULL_RANGE_FACE_DETECTOR = auto()
    PALM_DETECTOR = auto()
    POSE_DETECTOR = auto()
    OBJECT_DETECTOR = auto()
    FACE_LANDMARKS = auto()
    HAND_LANDMARKS = auto()
    POSE_LANDMARKS = auto()
    SQUARE_SELFIE_SEGMENTER = auto()
    LANDSCAPE_SELFIE_SEGMENTER = auto()
    BLENDSHAPES = auto()
    GESTURE_EMBEDDER = auto()
    CANNED_GESTURE_CLASSIFIER = auto()
    CUSTOM_GESTURE_CLASSIFIER = auto()


@dataclass(frozen=True)
class _BundleLayout:
    """The networks that make up one type of model, by their keys in `ModelSpec.weights`."""

    #: The model in the registry whose spec is the template.
    template_name: str
    required: Mapping[str, _NetworkType]
    optional: Mapping[str, _NetworkType] = field(default_factory=dict)

    def match_networks(self, names_by_type: Mapping[_NetworkType | None, str]) -> dict[str, str] | None:
        """Return the network's name for each key, or None if a required type is missing or another is present."""
        types_by_key = {**self.required, **self.optional}
        if not set(self.required.values()) <= names_by_type.keys() <= set(types_by_key.values()):
            return None
        return {
            key: names_by_type[network_type]
            for key, network_type in types_by_key.items()
            if network_type in names_by_type
        }


#: The shapes of the first input and of every output, without the dimensions of length 1.
_TYPES_BY_SIGNATURE: dict[tuple[tuple[int, ...], ...], _NetworkType] = {
    ((128, 128, 3), (896, 16), (896,)): _NetworkType.SHORT_RANGE_FACE_DETECTOR,
    ((192, 192, 3), (2304, 16), (2304,)): _NetworkType.FULL_RANGE_FACE_DETECTOR,
    ((192, 192, 3), (2016, 18), (2016,)): _NetworkType.PALM_DETECTOR,
    ((224, 224, 3), (2254, 12), (2254,)): _NetworkType.POSE_DETECTOR,
    ((256, 256, 3), (1434,), (), ()): _NetworkType.FACE_LANDMARKS,
    ((224, 224, 3), (63,), (), (), (63,)): _NetworkType.HAND_LANDMARKS,
    ((256, 256, 3), (195,), (), (256, 256), (64, 64, 39), (117,)): _NetworkType.POSE_LANDMARKS,
    ((256, 256, 3), (256, 256)): _NetworkType.SQUARE_SELFIE_SEGMENTER,
    ((144, 256, 3), (144, 256)): _NetworkType.LANDSCAPE_SELFIE_SEGMENTER,
    ((146, 2), (52,)): _NetworkType.BLENDSHAPES,
    ((21, 3), (128,)): _NetworkType.GESTURE_EMBEDDER,
}
_SELFIE_SEGMENTER_TYPES = (_NetworkType.SQUARE_SELFIE_SEGMENTER, _NetworkType.LANDSCAPE_SELFIE_SEGMENTER)
_GESTURE_EMBEDDING_SHAPE = (128,)
_CANNED_GESTURE_SCORES_SHAPE = (8,)

_BUNDLE_LAYOUTS = (
    _BundleLayout("blazeface-short", {"network": _NetworkType.SHORT_RANGE_FACE_DETECTOR}),
    _BundleLayout("blazeface-full", {"network": _NetworkType.FULL_RANGE_FACE_DETECTOR}),
    _BundleLayout(
        "face-mesh-v2",
        {"detector": _NetworkType.SHORT_RANGE_FACE_DETECTOR, "landmarks": _NetworkType.FACE_LANDMARKS},
        {"blendshapes": _NetworkType.BLENDSHAPES},
    ),
    _BundleLayout(
        "hands-full",
        {"detector": _NetworkType.PALM_DETECTOR, "landmarks": _NetworkType.HAND_LANDMARKS},
        {
            "gesture_embedder": _NetworkType.GESTURE_EMBEDDER,
            "gesture_classifier": _NetworkType.CANNED_GESTURE_CLASSIFIER,
            "custom_gesture_classifier": _NetworkType.CUSTOM_GESTURE_CLASSIFIER,
        },
    ),
    _BundleLayout("pose-full", {"detector": _NetworkType.POSE_DETECTOR, "landmarks": _NetworkType.POSE_LANDMARKS}),
    _BundleLayout("selfie-general", {"network": _NetworkType.SQUARE_SELFIE_SEGMENTER}),
    _BundleLayout("selfie-general", {"network": _NetworkType.LANDSCAPE_SELFIE_SEGMENTER}),
    _BundleLayout("efficientdet-lite0", {"network": _NetworkType.OBJECT_DETECTOR}),
)

#: A gesture recognizer is a bundle of bundles.
_MAX_BUNDLE_DEPTH = 2
#: The maximum number of networks that an error message lists.
_MAX_LISTED_NETWORKS = 12
#: A detector with NMS in its graph outputs boxes, classes, scores and their count.
_POSTPROCESSED_OUTPUT_COUNT = 4


def open_mediapipe_model(path: Path, content: bytes) -> tuple[ModelSpec, dict[str, Path]]:
    """Identify a MediaPipe file, and copy its networks to the cache.

    Args:
        path: The path of the file, which is used only to name the model.
        content: The content of a `.tflite` file or of a `.task` bundle.

    Returns:
        The spec of the model, and the path of the cached copy of each network.

    Raises:
        UsageError: If the networks do not make up a supported model.
        ModelError: If the file is damaged.
    """
    try:
        networks = dict(_iterate_networks(path.name, content))
        names_by_type = {_identify_network(network): name for name, network in networks.items()}
    except TFLITE_READ_ERRORS as error:
        raise make_corrupt_model_error(path, error) from error

    has_distinct_types = len(names_by_type) == len(networks)
    for layout in _BUNDLE_LAYOUTS:
        names_by_key = layout.match_networks(names_by_type)
        if not (has_distinct_types and names_by_key):
            continue
        networks_by_key = {key: networks[name] for key, name in names_by_key.items()}
        weights = {key: describe_weights(name, networks[name].content) for key, name in names_by_key.items()}
        spec = replace(
            _adapt_spec(MODEL_SPECS[layout.template_name], networks_by_key),
            name=format_versioned_name(describe_weights(path.name, content)),
            weights=weights,
            license="",
            measured_accuracy="",
            published_accuracy="",
        )
        return spec, {key: _cache_network(weights[key], network.content) for key, network in networks_by_key.items()}

    signatures = [f"{name}: {network.signature}" for name, network in networks.items()]
    listing = " ".join(signatures[:_MAX_LISTED_NETWORKS]) or "It contains no network."
    raise make_unknown_graph_error(path, listing, _explain_unsupported_file(list(networks.values())))


def _iterate_networks(name: str, content: bytes, depth: int = 0) -> Iterator[tuple[str, TFLiteFile]]:
    if is_tflite(content):
        yield name, TFLiteFile(content)
    elif is_zip_archive(content) and depth < _MAX_BUNDLE_DEPTH:
        for member_name, member_content in read_zip_members(content).items():
            yield from _iterate_networks(f"{name}/{member_name}", member_content, depth + 1)


def _identify_network(network: TFLiteFile) -> _NetworkType | None:
    tensors = [*network.inputs[:1], *network.outputs]
    shapes = tuple(tuple(length for length in tensor.shape if length != 1) for tensor in tensors)
    if all(tensor.dtype == "float32" for tensor in tensors):
        network_type = _TYPES_BY_SIGNATURE.get(shapes)
        if network_type in _SELFIE_SEGMENTER_TYPES and network.labels not in ([], ["selfie"]):
            return None
        if network_type:
            return network_type
        if len(shapes) == 2 and shapes[0] == _GESTURE_EMBEDDING_SHAPE:
            is_canned = "Closed_Fist" in network.labels and shapes[1] == _CANNED_GESTURE_SCORES_SHAPE
            return _NetworkType.CANNED_GESTURE_CLASSIFIER if is_canned else _NetworkType.CUSTOM_GESTURE_CLASSIFIER
    return None if get_detector_incompatibility(network) else _NetworkType.OBJECT_DETECTOR


def _adapt_spec(template: ModelSpec, networks: Mapping[str, TFLiteFile]) -> ModelSpec:
    """Return `template` with the family, input size and classes of `networks`."""
    if template.family == "mesh-v2" and "blendshapes" not in networks:
        return replace(template, family="mesh-v2-alone")
    if template.family != "efficientdet":
        return template
    network = networks["network"]
    class_names = dict.fromkeys(name for name in get_slot_class_names(network) if name)
    spec = replace(template, input_size=max(network.inputs[0].shape[1:3]), classes=tuple(class_names))
    if len(network.outputs) == _POSTPROCESSED_OUTPUT_COUNT:
        return replace(spec, family="suppressed-ssd", iou=None)
    return spec


def _explain_unsupported_file(networks: list[TFLiteFile]) -> str:
    network_types = {_identify_network(network) for network in networks}
    if {_NetworkType.POSE_LANDMARKS, _NetworkType.HAND_LANDMARKS} <= network_types:
        return "Use the model `people` instead of a holistic bundle."
    if len(networks) != 1:
        return "It is not a bundle for hands, gestures, a pose or a face."
    if network_types != {None}:
        return "It is one stage of a pipeline: pass the complete .task file."
    reason = get_detector_incompatibility(networks[0])
    return f"It is none of MediaPipe's face or selfie networks, and as an object detector {reason}."


def _cache_network(weights: WeightsFile, content: bytes) -> Path:
    """Return the path of a copy that is named by its checksum alone, and that outlives the user's file."""
    path = get_cache_directory() / "own" / f"{weights.sha256[:32]}.tflite"
    if not (path.is_file() and compute_sha256(path) == weights.sha256):
        with lock_cache(weights.sha256), atomic_write_path(path) as temp_path:
            temp_path.write_bytes(content)
    return path
