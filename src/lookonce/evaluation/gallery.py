"""The worst errors of an evaluation, as image crops with outlines for the report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from lookonce.datasets.dataset import Sample
from lookonce.datasets.images import load_sample_image
from lookonce.datasets.polygons import BOX_CORNER_INDICES
from lookonce.errors import LookonceError
from lookonce.evaluation.classification import load_class_maps
from lookonce.evaluation.matching import MatchedDatasets
from lookonce.evaluation.result import MisclassifiedImage
from lookonce.geometry.arrays import Array, FloatArray, ImageArray, IntArray
from lookonce.geometry.boxes import box_iou
from lookonce.metrics.instances import InstanceTable
from lookonce.metrics.matches import Matches
from lookonce.visualization.pages import encode_jpeg_data_url

_MAX_EXAMPLES = 12
_MAX_EXAMPLES_PER_IMAGE = 2
#: The maximum size of an embedded image, in pixels.
_FIGURE_WIDTH = 400
_FIGURE_HEIGHT = 300
#: The size of a crop relative to its box.
_CONTEXT_FACTOR = 1.5
#: The minimum number of image pixels per figure pixel, which limits the magnification of small objects.
_MIN_CROP_SCALE = 0.3
#: The width of a crop, in radii of a keypoint marker.
_MARKER_RADII_PER_CROP = 120
#: An instance of the same class with a higher IoU is shown beside an error, as its probable cause.
_MIN_RELATED_IOU = 0.1
#: Misclassified pixels become `pixel * _ERROR_IMAGE_WEIGHT + _ERROR_TINT`.
_ERROR_IMAGE_WEIGHT = 0.35
_ERROR_TINT = (166, 40, 55)
_PLACEHOLDER_GRAY = 60


class ErrorFigure(NamedTuple):
    """An SVG figure. Coordinates are those of its view box.

    Attributes:
        view_box: The (x, y, width, height) that the figure shows.
        image_box: The (x, y, width, height) of the image or its placeholder.
        image_url: A `data:` URL, or None if the image is unavailable.
        outlines: The CSS class and SVG path data of each instance.
    """

    view_box: Sequence[float]
    image_box: Sequence[int]
    image_url: str | None
    outlines: Sequence[tuple[str, str]] = ()


class ErrorExample(NamedTuple):
    """A figure of the report and its caption."""

    figure: ErrorFigure
    title: str
    detail: str
    image_name: str


class InstanceErrorGallery:
    """The worst false negatives and false positives at a confidence threshold, each with its related instance."""

    def __init__(self, datasets: MatchedDatasets, matches: Matches, threshold: float) -> None:
        self._datasets = datasets
        self._matches = matches
        self._threshold = threshold
        self._false_negatives, self._false_positives = matches.find_errors(threshold)
        self._matched_scores = matches.get_matched_scores()
        target_rows, prediction_rows = matches.find_misclassifications(threshold)
        self._prediction_by_target = dict(zip(target_rows.tolist(), prediction_rows.tolist(), strict=True))
        self._target_by_prediction = dict(zip(prediction_rows.tolist(), target_rows.tolist(), strict=True))

    def build_false_negatives(self) -> list[ErrorExample]:
        """Return examples of the largest undetected instances."""
        ground_truth = self._matches.ground_truth
        examples = []
        for row in _select_examples(self._false_negatives, ground_truth.areas, ground_truth.image_indices):
            prediction_row, detail = self._explain_false_negative(row)
            sample, _ = self._datasets.pairs[ground_truth.image_indices[row]]
            figure = self._build_figure(sample, ground_truth.boxes[row], row, prediction_row)
            examples.append(ErrorExample(figure, self._get_class_name(ground_truth, row), detail, sample.name))
        return examples

    def build_false_positives(self) -> list[ErrorExample]:
        """Return examples of the highest-scoring incorrect predictions."""
        predictions = self._matches.predictions
        examples = []
        for row in _select_examples(self._false_positives, predictions.scores, predictions.image_indices):
            target_row, detail = self._explain_false_positive(row)
            sample, _ = self._datasets.pairs[predictions.image_indices[row]]
            figure = self._build_figure(sample, predictions.boxes[row], target_row, row)
            title = f"{self._get_class_name(predictions, row)} {predictions.scores[row]:.2f}"
            examples.append(ErrorExample(figure, title, detail, sample.name))
        return examples

    def _get_class_name(self, instances: InstanceTable, row: int) -> str:
        return self._datasets.classes[instances.class_indices[row]]

    def _explain_false_negative(self, target_row: int) -> tuple[int | None, str]:
        """Return the row of the related prediction, if there is one, and a description of the error."""
        predictions = self._matches.predictions
        prediction_row = self._prediction_by_target.get(target_row)
        if prediction_row is not None:
            return prediction_row, f"predicted as {self._get_class_name(predictions, prediction_row)}"
        matched_row = int(self._matches.matched_rows[target_row])
        if matched_row >= 0:
            return matched_row, f"detected with a score of only {self._matched_scores[target_row]:.3f}"
        is_confident = predictions.scores >= self._threshold
        prediction_row = _find_related_row(self._matches.ground_truth, target_row, predictions, is_confident)
        if prediction_row is not None:
            return prediction_row, "poorly localized or merged"
        return None, "no overlapping prediction"

    def _explain_false_positive(self, prediction_row: int) -> tuple[int | None, str]:
        """Return the row of the related ground truth, if there is one, and a description of the error."""
        ground_truth = self._matches.ground_truth
        predictions = self._matches.predictions
        target_row = self._target_by_prediction.get(prediction_row)
        if target_row is not None:
            return target_row, f"labeled as {self._get_class_name(ground_truth, target_row)}"
        target_row = _find_related_row(predictions, prediction_row, ground_truth, self._matches.is_required)
        if target_row is None:
            return None, "no overlapping ground truth"
        if self._matched_scores[target_row] >= predictions.scores[prediction_row]:
            return target_row, "duplicate"
        return target_row, "poorly localized"

    def _build_figure(
        self, sample: Sample, box: FloatArray, target_row: int | None, prediction_row: int | None
    ) -> ErrorFigure:
        """Crop the image around `box`. The figure uses the image's own coordinates."""
        image = _try_load_image(sample)
        if image is None:
            image_size = np.array([sample.annotations.width, sample.annotations.height])
        else:
            image_size = np.array(image.shape[1::-1])
        origin, size = _compute_crop(box, image_size)
        left, top = np.clip(origin, 0, image_size).astype(int).tolist()
        right, bottom = np.clip(origin + size + 1, 0, image_size).astype(int).tolist()

        marker_radius = size[0] / _MARKER_RADII_PER_CROP
        outlines = []
        if target_row is not None:
            outlines.append(("ground-truth", _format_outline(self._matches.ground_truth, target_row, marker_radius)))
        if prediction_row is not None:
            outlines.append(("prediction", _format_outline(self._matches.predictions, prediction_row, marker_radius)))
        return ErrorFigure(
            view_box=np.concatenate([origin, size]).round(1).tolist(),
            image_box=(left, top, right - left, bottom - top),
            image_url=None if image is None else _encode_thumbnail(image[top:bottom, left:right]),
            outlines=outlines,
        )


def build_image_examples(
    datasets: MatchedDatasets, errors: Sequence[MisclassifiedImage], *, is_semantic: bool
) -> list[ErrorExample]:
    """Return examples of the first `errors` as full images. With `is_semantic`, misclassified pixels are tinted."""
    examples = []
    for error in errors[:_MAX_EXAMPLES]:
        sample, _ = datasets.pairs[error.image_index]
        image = _try_load_image(sample)
        if is_semantic:
            image = _tint_errors(image, *load_class_maps(datasets, error.image_index))
        if image is None:
            image_box = (0, 0, _FIGURE_WIDTH, _FIGURE_HEIGHT)
            image_url = None
        else:
            image_box = (0, 0, image.shape[1], image.shape[0])
            image_url = _encode_thumbnail(image)
        figure = ErrorFigure(image_box, image_box, image_url)
        examples.append(ErrorExample(figure, error.title, error.detail, sample.name))
    return examples


def _tint_errors(image: ImageArray | None, true_map: IntArray, predicted_map: IntArray) -> ImageArray:
    if image is None or image.shape[:2] != true_map.shape:
        image = np.full((*true_map.shape, 3), _PLACEHOLDER_GRAY, np.uint8)
    is_error = (true_map >= 0) & (true_map != predicted_map)
    return np.where(is_error[..., None], image * _ERROR_IMAGE_WEIGHT + _ERROR_TINT, image).astype(np.uint8)


def _select_examples(rows: IntArray, priorities: FloatArray, image_indices: IntArray) -> Iterator[int]:
    """Yield the `rows` with the highest priorities, with few from any one image."""
    rows = rows[np.argsort(-priorities[rows], kind="stable")]
    counts: Counter[int] = Counter()
    for row, image_index in zip(rows.tolist(), image_indices[rows].tolist(), strict=True):
        if counts[image_index] < _MAX_EXAMPLES_PER_IMAGE:
            counts[image_index] += 1
            yield row
            if counts.total() == _MAX_EXAMPLES:
                return


def _find_related_row(instances: InstanceTable, row: int, others: InstanceTable, is_eligible: Array) -> int | None:
    """Return the eligible row of `others`, of the same image and class, that overlaps `row` most."""
    is_same_image = others.image_indices == instances.image_indices[row]
    is_same_class = others.class_indices == instances.class_indices[row]
    candidate_rows = np.flatnonzero(is_eligible & is_same_image & is_same_class)
    ious = box_iou(instances.boxes[[row]], others.boxes[candidate_rows])[0]
    if ious.max(initial=0) > _MIN_RELATED_IOU:
        return int(candidate_rows[ious.argmax()])
    return None


def _try_load_image(sample: Sample) -> ImageArray | None:
    """Labels can be evaluated without their images. The figures then show outlines on a placeholder."""
    try:
        return load_sample_image(sample)
    except LookonceError, OSError:
        return None


def _encode_thumbnail(image: ImageArray) -> str:
    height, width = image.shape[:2]
    scale = min(_FIGURE_WIDTH / width, _FIGURE_HEIGHT / height)
    if scale < 1:
        size = (max(1, round(width * scale)), max(1, round(height * scale)))
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return encode_jpeg_data_url(image)


def _compute_crop(box: FloatArray, image_size: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the origin and size of a crop around `box` with the figure's aspect ratio. An unknown image size is 0."""
    figure_size = np.array([_FIGURE_WIDTH, _FIGURE_HEIGHT])
    scale = max(((box[2:] - box[:2]) * _CONTEXT_FACTOR / figure_size).max(), _MIN_CROP_SCALE)
    if image_size.all():
        scale = min(scale, (image_size / figure_size).max())
    size = figure_size * scale
    origin = (box[:2] + box[2:] - size) / 2
    if image_size.all():
        slack = image_size - size
        origin = np.where(slack > 0, np.clip(origin, 0, slack), slack / 2)
    return origin, size


def _format_outline(instances: InstanceTable, row: int, marker_radius: float) -> str:
    """Return SVG path data for the mask, rotated box or box of an instance, and for its keypoints."""
    mask = None if instances.masks is None else instances.masks[row]
    if mask is not None and mask.area:
        contours, _ = cv2.findContours(
            mask.crop.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(mask.left, mask.top)
        )
        polygons = [contour[:, 0] + 0.5 for contour in contours]
    elif instances.corners is not None:
        polygons = [instances.corners[row]]
    else:
        polygons = [instances.boxes[row][BOX_CORNER_INDICES]]
    if instances.points is not None:
        diamond = marker_radius * np.array([(-1, 0), (0, -1), (1, 0), (0, 1)])
        polygons += [point + diamond for point in instances.points[row] if np.isfinite(point).all()]

    subpaths = []
    for polygon in polygons:
        coordinates = " ".join(f"{x:.1f},{y:.1f}" for x, y in polygon.tolist())
        subpaths.append(f"M{coordinates}Z")
    return "".join(subpaths)
