"""Ultralytics' detection exports: boxes, and optionally masks, keypoints or rotated boxes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np

from lookonce.errors import ModelError
from lookonce.geometry.affine import Affine
from lookonce.geometry.arrays import Array, FloatArray, ImageSource, IntArray
from lookonce.geometry.boxes import clip_boxes, make_boxes, points_to_boxes
from lookonce.geometry.nms import batched_nms, rotated_nms
from lookonce.geometry.rotated_boxes import cxcywhr_to_corners
from lookonce.models.base import NetworkInput, NetworkPredictor
from lookonce.models.capabilities import Capabilities
from lookonce.models.grids import PADDING_GRAY, STRIDES
from lookonce.models.importers.ultralytics_export import UltralyticsExport
from lookonce.models.importers.ultralytics_session import UltralyticsSession
from lookonce.models.importers.yolo_graph import get_max_top_k
from lookonce.models.importers.yolo_optimizer import optimize_yolo_graph
from lookonce.models.options import InferenceOptions
from lookonce.models.postprocessing import (
    compute_in_image_scores,
    get_keep_mask,
    upsample_mask_in_box,
    warn_if_output_is_full,
)
from lookonce.models.preprocessing import materialize_image
from lookonce.registry.specs import ModelSpec
from lookonce.structures.found import Found

if TYPE_CHECKING:
    from lookonce.models.tracing.box_ops import TracedDetections
    from lookonce.models.tracing.context import ExportContext
    from lookonce.models.tracing.tracer import TracedTensor

#: The limit on the number of cells that a graph's TopK may require.
_MAX_TOP_K = 100_000
#: OpenCV's weights of red, green and blue in gray, out of 2**15.
_GRAY_WEIGHTS = (9798, 19235, 3735)


class _DecodedRows(NamedTuple):
    """By descending score. Boxes are in input pixels, and `extras` are the task's additional values."""

    boxes: FloatArray
    scores: FloatArray
    classes: IntArray
    extras: FloatArray


class Yolo(NetworkPredictor):
    """The network outputs a column for each cell: center, size, a score for each class, then the task's extras."""

    session: UltralyticsSession

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        export = UltralyticsExport.from_spec(spec, files)
        super().__init__(spec, files, UltralyticsSession(export))
        self.class_names = np.array(export.class_names)  # Unlike in the spec, a name can occur twice.
        self._skeletons = export.skeletons
        self._keypoint_shape = export.keypoint_shape
        self._task = export.task
        self._column_count = export.column_count
        self._default_input_size = (export.input_width, export.input_height)
        self._dynamic_stride = export.stride if export.has_dynamic_size else None
        # A graph fails on an input with fewer cells than its TopK selects.
        min_cell_count = min(get_max_top_k(export.model.graph), _MAX_TOP_K)
        self._min_input_area = min_cell_count / sum(stride**-2 for stride in STRIDES)

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(
            supports_masks=spec.task == "segment",
            supports_gpu=True,
            supports_batching=True,
            supports_export=spec.task == "objects",
            exposes_candidates=spec.task != "segment",  # Each candidate would need a mask.
        )

    def preprocess(self, image: ImageSource, options: InferenceOptions) -> NetworkInput:
        """Fit the image into the input and center it on gray, with as little padding as the network allows."""
        image = materialize_image(image)
        height, width = image.shape[:2]
        input_width, input_height = self._get_max_input_size(options)
        scale = min(input_width / width, input_height / height)
        resized_width = max(1, round(width * scale))
        resized_height = max(1, round(height * scale))
        if stride := self._dynamic_stride:
            input_width = resized_width + -resized_width % stride
            input_height = resized_height + -resized_height % stride
            while input_width * input_height < self._min_input_area:
                if input_width < input_height:
                    input_width += stride
                else:
                    input_height += stride
        left = (input_width - resized_width) // 2
        top = (input_height - resized_height) // 2
        right = input_width - resized_width - left
        bottom = input_height - resized_height - top
        if (resized_width, resized_height) != (width, height):
            image = cv2.resize(image, (resized_width, resized_height))
        padded = cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=(PADDING_GRAY,) * 3)
        x_scale = width / resized_width
        y_scale = height / resized_height
        input_to_image = Affine(np.array([[x_scale, 0, -left * x_scale], [0, y_scale, -top * y_scale]]))
        return NetworkInput(self.session.create_inputs(padded, options.threshold), width, height, (input_to_image,))

    def postprocess(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Found:
        _, width, height, (input_to_image,) = network_input
        input_boxes, scores, classes, extras = self._decode_rows(outputs[0], options)
        columns: dict[str, Any] = {"names": self.class_names[classes], "scores": scores}
        if self._task == "obb":
            centers = input_to_image.transform_points(input_boxes[:, :2])
            sizes = input_boxes[:, 2:] * input_to_image.matrix.diagonal()
            columns["corners"] = cxcywhr_to_corners(np.hstack([centers, sizes, extras]))
            boxes = points_to_boxes(columns["corners"])
        else:
            boxes = input_to_image.transform_boxes(input_boxes)
        boxes = clip_boxes(boxes, width, height)
        columns["boxes"] = boxes
        is_visible = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])  # A box can lie in the padding.
        if self._task == "pose":
            keypoints = extras.reshape(len(extras), *self._keypoint_shape)
            columns["points"] = input_to_image.transform_points(keypoints[..., :2])
            in_image_scores = compute_in_image_scores(columns["points"], width, height)
            columns["point_scores"] = in_image_scores * keypoints[..., 2:].prod(axis=2)
        if self._task == "segment":
            columns["masks"] = _decode_masks(outputs[1], extras, boxes * is_visible[:, None], network_input)
            is_visible &= np.array([mask.crop.size > 0 for mask in columns["masks"]], bool)
        result = self.create_result(width, height, **{name: column[is_visible] for name, column in columns.items()})
        return result if result.skeletons == self._skeletons else result.replace(skeletons=self._skeletons)

    def trace_decoder(self, context: ExportContext) -> TracedDetections:
        from lookonce.models.tracing.box_ops import TracedDetections, tile_xy
        from lookonce.models.tracing.resize_ops import trace_image_size

        export = UltralyticsExport.from_spec(self.spec, self.files)
        tensor, offset, scales = self._trace_preprocess(context, export)
        optimize_yolo_graph(export.model.graph)
        inputs = [tensor] if export.threshold is None else [tensor, context.threshold]
        (output,) = context.tracer.inline_network(export.model, *inputs).values()
        detections = context.filter_detections(self._trace_rows(context, output[0]), self.class_names)
        detections = detections.apply_nms(context.options.iou, len(self.class_names))
        class_indices = context.tracer.add_constant([self.spec.classes.index(name) for name in export.class_names])
        boxes = detections.boxes - tile_xy(offset)
        detections = TracedDetections(boxes, detections.scores, class_indices[detections.classes])
        return detections.scale(scales).clip(trace_image_size(context.image))

    def _get_max_input_size(self, options: InferenceOptions) -> tuple[int, int]:
        return self._default_input_size if options.size == self.spec.input_size else (options.size, options.size)

    def _decode_rows(self, output: Array, options: InferenceOptions) -> _DecodedRows:
        self._check_row_shape(output.T)
        extras_start = 4 + len(self.class_names)
        top_scores = output[4:extras_start].max(axis=0)
        cells = np.flatnonzero(top_scores >= options.threshold)
        rows = output[:, cells].T.astype(np.float64)
        scores = top_scores[cells]
        classes = rows[:, 4:extras_start].argmax(axis=1)
        indices = np.flatnonzero(self._get_keep_mask(rows, scores, classes, options))
        boxes: FloatArray = rows[:, :4]
        extras = rows[:, extras_start:]
        max_iou = options.iou or 0.0
        if self._task == "obb":
            rotated_boxes = np.hstack([boxes, extras])
            indices = indices[rotated_nms(rotated_boxes[indices], scores[indices], classes[indices], max_iou)]
        else:
            boxes = make_boxes(boxes[:, :2], boxes[:, 2:])
            indices = indices[batched_nms(boxes[indices], scores[indices], classes[indices], max_iou)]
        return _DecodedRows(boxes[indices], scores[indices], classes[indices], extras[indices])

    def _get_keep_mask(
        self, rows: FloatArray, scores: FloatArray, classes: IntArray, options: InferenceOptions
    ) -> Array:
        return get_keep_mask(options, self.class_names[classes], scores) & np.isfinite(rows).all(axis=1)

    def _check_row_shape(self, rows: Array) -> None:
        if rows.ndim != 2 or rows.shape[1] != self._column_count:
            raise ModelError(
                f"{self.name} outputs rows of shape {rows.shape[1:]}, but its metadata implies {self._column_count}"
            )

    def _trace_rows(self, context: ExportContext, output: TracedTensor) -> TracedDetections:
        from lookonce.models.tracing.box_ops import TracedDetections, trace_boxes

        rows = output.apply("Transpose")
        boxes = trace_boxes(rows[:, :2], rows[:, 2:4])
        return TracedDetections(boxes, rows[:, 4:].reduce("Max", 1), rows[:, 4:].argmax())

    def _trace_preprocess(
        self, context: ExportContext, export: UltralyticsExport
    ) -> tuple[TracedTensor, TracedTensor, TracedTensor]:
        """Return the input tensor, the offset of the image in it, and the x and y scales back to the image."""
        from lookonce.models.tracing.resize_ops import (
            round_up_to_multiple,
            trace_bilinear_resize,
            trace_fitted_size,
            trace_image_size,
            trace_padding,
        )
        from lookonce.models.tracing.tracer import concatenate_tensors

        input_size = context.tracer.add_constant(list(self._get_max_input_size(context.options)))
        resized_size = trace_fitted_size(context.image, input_size)
        if export.has_dynamic_size:
            (input_size,) = context.tracer.add_while_loop(
                lambda size: (size[0] * size[1]).astype(np.float64) < self._min_input_area,
                lambda size: [size + (size[0] < size[1]).where(size.new_tensor([1, 0]), [0, 1]) * export.stride],
                round_up_to_multiple(resized_size, export.stride),
            )
        offset = (input_size - resized_size) / 2
        padded = trace_padding(trace_bilinear_resize(context.image, resized_size), offset, input_size, PADDING_GRAY)
        tensor = padded.apply("Transpose", perm=[2, 0, 1])
        if export.channel_count == 1:
            gray = (tensor.astype(np.int32) * np.reshape(_GRAY_WEIGHTS, (3, 1, 1))).reduce("Sum")
            tensor = ((gray + 2**14) / 2**15).astype(np.uint8)[None]
        scales = trace_image_size(context.image).astype(np.float32) / resized_size.astype(np.float32)
        return concatenate_tensors([tensor[None]] * export.batch_size), offset.astype(np.float32), scales


class EndToEndYolo(Yolo):
    """The network outputs a fixed number of final rows: box, score, class, then the extras. Unused rows are zero."""

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return replace(super().get_capabilities(spec), nms="in_graph", exposes_candidates=False)

    def _decode_rows(self, output: Array, options: InferenceOptions) -> _DecodedRows:
        self._check_row_shape(output)
        hint = "An export made without the nms option has no limit."
        warn_if_output_is_full(self.name, output[:, 4], len(output), options.threshold, hint)
        rows = output[output[:, 4] > 0].astype(np.float64)
        rows = rows[np.argsort(-rows[:, 4], kind="stable")]
        if not np.isin(rows[:, 5], np.arange(len(self.class_names))).all():
            raise ModelError(f"{self.name} outputs a class index that has no name in its metadata")
        rows = rows[self._get_keep_mask(rows, rows[:, 4], rows[:, 5].astype(np.intp), options)]
        return _DecodedRows(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.intp), rows[:, 6:])

    def _trace_rows(self, context: ExportContext, output: TracedTensor) -> TracedDetections:
        from lookonce.models.tracing.box_ops import TracedDetections

        detections = TracedDetections(output[:, :4], output[:, 4], output[:, 5].astype(np.int64))
        detections = detections.filter(output[:, 4] > 0)
        context.is_crowded = (detections.scores >= context.threshold).flatnonzero().shape[0] >= output.shape[0]
        return detections


def _decode_masks(prototypes: Array, coefficients: FloatArray, boxes: FloatArray, network_input: NetworkInput) -> Array:
    """Each mask is where a linear combination of the prototypes is positive. It is upsampled only inside its box."""
    prototype_count, map_height, map_width = prototypes.shape
    input_height, input_width = network_input.tensors[0].shape[2:]
    image_size = (network_input.width, network_input.height)
    input_to_map_scale = np.array([map_width / input_width, map_height / input_height])
    image_to_input = network_input.transforms[0].inverse()
    top_left, bottom_right = image_to_input.transform_points(np.array([(0, 0), image_size])) * input_to_map_scale
    scale = (bottom_right - top_left) / image_size
    flat_prototypes = prototypes.reshape(prototype_count, -1)
    masks = np.empty(len(boxes), object)
    for index, box in enumerate(np.ceil(boxes).astype(int).tolist()):
        logits = (coefficients[index].astype(np.float32) @ flat_prototypes).reshape(map_height, map_width)
        masks[index] = upsample_mask_in_box(box, logits, scale, image_size, top_left)
    return masks
