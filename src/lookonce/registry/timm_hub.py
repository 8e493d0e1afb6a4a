"""Specs for timm's classifiers on Hugging Face, derived from their `config.json`.

"timm/resnet18.a1_in1k" refers to the revision that was the latest on its first use. The versioned name appends that
revision after an "@". The cache holds one JSON manifest for each name, so later loads need no network.
"""

import json
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lookonce.errors import ModelError, UsageError
from lookonce.registry.cache import (
    compute_sha256,
    disable_hub_telemetry,
    get_cache_directory,
    is_offline,
    lock_cache,
    read_json,
    write_json,
)
from lookonce.registry.specs import HubFile, ModelSpec, PreprocessSpec
from lookonce.structures.class_names import IMAGENET_CLASSES

MANIFEST_FORMAT_VERSION = 1
#: The default minimum probability of a classifier's results.
CLASSIFIER_THRESHOLD = 0.01

#: The size limit of an ONNX file.
_MAX_WEIGHTS_BYTES = 2_000_000_000
_NAME_PREFIXES = ("timm/", "hf-hub:timm/", "hf_hub:timm/")
_NAME_PATTERN = re.compile(
    r"(?:hf[-_]hub:)?(?P<repository>timm/[a-z0-9][\w.-]{0,95})(?:@(?P<revision>[0-9a-f]{40}))?",
    re.IGNORECASE | re.ASCII,
)
#: The class counts of the larger ImageNet subsets, whose class names are in timm.
_LARGE_IMAGENET_CLASS_COUNTS = (11221, 11821, 21841, 21842, 21843)


def is_timm_name(name: str) -> bool:
    """Return whether `name` is meant as a timm model. It can still be malformed."""
    return str(name).strip().lower().startswith(_NAME_PREFIXES)


def get_timm_spec(name: str, *, refresh: bool = False) -> ModelSpec:
    """Return the spec of a timm classifier, without downloading its weights.

    Args:
        name: "timm/NAME", optionally followed by "@" and a full commit hash.
        refresh: Query Hugging Face even if the cache has a manifest for `name`.

    Raises:
        UsageError: `name` is malformed, or is not a classifier that lookonce can run.
        ModelError: The repository cannot be read.
    """
    match = _NAME_PATTERN.fullmatch(name.strip())
    if not match:
        raise UsageError(f"Expected timm/NAME[@FULL_COMMIT_HASH], as in timm/resnet18.a1_in1k, got {name!r}.")
    repository = match["repository"].lower()
    revision = (match["revision"] or "main").lower()
    manifest_path = _get_manifest_path(f"{repository}@{revision}")

    if not refresh and (spec := _read_cached_spec(manifest_path)):
        return spec
    with lock_cache(manifest_path.stem):  # processes that start together must select one revision
        if not refresh and (spec := _read_cached_spec(manifest_path)):
            return spec
        manifest = _fetch_manifest(repository, revision)
        spec = _parse_manifest(manifest)
        for path in {manifest_path, _get_manifest_path(spec.name)}:
            write_json(path, manifest)
    return spec


def parse_timm_config(name: str, config: dict[str, Any]) -> dict[str, Any]:
    """Convert timm's `config.json` to the corresponding entries of a manifest.

    Args:
        name: The model's name, for error messages.
        config: The parsed file.

    Returns:
        The stored keys "licence", "classes" (None for ImageNet-1k), "size" and "framing" (the preprocessing).

    Raises:
        UsageError: The model is not a classifier, or needs preprocessing that lookonce does not implement.
    """
    pretrained_config = config.get("pretrained_cfg")
    if not pretrained_config or not config.get("architecture"):
        raise UsageError(f"{name} is not in timm's current format: config.json lacks pretrained_cfg or architecture.")
    class_names = _get_class_names(name, config)
    channels, height, width = pretrained_config["input_size"]
    crop_mode = pretrained_config.get("crop_mode") or "center"
    crop_fraction = pretrained_config["crop_pct"]
    if channels != 3 or height != width or crop_mode not in ("center", "squash") or crop_fraction > 1:
        raise UsageError(
            f"{name} has unsupported preprocessing: input_size={channels}x{height}x{width}, crop_mode={crop_mode!r}, "
            f"crop_pct={crop_fraction}."
        )
    return {
        "licence": pretrained_config.get("license") or "see its page",
        "classes": class_names,
        "size": width,
        "framing": {
            "crop": crop_fraction,
            "mean": pretrained_config["mean"],
            "std": pretrained_config["std"],
            "interpolation": pretrained_config["interpolation"],
            "stretch": crop_mode == "squash",
        },
    }


def make_missing_extra_error(name: str) -> ModelError:
    """Make the error for the timm model `name`, whose conversion to ONNX needs the `train` extra."""
    unversioned_name = name.partition("@")[0]
    return ModelError(
        f"{name} must be converted once, with torch and timm. "
        f'Run: pip install "lookonce[train]" && lookonce models get {shlex.quote(unversioned_name)}'
    )


def _get_manifest_path(versioned_name: str) -> Path:
    return get_cache_directory() / "choices" / f"{versioned_name}.json"


def _read_cached_spec(manifest_path: Path) -> ModelSpec | None:
    manifest = read_json(manifest_path)
    try:
        return _parse_manifest(manifest) if isinstance(manifest, dict) else None
    except ValueError, KeyError, TypeError:  # a damaged manifest is fetched again
        return None


def _parse_manifest(manifest: dict[str, Any]) -> ModelSpec:
    repository = manifest["repository"]
    revision = manifest["revision"]
    preprocess = manifest["framing"]
    weights = {
        key: HubFile(path, size, sha256, repository, revision)
        for key, (path, size, sha256) in manifest["files"].items()
    }
    return ModelSpec(
        f"{repository}@{revision}",
        weights,
        task="classify",
        family="classifier",
        license=manifest["licence"],
        classes=tuple(manifest["classes"] or IMAGENET_CLASSES),
        threshold=CLASSIFIER_THRESHOLD,
        iou=None,
        input_size=manifest["size"],
        preprocess=PreprocessSpec(
            crop=preprocess["crop"],
            mean=tuple(preprocess["mean"]),
            std=tuple(preprocess["std"]),
            interpolation=preprocess["interpolation"],
            stretch=preprocess["stretch"],
        ),
    )


def _fetch_manifest(repository: str, revision: str) -> dict[str, Any]:
    if is_offline():
        raise ModelError(f"Cannot get {repository} (LOOKONCE_OFFLINE forbids downloads).")
    disable_hub_telemetry()
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    try:
        metadata = get_hf_file_metadata(hf_hub_url(repository, "model.safetensors", revision=revision))
        config_path = Path(hf_hub_download(repository, "config.json", revision=metadata.commit_hash))
        config = json.loads(config_path.read_bytes())
    except Exception as error:  # the hub's errors and its HTTP client's have no common base
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"Cannot get model.safetensors and config.json from https://huggingface.co/{repository} ({reason}). "
            "A name ends in the tag of its weights, as timm/resnet18.a1_in1k does. Pickled weights are never loaded."
        ) from error
    if (metadata.size or 0) > _MAX_WEIGHTS_BYTES:
        raise UsageError(f"{repository} is over the limit of {_MAX_WEIGHTS_BYTES / 1e9:g} GB.")
    return {
        "version": MANIFEST_FORMAT_VERSION,
        "repository": repository,
        "revision": metadata.commit_hash,
        "files": {
            "network": ["model.safetensors", metadata.size, metadata.etag],  # the ETag of an LFS file is its SHA-256
            "config": ["config.json", config_path.stat().st_size, compute_sha256(config_path)],
        },
        **parse_timm_config(repository, config),
    }


def _get_class_names(name: str, config: dict[str, Any]) -> list[str] | None:
    """Return the class names, or None for those of ImageNet-1k."""
    class_count = config.get("num_classes", 0)
    labels = config.get("label_names")
    if labels and len(labels) == class_count:
        descriptions = config.get("label_descriptions")
        if not isinstance(descriptions, dict):
            descriptions = {}
        return _make_unique_names([descriptions.get(label, label) for label in labels], labels)
    if class_count == len(IMAGENET_CLASSES):
        return None
    if class_count not in _LARGE_IMAGENET_CLASS_COUNTS:  # other models output features or a CLIP embedding
        raise UsageError(f"{name} is not a classifier: it has no named classes. Use a model whose name ends in in1k.")
    if not find_spec("timm"):
        raise make_missing_extra_error(name)
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    subset_info: Any = ImageNetInfo(str(infer_imagenet_subset({"num_classes": class_count})))
    return _make_unique_names(subset_info.label_descriptions(), subset_info.label_names())


def _make_unique_names(descriptions: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Take the first synonym of each description, and append the label to those that are duplicates."""
    names = [str(description).partition(",")[0].strip() for description in descriptions]
    counts = Counter(name.lower() for name in names)
    return [name if counts[name.lower()] == 1 else f"{name} {label}" for name, label in zip(names, labels, strict=True)]
