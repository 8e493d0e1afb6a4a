"""A predictor that runs a second model on the boxes of a first."""

from collections.abc import Sequence
from dataclasses import replace

from lookonce.backends.session import InferenceSession
from lookonce.geometry.arrays import ImageSource
from lookonce.models.base import Predictor
from lookonce.models.options import InferenceOptions
from lookonce.models.preprocessing import materialize_image
from lookonce.structures.found import Found


class TwoStagePredictor(Predictor):
    """Runs `second.predict_in_boxes` on each result of `first`. The options of `second` are `options.then.options`.

    If the second stage is a classifier, the first stage's class names are kept as the attribute "proposed".
    """

    def __init__(self, first: Predictor, second: Predictor) -> None:
        super().__init__(first.spec, first.files)
        self.first = first
        self.second = second
        self.capabilities = replace(
            first.capabilities,
            video_pipeline="detection",
            supports_masks=first.capabilities.supports_masks or second.capabilities.supports_masks,
            supports_gpu=first.capabilities.supports_gpu and second.capabilities.supports_gpu,
            supports_export=False,
            accepts_lazy_images=False,
            exposes_candidates=False,
        )

    @property
    def name(self) -> str:
        return f"{self.first.name}+{self.second.name}"

    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        return self.first.get_sessions(options) + self.second.get_sessions(_get_second_stage_options(options))

    def predict_batch(self, images: Sequence[ImageSource], options: InferenceOptions) -> list[Found]:
        second_stage_options = _get_second_stage_options(options)
        results = []
        for image, detections in zip(images, self.first.predict_batch(images, options), strict=True):
            result = self.second.predict_in_boxes(materialize_image(image), detections, second_stage_options)
            if self.second.capabilities.output_type == "class_scores":
                result = result.replace(readings={**result.readings, "proposed": detections.names.astype(object)})
            results.append(result.replace(model=self.name))
        return results

    def to_device(self, device: str) -> TwoStagePredictor:
        return TwoStagePredictor(self.first.to_device(device), self.second.to_device(device))


def _get_second_stage_options(options: InferenceOptions) -> InferenceOptions:
    if options.then is None:
        raise ValueError("A TwoStagePredictor requires options.then, got None.")
    return options.then.options
