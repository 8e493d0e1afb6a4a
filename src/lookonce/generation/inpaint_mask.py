"""Conversion of the `mask`, `replace` and `grow` options to one boolean mask."""

import re
from os import PathLike
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from lookonce.analytics.cutout.extraction import cutout, load_cutout_model
from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array, ImageArray
from lookonce.io.jsonl import read_jsonl
from lookonce.media.images import to_rgb_array
from lookonce.structures.class_names import resolve_class_names
from lookonce.structures.found import Found, Row
from lookonce.system.filesystem import expand_user_path

#: The article in a class list such as "the dog, the cat".
_ARTICLE = re.compile(r"(^|,)\s*the\s+", re.IGNORECASE)
# A mask value between these fractions of the maximum is neither black nor white.
_MAX_BLACK_FRACTION = 0.2
_MIN_WHITE_FRACTION = 0.8

type _MaskImage = str | PathLike[str] | Image.Image | Array
type MaskInput = _MaskImage | Found | Row


def build_inpaint_mask(
    image: ImageArray,
    *,
    image_path: Path | None,
    mask_input: MaskInput | None,
    class_names: str | None,
    dilation_radius: int,
) -> Array:
    """Return the region of `image` to inpaint.

    Args:
        image: An RGB array of shape (height, width, 3).
        image_path: The image's file, if it has one. It selects the result in a JSONL file.
        mask_input: A mask image or array, results, or a JSONL file of results. With None, `image` is segmented.
        class_names: The comma-separated classes to segment, or to select from the results.
        dilation_radius: The distance in pixels by which to extend the mask.

    Returns:
        A contiguous boolean array of shape (height, width).

    Raises:
        UsageError: The mask is empty, ambiguous or of a different size than `image`.
    """
    if class_names is not None:
        class_names = _ARTICLE.sub(r"\1", class_names)
    if mask_input is None:
        mask_input = load_cutout_model(None, only=class_names)(image, color="rgb")
        if not len(mask_input):
            raise UsageError(f"Found no {class_names} to replace.")
    else:
        if isinstance(mask_input, str | PathLike) and Path(mask_input).suffix.lower() == ".jsonl":
            mask_input = _load_saved_result(expand_user_path(mask_input), image_path)
        if class_names is not None:
            mask_input = _select_classes(mask_input, class_names)

    mask = _rasterize_result(mask_input, image) if isinstance(mask_input, Found | Row) else _binarize_mask(mask_input)
    height, width = image.shape[:2]
    if mask.shape != (height, width):
        raise UsageError(f"mask is {mask.shape[1]}x{mask.shape[0]}, but image is {width}x{height}.")
    if not mask.any():
        raise UsageError("mask is empty, so there is nothing to inpaint.")
    if dilation_radius:
        distances = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        mask = distances <= dilation_radius
    return np.ascontiguousarray(mask)


def _load_saved_result(results_path: Path, image_path: Path | None) -> Found:
    """Return the saved result of `image_path`. Without a path, the file must hold exactly one result."""
    candidates = [
        (Path(frame.source).parts, result)
        for frame, result in read_jsonl(results_path)
        if image_path is None or Path(frame.source).name == image_path.name
    ]
    if len(candidates) > 1:
        # Images in different directories can share a filename. Prefer a saved path that is a suffix of the image's.
        image_parts = image_path.resolve().parts if image_path else ()
        suffix_matches = [(parts, result) for parts, result in candidates if image_parts[-len(parts) :] == parts]
        candidates = suffix_matches or candidates
    if len(candidates) != 1:
        image_name = image_path.name if image_path else "the image"
        raise UsageError(f"{results_path} must have one result for {image_name}, but has {len(candidates)}.")
    _, result = candidates[0]
    return result


def _select_classes(mask_input: MaskInput, class_names: str) -> Found:
    if not isinstance(mask_input, Found):
        raise UsageError("replace selects among results, but this mask has no classes to select from.")
    selected_names = resolve_class_names(class_names, map(str, mask_input.names), "found class")
    return mask_input[np.isin(mask_input.names, selected_names)]


def _rasterize_result(result: Found | Row, image: ImageArray) -> Array:
    if isinstance(result, Found) and not len(result):
        return np.zeros(image.shape[:2], bool)
    alpha = np.asarray(cutout(image, result, color="rgb"))[:, :, 3]
    return alpha > 0


def _binarize_mask(mask: _MaskImage) -> Array:
    """Threshold `mask` at half of its maximum, so that both 0/1 and 0/255 masks work."""
    if isinstance(mask, np.ndarray):
        if mask.ndim != 2 or mask.dtype.kind not in "buif":
            raise UsageError(f"mask must be a boolean array of shape (height, width), got {mask.dtype} {mask.shape}.")
        values = mask.astype(np.float32)
    else:
        values = to_rgb_array(mask).max(axis=2)
        _check_opaque(mask)
    max_value = float(values.max(initial=0))
    is_white = values >= _MIN_WHITE_FRACTION * max_value
    is_gray = (values > _MAX_BLACK_FRACTION * max_value) & ~is_white
    if is_gray.sum() > is_white.sum():
        raise UsageError("mask is mostly shades of gray or color. It must be white where to inpaint, and else black.")
    return values > max_value / 2


def _check_opaque(mask: str | PathLike[str] | Image.Image) -> None:
    if not isinstance(mask, Image.Image):
        with Image.open(expand_user_path(mask)) as image:
            _check_opaque(image)
    elif mask.has_transparency_data and np.asarray(mask.convert("RGBA"))[:, :, 3].min() < 255:
        raise UsageError("mask has transparent pixels, which could mean inpaint or keep. Save it as white on black.")
