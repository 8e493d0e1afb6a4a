"""`cutout`: RGBA images from an image and its instance masks."""

import logging
from collections.abc import Iterator, Mapping
from typing import Literal, Unpack, overload

import cv2
import numpy as np
from PIL import Image

from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array, ImageArray
from lookonce.io.render import check_result_size
from lookonce.media.images import ImageInput, to_rgb_array
from lookonce.models.factory import get_model, load_prompted_model
from lookonce.models.model import Model
from lookonce.models.options import OptionOverrides
from lookonce.models.prompts import Coordinates, Prompts
from lookonce.structures.found import Found, Row

type MaskSource = str | Model | Found | Row | None

logger = logging.getLogger("lookonce")


class CutoutOptions(OptionOverrides, total=False):
    """The options of `load`, and the prompts of `sam`."""

    box: Coordinates | None
    click: Coordinates | None
    avoid: Coordinates | None


@overload
def cutout(
    picture: ImageInput,
    what: MaskSource = None,
    *,
    each: Literal[False] = False,
    color: str | None = None,
    **options: Unpack[CutoutOptions],
) -> Image.Image: ...
@overload
def cutout(
    picture: ImageInput,
    what: MaskSource = None,
    *,
    each: Literal[True],
    color: str | None = None,
    **options: Unpack[CutoutOptions],
) -> list[Image.Image]: ...
def cutout(
    picture: ImageInput,
    what: MaskSource = None,
    *,
    each: bool = False,
    color: str | None = None,
    **options: Unpack[CutoutOptions],
) -> Image.Image | list[Image.Image]:
    """Remove the background of an image. By default the people are kept.

    Pixels outside the masks are transparent and black, so the background cannot be restored.

    Args:
        picture: A path, the bytes of an image file, a PIL image, a `Frame`, or a (height, width, channels) array.
        what: A model or its name, or a result or row that has masks. The default is `masks`, or `sam` with prompts.
            The boxes of a detector without masks are segmented by `sam`.
        each: Return one image for each instance, cropped to its mask.
        color: The channel order of a color array: "rgb" or "bgr".
        **options: The options of `load`, such as `only` for other classes, and the prompts `box`, `click` and
            `avoid`, which select an object by pixel coordinates. They apply only to a model.

    Returns:
        An upright RGBA image of the input's size, or with `each` a list of RGBA images. If there are no masks, the
        image is fully transparent and a warning is logged, or the list is empty.

    Raises:
        UsageError: An option is invalid, the model is a classifier, or the result has no masks or another size.
        SourceError: The image cannot be read.
        ModelError: The model cannot be loaded.
    """
    image = to_rgb_array(picture, color)
    if isinstance(what, Found | Row):
        result = what.found[[what.index]] if isinstance(what, Row) else what
        _check_existing_result(result, image, options)
    else:
        result = load_cutout_model(what, **options)(image, color="rgb")
    if each:
        return [instance_image for _, instance_image in extract_instances(image, result)]
    if not get_masked_rows(result):
        logger.warning("There is nothing to cut out, so the whole image is transparent.")
    return extract_foreground(image, result)


def load_cutout_model(
    model: str | Model | None,
    box: Coordinates | None = None,
    click: Coordinates | None = None,
    avoid: Coordinates | None = None,
    **options: Unpack[OptionOverrides],
) -> Model:
    """Return a model whose results have masks, for the arguments of `cutout`.

    Raises:
        UsageError: An option is invalid, or the model cannot be made to produce masks.
    """
    if any(prompt is not None for prompt in (box, click, avoid)):
        return load_prompted_model(model or "sam", Prompts.parse(box, click, avoid), **options)
    if model is None and options.get("only") is None:
        options["only"] = "person"
    loaded_model = get_model("masks" if model is None else model, **options)
    if loaded_model.predictor.capabilities.output_type == "class_scores":
        raise UsageError(f"Model {loaded_model.name!r} classifies whole images, so there is nothing to cut out.")
    if loaded_model.capabilities.supports_masks:
        return loaded_model.using(masks=True)
    if loaded_model.second_stage:
        raise UsageError(f"Model {loaded_model.name!r} gives no masks, and already has a second stage.")
    return loaded_model.using(then="sam")


def get_masked_rows(result: Found) -> list[Row]:
    """Return the rows whose mask is not empty."""
    return [row for row in result if row.mask and row.mask.crop.size]


def extract_foreground(image: ImageArray, result: Found) -> Image.Image:
    """Return the (height, width, 3) RGB `image` as an RGBA image that is opaque only inside the masks of `result`."""
    foreground_mask = np.zeros(image.shape[:2], bool)
    for row in result:
        if row.mask:
            foreground_mask[row.mask.window] |= row.mask.crop
    return _apply_mask(image, foreground_mask)


def extract_instances(image: ImageArray, result: Found) -> Iterator[tuple[Row, Image.Image]]:
    """Yield each row whose mask is not empty, with an RGBA image that is cropped to that mask."""
    for row in get_masked_rows(result):
        assert row.mask
        yield row, _apply_mask(image[row.mask.window], row.mask.crop)


def _check_existing_result(result: Found, image: ImageArray, options: Mapping[str, object]) -> None:
    for name, value in options.items():
        if value is not None:
            raise UsageError(f"{name} is for a model, and cannot be applied to an existing result.")
    if result.masks is None:
        raise UsageError("This result has no masks. The models `masks` and `selfie` produce them.")
    check_result_size(image, result)


def _apply_mask(image: ImageArray, mask: Array) -> Image.Image:
    """Zero all four channels outside `mask`. Colors that are merely transparent could be made visible again."""
    rgba_image = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)
    rgba_image.view(np.uint32)[:, :, 0] *= mask
    return Image.fromarray(rgba_image)
