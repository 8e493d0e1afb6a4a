"""Matching of a predictions dataset to a ground-truth dataset: images, frames and classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lookonce.datasets.dataset import Dataset, Sample
from lookonce.datasets.formats.yolo import SCORE_ORDER_ISSUE
from lookonce.errors import SourceError, make_unknown_name_error
from lookonce.evaluation.names import are_placeholder_names, join_names, match_names, match_paths
from lookonce.metrics.mot import MOT_CLASSES

#: For each key of `Scores.unmatched`, its effect on the metrics.
UNMATCHED_MESSAGES = {
    "predicted_classes": "Predicted classes that are not in the ground truth, and so are never correct",
    "labelled_classes": "Ground-truth classes without predictions, counted as false negatives",
    "predicted_images": "Predicted images that are not in the ground truth, excluded",
    "labelled_images": "Ground-truth images without predictions, counted as false negatives",
    "labelled_sequences": "Ground-truth sequences without predictions, excluded",
    "labelled_points": "Ground-truth keypoints without predictions, excluded",
}
#: Prediction formats that store their own image sizes. The others copy them from the ground truth.
_FORMATS_WITH_IMAGE_SIZES = ("results", "coco", "model")
#: Equivalent class names in MOT ground truth, in order of preference.
_PEDESTRIAN_NAMES = ("pedestrian", "person")


@dataclass(eq=False)
class MatchedDatasets:
    """Ground truth and predictions whose images and classes have been matched.

    Attributes:
        ground_truth: The labeled dataset.
        predictions: The predictions, as a dataset.
        pairs: Each evaluated ground-truth sample, with its predictions or None.
        classes: The evaluated class names.
        target_class_indices: The index in `classes` of each evaluated ground-truth class name.
        predicted_class_indices: The index in `classes` of each predicted class name that has one.
        unmatched: Names by the keys of `UNMATCHED_MESSAGES`. Evaluation protocols may add to it.
        warnings: Other messages for the user. Evaluation protocols may add to it.
    """

    ground_truth: Dataset
    predictions: Dataset
    pairs: list[tuple[Sample, Sample | None]]
    classes: tuple[str, ...]
    target_class_indices: Mapping[str, int]
    predicted_class_indices: Mapping[str, int]
    unmatched: dict[str, list[str]]
    warnings: list[str] = field(default_factory=list)


def match_datasets(
    ground_truth: Dataset, predictions: Dataset, samples: Sequence[Sample], ignore: Iterable[str]
) -> MatchedDatasets:
    """Match the images and classes of `predictions` to those of `ground_truth`.

    Args:
        ground_truth: The labeled dataset.
        predictions: The predictions.
        samples: The samples of `ground_truth` to evaluate. Predictions for its other samples are skipped silently.
        ignore: The names or ids of ground-truth classes to exclude.

    Raises:
        SourceError: If no image or no class matches, or a match is ambiguous.
    """
    warnings = [issue.message.capitalize() for issue in predictions.issues if issue.issue_type == SCORE_ORDER_ISSUE]
    pairs, unmatched = _match_samples(ground_truth, predictions, samples)
    class_map = _match_classes(ground_truth, predictions, warnings)
    ignored_classes = resolve_dataset_classes(ground_truth, ignore)
    classes = tuple(name for name in ground_truth.classes if name not in ignored_classes)
    class_indices = {name: index for index, name in enumerate(classes)}

    predicted_names = _collect_class_names(prediction for _, prediction in pairs if prediction)
    if not predicted_names and _has_semantic_masks(predictions):
        predicted_names = set(predictions.classes)
    if predicted_names and not class_map:
        raise SourceError(
            f"No predicted class is in the ground truth. Predicted: {join_names(sorted(predicted_names))}. "
            f"Ground truth: {join_names(ground_truth.classes)}."
        )
    unmatched["predicted_classes"] = sorted(predicted_names - class_map.keys())
    unpredicted_names = set(classes) - set(class_map.values())
    if unpredicted_names and not _is_mot_format(ground_truth):
        if not _has_semantic_masks(ground_truth):
            unpredicted_names &= _collect_class_names(target for target, _ in pairs)
        unmatched["labelled_classes"] = sorted(unpredicted_names)

    if predictions.format in _FORMATS_WITH_IMAGE_SIZES:
        resized_names = [
            target.name for target, prediction in pairs if prediction and _differ_in_size(target, prediction)
        ]
        if resized_names:
            warnings.append(f"The predictions and the ground truth differ in image size: {join_names(resized_names)}")
    return MatchedDatasets(
        ground_truth=ground_truth,
        predictions=predictions,
        pairs=pairs,
        classes=classes,
        target_class_indices=class_indices,
        predicted_class_indices={
            name: class_indices[target_name] for name, target_name in class_map.items() if target_name in class_indices
        },
        unmatched=unmatched,
        warnings=warnings,
    )


def resolve_dataset_classes(dataset: Dataset, names_or_ids: Iterable[str]) -> set[str]:
    """Return the class names of `dataset` that the entries of `names_or_ids` refer to.

    Raises:
        UsageError: If an entry is neither a class name nor a class id.
    """
    requested = list(names_or_ids)
    names_by_key = {str(class_id): name for name, class_id in dataset.class_ids.items()}
    names_by_key |= match_names(dataset.classes, requested)
    for key in requested:
        if key not in names_by_key:
            raise make_unknown_name_error("ground-truth class", key, dataset.classes)
    return {names_by_key[key] for key in requested}


def _is_mot_format(dataset: Dataset) -> bool:
    return dataset.format.startswith("mot")


def _has_semantic_masks(dataset: Dataset) -> bool:
    return bool(dataset.samples) and dataset.samples[0].load_semantic_mask is not None


def _collect_class_names(samples: Iterable[Sample]) -> set[str]:
    return set().union(*(sample.annotations.names.tolist() for sample in samples))


def _differ_in_size(first: Sample, second: Sample) -> bool:
    """An unknown size, which is 0, equals any other."""
    first_size = (first.annotations.width, first.annotations.height)
    second_size = (second.annotations.width, second.annotations.height)
    return first_size != second_size and all(first_size + second_size)


def _match_classes(ground_truth: Dataset, predictions: Dataset, warnings: list[str]) -> dict[str, str]:
    """Map predicted class names to ground-truth class names, appending to `warnings` if they are matched by id."""
    class_map = match_names(ground_truth.classes, predictions.classes)
    if _is_mot_format(ground_truth):
        pedestrian_map = _match_pedestrian_classes(ground_truth, predictions)
        if pedestrian_map and set(ground_truth.classes) <= set(MOT_CLASSES):
            return pedestrian_map
        class_map |= pedestrian_map
    if class_map or not predictions.classes:
        return class_map
    if predictions.format == "mot15" and ground_truth.classes:  # Tracker output has no class column.
        return dict.fromkeys(predictions.classes, ground_truth.classes[0])

    targets_are_numbered = are_placeholder_names(ground_truth.classes)
    if targets_are_numbered == are_placeholder_names(predictions.classes):
        return {}
    if targets_are_numbered and "class" in ground_truth.annotation_types:
        return {}  # A classification directory named "3", like the MNIST label 3, is a name.
    warnings.append("Classes are matched by number, because the ground truth or the predictions have no class names")
    return _match_classes_by_id(ground_truth, predictions, targets_are_numbered)


def _match_pedestrian_classes(ground_truth: Dataset, predictions: Dataset) -> dict[str, str]:
    for target_name in _PEDESTRIAN_NAMES:
        if target_name in ground_truth.classes:
            return {name: target_name for name in _PEDESTRIAN_NAMES if name in predictions.classes}
    return {}


def _match_classes_by_id(ground_truth: Dataset, predictions: Dataset, targets_are_numbered: bool) -> dict[str, str]:
    target_names = {class_id: name for name, class_id in _get_class_ids(ground_truth).items()}
    predicted_ids = _get_class_ids(predictions)
    if not targets_are_numbered:
        if ground_truth.format == "coco" and predictions.format in ("yolo", "detections"):
            # These formats number COCO's categories from 0. Roboflow exports prepend a category without instances.
            classes = ground_truth.classes
            if ground_truth.class_ids.get(classes[0]) == 0 and classes[0] not in _collect_class_names(
                ground_truth.samples
            ):
                classes = classes[1:]
            target_names = dict(enumerate(classes))
        used_ids = set(predicted_ids.values())
        shifted_ids = {class_id - 1 for class_id in used_ids}
        if used_ids - target_names.keys() and shifted_ids <= target_names.keys():
            raise SourceError(
                "The predicted class ids appear to count from 1 and the ground-truth ids from 0: there is no class "
                f"{max(used_ids)}. Give the predictions class names, or renumber them."
            )
    return {name: target_names[class_id] for name, class_id in predicted_ids.items() if class_id in target_names}


def _get_class_ids(dataset: Dataset) -> Mapping[str, int]:
    if all(name.isdecimal() for name in dataset.classes):
        return {name: int(name) for name in dataset.classes}
    return dataset.class_ids or {name: index for index, name in enumerate(dataset.classes)}


def _match_samples(
    ground_truth: Dataset, predictions: Dataset, samples: Sequence[Sample]
) -> tuple[list[tuple[Sample, Sample | None]], dict[str, list[str]]]:
    """Return the (target, prediction) pairs of `samples`, and the names of unmatched sequences and images."""
    unmatched: dict[str, list[str]] = {}
    all_samples = (*ground_truth.samples, *predictions.samples)
    are_video_frames = all(sample.clip and sample.frame is not None for sample in all_samples)
    if are_video_frames and predictions.samples:
        sequence_map = _match_sequences(ground_truth, predictions)
        targets_by_frame = {(target.clip, target.frame): target for target in ground_truth.samples}
        targets = {
            prediction: targets_by_frame.get((sequence_map.get(str(prediction.clip)), prediction.frame))
            for prediction in predictions.samples
        }
        matched_sequences = set(sequence_map.values())
        unmatched["labelled_sequences"] = sorted({str(sample.clip) for sample in samples} - matched_sequences)
        samples = [sample for sample in samples if sample.clip in matched_sequences]
    else:
        targets = _match_images(ground_truth.samples, predictions.samples, samples)

    predictions_by_target = {target: prediction for prediction, target in targets.items() if target}
    if predictions.samples and not any(sample in predictions_by_target for sample in samples):
        predicted_names = join_names((prediction.name for prediction in targets), 3)
        target_names = join_names((sample.name for sample in samples or ground_truth.samples), 3)
        raise SourceError(
            f"No predicted image is among the evaluated images. Predicted: {predicted_names}. "
            f"Ground truth: {target_names}."
        )
    unmatched["predicted_images"] = [prediction.name for prediction, target in targets.items() if not target]
    if not are_video_frames:  # Tracker output has no line for an empty frame.
        unmatched["labelled_images"] = [sample.name for sample in samples if sample not in predictions_by_target]
    if len({type(sample.image_id) for sample in samples}) == 1:
        # pycocotools breaks ties between equal scores by image id.
        samples = sorted(samples, key=lambda sample: 0 if sample.image_id is None else sample.image_id)
    return [(sample, predictions_by_target.get(sample)) for sample in samples], unmatched


def _match_images(
    all_targets: Sequence[Sample], predictions: Sequence[Sample], selected_targets: Sequence[Sample]
) -> dict[Sample, Sample | None]:
    """Map each prediction to its target. A path that occurs in several splits matches the selected one."""
    _check_unique_names(selected_targets)
    _check_unique_names(predictions)
    selected_set = set(selected_targets)
    other_targets = [target for target in all_targets if target not in selected_set]
    matches: dict[Sample, Sample | None] = dict.fromkeys(predictions)
    for targets in (selected_targets, other_targets):
        targets_by_name = {target.name: target for target in targets}
        pending = {prediction.name: prediction for prediction, target in matches.items() if target is None}
        aliases = {name: _get_path_aliases(target) for name, target in targets_by_name.items()}
        for path, name in match_paths(aliases, pending).items():
            matches[pending[path]] = targets_by_name[name]
    return matches


def _check_unique_names(samples: Sequence[Sample]) -> None:
    samples_by_name: dict[str, Sample] = {}
    duplicates = [sample.name for sample in samples if samples_by_name.setdefault(sample.name, sample) is not sample]
    if duplicates:
        raise SourceError(f"Image names must be unique, but more than one image is named {join_names(duplicates)}.")


def _match_sequences(ground_truth: Dataset, predictions: Dataset) -> dict[str, str]:
    """Map predicted sequence names to ground-truth names. A sequence also matches by the path of its video."""
    aliases = {str(sample.clip): _get_path_aliases(sample) for sample in ground_truth.samples}
    predicted_names = list(dict.fromkeys(str(sample.clip) for sample in predictions.samples))
    if len(aliases) == len(predicted_names) == 1:  # A single file of tracks may have any name.
        return dict(zip(predicted_names, aliases, strict=True))
    return match_paths(aliases, predicted_names)


def _get_path_aliases(sample: Sample) -> list[str]:
    return [str(sample.path)] if sample.path else []
