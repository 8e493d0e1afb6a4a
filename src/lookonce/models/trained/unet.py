"""A trained U-Net for semantic segmentation."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.backends.session import InferenceSession
from lookonce.geometry.affine import letterbox_image
from lookonce.geometry.arrays import Array, ImageSource
from lookonce.geometry.masks import Mask
from lookonce.models.base import NetworkInput, NetworkPredictor
from lookonce.models.capabilities import Capabilities
from lookonce.models.grids import STRIDES
from lookonce.models.model_files import read_verified_network
from lookonce.models.options import InferenceOptions
from lookonce.models.postprocessing import get_keep_mask, get_mask_box, upsample_argmax
from lookonce.models.trained.grid_detector import FEATURE_MAP_STRIDE
from lookonce.registry.specs import ModelSpec
from lookonce.structures.found import Found


class UnetSegmenter(NetworkPredictor):
    """A result has one row for each class present. Its score is the mean probability over the cells of that class."""

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path], session: InferenceSession | None = None) -> None:
        super().__init__(spec, files, session or OnnxSession(read_verified_network(spec, files)))

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(
            output_type="semantic", nms="none", supports_masks=True, supports_gpu=True, supports_batching=True
        )

    def preprocess(self, image: ImageSource, options: InferenceOptions) -> NetworkInput:
        padded, input_to_image = letterbox_image(image, options.size, multiple=STRIDES[-1])
        return NetworkInput((padded[None],), image.shape[1], image.shape[0], (input_to_image,))

    def postprocess(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Found:
        _, width, height, (input_to_image,) = network_input
        scale = 1 / (input_to_image.matrix.diagonal() * FEATURE_MAP_STRIDE)
        column_count, row_count = np.ceil(scale * (width, height) - 1e-6).astype(int).tolist()
        probabilities = outputs[0][0, :, :row_count, :column_count]  # The other cells are padding.
        cell_classes = probabilities.argmax(axis=0)
        present_classes = np.unique(cell_classes)
        label_map = upsample_argmax(probabilities[present_classes], scale, width, height)

        segments = []
        for label, class_index in enumerate(present_classes.tolist()):
            name = self.spec.classes[class_index]
            score = float(probabilities[class_index][cell_classes == class_index].mean())
            if get_keep_mask(options, name, score) and (mask := Mask.from_array(label_map == label)).crop.size:
                segments.append((name, score, get_mask_box(mask), mask))
        segments.sort(key=lambda segment: -segment[1])
        names, scores, boxes, masks = zip(*segments, strict=True) if segments else [()] * 4
        return self.create_result(width, height, names=names, scores=scores, boxes=boxes, masks=masks)
