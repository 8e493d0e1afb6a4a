"""Instance segmentation by a detector and Segment Anything."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from lookonce.backends.devices import CPU
from lookonce.backends.session import InferenceSession
from lookonce.errors import UsageError
from lookonce.geometry.arrays import ImageArray, ImageSource
from lookonce.models.base import Predictor
from lookonce.models.capabilities import Capabilities
from lookonce.models.families import create_component
from lookonce.models.options import InferenceOptions
from lookonce.models.preprocessing import materialize_image
from lookonce.models.segmentation.sam import EncodedImage, PromptableSegmenter
from lookonce.models.tiling import TiledPredictor
from lookonce.registry.specs import ModelSpec
from lookonce.structures.found import Found


class DetectorSam(Predictor):
    """Instance segmentation by a detector whose boxes prompt a segmenter. The options apply to the detector.

    Only the detector is tiled, so each object is segmented once and completely.
    """

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        super().__init__(spec, files)
        self.detector = create_component(spec, files, "detector", Predictor)
        self.segmenter = create_component(spec, files, "segmenter", PromptableSegmenter)
        self._segmenter_options = InferenceOptions.from_spec(self.segmenter.spec)

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(
            tiling="internal", second_stage="adds_masks", max_workers=1, supports_masks=True, supports_gpu=True
        )

    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        return self.detector.get_sessions(options) + self.segmenter.get_sessions(self._segmenter_options)

    def to_device(self, device: str) -> Self:
        moved = copy.copy(self)
        moved.detector = self.detector.to_device(device)
        moved.segmenter = self.segmenter.to_device(device)
        return moved

    def get_prompt_predictor(self) -> Predictor:
        return self.segmenter

    def encode_image(self, image: ImageArray, options: InferenceOptions) -> EncodedImage:
        """Run the segmenter's encoder, for the user's own prompts. The detector does not run."""
        return self.segmenter.encode_image(image, self._segmenter_options)

    def predict_batch(self, images: Sequence[ImageSource], options: InferenceOptions) -> list[Found]:
        detector = self.detector if options.tile is None else TiledPredictor(self.detector)
        return [
            self.predict_in_boxes(materialize_image(image), detections.replace(model=self.name), options)
            for image, detections in zip(images, detector.predict_batch(images, options), strict=True)
        ]

    def predict_in_boxes(self, image: ImageArray, detections: Found, options: InferenceOptions) -> Found:
        return self.segmenter.predict_in_boxes(image, detections, self._segmenter_options)

    def check_second_stage_options(self, options: InferenceOptions) -> None:
        if replace(options, masks=False, device=CPU) != InferenceOptions.from_spec(self.spec):
            raise UsageError(
                f"As a second stage, {self.name} segments every row of the first and its detector does not run. "
                "Give threshold, only, iou and size to the first stage."
            )
