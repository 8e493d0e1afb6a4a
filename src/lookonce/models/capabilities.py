"""What a model family declares about itself. Code outside a family branches on this, and never on the family."""

from dataclasses import dataclass
from typing import Literal

from lookonce.system.concurrency import MAX_WORKERS

type OutputType = Literal["instances", "semantic", "class_scores", "anomaly_score"]
type VideoPipelineName = Literal["detection", "landmarks", "holistic"]


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """The features of a predictor. The defaults describe a CPU-only detector.

    Attributes:
        output_type: What a row is. "instances": one object. "semantic": all pixels of one class. "class_scores": one
            class of the whole image. "anomaly_score": how unusual the whole image is.
        nms: "configurable" if the `iou` option applies, "in_graph" if the network performs its own suppression, and
            "none" if there are no overlapping candidates.
        tiling: "windows" if `TiledPredictor` implements the `tile` option, "internal" if `predict_batch` reads that
            option itself, and "none" if it is rejected.
        second_stage: The effect of the predictor on a first stage's result. "adds_rows" may also add class names,
            "adds_masks" does not, and "none" rejects the `then` option.
        video_pipeline: The pipeline in `lookonce.inference` that processes the frames of a video.
        max_workers: The maximum number of images that it is useful to process concurrently.
        supports_masks: The `masks` option is accepted.
        supports_gpu: `to_device` is implemented.
        supports_batching: `predict_batch` is faster on a GPU than one call for each image.
        supports_export: `trace_decoder` is implemented.
        supports_low_threshold: A threshold near 0 only adds rows, as average precision requires. In a cascade,
            low-scoring candidates displace good ones.
        accepts_lazy_images: The predictor only crops and resizes its input, so a `LazyImage` needs no conversion.
        exposes_candidates: A low threshold and `iou=1` return the candidates before suppression, at little cost.
        requires_prompts: The predictor segments only the boxes and clicks that it is given.
        classifies_poses: The class names describe the pose of each instance, and were learned from image labels.
    """

    output_type: OutputType = "instances"
    nms: Literal["configurable", "in_graph", "none"] = "configurable"
    tiling: Literal["windows", "internal", "none"] = "windows"
    second_stage: Literal["adds_rows", "adds_masks", "none"] = "adds_rows"
    video_pipeline: VideoPipelineName = "detection"
    max_workers: int = MAX_WORKERS
    supports_masks: bool = False
    supports_gpu: bool = False
    supports_batching: bool = False
    supports_export: bool = False
    supports_low_threshold: bool = True
    accepts_lazy_images: bool = False
    exposes_candidates: bool = False
    requires_prompts: bool = False
    classifies_poses: bool = False

    @property
    def labels_whole_image(self) -> bool:
        """Whether each row describes the whole image and not a region of it."""
        return self.output_type in ("class_scores", "anomaly_score")
