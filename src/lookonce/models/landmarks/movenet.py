"""MoveNet Lightning (Votel and Li 2021), which predicts COCO's 17 keypoints for the person in a box."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lookonce.backends.litert import LiteRTSession
from lookonce.geometry.affine import box_to_roi
from lookonce.geometry.arrays import FloatArray, ImageSource
from lookonce.geometry.vectors import compute_norms
from lookonce.structures.skeletons import COCO_17

_CROP_SIZE = 192
#: The fraction of the crop that may show context beyond the box. The rest is set to black, to hide nearby people.
_CONTEXT_FRACTION = 0.2

#: COCO's sigmas for the nose, followed by those for each left and right pair.
_COCO_SIGMAS = np.repeat([0.026, 0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089], 2)[1:]
#: The disagreement between COCO's annotators on each keypoint, as a fraction of the person's size.
KEYPOINT_TOLERANCES = _COCO_SIGMAS * 2


class MoveNet:
    """The network in the TFLite file at `path`, with its preprocessing and decoding."""

    def __init__(self, path: Path) -> None:
        self.session = LiteRTSession(path.read_bytes())

    def predict_keypoints(self, image: ImageSource, box: FloatArray, crop_scale: float) -> FloatArray:
        """Predict the keypoints of one person.

        Args:
            image: The full image.
            box: The person's (4,) box as x1, y1, x2, y2.
            crop_scale: The size of the square crop relative to the box. A negative value mirrors the crop.

        Returns:
            The (17, 3) keypoints as x and y in image pixels, and confidence.
        """
        roi = box_to_roi(box, 0.0).to_square(abs(crop_scale))
        crop_to_image = roi._replace(width=roi.width * np.sign(crop_scale)).to_affine(_CROP_SIZE)
        crop = crop_to_image.crop(image, _CROP_SIZE, _CROP_SIZE)

        box_fractions = (box[2:] - box[:2]) / roi.width
        margins = _CROP_SIZE / 2 * (1 - _CONTEXT_FRACTION - box_fractions)
        margin_x, margin_y = margins.clip(0).astype(int).tolist()
        crop[:, :margin_x] = 0
        crop[:, _CROP_SIZE - margin_x :] = 0
        crop[:margin_y] = 0
        crop[_CROP_SIZE - margin_y :] = 0

        keypoints = self.session(crop)[0][0, 0].astype(np.float64)  # Normalized y and x, and confidence.
        keypoints[:, :2] = crop_to_image.transform_points(keypoints[:, 1::-1] * _CROP_SIZE)
        return keypoints if crop_scale > 0 else keypoints[COCO_17.flip_indices]


def merge_keypoints(predictions: Sequence[FloatArray], person_size: float) -> FloatArray:
    """Merge the predictions from several crops of one person.

    For each keypoint, the prediction with the most support is averaged with those near it, and outliers are ignored.

    Args:
        predictions: The (17, 3) keypoints from each crop.
        person_size: The square root of the person's area, in pixels.

    Returns:
        The (17, 3) merged keypoints.
    """
    keypoints = np.array(predictions)
    positions = keypoints[..., :2]
    confidences = keypoints[..., 2]
    distances = compute_norms(positions[:, None] - positions)  # (crops, crops, 17)
    similarities = np.exp(-0.5 * (distances / (KEYPOINT_TOLERANCES * person_size)) ** 2)

    weights = confidences**2 + 1e-9
    best_crop_indices = (similarities * weights).sum(axis=1).argmax(axis=0)
    similarity_to_best = similarities[best_crop_indices, :, np.arange(len(KEYPOINT_TOLERANCES))].T  # (crops, 17)
    weights *= similarity_to_best
    merged_positions = (positions * weights[..., None]).sum(axis=0) / weights.sum(axis=0)[:, None]
    merged_confidences = (confidences * similarity_to_best).mean(axis=0)
    return np.column_stack([merged_positions, merged_confidences])
