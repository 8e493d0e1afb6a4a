"""The `TrainingTask` class of every task name."""

from collections.abc import Callable

from lookonce.models.trained.metadata import LANDMARK_MODEL_BY_TASK
from lookonce.training.data import TrainingData
from lookonce.training.networks.detector import DETECTOR_TASKS
from lookonce.training.tasks.autoencoder import AutoencoderTask
from lookonce.training.tasks.base import AnyTrainingTask, TaskOptions
from lookonce.training.tasks.classification import ClassificationTask
from lookonce.training.tasks.detection import DetectionTask
from lookonce.training.tasks.diffusion import DiffusionTask
from lookonce.training.tasks.gan import GanTask
from lookonce.training.tasks.gesture import GestureTask
from lookonce.training.tasks.semantic_segmentation import SemanticSegmentationTask

_TASK_CLASSES: dict[str, Callable[[TrainingData, TaskOptions], AnyTrainingTask]] = {
    "classify": ClassificationTask,
    **dict.fromkeys(DETECTOR_TASKS, DetectionTask),
    "semantic": SemanticSegmentationTask,
    **dict.fromkeys(LANDMARK_MODEL_BY_TASK, GestureTask),
    "autoencoder": AutoencoderTask,
    "gan": GanTask,
    "diffusion": DiffusionTask,
}


def create_task(data: TrainingData, options: TaskOptions) -> AnyTrainingTask:
    """Create the task `data.task`, with its network on the CPU."""
    return _TASK_CLASSES[data.task](data, options)
