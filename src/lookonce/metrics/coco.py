"""COCO average precision and recall for boxes, masks and keypoints. The `hotcoco` library does the matching."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import hotcoco
import numpy as np

from lookonce.geometry.arrays import FloatArray
from lookonce.geometry.boxes import xyxy_to_xywh
from lookonce.metrics.instances import InstanceTable, average_finite
from lookonce.metrics.matches import CURVE_IOU_THRESHOLDS, MATCH_IOU_THRESHOLD, AveragePrecisionResult, Matches

#: Indices into COCO's IoU thresholds, 0.5:0.05:0.95.
_IOU_INDICES = {0.5: 0, 0.75: 5, 0.9: 8}
#: The index of the area range "all".
_ALL_AREAS = 0
#: COCO's visibility flag for a labeled, visible keypoint.
_VISIBLE = 2


def compute_coco_metrics(
    ground_truth: InstanceTable,
    predictions: InstanceTable,
    image_count: int,
    class_count: int,
    oks_sigmas: Sequence[float] = (),
) -> AveragePrecisionResult:
    """Evaluate with the COCO protocol: on keypoints if the tables have them, else on masks, else on boxes.

    Args:
        ground_truth: The labeled instances.
        predictions: The predicted instances.
        image_count: The number of images, including those without instances.
        class_count: The number of classes.
        oks_sigmas: The OKS standard deviation of each keypoint.

    Returns:
        COCO's AP and AR metrics, overall and per class.
    """
    header: dict[str, Any] = {
        "images": [{"id": index} for index in range(image_count)],
        "categories": [{"id": index, "name": str(index)} for index in range(class_count)],
    }
    iou_type = _select_iou_type(ground_truth)
    if iou_type == "bbox":
        coco_ground_truth, coco_predictions = _build_box_datasets(header, ground_truth, predictions)
    else:
        coco_ground_truth = hotcoco.COCO({**header, "annotations": _build_annotations(ground_truth)})
        coco_predictions = hotcoco.COCO({**header, "annotations": _build_annotations(predictions)})
    evaluator = hotcoco.COCOeval(coco_ground_truth, coco_predictions, iou_type)
    if oks_sigmas:
        evaluator.params.kpt_oks_sigmas = list(oks_sigmas)
    evaluator.evaluate()
    evaluator.accumulate()

    accumulated = evaluator.eval or {}
    precision = _mask_undefined(accumulated["precision"][..., -1])  # (IoU, recall, class, area), most detections
    recall = _mask_undefined(accumulated["recall"])  # (IoU, class, area, max detections)
    per_class = _summarize_classes(evaluator, precision, recall, iou_type)
    return AveragePrecisionResult(
        metrics={name: float(average_finite(values)) for name, values in per_class.items()},
        per_class=per_class,
        precision_curves={iou: precision[_IOU_INDICES[iou], ..., _ALL_AREAS].T for iou in CURVE_IOU_THRESHOLDS},
        compute_matches=cache(partial(_extract_matches, evaluator, ground_truth, predictions)),
    )


def convert_to_coco_boxes(boxes: FloatArray) -> FloatArray:
    """Convert (N, 4) xyxy boxes to xywh. Rounding restores a COCO file's values, which decide an IoU of exactly 0.5."""
    return xyxy_to_xywh(boxes).round(9)


def _select_iou_type(instances: InstanceTable) -> str:
    if instances.points is not None:
        return "keypoints"
    return "bbox" if instances.masks is None else "segm"


def _mask_undefined(values: FloatArray) -> FloatArray:
    """Replace COCO's -1, which marks an entry without ground truth, with NaN."""
    return np.where(values < 0, np.nan, values)


def _summarize_classes(
    evaluator: hotcoco.COCOeval, precision: FloatArray, recall: FloatArray, iou_type: str
) -> dict[str, FloatArray]:
    # "small" gives the suffix "s", as in "APs".
    area_indices = {label[0]: index for index, label in enumerate(evaluator.params.area_rng_lbl) if index != _ALL_AREAS}
    per_class = {
        "AP": average_finite(precision[..., _ALL_AREAS], (0, 1)),
        "AP50": average_finite(precision[_IOU_INDICES[0.5], ..., _ALL_AREAS], 0),
        "AP75": average_finite(precision[_IOU_INDICES[0.75], ..., _ALL_AREAS], 0),
    }
    for suffix, area_index in area_indices.items():
        per_class[f"AP{suffix}"] = average_finite(precision[..., area_index], (0, 1))
    if iou_type == "keypoints":
        per_class["AR"] = average_finite(recall[..., _ALL_AREAS, 0], 0)
        per_class["AR50"] = recall[_IOU_INDICES[0.5], :, _ALL_AREAS, 0]
        per_class["AR75"] = recall[_IOU_INDICES[0.75], :, _ALL_AREAS, 0]
    else:
        for index, max_detections in enumerate(evaluator.params.max_dets):
            per_class[f"AR{max_detections}"] = average_finite(recall[..., _ALL_AREAS, index], 0)
    for suffix, area_index in area_indices.items():
        per_class[f"AR{suffix}"] = average_finite(recall[..., area_index, -1], 0)
    return per_class


def _build_box_datasets(
    header: dict[str, Any], ground_truth: InstanceTable, predictions: InstanceTable
) -> tuple[hotcoco.COCO, hotcoco.COCO]:
    """Build the datasets from arrays, which avoids one dict per annotation."""
    coco_ground_truth = hotcoco.COCO.from_arrays(
        header["images"],
        header["categories"],
        ground_truth.image_indices,
        ground_truth.class_indices,
        convert_to_coco_boxes(ground_truth.boxes),
        area=ground_truth.areas,
        iscrowd=ground_truth.is_ignored,
    )
    rows = np.column_stack(
        [
            predictions.image_indices,
            convert_to_coco_boxes(predictions.boxes),
            predictions.scores,
            predictions.class_indices,
        ]
    )
    coco_predictions = coco_ground_truth.load_res(rows)
    # `load_res` sets each area to width * height.
    custom_area_rows = np.flatnonzero(predictions.areas != rows[:, 3] * rows[:, 4])
    if len(custom_area_rows):
        coco_predictions.update_anns(ids=custom_area_rows + 1, area=predictions.areas[custom_area_rows])
    return coco_ground_truth, coco_predictions


def _build_annotations(instances: InstanceTable) -> list[dict[str, Any]]:
    arrays = {
        "id": np.arange(len(instances)) + 1,
        "image_id": instances.image_indices,
        "category_id": instances.class_indices,
        "bbox": convert_to_coco_boxes(instances.boxes),
        "area": instances.areas,
        "score": instances.scores,
        "iscrowd": instances.is_ignored.astype(int),
    }
    if instances.points is not None:
        is_labeled = np.isfinite(instances.points).all(axis=2)
        keypoints = np.dstack([np.nan_to_num(instances.points), _VISIBLE * is_labeled])
        arrays["keypoints"] = keypoints.reshape(-1, 3 * is_labeled.shape[1])
        arrays["num_keypoints"] = is_labeled.sum(axis=1)
    columns = {name: array.tolist() for name, array in arrays.items()}
    if instances.masks is not None:
        columns["segmentation"] = [mask.to_coco() for mask in instances.masks]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _extract_matches(evaluator: hotcoco.COCOeval, ground_truth: InstanceTable, predictions: InstanceTable) -> Matches:
    # The diagnostics are keyed by annotation id, which is the row plus 1.
    diagnostics = evaluator.image_diagnostics(iou_thr=MATCH_IOU_THRESHOLD, score_thr=1.0)

    is_required = np.zeros(len(ground_truth), bool)
    is_required[[annotation_id - 1 for annotation_id in diagnostics["gt_status"]]] = True

    matched_rows = np.full(len(ground_truth), -1)
    target_rows = [annotation_id - 1 for annotation_id in diagnostics["gt_match"]]
    matched_rows[target_rows] = [annotation_id - 1 for annotation_id in diagnostics["gt_match"].values()]

    is_false_positive = np.zeros(len(predictions), bool)
    statuses = diagnostics["dt_status"]
    is_false_positive[[annotation_id - 1 for annotation_id, status in statuses.items() if status == "fp"]] = True
    return Matches(ground_truth, predictions, is_required, matched_rows, is_false_positive)
