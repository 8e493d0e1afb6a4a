"""The published files of the pretrained models: the path, size in bytes, SHA-256 and sources of each."""

from dataclasses import replace

from lookonce.registry.specs import ArchiveMember, ExactUrlFile, HubFile, UrlFile, WeightsFile, WheelFile

_MEDIAPIPE_MODELS_URL = "https://storage.googleapis.com/mediapipe-models"
_MEDIAPIPE_ASSETS_URL = "https://storage.googleapis.com/mediapipe-assets"
_MEDIAPIPE_SAMPLES_URL = (
    "https://github.com/google-ai-edge/mediapipe-samples/raw/ece8a1f99726a364509be9d07835a69ef65d3e35/examples"
)
_YOLOX_URL = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"
_OPENCV_ZOO_URL = "https://github.com/opencv/opencv_zoo/raw/966be4cb6eefc2a4f586ed0581bf4bbaa2533070/models"


# Hugging Face.
DFINE_N_V2 = HubFile(
    "onnx/model.onnx",
    15434994,
    "f7febe9695cd6f71120abbeb0642d3d6b6c6bcc36f0ba1d79b66d302b5860814",
    "onnx-community/dfine-nano-coco-ONNX",
    "89df95b0e8575ff9879f13351bafe69bbe8e6823",
)
DFINE_S = HubFile(
    "onnx/model.onnx",
    41535197,
    "cd8a49a945feda6d28c6304ae8ae85c2759ba1d78a5a83a22c5ce8db82ef7238",
    "onnx-community/dfine_s_coco-ONNX",
    "a3cf03147a9b86c78475139115c8ac142577352d",
)
DETR_R50 = HubFile(
    "model.safetensors",
    166587896,
    "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
    "facebook/detr-resnet-50",
    "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
)
_MOBILE_SAM_SNAPSHOT = ("Acly/MobileSAM", "0d3b403339b4674a82493d5e97964dd78089ddc8")
MOBILE_SAM_ENCODER = HubFile(
    "mobile_sam_image_encoder.onnx",
    28157093,
    "580f5fb648ea1062c0aabc26217aed56921985f03f0cbbd852bba81d760cc749",
    *_MOBILE_SAM_SNAPSHOT,
)
MOBILE_SAM_DECODER = HubFile(
    "sam_mask_decoder_single.onnx",
    16501323,
    "93915fc7c993ab9d59ab8c9ccd3bce37f7509c81ab4150a74abd4d2abbd8570d",
    *_MOBILE_SAM_SNAPSHOT,
)
SAM_VIT_B = HubFile(
    "model.safetensors",
    374979480,
    "892c410e496344e527255ccdcb2cb7244a609acb5389c7c4fdba1288f861c579",
    "facebook/sam-vit-base",
    "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f",
)
_MOBILENET_V3_SNAPSHOT = ("timm/mobilenetv3_large_100.ra_in1k", "96f46a1c52932f27492dff66c72378eb99b443a7")
MOBILENET_V3 = HubFile(
    "model.safetensors",
    22058321,
    "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
    *_MOBILENET_V3_SNAPSHOT,
)
MOBILENET_V3_CONFIG = HubFile(
    "config.json", 584, "0823b9dd769e485a33b12783116b511ed7035961db29372c792577193e44f751", *_MOBILENET_V3_SNAPSHOT
)

# The publishers' own releases and storage.
YOLOX_NANO = UrlFile(
    "yolox_nano.onnx", 3659407, "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d", _YOLOX_URL
)
YOLOX_TINY = UrlFile(
    "yolox_tiny.onnx", 20219662, "427cc366d34e27ff7a03e2899b5e3671425c262ea2291f88bb942bc1cc70b0f7", _YOLOX_URL
)
YOLOX_S = UrlFile(
    "yolox_s.onnx", 35858002, "c5c2d13e59ae883e6af3b45daea64af4833a4951c92d116ec270d9ddbe998063", _YOLOX_URL
)
EFFICIENTDET_LITE0 = UrlFile(
    "efficientdet_lite0.tflite",
    4602795,
    "0720bf247bd76e6594ea28fa9c6f7c5242be774818997dbbeffc4da460c723bb",
    f"{_MEDIAPIPE_MODELS_URL}/object_detector/efficientdet_lite0/int8/1",
)
_YUNET_ON_GITHUB = UrlFile(
    "face_detection_yunet_2023mar.onnx",
    232589,
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    f"{_OPENCV_ZOO_URL}/face_detection_yunet",
)
_YUNET_ON_HUB = HubFile(
    _YUNET_ON_GITHUB.path,
    _YUNET_ON_GITHUB.size,
    _YUNET_ON_GITHUB.sha256,
    "opencv/face_detection_yunet",
    "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
)
YUNET = replace(_YUNET_ON_GITHUB, alternatives=(_YUNET_ON_HUB,))
BLAZEFACE_SHORT = UrlFile(
    "blaze_face_short_range.tflite",
    229746,
    "b4578f35940bf5a1a655214a1cce5cab13eba73c1297cd78e1a04c2380b0152f",
    f"{_MEDIAPIPE_MODELS_URL}/face_detector/blaze_face_short_range/float16/1",
)
MOVENET = ExactUrlFile(
    "movenet_singlepose_lightning_f16.tflite",
    4758512,
    "0fac2226112d0371903ca86e3853cec24ef603a0b2f96f589b180f0ebdd135ab",
    "https://tfhub.dev/google/lite-model/movenet/singlepose/lightning/tflite/float16/4?lite-format=tflite",
)

# MediaPipe's task bundles.
_FACE_BUNDLE_IN_STORAGE = UrlFile(
    "face_landmarker.task",
    3758596,
    "64184e229b263107bc2b804c6625db1341ff2bb731874b0bcc2fe6544e0bc9ff",
    f"{_MEDIAPIPE_MODELS_URL}/face_landmarker/face_landmarker/float16/1",
)
_FACE_BUNDLE_ON_GITHUB = replace(
    _FACE_BUNDLE_IN_STORAGE, base_url=f"{_MEDIAPIPE_SAMPLES_URL}/face_landmarker/ios/FaceLandmarker"
)
_FACE_BUNDLE = replace(_FACE_BUNDLE_IN_STORAGE, alternatives=(_FACE_BUNDLE_ON_GITHUB,))
_HAND_BUNDLE = UrlFile(
    "hand_landmarker.task",
    7819105,
    "fbc2a30080c3c557093b5ddfc334698132eb341044ccee322ccf8bcf3607cde1",
    f"{_MEDIAPIPE_MODELS_URL}/hand_landmarker/hand_landmarker/float16/1",
)
_GESTURE_BUNDLE = UrlFile(
    "gesture_recognizer.task",
    8373440,
    "97952348cf6a6a4915c2ea1496b4b37ebabc50cbbf80571435643c455f2b0482",
    f"{_MEDIAPIPE_MODELS_URL}/gesture_recognizer/gesture_recognizer/float16/1",
)
_NESTED_HAND_BUNDLE = ArchiveMember(
    "hand_landmarker.task",
    7819105,
    "1c454b1f487e6a9f46d1e2cda05454c00189735d250e427d3b472e30c843ede1",
    _GESTURE_BUNDLE,
)
_POSE_BUNDLE = UrlFile(
    "pose_landmarker_full.task",
    9398198,
    "5134a3aad27a58b93da0088d431f366da362b44e3ccfbe3462b3827a839011b1",
    f"{_MEDIAPIPE_MODELS_URL}/pose_landmarker/pose_landmarker_full/float16/1",
)
MESH_V2_DETECTOR = ArchiveMember("face_detector.tflite", BLAZEFACE_SHORT.size, BLAZEFACE_SHORT.sha256, _FACE_BUNDLE)
MESH_V2 = ArchiveMember(
    "face_landmarks_detector.tflite",
    2553590,
    "c7d54204ce0448474c7f3fa9af494787c0965cbdd6f20fc72867e43046bd43d5",
    _FACE_BUNDLE,
)
BLENDSHAPES = ArchiveMember(
    "face_blendshapes.tflite", 955312, "4f36dded049db18d76048567439b2a7f58f1daabc00d78bfe8f3ad396a2d2082", _FACE_BUNDLE
)

# MediaPipe's wheel.
_WHEEL = WheelFile(
    "mediapipe-0.10.21-cp311-cp311-manylinux_2_28_x86_64.whl",
    35622638,
    "05dc4a9e593655a79558d05d6227d31018c2537a4bd3362b51e230cf22aecfe3",
)


def _make_wheel_member(
    module: str, size: int, sha256: str, *alternatives: WeightsFile, generation: int = 0
) -> ArchiveMember:
    """Describe a network in the wheel.

    Args:
        module: Its path below `mediapipe/modules`, without the suffix.
        size: Its size in bytes.
        sha256: Its checksum.
        *alternatives: Members of task bundles that have the same operators and tensors, and only other metadata.
        generation: The object generation of the same bytes in Google's storage, from MediaPipe's `external_files.bzl`.
    """
    member = ArchiveMember(f"mediapipe/modules/{module}.tflite", size, sha256, _WHEEL)
    if generation:
        url = f"{_MEDIAPIPE_ASSETS_URL}/{member.name}?generation={generation}"
        alternatives += (ExactUrlFile(member.name, size, sha256, url),)
    return replace(member, alternatives=alternatives)


BLAZEFACE_FULL = _make_wheel_member(
    "face_detection/face_detection_full_range_sparse",
    676746,
    "2c3728e6da56f21e21a320433396fb06d40d9088f2247c05e5635a688d45dfe1",
    generation=1674261618323821,
)
MESH_V1_DETECTOR = _make_wheel_member(
    "face_detection/face_detection_short_range",
    229714,
    "bbff11cebd1eb27a1e004cae0b0e63ec8c551cbf34a4451148b4908b8db3eca8",
    generation=1677044301978921,
)
MESH_V1 = _make_wheel_member(
    "face_landmark/face_landmark",
    1242398,
    "1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814",
    generation=1676316347980492,
)
IRIS = _make_wheel_member(
    "iris_landmark/iris_landmark",
    2640568,
    "d1744d2a09c25f501d39eba4faff47e53ecca8852c5ce19bce8eeac39357521f",
    generation=1662065468653224,
)
PALM_DETECTOR = _make_wheel_member(
    "palm_detection/palm_detection_full",
    2339846,
    "1b14e9422c6ad006cde6581a46c8b90dd573c07ab7f3934b5589e7cea3f89a54",
    ArchiveMember(
        "hand_detector.tflite",
        2339878,
        "945f713bc23570bd4ed60f848c401dc8eaf95713183d43ba14cf12e467d27a7d",
        _HAND_BUNDLE,
    ),
    ArchiveMember(
        "hand_detector.tflite",
        2339878,
        "60d1bf8d70a80aba35b36290bb2a0e52e784ca2e524937d49ea80e8161a8a384",
        _NESTED_HAND_BUNDLE,
    ),
)
HAND_LANDMARKS = _make_wheel_member(
    "hand_landmark/hand_landmark_full",
    5478917,
    "11c272b891e1a99ab034208e23937a8008388cf11ed2a9d776ed3d01d0ba00e3",
    ArchiveMember(
        "hand_landmarks_detector.tflite",
        5478949,
        "6acda74af3fbf40e68265c20c7394b2bad81a16a481dcd79ad7a081887c3d6b9",
        replace(_HAND_BUNDLE, alternatives=(_NESTED_HAND_BUNDLE,)),
    ),
)
POSE_DETECTOR = _make_wheel_member(
    "pose_detection/pose_detection",
    2959046,
    "9ba9dd3d42efaaba86b4ff0122b06f29c4122e756b329d89dca1e297fd8f866c",
    ArchiveMember(
        "pose_detector.tflite",
        2959046,
        "04f5a96483f8ce5913f8730ad2aa0c4c999c80a4b75653bc0e4712de18e104b2",
        _POSE_BUNDLE,
    ),
)
POSE_LANDMARKS = _make_wheel_member(
    "pose_landmark/pose_landmark_full",
    6440512,
    "e9a5c5cb17f736fafd4c2ec1da3b3d331d6edbe8a0d32395855aeb2cdfd64b9f",
    ArchiveMember(
        "pose_landmarks_detector.tflite",
        6438874,
        "82be6d591b9dad7d29fe21dc9fd892bf8b9602c458fb05209283de8282a0c488",
        _POSE_BUNDLE,
    ),
)
SELFIE_GENERAL = _make_wheel_member(
    "selfie_segmentation/selfie_segmentation",
    249505,
    "9ee168ec7c8f2a16c56fe8e1cfbc514974cbbb7e434051b455635f1bd1462f5c",
    generation=1683332563830600,
)
SELFIE_LANDSCAPE = _make_wheel_member(
    "selfie_segmentation/selfie_segmentation_landscape",
    250145,
    "a77d03f4659b9f6b6c1f5106947bf40e99d7655094b6527f214ea7d451106edd",
)
SELFIE_SEGMENTER = UrlFile(
    "selfie_segmenter.tflite",
    249537,
    "191ac9529ae506ee0beefa6b2c945a172dab9d07d1e802a290a4e4038226658b",
    f"{_MEDIAPIPE_MODELS_URL}/image_segmenter/selfie_segmenter/float16/1",
)

# Only `lookonce.mediapipe.solutions` uses the remaining files.
PALM_LITE = _make_wheel_member(
    "palm_detection/palm_detection_lite", 1985440, "e9a4aaddf90dda56a87235303cf00e4c2d3fb28725f68fd88772997dac905c18"
)
HAND_LITE = _make_wheel_member(
    "hand_landmark/hand_landmark_lite", 2071597, "048edd3645c9bf7397d19a9f6e3a42957d6e414c9bea6598030a2e9b624156e6"
)
HAND_RECROP = _make_wheel_member(
    "holistic_landmark/hand_recrop", 123792, "67d996ce96f9d36fe17d2693022c6da93168026ab2f028f9e2365398d8ac7d5d"
)
ATTENTION_MESH = _make_wheel_member(
    "face_landmark/face_landmark_with_attention",
    2495106,
    "e06a804e0144f9929eda782122916b35d60c697c3c9344013ca2bbe76a6ce2b4",
)
POSE_LITE_BUNDLE = UrlFile(
    "pose_landmarker_lite.task",
    5777746,
    "59929e1d1ee95287735ddd833b19cf4ac46d29bc7afddbbf6753c459690d574a",
    f"{_MEDIAPIPE_MODELS_URL}/pose_landmarker/pose_landmarker_lite/float16/1",
)
POSE_HEAVY_BUNDLE = UrlFile(
    "pose_landmarker_heavy.task",
    30664242,
    "64437af838a65d18e5ba7a0d39b465540069bc8aae8308de3e318aad31fcbc7b",
    f"{_MEDIAPIPE_MODELS_URL}/pose_landmarker/pose_landmarker_heavy/float16/1",
)
