"""Inference on the images of a dataset, for evaluation."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from lookonce.datasets.dataset import Dataset, Sample
from lookonce.datasets.images import iterate_sample_images
from lookonce.errors import SourceError
from lookonce.evaluation.names import join_names
from lookonce.inference.stream import Stream
from lookonce.inference.watch import watch
from lookonce.models.model import Model
from lookonce.replay.saved_results import DEFAULT_FPS
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.system.progress import create_progress_bar

#: AP needs low-confidence predictions too.
_EVALUATION_THRESHOLD = 0.001
#: COCO evaluates at most 100 detections per class and image.
_MAX_MASKS_PER_IMAGE = 300


def get_output_types(model: Model) -> set[str]:
    """Return the annotation types that `model` predicts, including those of its second stage."""
    task = model.spec.task
    if model.capabilities.labels_whole_image:
        return {"class"}
    output_types = {"box", "track"}
    if model.capabilities.supports_masks:
        output_types.add("mask")
    if task == "oriented":
        output_types.add("oriented")
    if model.spec.skeleton:
        output_types.add("points")
    if model.second_stage:
        output_types |= get_output_types(model.second_stage)
    return output_types


def predict_samples(model: Model, samples: Sequence[Sample], kind: str, *, keep_threshold: bool = False) -> Dataset:
    """Run `model` on the images of `samples`.

    Args:
        model: The model to evaluate.
        samples: Ground-truth samples.
        kind: The evaluation protocol.
        keep_threshold: Use the model's confidence threshold instead of lowering it to 0.001.

    Returns:
        A dataset with the predictions for each sample.

    Raises:
        SourceError: If an image is missing or unreadable.
    """
    missing_names = [sample.name for sample in samples if sample.path is None and sample.embedded_image is None]
    if missing_names:
        raise SourceError(f"Evaluating a model needs the images, but these are missing: {join_names(missing_names)}")
    if kind in ("mask", "semantic"):
        model = model.using(masks=True)
    if kind == "track":  # Tracks are evaluated at the model's own threshold, as a user would get them.
        samples = sorted(samples, key=lambda sample: (sample.clip or "", sample.frame or 0))
        results = _predict_sequences(model, samples)
    elif keep_threshold or not model.capabilities.supports_low_threshold:
        results = _predict_images(model, samples)
    else:
        threshold = min(_EVALUATION_THRESHOLD, model.options.threshold)
        results = _predict_images(model.using(threshold=threshold), samples)

    predicted_samples = []
    with closing(results), create_progress_bar(model.name, len(samples), " images") as progress_bar:
        for sample, result in zip(samples, results, strict=True):
            annotations = result[:_MAX_MASKS_PER_IMAGE] if kind == "mask" else result
            predicted_samples.append(replace(sample, annotations=annotations, load_semantic_mask=None))
            progress_bar.update()
    return Dataset("model", Path(model.name), tuple(predicted_samples), _collect_output_classes(model), ())


def _collect_output_classes(model: Model) -> tuple[str, ...]:
    class_names = list(model.options.only or model.classes)
    second_stage = model.second_stage
    if second_stage:
        class_names += second_stage.options.only or second_stage.classes
    return tuple(dict.fromkeys(class_names))


def _predict_images(model: Model, samples: Sequence[Sample]) -> Generator[Found]:
    with closing(_iterate_frames(samples)) as frames, closing(watch(frames, model)) as frame_results:
        for _, result in frame_results:
            yield result


def _predict_sequences(model: Model, samples: Sequence[Sample]) -> Generator[Found]:
    for _, sequence in groupby(samples, lambda sample: sample.clip):
        with closing(_iterate_frames(list(sequence))) as frames:
            for _, result in Stream(model).process_frames(frames):
                yield result


def _iterate_frames(samples: Sequence[Sample]) -> Generator[Frame]:
    for image, sample in zip(iterate_sample_images(samples), samples, strict=True):
        if isinstance(image, SourceError):
            raise image  # Skipping it would report metrics of a subset as those of the dataset.
        time = (sample.frame or 0) / DEFAULT_FPS if sample.time is None else sample.time
        yield Frame(sample.name, time=time, image=image)
