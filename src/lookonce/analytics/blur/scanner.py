"""A high-recall predictor that runs detectors on many views of an image and merges their boxes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from lookonce.analytics.blur.views import ScanView, generate_views
from lookonce.backends.session import InferenceSession
from lookonce.geometry.affine import Affine, box_to_roi, resize_image
from lookonce.geometry.arrays import FloatArray, ImageArray, ImageSource
from lookonce.geometry.boxes import (
    box_area,
    box_iou,
    clip_boxes,
    expand_boxes,
    find_overlapping_pairs,
    make_boxes,
    paired_box_iou,
    xyxy_to_cxcywh,
)
from lookonce.geometry.nms import batched_nms
from lookonce.geometry.vectors import make_rotation_matrix
from lookonce.models.base import Predictor
from lookonce.models.capabilities import Capabilities
from lookonce.models.model import Model
from lookonce.models.options import InferenceOptions
from lookonce.models.preprocessing import materialize_image
from lookonce.structures.concatenation import concatenate_results
from lookonce.structures.found import Found
from lookonce.system.concurrency import map_in_threads

#: The padding on each side, as a fraction of the box's size. A face's box excludes the ears, hair and beard.
_FACE_PADDING = 0.25
_DEFAULT_PADDING = 0.1
#: Boxes of one class with a higher IoU show the same object.
_DUPLICATE_IOU = 0.4
#: The padding of a duplicate is this many times smaller than that of the best box.
_DUPLICATE_PADDING_DIVISOR = 3
_CV2_ROTATIONS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}

#: A face of at least this many pixels is verified on a square crop, of which it fills the central fraction.
_MIN_VERIFIED_FACE_SIZE = 40
_VERIFICATION_CROP_SIZE = 192
_VERIFICATION_FACE_FRACTION = 0.3
_EXPECTED_VERIFICATION_BOX = np.array([[0.35, 0.35, 0.65, 0.65]]) * _VERIFICATION_CROP_SIZE
_MIN_VERIFICATION_IOU = 0.2
#: In a rotated view, a body or a pizza can resemble a large, low-scoring face. A face of more than the image's shorter
#: side over this divisor is therefore verified with a higher threshold.
_LARGE_FACE_DIVISOR = 5
_LARGE_FACE_THRESHOLD_FACTOR = 1.25
_MAX_LARGE_FACE_THRESHOLD = 0.9


class MultiViewDetector(Predictor):
    """Wraps detectors, and returns padded boxes around whatever any of them finds in any view.

    Args:
        models: The detectors, each with its own options. The options of `predict_batch` are ignored.
        pad: The padding on each side as a fraction of the box's size, or None for the default of each class.
        is_video: Whether the images are video frames, which get cheaper views.
    """

    def __init__(self, models: Sequence[Model], pad: float | None, *, is_video: bool) -> None:
        super().__init__(models[0].spec, {})
        self.capabilities = Capabilities(tiling="internal", max_workers=min(model.max_workers for model in models))
        self._models = models
        self._pad = pad
        self._is_video = is_video

    @property
    def name(self) -> str:
        return "+".join(model.name for model in self._models)

    def to_model(self) -> Model:
        """Return a model whose `tile` option tells pipelines that one image already uses all CPUs."""
        return Model(self, replace(InferenceOptions.from_spec(self.spec), tile=()))

    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        return [session for model in self._models for session in model.predictor.get_sessions(model.options)]

    def predict_batch(self, images: Sequence[ImageSource], options: InferenceOptions) -> list[Found]:
        return [self._scan_image(materialize_image(image)) for image in images]

    def _scan_image(self, image: ImageArray) -> Found:
        height, width = image.shape[:2]
        views = [
            view for model in self._models for view in generate_views(model, width, height, is_video=self._is_video)
        ]
        result = concatenate_results(map_in_threads(partial(_detect_in_view, image), views))
        result = _merge_duplicates(result, self._get_padding(result))
        result = result.replace(boxes=clip_boxes(result.boxes, width, height), model=self.name)
        return result[box_area(result.boxes) > 0]

    def _get_padding(self, result: Found) -> float | FloatArray:
        if self._pad is not None:
            return self._pad
        return np.where(result.names == "face", _FACE_PADDING, _DEFAULT_PADDING)[:, None]


def _detect_in_view(image: ImageArray, view: ScanView) -> Found:
    """Return the verified detections of one view, as axis-aligned boxes in the coordinates of `image`."""
    left, top, right, bottom = view.window
    crop_width = max(1, round((right - left) * view.scale))
    crop_height = max(1, round((bottom - top) * view.scale))
    crop, crop_to_window = resize_image(image[top:bottom, left:right], crop_width, crop_height)
    rotated_crop, rotated_to_crop = _rotate_and_pad(crop, view)
    if view.mirror_side:
        detections = _detect_with_reflection(rotated_crop, view)
    else:
        detections = view.model.predict_raw(rotated_crop)

    centers, sizes = np.hsplit(xyxy_to_cxcywh(detections.boxes), 2)
    if view.mirror_side < 0:  # The reflection is on the left of the crop.
        centers[:, 0] -= crop_width
    if view.rotation_degrees % 90:
        sizes = sizes.max(axis=1, keepdims=True).repeat(2, axis=1)
    elif view.rotation_degrees % 180:
        sizes = sizes[:, ::-1]
    crop_boxes = make_boxes(rotated_to_crop.transform_points(centers), sizes)
    boxes = crop_to_window.transform_boxes(crop_boxes) + np.array([left, top, left, top])

    height, width = image.shape[:2]
    result = Found(width=width, height=height, names=detections.names, scores=detections.scores, boxes=boxes)
    return result[np.array([_verify_detection(image, view, box) for box in boxes], bool)]


def _rotate_and_pad(crop: ImageArray, view: ScanView) -> tuple[ImageArray, Affine]:
    """Return `crop` with the view's rotation and border, and the map from the new coordinates to those of `crop`."""
    height, width = crop.shape[:2]
    rotation = make_rotation_matrix(math.radians(view.rotation_degrees)).round(12)  # Exact at right angles.
    output_size = np.ceil(np.abs(rotation) @ (width, height) + 2 * view.border * max(width, height))
    translation = np.divide((width, height), 2) - rotation @ output_size / 2
    output_to_crop = Affine(np.column_stack([rotation, translation]))
    if view.rotation_degrees % 90 or view.border:
        crop = output_to_crop.crop(crop, int(output_size[0]), int(output_size[1]))
    elif view.rotation_degrees:
        crop = cv2.rotate(crop, _CV2_ROTATIONS[view.rotation_degrees])
    return crop, output_to_crop


def _detect_with_reflection(crop: ImageArray, view: ScanView) -> Found:
    """Detect in `crop` joined to its reflection, and return only the boxes that span the seam."""
    reflection = cv2.flip(crop, 1)
    halves = [reflection, crop] if view.mirror_side < 0 else [crop, reflection]
    detections = view.model.predict_raw(np.hstack(halves))
    seam_x = crop.shape[1]
    return detections[(detections.boxes[:, 0] < seam_x) & (detections.boxes[:, 2] > seam_x)]


def _verify_detection(image: ImageArray, view: ScanView, box: FloatArray) -> bool:
    """Return whether a face is detected again when it is upright, centered and at the network's best scale."""
    face_size = (box[2:] - box[:2]).max()
    if view.verifier is None or face_size < _MIN_VERIFIED_FACE_SIZE:
        return True
    roi = box_to_roi(box, -math.radians(view.rotation_degrees)).to_square(1 / _VERIFICATION_FACE_FRACTION)
    crop = roi.to_affine(_VERIFICATION_CROP_SIZE).crop(image, _VERIFICATION_CROP_SIZE, _VERIFICATION_CROP_SIZE)
    detections = view.verifier.predict_raw(crop)
    if view.rotation_degrees and face_size > min(image.shape[:2]) / _LARGE_FACE_DIVISOR:
        threshold = min(view.model.options.threshold * _LARGE_FACE_THRESHOLD_FACTOR, _MAX_LARGE_FACE_THRESHOLD)
        detections = detections[detections.scores >= threshold]
    return bool((box_iou(detections.boxes, _EXPECTED_VERIFICATION_BOX) > _MIN_VERIFICATION_IOU).any())


def _merge_duplicates(result: Found, padding: float | FloatArray) -> Found:
    """Pad the boxes, and replace the duplicates of each object with one box that encloses them, sorted by score.

    Unlike plain NMS, this never uncovers a pixel that some detection covered.
    """
    row_indices = np.arange(len(result))
    class_ids = np.unique(result.names, return_inverse=True)[1]
    is_best = np.isin(row_indices, batched_nms(result.boxes, result.scores, class_ids, _DUPLICATE_IOU))
    first, second = find_overlapping_pairs(result.boxes)
    is_duplicate_pair = paired_box_iou(result.boxes[first], result.boxes[second]) > _DUPLICATE_IOU
    is_duplicate_pair &= is_best[first] & ~is_best[second] & (class_ids[first] == class_ids[second])
    best_indices = first[is_duplicate_pair]
    duplicate_indices = second[is_duplicate_pair]

    boxes = expand_boxes(result.boxes, padding)
    duplicate_boxes = expand_boxes(result.boxes, padding / _DUPLICATE_PADDING_DIVISOR)[duplicate_indices]
    np.minimum.at(boxes[:, :2], best_indices, duplicate_boxes[:, :2])
    np.maximum.at(boxes[:, 2:], best_indices, duplicate_boxes[:, 2:])
    keep_indices = np.setdiff1d(row_indices, duplicate_indices)
    keep_indices = keep_indices[np.argsort(-result.scores[keep_indices], kind="stable")]
    return result.replace(boxes=boxes)[keep_indices]
