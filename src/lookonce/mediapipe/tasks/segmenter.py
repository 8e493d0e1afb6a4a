"""`ImageSegmenter`, which runs any network that outputs a score for each pixel and class."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from lookonce.backends.litert import LiteRTSession
from lookonce.errors import UsageError
from lookonce.geometry.affine import Affine
from lookonce.geometry.arrays import Array, sigmoid
from lookonce.mediapipe.image import Image, ImageFormat
from lookonce.mediapipe.landmark_runner import prepare_sessions
from lookonce.mediapipe.tasks.base import VisionTask
from lookonce.mediapipe.tasks.options import BaseOptions, VisionTaskRunningMode, check_locale
from lookonce.mediapipe.tasks.rotation import RotatedImage
from lookonce.models.fixed_point_sampling import FullImageAffine
from lookonce.models.graphs.tflite_cache import get_optimized_tflite
from lookonce.models.graphs.tflite_metadata import SIGMOID, SOFTMAX, TFLITE_READ_ERRORS, TFLiteFile
from lookonce.models.model_files import is_tflite, make_corrupt_model_error, make_unknown_graph_error

#: In the category mask of a model with one class, that class is 0 and all other pixels have this value.
_BACKGROUND_VALUE = 255
_MAX_CLASS_COUNT = 255


@dataclass
class ImageSegmenterOptions:
    """The options of `ImageSegmenter`. At least one of the two outputs must be enabled."""

    base_options: BaseOptions
    running_mode: VisionTaskRunningMode = VisionTaskRunningMode.IMAGE
    output_confidence_masks: bool = True
    output_category_mask: bool = False
    result_callback: Callable[..., object] | None = None
    display_names_locale: str | None = "en"


@dataclass
class ImageSegmenterResult:
    """Masks of the size of the image. An output that was not requested is None.

    Attributes:
        confidence_masks: A float32 mask for each class.
        category_mask: The uint8 class index of each pixel. If the model has one class, other pixels are 255.
    """

    confidence_masks: list[Image] | None = None
    category_mask: Image | None = None


class ImageSegmenter(VisionTask[ImageSegmenterResult]):
    """Predicts a semantic segmentation.

    Attributes:
        labels: The class names in the model's metadata.
    """

    _options_class = ImageSegmenterOptions

    segment = VisionTask._process_image
    segment_for_video = VisionTask._process_video_frame
    segment_async = VisionTask._process_live_frame

    def _load_asset(self, options: ImageSegmenterOptions, path: Path, content: bytes) -> None:
        check_locale(options.display_names_locale)
        self._outputs_confidence_masks = options.output_confidence_masks
        self._outputs_category_mask = options.output_category_mask
        if not (self._outputs_confidence_masks or self._outputs_category_mask):
            raise UsageError("At least one of `output_confidence_masks` and `output_category_mask` must be set.")
        if not is_tflite(content):
            reason = "ImageSegmenter needs a .tflite file such as selfie_segmenter.tflite."
            raise make_unknown_graph_error(path, "", reason)
        try:
            network = TFLiteFile(content)
            self.labels = network.labels
            self._activation = network.activation
            input_range = _get_input_range(network)
        except TFLITE_READ_ERRORS as error:
            raise make_corrupt_model_error(path, error) from error
        if input_range is None:
            reason = (
                "ImageSegmenter needs a float32 network from RGB to scores, whose metadata has the same normalization "
                "for all channels."
            )
            raise make_unknown_graph_error(path, network.signature, reason)
        _, self._input_height, self._input_width, _ = network.inputs[0].shape
        self._session = LiteRTSession(get_optimized_tflite(content), *input_range)
        prepare_sessions([self._session])

    def _predict(self, image: RotatedImage, timestamp_seconds: float) -> ImageSegmenterResult:
        height, width = image.rotated.shape[:2]
        input_to_image = FullImageAffine.from_scale(width / self._input_width, height / self._input_height)
        outputs = self._session(
            input_to_image.crop(image.rotated, self._input_width, self._input_height, replicate_border=True)
        )
        scores = np.ascontiguousarray(outputs[0][0].transpose(2, 0, 1))  # (classes, height, width)

        result = ImageSegmenterResult()
        if self._outputs_confidence_masks:
            result.confidence_masks = [
                Image.from_owned_array(ImageFormat.VEC32F1, image.unrotate_mask(cv2.resize(mask, (width, height))))
                for mask in self._apply_activation(scores)
            ]
        if self._outputs_category_mask:
            # The activation does not change which of several classes scores highest.
            class_scores = scores if len(scores) > 1 else self._apply_activation(scores)
            category_mask = image.unrotate_mask(_compute_category_mask(class_scores, width, height))
            result.category_mask = Image.from_owned_array(ImageFormat.GRAY8, category_mask)
        return result

    def _apply_activation(self, scores: Array) -> Array:
        if self._activation == SOFTMAX:
            exponentials = np.exp(scores - scores.max(axis=0))
            return exponentials / exponentials.sum(axis=0)
        return sigmoid(scores) if self._activation == SIGMOID else scores


def _compute_category_mask(scores: Array, width: int, height: int) -> Array:
    """Upsample `scores` and take the argmax. For this mask alone, MediaPipe aligns the corner pixels."""
    class_count, map_height, map_width = scores.shape
    image_to_map = Affine.from_scale((map_width - 1) / max(width - 1, 1), (map_height - 1) / max(height - 1, 1))
    max_scores = image_to_map.crop(scores[0], width, height, replicate_border=True)
    if class_count == 1:
        return (max_scores <= 0.5).view(np.uint8) * np.uint8(_BACKGROUND_VALUE)
    class_indices = np.zeros((height, width), np.uint8)
    for class_index in range(1, class_count):
        class_scores = image_to_map.crop(scores[class_index], width, height, replicate_border=True)
        is_higher = (class_scores > max_scores).view(np.uint8)
        np.maximum(class_indices, is_higher * np.uint8(class_index), out=class_indices)
        np.maximum(max_scores, class_scores, out=max_scores)
    return class_indices


def _get_input_range(network: TFLiteFile) -> tuple[float, float] | None:
    """Return the input values for the pixel values 0 and 255, or None if `network` is not a supported segmenter."""
    tensors = [*network.inputs, *network.outputs]
    if len(tensors) != 2 or any(tensor.dtype != "float32" or len(tensor.shape) != 4 for tensor in tensors):
        return None
    input_tensor, output_tensor = tensors
    if input_tensor.shape[3] != 3 or output_tensor.shape[3] > _MAX_CLASS_COUNT or not network.normalization:
        return None
    mean, std = network.normalization
    if np.ptp(mean) or np.ptp(std):
        return None
    return float(-mean[0] / std[0]), float((255 - mean[0]) / std[0])
