"""Segment Anything (Kirillov et al. 2023): an image is encoded once, and each prompt is decoded to a mask."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Literal, Self

import cv2
import numpy as np

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.backends.session import InferenceSession
from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array, FloatArray, ImageArray, ImageSource, IntArray
from lookonce.geometry.boxes import box_area, box_contains, clip_boxes
from lookonce.geometry.masks import Mask
from lookonce.models.base import Predictor
from lookonce.models.capabilities import Capabilities
from lookonce.models.options import InferenceOptions
from lookonce.models.postprocessing import finalize_result, get_mask_box, upsample_mask
from lookonce.models.preprocessing import materialize_image, resize_with_pillow
from lookonce.models.prompts import Coordinates, PointPrompt, Prompts
from lookonce.models.windows import center_window
from lookonce.registry.cache import get_or_build_file
from lookonce.registry.specs import ModelSpec
from lookonce.structures.found import Found
from lookonce.structures.transforms import mirror_result

#: The encoder input pixels for each cell of the mask logits.
_MASK_STRIDE = 4
_MASK_SIZE = 256
#: A box that is smaller than this in encoder input pixels covers too few cells to have a shape.
_MIN_BOX_SIZE = 32
#: The offsets of the windows that are tried around a small box, as fractions of the window size.
_WINDOW_OFFSETS = (0, -0.4, 0.4)


@dataclass(frozen=True, eq=False)
class EncodedImage:
    """An image after the encoder, which is the slow half of the network. It takes 4 MB, and threads can share it.

    Attributes:
        width: The image width in pixels.
        height: The image height in pixels.
    """

    width: int
    height: int
    _segmenter: PromptableSegmenter = field(repr=False)
    _threshold: float = field(repr=False)
    #: The encoder input pixels for each image pixel, in x and y.
    _scale: FloatArray = field(repr=False)
    _embedding: Array = field(repr=False)

    def outline(
        self, box: Coordinates | None = None, *, click: Coordinates | None = None, avoid: Coordinates | None = None
    ) -> Found:
        """Segment the object in each `box`, or the one object that is at every `click` and at no `avoid`.

        Args:
            box: (x1, y1, x2, y2) in pixels, or a list of boxes.
            click: (x, y) in pixels, or a list of points on the object.
            avoid: (x, y) in pixels, or a list of points that are not on the object.

        Returns:
            A row with a mask for each object. Its box is that of the mask, and its score is the network's estimate of
            the mask's IoU. An empty mask has no row.

        Raises:
            UsageError: There is no prompt, or a prompt is malformed or outside the image.
        """
        point_prompts = Prompts.parse(box, click, avoid).to_point_prompts(self.width, self.height)
        return finalize_result(self.predict_raw(point_prompts), mirrored=False)

    def predict_raw(self, prompts: Sequence[PointPrompt]) -> Found:
        """Return the raw result for `prompts`."""
        predictions = [(mask, score) for mask, score in map(self.predict_mask, prompts) if mask]
        return Found(
            width=self.width,
            height=self.height,
            model=self._segmenter.name,
            names=np.array(self._segmenter.spec.classes * len(predictions), str),
            scores=np.array([score for _, score in predictions]),
            boxes=np.array([get_mask_box(mask) for mask, _ in predictions]),
            masks=np.fromiter((mask for mask, _ in predictions), object),
        )

    def predict_mask(self, prompt: PointPrompt) -> tuple[Mask | None, float]:
        """Return the mask and its score. The mask is None if it is empty or its score is below the threshold."""
        scaled_prompt = prompt._replace(points=prompt.points * self._scale)
        logits, predicted_iou = self._segmenter.run_decoder(self._embedding, scaled_prompt)
        score = min(max(predicted_iou, 0.0), 1.0)
        if not score >= self._threshold:
            return None, score
        return upsample_mask(logits, self._scale / _MASK_STRIDE, self.width, self.height), score


class PromptableSegmenter(Predictor):
    """A class-agnostic segmenter for the boxes and clicks in `options.prompts`, or for a first stage's boxes."""

    def __init__(
        self, spec: ModelSpec, files: Mapping[str, Path], encoder: InferenceSession, decoder: InferenceSession
    ) -> None:
        super().__init__(spec, files)
        self.encoder = encoder
        self.decoder = decoder

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(
            nms="none",
            second_stage="adds_masks",
            max_workers=1,  # One forward pass keeps every CPU busy.
            supports_masks=True,
            supports_gpu=True,
            requires_prompts=True,
        )

    @abstractmethod
    def run_encoder(self, resized_image: ImageArray) -> Array:
        """Return the embedding of an image whose longer side is the spec's input size."""

    @abstractmethod
    def run_decoder(self, embedding: Array, prompt: PointPrompt) -> tuple[Array, float]:
        """Return (256, 256) mask logits and their predicted IoU, for a prompt in encoder input pixels."""

    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        return [self.encoder, self.decoder]

    def to_device(self, device: str) -> Self:
        moved = copy.copy(self)
        moved.encoder = self.encoder.to_device(device)
        moved.decoder = self.decoder.to_device(device)
        return moved

    def encode_image(self, image: ImageArray, options: InferenceOptions) -> EncodedImage:
        """Run the encoder. Prompts for the result are in the coordinates of `image`."""
        height, width = image.shape[:2]
        input_width, input_height = (
            max(1, int(length * self.spec.input_size / max(width, height) + 0.5)) for length in (width, height)
        )
        embedding = self.run_encoder(resize_with_pillow(image, input_width, input_height))
        scale = np.array([input_width / width, input_height / height])
        return EncodedImage(width, height, self, options.threshold, scale, embedding)

    def predict_batch(self, images: Sequence[ImageSource], options: InferenceOptions) -> list[Found]:
        if options.prompts is None:
            raise UsageError(
                f"{self.name} segments only what it is prompted with. Use `masks` for every object, --then {self.name} "
                "after a detector, or give a box or a click: --box, --click, or model.encode(image).outline(box)."
            )
        return [self._predict_prompted(materialize_image(image), options.prompts, options) for image in images]

    def predict_in_boxes(self, image: ImageArray, detections: Found, options: InferenceOptions) -> Found:
        """Give each row the mask of the object in its box. In a large image, small boxes are segmented in a crop."""
        width = detections.width
        height = detections.height
        boxes = clip_boxes(detections.boxes, width, height)
        masks = np.full(len(detections), None)
        for (left, top, right, bottom), indices in _assign_windows(boxes, self.spec.input_size, width, height):
            encoded = self.encode_image(image[top:bottom, left:right], options)
            for index in indices:
                mask, _ = encoded.predict_mask(PointPrompt.from_box(boxes[index] - (left, top, left, top)))
                masks[index] = mask and Mask(mask.crop, mask.left + left, mask.top + top, width, height)
        return detections.replace(masks=masks)

    def _predict_prompted(self, image: ImageArray, prompts: Prompts, options: InferenceOptions) -> Found:
        point_prompts = prompts.to_point_prompts(image.shape[1], image.shape[0])
        if not options.mirrored:
            return self.encode_image(image, options).predict_raw(point_prompts)
        # Prompts refer to the image as the user gave it, and a raw result to the image that was flipped from that.
        return mirror_result(self.encode_image(cv2.flip(image, 1), options).predict_raw(point_prompts))


def _assign_windows(
    boxes: FloatArray, input_size: int, width: int, height: int
) -> Iterator[tuple[list[int], IntArray]]:
    """Yield the windows to encode, each with its box indices. A window is the full image, or at most half its size."""
    is_pending = box_area(boxes) > 0
    # The largest window in which each box reaches `_MIN_BOX_SIZE`, or is at least not downscaled.
    window_sizes = np.maximum((boxes[:, 2:] - boxes[:, :2]).max(axis=1) * input_size / _MIN_BOX_SIZE, input_size)
    needs_crop = window_sizes <= max(width, height) / 2
    for index in np.argsort(window_sizes):
        if is_pending[index] and needs_crop[index]:
            is_candidate = is_pending & needs_crop
            window = _select_window(boxes[index], boxes[is_candidate], window_sizes[index], width, height)
            indices = np.flatnonzero(is_candidate & box_contains(window, boxes))
            is_pending[indices] = False
            yield window.tolist(), indices
    if is_pending.any():
        yield [0, 0, width, height], np.flatnonzero(is_pending)


def _select_window(box: FloatArray, other_boxes: FloatArray, size: float, width: int, height: int) -> IntArray:
    """Of several windows that contain `box` with a margin, return the one that contains the most `other_boxes`."""
    offsets = np.array(list(product(_WINDOW_OFFSETS, repeat=2))) * size
    windows = [center_window(box + np.tile(offset, 2), size, width, height) for offset in offsets]
    return max(windows, key=lambda window: int(box_contains(window, other_boxes).sum()))


class Sam(PromptableSegmenter):
    """The original model, whose two graphs are built from the publisher's safetensors."""

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        def get_graph_path(component: Literal["encoder", "decoder"]) -> Path:
            def build() -> bytes:
                from lookonce.models.graphs.sam import build_decoder_graph, build_encoder_graph

                builders: dict[str, Callable[[Path], bytes]] = {
                    "encoder": build_encoder_graph,
                    "decoder": build_decoder_graph,
                }
                return builders[component](files["network"])

            return get_or_build_file(f"{spec.weights['network'].sha256[:16]}-sam-{component}-1", build)

        encoder = OnnxSession(get_graph_path("encoder"), low_memory=True)
        super().__init__(spec, files, encoder, OnnxSession(get_graph_path("decoder")))

    def run_encoder(self, resized_image: ImageArray) -> Array:
        return self.encoder(resized_image[None])[0]

    def run_decoder(self, embedding: Array, prompt: PointPrompt) -> tuple[Array, float]:
        ious, logits = self.decoder(embedding, prompt.points.astype(np.float32), np.array(prompt.labels, np.int64))
        # Mask 0 is for unambiguous prompts. The other three are the whole object, a part and a subpart.
        index = 1 + ious[1:].argmax() if prompt.is_ambiguous else 0
        return logits[index], float(ious[index])


class MobileSam(PromptableSegmenter):
    """MobileSAM (Zhang et al. 2023), as exported by its authors' script. The decoder selects the best mask itself."""

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        decoder = OnnxSession(files["decoder"], ["iou_predictions", "low_res_masks"])
        super().__init__(spec, files, OnnxSession(files["encoder"]), decoder)

    def run_encoder(self, resized_image: ImageArray) -> Array:
        return self.encoder(resized_image.astype(np.float32))[0]

    def run_decoder(self, embedding: Array, prompt: PointPrompt) -> tuple[Array, float]:
        ious, logits = self.decoder(
            image_embeddings=embedding,
            point_coords=prompt.points[None].astype(np.float32),
            point_labels=np.array([prompt.labels], np.float32),
            mask_input=np.zeros((1, 1, _MASK_SIZE, _MASK_SIZE), np.float32),
            has_mask_input=np.zeros(1, np.float32),
            orig_im_size=np.full(2, 64, np.float32),  # Small, because the upsampled output is not used.
        )
        return logits[0, 0], ious.item()
