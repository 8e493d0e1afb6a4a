"""The pretrained models: their specs by versioned name, the aliases, and the removed names."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from lookonce.registry import published_files as files
from lookonce.registry.specs import IMAGENET_MEAN, IMAGENET_STD, ModelSpec, PreprocessSpec, WeightsFile
from lookonce.registry.timm_hub import CLASSIFIER_THRESHOLD
from lookonce.structures.class_names import COCO_CLASSES, IMAGENET_CLASSES
from lookonce.structures.skeletons import FACE_5, FACE_6, FACE_MESH, HAND, POSE


@dataclass(frozen=True)
class RemovedModel:
    """Why a versioned name no longer loads. The name is never reused."""

    reason: str
    replacement: str


_make_coco_spec = partial(ModelSpec, task="objects", license="Apache-2.0", classes=COCO_CLASSES, threshold=0.25)
_make_dfine_spec = partial(_make_coco_spec, family="dfine", iou=None, input_size=640, requires_check=True)
_make_yolox_spec = partial(_make_coco_spec, family="yolox", iou=0.6, supported_sizes=range(64, 2048 + 1, 32))

_OBJECT_DETECTORS = (
    _make_dfine_spec("dfine-n-v2", {"network": files.DFINE_N_V2}, published_accuracy="AP 42.8"),
    _make_dfine_spec("dfine-s", {"network": files.DFINE_S}, published_accuracy="AP 48.5"),
    _make_yolox_spec(
        "yolox-nano",
        {"network": files.YOLOX_NANO},
        input_size=416,
        measured_accuracy="AP 28.4",
        published_accuracy="AP 25.8",
    ),
    _make_yolox_spec(
        "yolox-tiny", {"network": files.YOLOX_TINY}, input_size=416, published_accuracy="AP 32.8", requires_check=True
    ),
    _make_yolox_spec(
        "yolox-s", {"network": files.YOLOX_S}, input_size=640, published_accuracy="AP 40.5", requires_check=True
    ),
    _make_coco_spec(
        "efficientdet-lite0",
        {"network": files.EFFICIENTDET_LITE0},
        family="efficientdet",
        iou=0.5,
        input_size=320,
        measured_accuracy="AP 27.8",
        published_accuracy="AP 26.1",
    ),
    _make_coco_spec(
        "detr-r50",
        {"network": files.DETR_R50},
        family="detr",
        iou=None,
        input_size=800,
        supported_sizes=range(224, 1344 + 1, 32),
        measured_accuracy="AP 39.8",
        published_accuracy="AP 42.0",
    ),
)

_make_mediapipe_spec = partial(ModelSpec, license="Apache-2.0", threshold=0.5, iou=0.3)
_make_blazeface_spec = partial(
    _make_mediapipe_spec, task="faces", family="blazeface", classes=("face",), skeleton=FACE_6
)

_FACE_DETECTORS = (
    ModelSpec(
        "yunet",
        {"network": files.YUNET},
        task="faces",
        family="yunet",
        license="MIT",
        classes=("face",),
        skeleton=FACE_5,
        threshold=0.6,
        iou=0.3,
        input_size=1280,
        supported_sizes=range(64, 4096 + 1, 32),
        measured_accuracy="18 of 18 faces",
        published_accuracy="WIDER FACE AP 88.4, 86.6, 75.0",
    ),
    _make_blazeface_spec(
        "blazeface-full", {"network": files.BLAZEFACE_FULL}, input_size=192, measured_accuracy="18 of 18 faces"
    ),
    _make_blazeface_spec(
        "blazeface-short", {"network": files.BLAZEFACE_SHORT}, input_size=128, measured_accuracy="6 of 18 faces"
    ),
)

_make_face_mesh_spec = partial(
    _make_mediapipe_spec, task="face-mesh", classes=("face",), skeleton=FACE_MESH, input_size=128
)

_LANDMARK_MODELS = (
    _make_face_mesh_spec(
        "face-mesh-v2",
        {"detector": files.MESH_V2_DETECTOR, "landmarks": files.MESH_V2, "blendshapes": files.BLENDSHAPES},
        family="mesh-v2",
        measured_accuracy="point error 5.7%",
    ),
    _make_face_mesh_spec(
        "face-mesh-v1",
        {"detector": files.MESH_V1_DETECTOR, "landmarks": files.MESH_V1, "iris": files.IRIS},
        family="mesh-v1",
        measured_accuracy="point error 7.0%",
    ),
    _make_mediapipe_spec(
        "hands-full",
        {"detector": files.PALM_DETECTOR, "landmarks": files.HAND_LANDMARKS},
        task="hands",
        family="hands",
        classes=("hand",),
        skeleton=HAND,
        input_size=192,
        measured_accuracy="299 of 300 hands",
    ),
    _make_mediapipe_spec(
        "pose-full",
        {"detector": files.POSE_DETECTOR, "landmarks": files.POSE_LANDMARKS},
        task="pose",
        family="pose",
        classes=("person",),
        skeleton=POSE,
        input_size=224,
        measured_accuracy="keypoint AP 13.6",
    ),
)

_make_selfie_spec = partial(
    _make_mediapipe_spec, task="selfie", family="selfie", classes=("person",), threshold=0.7, iou=None, input_size=256
)
_make_sam_spec = partial(
    ModelSpec, task="masks", license="Apache-2.0", classes=("object",), threshold=0.0, iou=None, input_size=1024
)

_SEGMENTERS = (
    _make_selfie_spec(
        "selfie-checked",
        {"network": files.SELFIE_GENERAL, "faces": files.BLAZEFACE_FULL},
        measured_accuracy="a row on 15 of 97 photos of nobody",
    ),
    _make_selfie_spec("selfie-general", {"network": files.SELFIE_GENERAL}, measured_accuracy="person IoU 0.60"),
    _make_selfie_spec("selfie-landscape", {"network": files.SELFIE_LANDSCAPE}, measured_accuracy="person IoU 0.51"),
    _make_selfie_spec("selfie-segmenter", {"network": files.SELFIE_SEGMENTER}, measured_accuracy="person IoU 0.60"),
    _make_sam_spec(
        "mobile-sam",
        {"encoder": files.MOBILE_SAM_ENCODER, "decoder": files.MOBILE_SAM_DECODER},
        family="mobile-sam",
        published_accuracy="IoU 0.73 with SAM",
        requires_check=True,
    ),
    _make_sam_spec("sam-vit-b", {"network": files.SAM_VIT_B}, family="sam", measured_accuracy="IoU 0.76 from boxes"),
)

_CLASSIFIERS = (
    ModelSpec(
        "mobilenetv3-large",
        {"network": files.MOBILENET_V3, "config": files.MOBILENET_V3_CONFIG},
        task="classify",
        family="classifier",
        license="Apache-2.0",
        classes=IMAGENET_CLASSES,
        threshold=CLASSIFIER_THRESHOLD,
        iou=None,
        input_size=224,
        preprocess=PreprocessSpec(0.875, IMAGENET_MEAN, IMAGENET_STD, "bicubic"),
        measured_accuracy="timm's class on 100%",
        published_accuracy="top-1 75.8%",
    ),
)

_SINGLE_MODELS = {
    spec.name: spec for spec in (*_OBJECT_DETECTORS, *_FACE_DETECTORS, *_LANDMARK_MODELS, *_SEGMENTERS, *_CLASSIFIERS)
}


def _collect_part_weights(parts: Mapping[str, ModelSpec]) -> dict[str, WeightsFile]:
    return {f"{role}/{key}": weights for role, part in parts.items() for key, weights in part.weights.items()}


def _make_people_spec(
    name: str, part_names: Mapping[str, str], *, extra_weights: Mapping[str, WeightsFile], measured_accuracy: str
) -> ModelSpec:
    """Make the spec of a holistic model. Its options are those of the part that detects the bodies."""
    all_part_names = {**part_names, "pose": "pose-full", "hands": "hands-full"}
    parts = {role: _SINGLE_MODELS[part_name] for role, part_name in all_part_names.items()}
    return replace(
        parts.get("detector", parts["pose"]),
        name=name,
        weights={**extra_weights, **_collect_part_weights(parts)},
        task="people",
        family="people",
        classes=("person", "face", "hand"),
        skeleton=POSE,
        measured_accuracy=measured_accuracy,
        published_accuracy="",
        parts=parts,
        requires_check=False,  # each part is checked on its own
    )


def _make_instance_segmenter_spec(
    name: str, *, detector: str, segmenter: str, measured_accuracy: str = "", published_accuracy: str = ""
) -> ModelSpec:
    """Make the spec of a detector whose boxes prompt a segmenter."""
    parts = {"detector": _SINGLE_MODELS[detector], "segmenter": _SINGLE_MODELS[segmenter]}
    return replace(
        parts["detector"],
        name=name,
        weights=_collect_part_weights(parts),
        task="masks",
        family="outlines",
        threshold=0.5,  # a false positive costs more as a mask or a cutout than as a box
        measured_accuracy=measured_accuracy,
        published_accuracy=published_accuracy,
        parts=parts,
        requires_check=False,  # each part is checked on its own
    )


_COMPOSITE_MODELS = (
    _make_people_spec(
        "people-movenet",
        {"detector": "yolox-nano", "faces": "face-mesh-v2"},
        extra_weights={"movenet": files.MOVENET},
        measured_accuracy="keypoint AP 40.6",
    ),
    _make_people_spec(
        "people-yolox",
        {"detector": "yolox-nano", "faces": "face-mesh-v2"},
        extra_weights={},
        measured_accuracy="keypoint AP 22.1",
    ),
    _make_people_spec(
        "people-blaze", {"faces": "face-mesh-v1"}, extra_weights={}, measured_accuracy="keypoint AP 13.6"
    ),
    _make_instance_segmenter_spec(
        "masks-mobile-v2", detector="dfine-n-v2", segmenter="mobile-sam", published_accuracy="box AP 42.8"
    ),
    _make_instance_segmenter_spec(
        "masks-vit-b", detector="detr-r50", segmenter="sam-vit-b", measured_accuracy="mask AP 45.6"
    ),
)

#: Every pretrained model, by its versioned name.
MODEL_SPECS = _SINGLE_MODELS | {spec.name: spec for spec in _COMPOSITE_MODELS}

#: The user docs call an alias a short name.
#: An alias resolves to the first of its models that is on disk or can be downloaded, and passes its check.
MODEL_ALIASES = {
    "objects": ("dfine-n-v2", "yolox-nano", "detr-r50"),
    "faces": ("yunet", "blazeface-full"),
    "face-mesh": ("face-mesh-v2", "face-mesh-v1"),
    "hands": ("hands-full",),
    "pose": ("pose-full",),
    "people": ("people-movenet", "people-yolox", "people-blaze"),
    "masks": ("masks-mobile-v2", "masks-vit-b"),
    "sam": ("mobile-sam", "sam-vit-b"),
    "classify": ("mobilenetv3-large",),
    "selfie": ("selfie-checked",),
}

REMOVED_MODELS = {
    "dfine-n": RemovedModel("its weights are reported to be wrong", "dfine-n-v2"),
    "masks-mobile": RemovedModel("the weights of its detector, dfine-n, are reported to be wrong", "masks-mobile-v2"),
}
