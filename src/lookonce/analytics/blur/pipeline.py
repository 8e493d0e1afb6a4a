"""`blur`: copies of images and videos in which faces, or any other class, are redacted."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from numbers import Real
from os import PathLike
from typing import overload

from PIL import Image

from lookonce.analytics.blur.interpolation import interpolate_detections
from lookonce.analytics.blur.redaction import redact_boxes
from lookonce.analytics.blur.scanner import MultiViewDetector
from lookonce.errors import SourceError, UsageError
from lookonce.geometry.arrays import ImageArray
from lookonce.inference.watch import check_color, watch
from lookonce.io.output_paths import OutputPath, is_rendered_output
from lookonce.io.result_iterator import ErrorHandler, FrameResult, report_failures
from lookonce.io.writers import OutputWriter
from lookonce.media.images import to_rgb_array
from lookonce.media.sources import Source, SourceInput, list_sources
from lookonce.models.factory import get_model
from lookonce.models.model import Model
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame

#: The default model for each class that `objects` does not have.
_MODEL_NAMES_BY_CLASS = {"face": "faces", "hand": "hands"}
_MAX_PAD = 5

logger = logging.getLogger("lookonce")


@overload
def blur(
    source: SourceInput,
    output: None = None,
    *,
    model: str | PathLike[str] | Model | None = None,
    only: str | Iterable[str] | None = None,
    threshold: float | None = None,
    pad: float | None = None,
    device: str | None = None,
    color: str | None = None,
    on_error: Callable[[SourceError], object] | None = None,
) -> Image.Image: ...
@overload
def blur(
    source: SourceInput,
    output: OutputPath | Sequence[OutputPath],
    *,
    model: str | PathLike[str] | Model | None = None,
    only: str | Iterable[str] | None = None,
    threshold: float | None = None,
    pad: float | None = None,
    device: str | None = None,
    color: str | None = None,
    on_error: Callable[[SourceError], object] | None = None,
) -> None: ...
def blur(
    source: SourceInput,
    output: OutputPath | Sequence[OutputPath] | None = None,
    *,
    model: str | PathLike[str] | Model | None = None,
    only: str | Iterable[str] | None = None,
    threshold: float | None = None,
    pad: float | None = None,
    device: str | None = None,
    color: str | None = None,
    on_error: Callable[[SourceError], object] | None = None,
) -> Image.Image | None:
    """Redact faces, or other classes, in images and videos.

    Each detected box is filled from the colors around it, so its content cannot be recovered. The copies have no
    metadata such as a location, and a video keeps its audio and timestamps. A detector can miss an object, so review
    the output before you share it.

    Args:
        source: As for `watch`: a file, a directory, a pattern, a camera number, a URL, an image, or a list of those.
        output: An image, a video or a directory, or a list of outputs. A list may also name data files such as
            `.jsonl`, which get the redacted boxes. None returns the copy of a single image.
        model: The detector, or its name or path. The default is `faces` for faces, `hands` for hands, and `objects`
            for any other class.
        only: The classes to redact. The default is faces, or every class of `model`.
        threshold: The minimum confidence score, from 0 to 1. The default is half the model's default, unless `model`
            has another threshold already.
        pad: The padding on each side of a box, as a fraction of its size from 0 to 5. The default is 0.25 for faces
            and 0.1 for other classes.
        device: As for `load`.
        color: The channel order of color arrays: "rgb" or "bgr".
        on_error: Called with the error of each source that cannot be read, instead of raising after the last source.
            It is ignored if `output` is None.

    Returns:
        The redacted RGB image if `output` is None, and otherwise None.

    Raises:
        UsageError: An argument is invalid, or `output` is None for a video or several images.
        SourceError: A source cannot be read. No copy of an unreadable image is written.
        ModelError: The model cannot be loaded.
    """
    sources = list(list_sources(source))
    if output is None:
        if len(sources) != 1 or sources[0].is_video:
            raise UsageError('output is required for a video or several images: blur(source, "out.mp4") or "out/"')
        models = load_blur_models(model, only, threshold, device)
        with closing(detect_blur_regions(sources, models, pad, color, on_error=None)) as results:
            [(frame, result)] = results
        return Image.fromarray(_redact_frame(frame, result))

    writer = open_blur_outputs([output] if isinstance(output, str | PathLike) else output, sources)
    models = load_blur_models(model, only, threshold, device)
    with closing(detect_blur_regions(sources, models, pad, color, on_error)) as results, writer:
        for frame, result in results:
            writer.write(frame, result)
    return None


def open_blur_outputs(outputs: Sequence[OutputPath], sources: Sequence[Source]) -> OutputWriter:
    """Return a writer that redacts the boxes of each result instead of drawing them.

    Raises:
        UsageError: An output is invalid, or none of them stores images.
    """
    if not any(map(is_rendered_output, outputs)):
        raise UsageError("blur needs an image, a video or a directory as an output for the blurred copy.")
    return OutputWriter(outputs, sources, _redact_frame)


def load_blur_models(
    model: str | PathLike[str] | Model | None,
    only: str | Iterable[str] | None,
    threshold: float | None,
    device: str | None = None,
) -> list[Model]:
    """Return the detectors for the arguments of `blur`, with their thresholds applied.

    Raises:
        UsageError: An argument is invalid, or the model is a classifier.
    """
    if model is None and only is not None:
        detectors = _load_default_models(only, device)
    else:
        detectors = [get_model("faces" if model is None else model, only=only, device=device)]
    for detector in detectors:
        if detector.predictor.capabilities.output_type == "class_scores":
            raise UsageError(f"Model {detector.name!r} classifies whole images, so it gives no boxes. Use a detector.")
        for notice in detector.fallback_notices:  # A weaker model redacts less, so this is reported on every run.
            logger.warning("%s.", notice)
    return [
        detector.using(threshold=_get_default_threshold(detector) if threshold is None else threshold)
        for detector in detectors
    ]


def detect_blur_regions(
    sources: Sequence[Source],
    models: Sequence[Model],
    pad: float | None,
    color: str | None,
    on_error: ErrorHandler | None,
) -> Generator[FrameResult]:
    """Yield each readable image and video frame with the boxes to redact. The arguments are as for `blur`.

    Raises:
        UsageError: `pad` or `color` is invalid.
    """
    if pad is not None and not (isinstance(pad, Real) and 0 <= pad <= _MAX_PAD):
        raise UsageError(f"pad must be a fraction of the box's size from 0 to {_MAX_PAD}, got {pad!r}.")
    check_color(color, sources)
    return report_failures(_scan_sources(sources, models, pad, color), on_error)


def _load_default_models(only: str | Iterable[str], device: str | None) -> list[Model]:
    class_names = only.split(",") if isinstance(only, str) else only
    dedicated_model_names = []
    object_classes = []
    for class_name in class_names:
        normalized_name = str(class_name).strip().lower()
        if model_name := _MODEL_NAMES_BY_CLASS.get(normalized_name.removesuffix("s")):
            dedicated_model_names.append(model_name)
        elif normalized_name:
            object_classes.append(class_name)
    models = [get_model(name, device=device) for name in dict.fromkeys(dedicated_model_names)]
    if object_classes or not models:  # `get_model` rejects an empty `only`.
        models.append(get_model("objects", only=object_classes, device=device))
    return models


def _get_default_threshold(model: Model) -> float:
    """Return half the spec's threshold, unless the caller has set another one on `model`."""
    if model.options.threshold != model.spec.threshold:
        return model.options.threshold
    return model.spec.threshold / 2


def _scan_sources(
    sources: Sequence[Source], models: Sequence[Model], pad: float | None, color: str | None
) -> Generator[FrameResult | SourceError]:
    """Yield results and errors in the order of `sources`."""
    for is_video, group in groupby(sources, lambda source: source.is_video):
        scanner = MultiViewDetector(models, pad, is_video=is_video).to_model()
        if is_video:
            for source in group:
                yield from _scan_video(source, scanner)
        else:
            yield from _scan_images(list(group), scanner, color)


def _scan_video(source: Source, scanner: Model) -> Iterator[FrameResult | SourceError]:
    errors: list[SourceError] = []
    with closing(watch([source], scanner, on_error=errors.append)) as results:
        yield from interpolate_detections(results)
    yield from errors  # They follow the buffered frames, which were read before the failure.


def _scan_images(sources: Sequence[Source], scanner: Model, color: str | None) -> Iterator[FrameResult | SourceError]:
    errors: list[SourceError] = []
    has_arrays = any(source.source_type == "in_memory" for source in sources)
    with closing(watch(sources, scanner, color=color if has_arrays else None, on_error=errors.append)) as results:
        for frame_result in results:
            yield from errors
            errors.clear()
            yield frame_result
    yield from errors


def _redact_frame(frame: Frame, result: Found) -> ImageArray:
    return redact_boxes(to_rgb_array(frame), result.boxes)
