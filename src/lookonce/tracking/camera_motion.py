"""Camera motion estimation between frames: from the image background, or from the boxes if that is not possible."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, ImageSource, LazyImage
from lookonce.tracking.kalman import DEGREES_OF_FREEDOM, SQUARED_SCALE, VALUE, VARIANCE

_MAX_THUMBNAIL_SIZE = 192
#: The (columns, rows) of the grid of cells that a thumbnail is divided into.
_GRID_SIZE = (10, 8)
#: In gray levels per pixel. A flatter cell cannot show motion.
_MIN_TEXTURE = 1.0
_MIN_CELL_COUNT = 8
#: Optical flow is computed for at most this many cells.
_MAX_FLOW_POINTS = 40
#: The camera is static if at least this fraction of the background is.
_STATIC_FRACTION = 0.25
# In thumbnail pixels: the maximum displacement of a static cell, as estimated from its change and from optical flow.
_MAX_STATIC_CHANGE = 0.3
_MAX_STATIC_FLOW = 0.2
#: The fractions of the width and height that the inliers of a camera motion must span.
_MIN_INLIER_EXTENT = (0.65, 0.3)
_FLOW_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.05)
_IDENTITY = np.eye(2, 3)

#: The initial variance of the camera's velocity, in mean box areas per second squared.
_INITIAL_VELOCITY_VARIANCE = 0.15
#: A smaller variance is initialized again.
_MIN_VELOCITY_VARIANCE = 1e-6
#: The rate per second at which that variance follows new observations.
_VARIANCE_UPDATE_RATE = 2
#: The variance is overestimated, so that a sudden motion is still detected after a static period.
_VARIANCE_INFLATION = 1.5
_VELOCITY_GAIN = 0.3
#: The numerator of the Student's t weight of an innovation.
_ROBUST_WEIGHT_SCALE = (DEGREES_OF_FREEDOM + 1) / DEGREES_OF_FREEDOM


class Thumbnail(NamedTuple):
    """A small grayscale copy of a frame.

    Attributes:
        gray: The (H, W) uint8 image.
        texture: For each grid cell, its mean change under a shift of one pixel along the axis that changes it least.
        scale: Frame pixels per thumbnail pixel.
    """

    gray: Array
    texture: Array
    scale: int

    def compute_center_shift(self, transform: FloatArray) -> complex:
        """Return the displacement of the frame's center under a (2, 3) `transform`, as x + yj."""
        height, width = self.gray.shape
        x = width * self.scale / 2
        y = height * self.scale / 2
        return complex(*transform.dot((x, y, 1))) - complex(x, y)


def make_thumbnail(image: ImageSource) -> Thumbnail:
    """Reduce an (H, W, 3) frame to the input of `estimate_camera_motion`."""
    stride = math.ceil(max(image.shape[:2]) / (2 * _MAX_THUMBNAIL_SIZE))
    # The green channel approximates the luminance.
    subsampled = image.to_gray(stride) if isinstance(image, LazyImage) else image[::stride, ::stride, 1]
    gray = cv2.pyrDown(np.ascontiguousarray(subsampled))
    vertical_texture = _compute_cell_differences(gray, np.roll(gray, 1, axis=0))
    horizontal_texture = _compute_cell_differences(gray, np.roll(gray, 1, axis=1))
    return Thumbnail(gray, np.minimum(vertical_texture, horizontal_texture), 2 * stride)


def estimate_camera_motion(previous: Thumbnail, current: Thumbnail, foreground_boxes: FloatArray) -> FloatArray | None:
    """Estimate the camera's translation, rotation and zoom from the background.

    The background may still contain a large undetected object, such as a passing bus. The camera is therefore static if
    a quarter of the background is, and has moved only if most of the background agrees, across the width of the image.

    Args:
        previous: The earlier frame.
        current: The later frame.
        foreground_boxes: (N, 4) xyxy boxes to exclude, in frame pixels.

    Returns:
        The (2, 3) similarity transform from the earlier frame's pixels to the later frame's, or None if the background
        does not determine it.
    """
    if previous.gray.shape != current.gray.shape or previous.scale != current.scale:
        return None
    size = np.array(current.gray.shape[::-1])
    is_background = np.minimum(previous.texture, current.texture) > _MIN_TEXTURE
    cells_per_pixel = np.tile(_GRID_SIZE / size / current.scale, 2)
    cell_boxes = np.rint(np.nan_to_num(foreground_boxes) * cells_per_pixel).clip(0, max(_GRID_SIZE))
    for left, top, right, bottom in cell_boxes.astype(int).tolist():
        is_background[top:bottom, left:right] = False
    cell_count = np.count_nonzero(is_background)
    if cell_count < _MIN_CELL_COUNT:
        return None
    is_unchanged = _compute_cell_differences(previous.gray, current.gray) < _MAX_STATIC_CHANGE * current.texture
    if np.count_nonzero(is_background & is_unchanged) >= _STATIC_FRACTION * cell_count:
        return _IDENTITY

    cell_stride = 1 + cell_count // (_MAX_FLOW_POINTS + 1)
    cells = np.argwhere(is_background)[::cell_stride, ::-1]
    cell_centers = ((cells + 0.5) * size / _GRID_SIZE).astype(np.float32)
    return _fit_optical_flow(previous, current, cell_centers)


def _fit_optical_flow(previous: Thumbnail, current: Thumbnail, points: FloatArray) -> FloatArray | None:
    moved_points, status, _ = cv2.calcOpticalFlowPyrLK(
        previous.gray, current.gray, points, points.copy(), winSize=(9, 9), maxLevel=3, criteria=_FLOW_CRITERIA
    )
    is_tracked = status.ravel() > 0
    points = points[is_tracked]
    moved_points = moved_points[is_tracked]
    if len(points) < _MIN_CELL_COUNT:
        return None
    is_static = np.abs(moved_points - points).max(axis=1) < _MAX_STATIC_FLOW
    if np.count_nonzero(is_static) >= _STATIC_FRACTION * len(points):
        return _IDENTITY  # Only the lighting changed.

    transform, inlier_mask = cv2.estimateAffinePartial2D(
        points, moved_points, ransacReprojThreshold=1, maxIters=50, refineIters=2
    )
    inliers = points[inlier_mask.ravel() > 0]
    if transform is None or 2 * len(inliers) < len(points):
        return None
    if (np.ptp(inliers, axis=0) < np.multiply(current.gray.shape[::-1], _MIN_INLIER_EXTENT)).any():
        return None
    return np.asarray(transform * (1, 1, current.scale), float)


def _compute_cell_differences(first: Array, second: Array) -> Array:
    """Return the mean absolute difference in each grid cell."""
    # Resizing is ten times faster by an integer factor, so the remainder is cropped.
    height, width = first.shape
    column_count, row_count = _GRID_SIZE
    cropped_height = height // row_count * row_count or height
    cropped_width = width // column_count * column_count or width
    differences = cv2.absdiff(first, second)[:cropped_height, :cropped_width]
    return cv2.resize(differences, _GRID_SIZE, interpolation=cv2.INTER_AREA)


class CameraShiftEstimator:
    """Estimates the camera's translation as the common component of the tracks' innovations.

    Shifts are x + yj in pixels.
    """

    def __init__(self) -> None:
        self._velocity = 0j
        self._velocity_variance = 0.0

    def predict_shift(self, elapsed_seconds: float, measurements: FloatArray) -> tuple[complex, float]:
        """Return the expected shift since the previous frame, and its variance."""
        if self._velocity_variance < _MIN_VELOCITY_VARIANCE and measurements.size:
            mean_box_area = float(np.nan_to_num(measurements[SQUARED_SCALE, 0]).mean())
            self._velocity_variance = _INITIAL_VELOCITY_VARIANCE * mean_box_area
        self._velocity *= math.exp(-elapsed_seconds)
        return self._velocity * elapsed_seconds, self._velocity_variance * elapsed_seconds**2

    def observe_shift(self, elapsed_seconds: float, shift: complex) -> None:
        """Record a shift that was estimated from the images, for later frames in which that fails."""
        velocity = shift / elapsed_seconds
        self._update_variance(elapsed_seconds, abs(velocity - self._velocity) ** 2)
        self._velocity = (self._velocity + velocity) / 2

    def estimate_residual_shift(self, elapsed_seconds: float, innovations: FloatArray) -> tuple[complex, float]:
        """Estimate the error of `predict_shift` from the (3, 4, pairs) innovations of the matched pairs.

        Returns:
            The residual shift, and its square divided by the mean variance of an innovation.
        """
        errors = innovations[VALUE, :2]
        variances = innovations[VARIANCE, :2]
        prior_variance = self._velocity_variance * elapsed_seconds**2
        normalized_squares = errors * errors / (DEGREES_OF_FREEDOM * variances + DEGREES_OF_FREEDOM * prior_variance)
        weights = _ROBUST_WEIGHT_SCALE / (variances * (normalized_squares + 1.0))
        weight_x, weight_y = np.add.reduce(weights, 1).tolist()
        weighted_error_x, weighted_error_y = np.add.reduce(weights * errors, 1).tolist()
        posterior_variance_x = prior_variance / (weight_x * prior_variance + 1)
        posterior_variance_y = prior_variance / (weight_y * prior_variance + 1)
        x = weighted_error_x * posterior_variance_x
        y = weighted_error_y * posterior_variance_y

        second_moment = max(x * x + posterior_variance_x, y * y + posterior_variance_y)
        self._update_variance(elapsed_seconds, _VARIANCE_INFLATION * second_moment / elapsed_seconds**2)
        shift = complex(x, y)
        self._velocity += shift * _VELOCITY_GAIN / elapsed_seconds
        return shift, (x * x * weight_x + y * y * weight_y) / errors.shape[1]

    def _update_variance(self, elapsed_seconds: float, observed_variance: float) -> None:
        gain = min(1, _VARIANCE_UPDATE_RATE * elapsed_seconds)
        self._velocity_variance += (observed_variance - self._velocity_variance) * gain
