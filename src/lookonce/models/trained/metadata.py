"""The metadata of a trained model, which is embedded in `model.onnx` and copied to `record.json`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from lookonce.errors import UsageError
from lookonce.models.model_files import format_versioned_name
from lookonce.registry.resolution import resolve_model
from lookonce.registry.specs import ModelSpec, PreprocessSpec, WeightsFile
from lookonce.structures.serialization import skeleton_from_json, skeleton_to_json
from lookonce.structures.skeletons import Skeleton

FORMAT_VERSION = 1
#: The key of lookonce's entry in the metadata of an ONNX or safetensors file.
METADATA_KEY = "lookonce"

#: The files in a model directory, next to `model_files.MODEL_FILENAME`.
METADATA_FILENAME = "record.json"
CHECKPOINT_FILENAME = "checkpoint.safetensors"
REPORT_FILENAME = "report.html"
#: A generative model's sample grid, and the directory with the grid of every validation.
SAMPLES_FILENAME = "samples.png"
SAMPLES_DIRECTORY = "samples"

#: The tasks that classify landmarks, and the model that predicts those landmarks.
LANDMARK_MODEL_BY_TASK = {"gesture": "hands-full", "posture": "pose-full"}
#: A trained classifier receives the full image, stretched to a square, with values in [0, 1].
CLASSIFIER_PREPROCESS = PreprocessSpec(1.0, (0.0,) * 3, (1.0,) * 3, "bilinear", stretch=True)
#: The class names of an autoencoder's predictions.
NORMAL_CLASS = "usual"
ANOMALY_CLASS = "unusual"


class _InferenceDefaults(NamedTuple):
    """The `ModelSpec` fields that follow from a training task."""

    task: str
    family: str
    iou: float | None = None


_INFERENCE_DEFAULTS_BY_TASK = {
    "classify": _InferenceDefaults("classify", "classifier"),
    "detect": _InferenceDefaults("objects", "trained-grid", iou=0.55),
    "oriented": _InferenceDefaults("oriented", "trained-grid", iou=0.5),
    "segment": _InferenceDefaults("segment", "trained-grid", iou=0.55),
    "points": _InferenceDefaults("points", "trained-grid", iou=0.55),
    "semantic": _InferenceDefaults("segment", "trained-unet"),
    "gesture": _InferenceDefaults("gesture", "trained-gestures", iou=0.3),
    "posture": _InferenceDefaults("posture", "trained-postures", iou=0.3),
    "autoencoder": _InferenceDefaults("unusual", "trained-autoencoder"),
}
_FULLY_CONVOLUTIONAL_FAMILIES = ("trained-grid", "trained-unet")
_FULLY_CONVOLUTIONAL_SIZES = range(64, 4096 + 1, 32)

#: The tasks that need no labels, and whose models generate images.
GENERATIVE_TASKS = ("autoencoder", "gan", "diffusion")
TRAINING_TASKS = tuple(dict.fromkeys([*_INFERENCE_DEFAULTS_BY_TASK, *GENERATIVE_TASKS]))


@dataclass(frozen=True)
class ModelMetadata:
    """Everything that inference needs to know about a trained model, apart from its graph.

    Attributes:
        name: The name of the directory that training wrote.
        task: One of `TRAINING_TASKS`.
        classes: The class names, in the order of the network's outputs.
        size: The longer side of the network's input, in pixels.
        initial_weights: "scratch", or the name of the published weights that training started from.
        license: The license of those weights.
        skeleton: The keypoints or landmarks of every instance, if the task has any.
        training_image_size: The median longer side of the training images in pixels, or 0 if it is unknown.
        threshold: The default minimum confidence score.
        scores: Validation metrics as fractions of 1, the primary metric first. The validation images were not
            trained on, but they did select the checkpoint.
        scored_images: The number of validation images behind `scores`.
        shape: The channels, height and width of a generative model's images.
        code_size: The length of an autoencoder's latent code or of a GAN's noise vector.
        schedule: A diffusion model's noise schedule, as the configuration of a diffusers scheduler.
    """

    name: str
    task: str
    classes: tuple[str, ...]
    size: int
    initial_weights: str
    license: str
    skeleton: Skeleton | None = None
    training_image_size: int = 0
    threshold: float = 0.0
    scores: dict[str, float | None] = field(default_factory=dict)
    scored_images: int = 0
    shape: tuple[int, ...] = ()
    code_size: int = 0
    schedule: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> str:
        """Serialize the metadata. The keys are the stored format, and do not follow the attribute names."""
        document: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "name": self.name,
            "task": self.task,
            "classes": self.classes,
            "size": self.size,
            "start": self.initial_weights,
            "licence": self.license,
            "skeleton": skeleton_to_json(self.skeleton) if self.skeleton else None,
            "picture_side": self.training_image_size,
            "threshold": self.threshold,
            "scores": self.scores,
            "scored_images": self.scored_images,
        }
        generative_entries = {"shape": self.shape, "code_size": self.code_size, "schedule": self.schedule}
        document |= {key: value for key, value in generative_entries.items() if value}
        return json.dumps(document, indent=2, ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse the output of `to_json`.

        Raises:
            ValueError: `text` is not valid metadata, or a newer release wrote it.
        """
        try:
            document = json.loads(text)
            version = document.pop("version")
            if version > FORMAT_VERSION:
                raise ValueError(f"it is in format version {version}, which needs a newer lookonce")
            task = document.pop("task")
            if task not in TRAINING_TASKS:
                raise ValueError(f"its task is {task!r}, which needs a newer lookonce")
            skeleton = document.pop("skeleton")
            metadata = cls(
                name=document.pop("name"),
                task=task,
                classes=tuple(document.pop("classes")),
                size=document.pop("size"),
                initial_weights=document.pop("start"),
                license=document.pop("licence"),
                skeleton=skeleton_from_json(skeleton) if skeleton else None,
                training_image_size=document.pop("picture_side", 0),
                threshold=document.pop("threshold", 0.0),
                scores=document.pop("scores", {}),
                scored_images=document.pop("scored_images", 0),
                shape=tuple(document.pop("shape", ())),
                code_size=document.pop("code_size", 0),
                schedule=document.pop("schedule", {}),
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"its metadata is incomplete: {error}") from error
        if document:
            raise ValueError(f"its metadata has the unknown key {next(iter(document))!r}")
        return metadata

    def build_spec(self, path: Path, weights: WeightsFile) -> tuple[ModelSpec, dict[str, Path]]:
        """Describe the model for inference. For gestures and postures, this may download the landmark model.

        Args:
            path: The ONNX file.
            weights: Its name, size and checksum.

        Returns:
            The spec, and the path of every file that the model needs, by role.

        Raises:
            UsageError: The model is a GAN or a diffusion model.
        """
        if self.task not in _INFERENCE_DEFAULTS_BY_TASK:
            model_type = "GAN" if self.task == "gan" else self.task
            raise UsageError(
                f"{self.name} is a {model_type} model, which generates images and makes no predictions. "
                "Use `lookonce generate` or lo.generate."
            )
        defaults = _INFERENCE_DEFAULTS_BY_TASK[self.task]
        files: dict[str, Path] = {}
        if self.task in LANDMARK_MODEL_BY_TASK:
            _, landmark_files = resolve_model(LANDMARK_MODEL_BY_TASK[self.task])
            files.update(landmark_files)
        files["network"] = path
        is_fully_convolutional = defaults.family in _FULLY_CONVOLUTIONAL_FAMILIES
        spec = ModelSpec(
            format_versioned_name(weights, self.name),
            {"network": weights},
            task=defaults.task,
            family=defaults.family,
            license=self.license,
            classes=(NORMAL_CLASS, ANOMALY_CLASS) if self.task == "autoencoder" else self.classes,
            threshold=self.threshold,
            iou=defaults.iou,
            input_size=self.size,
            supported_sizes=_FULLY_CONVOLUTIONAL_SIZES if is_fully_convolutional else None,
            skeleton=self.skeleton,
            training_image_size=self.training_image_size if is_fully_convolutional else 0,
            preprocess=CLASSIFIER_PREPROCESS if self.task == "classify" else None,
        )
        return spec, files
