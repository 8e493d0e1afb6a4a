"""`evaluate`: scoring saved predictions or a model against a labeled dataset.

The modules of the individual protocols and of the models are imported on demand, to keep start-up short.
"""

import logging
from collections.abc import Collection, Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from lookonce.datasets.dataset import Dataset
from lookonce.datasets.loader import load_dataset
from lookonce.errors import SourceError, UsageError, make_unknown_name_error
from lookonce.evaluation.coco_results import is_coco_results_file, load_coco_predictions
from lookonce.evaluation.matching import MatchedDatasets, match_datasets, resolve_dataset_classes
from lookonce.evaluation.result import EvaluationResult
from lookonce.evaluation.scores import KIND_DESCRIPTIONS, Scores
from lookonce.models.model_files import is_model_path
from lookonce.registry.timm_hub import is_timm_name
from lookonce.system.filesystem import expand_user_path, format_path

if TYPE_CHECKING:
    from lookonce.models.model import Model
    from lookonce.models.options import OptionOverrides

logger = logging.getLogger(__name__)

_TYPES_WITH_BOXES = {"box", "mask", "points", "oriented", "track"}
#: For each kind of evaluation, the annotation types that can serve as its ground truth, and as its predictions.
_GROUND_TRUTH_TYPES = {kind: {kind} for kind in KIND_DESCRIPTIONS} | {
    "box": _TYPES_WITH_BOXES,
    "voc": _TYPES_WITH_BOXES,
}
_PREDICTION_TYPES = _GROUND_TRUTH_TYPES | {
    "semantic": {"semantic", "mask"},
    "class": {"class", *_TYPES_WITH_BOXES},
}


def evaluate(
    truth: str | PathLike[str] | Dataset,
    predictions: str | PathLike[str] | Dataset | Model,
    split: str | None = None,
    kind: str | None = None,
    *,
    ignore: str | Iterable[str] = (),
    **options: Unpack[OptionOverrides],
) -> Scores:
    """Evaluate saved predictions or a model against a labeled dataset.

    Images and classes are matched by name. Names that do not match are logged as warnings, and listed in
    `Scores.unmatched`.

    Args:
        truth: The ground truth: a file or directory in any supported dataset format.
        predictions: A file or directory of saved predictions, or a model, its name or its path.
        split: The split to evaluate, such as "val". By default all splits are evaluated together.
        kind: The protocol: "box", "mask", "points", "oriented", "voc", "semantic", "class" or "track". The default is
            the most specific one that both the ground truth and the predictions support.
        ignore: The names or ids of classes to exclude. In semantic masks their pixels become void.
        **options: Inference options for a model, as for `load`. Unless `threshold` is among them, a detector runs at a
            confidence threshold of 0.001. Tracking and landmark cascades use the model's own threshold.

    Returns:
        The metrics, such as `scores["AP"]` for COCO mAP.

    Raises:
        UsageError: If `kind`, `split` or `ignore` does not fit the data, or `options` accompany saved predictions.
        SourceError: If a file is missing or malformed, or no image or no class matches.
    """
    scores = compute_scores(truth, predictions, split, kind, ignore, **options)
    for warning in scores.warnings:
        logger.warning("%s: %s", scores.name, warning)
    return scores


def compute_scores(
    truth: str | PathLike[str] | Dataset,
    predictions: str | PathLike[str] | Dataset | Model,
    split: str | None,
    kind: str | None,
    ignore: str | Iterable[str],
    **options: Unpack[OptionOverrides],
) -> Scores:
    """Do the same as `evaluate`, without logging the warnings."""
    if kind is not None and kind not in KIND_DESCRIPTIONS:
        raise make_unknown_name_error("kind", kind, KIND_DESCRIPTIONS)
    ignore = [ignore] if isinstance(ignore, str) else list(map(str, ignore))
    ground_truth = _load_ground_truth(truth, kind)
    source = _load_prediction_source(predictions, ground_truth, options)
    if kind is None and "points" in _get_prediction_types(source) and "points" not in ground_truth.annotation_types:
        keypoint_ground_truth = _load_ground_truth(truth, "points")  # COCO stores keypoints in a separate file.
        if "points" in keypoint_ground_truth.annotation_types:
            ground_truth = keypoint_ground_truth
            if isinstance(source, Dataset):
                source = _load_prediction_source(predictions, ground_truth, {})
    name = _get_display_name(predictions, source)
    kind = _select_kind(kind, ground_truth, _get_prediction_types(source), name)
    samples = ground_truth.samples if split is None else ground_truth.select_split(split).samples
    if not samples:
        raise SourceError(f"{ground_truth.root} has no images to evaluate.")
    fallback_notices = []
    if not isinstance(source, Dataset):
        from lookonce.evaluation.predictions import predict_samples

        fallback_notices = source.fallback_notices
        resolve_dataset_classes(ground_truth, ignore)  # Rejects an unknown class before inference, not after it.
        source = predict_samples(source, samples, kind, keep_threshold=options.get("threshold") is not None)

    datasets = match_datasets(ground_truth, source, samples, ignore)
    datasets.warnings += [*fallback_notices, *ground_truth.unfinished_messages]
    if split is None and len(ground_truth.splits) > 1:
        split_names = ", ".join(ground_truth.splits)
        datasets.warnings.append(f"The splits {split_names} are evaluated together, because no split was selected")
    return Scores(name, kind, split, datasets, _run_protocol(datasets, kind))


def is_saved_predictions(predictions: object) -> bool:
    """Return whether `predictions` is a dataset or an existing path that is not a model."""
    if isinstance(predictions, str | PathLike):
        path = expand_user_path(predictions)
        return path.exists() and not is_model_path(path)
    return isinstance(predictions, Dataset)


def _load_ground_truth(truth: str | PathLike[str] | Dataset, kind: str | None) -> Dataset:
    dataset = truth if isinstance(truth, Dataset) else load_dataset(truth, annotation_type=kind)
    return dataset.require_valid_labels()


def _load_prediction_source(
    predictions: str | PathLike[str] | Dataset | Model, ground_truth: Dataset, options: OptionOverrides
) -> Dataset | Model:
    option_names = [name for name, value in options.items() if value is not None]
    if option_names and is_saved_predictions(predictions):
        raise UsageError(f"{option_names[0]} is an option of a model. Saved predictions are evaluated unchanged.")
    if isinstance(predictions, Dataset):
        return predictions.require_valid_labels()
    if isinstance(predictions, str | PathLike):
        path = expand_user_path(predictions)
        if is_model_path(path):
            predictions = path
        elif is_coco_results_file(path):
            return load_coco_predictions(path, ground_truth).require_valid_labels()
        elif path.exists():
            return load_dataset(path, ground_truth=ground_truth).require_valid_labels()
        elif not _could_be_model_name(predictions, path):
            raise SourceError(f"{format_path(path)}: no such file or directory.")
    from lookonce.models.factory import get_model

    return get_model(predictions, **options)


def _could_be_model_name(value: str | PathLike[str], path: Path) -> bool:
    """A registry name has no directory and no suffix."""
    return isinstance(value, str) and (is_timm_name(value) or path.stem == value)


def _get_display_name(predictions: object, source: Dataset | Model) -> str:
    if not isinstance(source, Dataset):
        return source.name
    path = Path(predictions) if isinstance(predictions, str | PathLike) else source.root
    return format_path(path.resolve().name)


def _get_prediction_types(source: Dataset | Model) -> Collection[str]:
    """Return the predicted annotation types. Empty predictions have none, and can be evaluated with any kind."""
    if not isinstance(source, Dataset):
        from lookonce.evaluation.predictions import get_output_types

        return get_output_types(source)
    if not any(sample.label_count for sample in source.samples):
        return ()
    annotation_types = set(source.annotation_types)
    if "track" in annotation_types and all(sample.annotations.ids is None for sample in source.samples):
        annotation_types.remove("track")
    return annotation_types


def _select_kind(requested: str | None, ground_truth: Dataset, prediction_types: Collection[str], name: str) -> str:
    """Validate the `requested` kind, or select the most specific one that the data supports."""
    kinds_by_priority = dict.fromkeys([*ground_truth.annotation_types, *KIND_DESCRIPTIONS])
    labeled_kinds = [
        kind for kind in kinds_by_priority if _GROUND_TRUTH_TYPES[kind].intersection(ground_truth.annotation_types)
    ]
    supported_kinds = [
        kind for kind in labeled_kinds if not prediction_types or _PREDICTION_TYPES[kind].intersection(prediction_types)
    ]
    if requested is None:
        if supported_kinds:
            return supported_kinds[0]
    elif requested in supported_kinds:
        return requested
    elif requested not in labeled_kinds:
        raise UsageError(
            f"The labels of {ground_truth.root} do not support the kind {requested}, only {', '.join(labeled_kinds)}."
        )
    message = f"{name} has no predictions of the kind {requested or ' or '.join(labeled_kinds)}."
    if supported_kinds:
        message += f" Supported kinds: {', '.join(supported_kinds)}."
    raise UsageError(message)


def _run_protocol(datasets: MatchedDatasets, kind: str) -> EvaluationResult:
    if kind == "track":
        from lookonce.evaluation.tracks import evaluate_tracks

        return evaluate_tracks(datasets)
    if kind == "class":
        from lookonce.evaluation.classification import evaluate_classification

        return evaluate_classification(datasets)
    if kind == "semantic":
        from lookonce.evaluation.classification import evaluate_semantic_segmentation

        return evaluate_semantic_segmentation(datasets)
    from lookonce.evaluation.detection import evaluate_instances

    return evaluate_instances(datasets, kind)
