"""Image classifiers."""

from collections.abc import Mapping
from itertools import batched
from pathlib import Path

import cv2
import numpy as np

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.backends.session import InferenceSession
from lookonce.geometry.arrays import Array, FloatArray, ImageArray, ImageSource
from lookonce.geometry.boxes import box_area, clip_boxes, make_boxes, xyxy_to_cxcywh
from lookonce.models.base import NetworkInput, NetworkPredictor
from lookonce.models.capabilities import Capabilities
from lookonce.models.model_files import read_verified_network
from lookonce.models.options import InferenceOptions
from lookonce.models.postprocessing import get_keep_mask
from lookonce.models.preprocessing import materialize_image, resize_and_center_crop, resize_with_pillow
from lookonce.registry.specs import ModelSpec
from lookonce.structures.found import Found
from lookonce.structures.owners import get_top_level_mask

_TOP_K = 5
_CROP_SCALE = 1.15


class Classifier(NetworkPredictor):
    """A network from a normalized (1, 3, size, size) image to class logits. A result has the top five classes.

    The file "network" is the ONNX graph or, if there is also a file "config", timm's safetensors.
    """

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path], session: InferenceSession | None = None) -> None:
        super().__init__(spec, files, session or _create_session(spec, files))
        assert spec.preprocess
        self._preprocess_spec = spec.preprocess
        levels = np.arange(256)[:, None] / 255
        normalized_levels = (levels - spec.preprocess.mean) / spec.preprocess.std
        self._lookup_tables = np.ascontiguousarray(normalized_levels.T, np.float32)  # (3, 256)

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(output_type="class_scores", nms="none", supports_gpu=True, supports_batching=True)

    def preprocess(self, image: ImageSource, options: InferenceOptions) -> NetworkInput:
        crop = resize_and_center_crop(materialize_image(image), options.size, self._preprocess_spec)
        return NetworkInput(self.convert_crop(crop), image.shape[1], image.shape[0])

    def postprocess(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Found:
        probabilities = self.compute_probabilities(outputs)
        if len(probabilities) > _TOP_K:
            indices = np.argpartition(-probabilities, _TOP_K)[:_TOP_K]
        else:
            indices = np.arange(len(probabilities))
        indices = indices[np.argsort(-probabilities[indices], kind="stable")]
        indices = indices[get_keep_mask(options, self.class_names[indices], probabilities[indices])]
        _, width, height, _ = network_input
        boxes = np.tile((0, 0, width, height), (len(indices), 1))
        return self.create_result(
            width, height, names=self.class_names[indices], scores=probabilities[indices], boxes=boxes
        )

    def predict_in_boxes(self, image: ImageArray, detections: Found, options: InferenceOptions) -> Found:
        """Give each row the class of its crop, and multiply its score by the probability of that class.

        A row is unchanged if it is a part of another row, or if `threshold` or `only` reject its top class.
        """
        crop_boxes = _compute_crop_boxes(detections)
        is_classified = (box_area(crop_boxes) > 0) & get_top_level_mask(detections)
        names = detections.names.tolist()
        scores = detections.scores.copy()
        skeletons = dict(detections.skeletons)
        for indices in batched(np.flatnonzero(is_classified).tolist(), self.get_batch_size(options), strict=False):
            samples = [self._preprocess_box(image, crop_boxes[index], options.size) for index in indices]
            for index, outputs in zip(indices, self.session.run_batch(samples), strict=True):
                probabilities = self.compute_probabilities(outputs)
                name = self.class_names[probabilities.argmax()].item()
                if not get_keep_mask(options, name, float(probabilities.max())):
                    continue
                if names[index] in detections.skeletons:
                    skeletons[name] = detections.skeletons[names[index]]
                names[index] = name
                scores[index] *= probabilities.max()
        return detections.replace(names=names, scores=scores, skeletons=skeletons)

    def convert_crop(self, crop: ImageArray) -> tuple[Array, ...]:
        """Return the session's inputs for a (size, size, 3) uint8 RGB `crop`."""
        tensor = np.empty((1, 3, *crop.shape[:2]), np.float32)
        for channel, lookup_table, output in zip(cv2.split(crop), self._lookup_tables, tensor[0], strict=True):
            cv2.LUT(channel, lookup_table, output)
        return (tensor,)

    def compute_probabilities(self, outputs: list[Array]) -> FloatArray:
        """Return the (classes,) probabilities for the session's `outputs`."""
        logits = outputs[0].ravel().astype(np.float64)
        exponentials = np.exp(logits - logits.max())
        return exponentials / exponentials.sum()

    def _preprocess_box(self, image: ImageArray, box: FloatArray, size: int) -> tuple[Array, ...]:
        return self.convert_crop(resize_with_pillow(image, size, size, self._preprocess_spec.interpolation, tuple(box)))


def _create_session(spec: ModelSpec, files: Mapping[str, Path]) -> OnnxSession:
    if "config" not in files:
        return OnnxSession(read_verified_network(spec, files))
    from lookonce.models.graphs.timm_conversion import build_timm_graph

    return OnnxSession(build_timm_graph(spec, files))


def _compute_crop_boxes(detections: Found) -> FloatArray:
    """Return each box with a margin and halfway to a square, which classifies more of COCO's objects correctly."""
    boxes = xyxy_to_cxcywh(detections.boxes)
    sizes = _CROP_SCALE * np.maximum(boxes[:, 2:], np.sqrt(box_area(detections.boxes))[:, None])
    return clip_boxes(make_boxes(boxes[:, :2], sizes), detections.width, detections.height)
