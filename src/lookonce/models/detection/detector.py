"""The base class of single-stage detectors."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, ImageSource, IntArray
from lookonce.geometry.boxes import box_area, clip_boxes
from lookonce.geometry.nms import batched_nms
from lookonce.models.base import NetworkInput, NetworkPredictor
from lookonce.models.options import InferenceOptions
from lookonce.models.postprocessing import compute_in_image_scores, get_keep_mask
from lookonce.structures.found import Found


class Candidates(NamedTuple):
    """Detections before suppression, in image pixels.

    Attributes:
        boxes: (n, 4): x1, y1, x2, y2.
        scores: (n,).
        classes: (n,) indices into the spec's classes.
        points: (n, k, 2), for a detector with keypoints.
    """

    boxes: FloatArray
    scores: FloatArray
    classes: IntArray
    points: FloatArray | None = None


class Detector(NetworkPredictor):
    """A detector whose family implements `preprocess` and `decode`. Filtering and NMS are shared."""

    @abstractmethod
    def decode(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Candidates:
        """Return the candidates in the network's `outputs`. Those below `options.threshold` may be left out."""

    def predict_candidates(self, image: ImageSource, options: InferenceOptions) -> Candidates:
        """Return the candidates for one image, before filtering and suppression."""
        network_input = self.preprocess(image, options)
        return self.decode(self.forward([network_input])[0], network_input, options)

    def postprocess(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Found:
        _, width, height, _ = network_input
        boxes, scores, classes, points = self.decode(outputs, network_input, options)
        boxes = clip_boxes(boxes, width, height)
        indices = np.flatnonzero((box_area(boxes) > 0) & get_keep_mask(options, self.class_names[classes], scores))
        if options.iou is None or options.iou == 1:  # No IoU exceeds 1.
            indices = indices[np.argsort(-scores[indices], kind="stable")]
        else:
            indices = indices[batched_nms(boxes[indices], scores[indices], classes[indices], options.iou)]
        columns = {"names": self.class_names[classes[indices]], "scores": scores[indices], "boxes": boxes[indices]}
        if points is not None:
            columns["points"] = points[indices]
            columns["point_scores"] = compute_in_image_scores(points[indices], width, height)
        return self.create_result(width, height, **columns)
