"""DETR (Carion et al. 2020) and D-FINE (Peng et al. 2024), in which each of a fixed set of queries predicts a box."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.geometry.arrays import Array, FloatArray, ImageSource, IntArray, sigmoid
from lookonce.geometry.boxes import make_boxes
from lookonce.models.base import NetworkInput
from lookonce.models.capabilities import Capabilities
from lookonce.models.detection.detector import Candidates, Detector
from lookonce.models.options import InferenceOptions
from lookonce.models.postprocessing import warn_once
from lookonce.models.preprocessing import materialize_image, resize_with_pillow
from lookonce.registry.cache import get_or_build_file
from lookonce.registry.specs import ModelSpec
from lookonce.structures.class_names import COCO_IDS_BY_NAME

if TYPE_CHECKING:
    from lookonce.models.tracing.box_ops import TracedDetections
    from lookonce.models.tracing.context import ExportContext
    from lookonce.models.tracing.tracer import TracedTensor

_OUTPUT_NAMES = ["logits", "pred_boxes"]
#: An image is crowded if at least half of the queries reach this score.
_CROWDED_SCORE = 0.5
#: The stride of DETR's backbone.
_MIN_INPUT_SIZE = 32


class _QueryDetector(Detector):
    """Shared box decoding. `query_boxes` are centers and sizes as fractions, and `scores` are (queries, classes)."""

    def _select_candidates(
        self, network_input: NetworkInput, query_boxes: Array, scores: FloatArray, queries: IntArray, classes: IntArray
    ) -> Candidates:
        if np.count_nonzero(scores.max(axis=1) >= _CROWDED_SCORE) >= len(scores) / 2:
            warn_once(
                f"{self.name} has a limit of {len(scores)} objects in an image, and misses some well before that. "
                "One image comes close. The yolox models have no limit."
            )
        boxes = make_boxes(query_boxes[queries, :2], query_boxes[queries, 2:]).astype(np.float64)
        return Candidates(boxes * ((network_input.width, network_input.height) * 2), scores[queries, classes], classes)

    def _trace_candidates(
        self,
        context: ExportContext,
        query_boxes: TracedTensor,
        scores: TracedTensor,
        queries: TracedTensor,
        classes: TracedTensor,
    ) -> TracedDetections:
        from lookonce.models.tracing.box_ops import TracedDetections, trace_boxes
        from lookonce.models.tracing.resize_ops import trace_image_size

        confident_count = (scores.reduce("Max", 1) >= _CROWDED_SCORE).flatnonzero().shape[0]
        context.is_crowded = confident_count * 2 >= scores.shape[0]
        boxes = trace_boxes(query_boxes[:, :2], query_boxes[:, 2:])[queries]
        candidates = TracedDetections(boxes, scores.reshape(-1)[queries * scores.shape[1] + classes], classes)
        image_size = trace_image_size(context.image).astype(np.float32)
        return context.postprocess_candidates(candidates.scale(image_size), self.class_names)


class Detr(_QueryDetector):
    """Each query has a softmax over COCO's category ids, some of which are unused, and "no object"."""

    attribution = "DETR, by Facebook AI Research."

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        def build() -> bytes:
            from lookonce.models.graphs.detr import build_detr_graph

            return build_detr_graph(files["network"])

        self._graph_path = get_or_build_file(f"{spec.weights['network'].sha256[:16]}-detr-1", build)
        super().__init__(spec, files, OnnxSession(self._graph_path, _OUTPUT_NAMES))
        self._logit_indices = [COCO_IDS_BY_NAME[name] for name in spec.classes]

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        # A forward pass needs hundreds of megabytes and is large enough for many intra-op threads. The graph has no
        # batch axis in its transformer.
        return Capabilities(max_workers=2, supports_gpu=True, supports_export=True, exposes_candidates=True)

    def preprocess(self, image: ImageSource, options: InferenceOptions) -> NetworkInput:
        height, width = image.shape[:2]
        scale = options.size / max(height, width)
        input_width = max(_MIN_INPUT_SIZE, round(width * scale))
        input_height = max(_MIN_INPUT_SIZE, round(height * scale))
        return NetworkInput(
            (resize_with_pillow(materialize_image(image), input_width, input_height)[None],), width, height
        )

    def decode(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Candidates:
        (logits,), (query_boxes,) = outputs
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        scores = exponentials[:, self._logit_indices] / exponentials.sum(axis=1, keepdims=True)
        return self._select_candidates(
            network_input, query_boxes, scores, np.arange(len(scores)), scores.argmax(axis=1)
        )

    def trace_decoder(self, context: ExportContext) -> TracedDetections:
        from lookonce.models.tracing.resize_ops import trace_fitted_size, trace_pillow_resize

        max_size = context.tracer.add_constant(context.options.size)
        input_size = trace_fitted_size(context.image, max_size).maximum(_MIN_INPUT_SIZE)
        resized = trace_pillow_resize(context.image, input_size).apply("Transpose", perm=[0, 2, 3, 1])
        outputs = context.inline_network(self._graph_path, resized)
        scores = outputs["logits"][0].apply("Softmax")[:, self._logit_indices]
        query_boxes = outputs["pred_boxes"][0]
        return self._trace_candidates(context, query_boxes, scores, scores.shape[0].arange(), scores.argmax())


class Dfine(_QueryDetector):
    """Each class has a sigmoid. As in the paper, as many (query, class) pairs are kept as there are queries."""

    attribution = "D-FINE, by Peng et al."

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        super().__init__(spec, files, OnnxSession(files["network"], _OUTPUT_NAMES))

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(supports_gpu=True, supports_batching=True, supports_export=True, exposes_candidates=True)

    def preprocess(self, image: ImageSource, options: InferenceOptions) -> NetworkInput:
        channels_first = resize_with_pillow(materialize_image(image), options.size, options.size).transpose(2, 0, 1)
        tensor = np.multiply(channels_first[None], np.float32(1 / 255), order="C")
        return NetworkInput((tensor,), image.shape[1], image.shape[0])

    def decode(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Candidates:
        (logits,), (query_boxes,) = outputs
        scores = sigmoid(logits.astype(np.float64))
        query_count, class_count = scores.shape
        top_indices = np.argpartition(scores.ravel(), -query_count)[-query_count:]
        queries, classes = np.divmod(np.sort(top_indices), class_count)
        return self._select_candidates(network_input, query_boxes, scores, queries, classes)

    def trace_decoder(self, context: ExportContext) -> TracedDetections:
        from lookonce.models.tracing.resize_ops import trace_pillow_resize

        resized = trace_pillow_resize(context.image, context.tracer.add_constant([context.options.size] * 2))
        outputs = context.inline_network(self.files["network"], resized.astype(np.float32) * (1 / 255))
        logits = outputs["logits"][0]
        top_indices = logits.reshape(-1).top_k_indices(logits.shape[0])
        class_count = logits.shape[1]
        query_boxes = outputs["pred_boxes"][0]
        scores = logits.apply("Sigmoid")
        return self._trace_candidates(
            context, query_boxes, scores, top_indices / class_count, top_indices % class_count
        )
