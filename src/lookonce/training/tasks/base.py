"""The interface between the trainer and everything that is specific to a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lookonce.geometry.arrays import Array, ImageArray
from lookonce.models.trained.metadata import ModelMetadata
from lookonce.training.data import TrainingData
from lookonce.training.networks.base import ExportableNetwork
from lookonce.training.networks.pretrained import InitialWeights
from lookonce.training.snapshot import NetworkSnapshot
from lookonce.training.validation import ValidationResult, evaluate_session

_PRETRAINED_LEARNING_RATE_MULTIPLIER = 0.25


@dataclass(frozen=True)
class TaskOptions:
    """The settings that a task is constructed with. An unset value selects the task's default for the data.

    Attributes:
        initial_weights: The weights to start from.
        input_size: The longer side of the network's input, in pixels.
        batch_size: The number of samples per step.
        image_shape: The channels, height and width of a generative model's images. It overrides `input_size`.
        code_size: The length of an autoencoder's latent code.
    """

    initial_weights: InitialWeights
    input_size: int | None = None
    batch_size: int | None = None
    image_shape: tuple[int, ...] = ()
    code_size: int | None = None


class TrainingTask[SampleT, BatchT](ABC):
    """A network with its samples, loss and validation.

    `SampleT` is one augmented image with its labels, and `BatchT` is the collated form of several. The constructor of
    a subclass sets `network` and `input_size`, and must draw its initial weights from torch's global generator.

    Attributes:
        data: The training and validation sets.
        options: The requested settings.
        network: The network to train.
        input_size: The longer side of the network's input at inference, in pixels.
        device: The device that `network` is on.
        learning_rate: The default peak learning rate.
        beta1: AdamW's decay rate for the mean gradient.
        default_batch_size: The batch size unless `options` sets one.
        pretrained_prefixes: The name prefixes of the pretrained parameters, which get a lower learning rate.
        class_parameter_names: The parameters that have one row per class.
        primary_metric: The validation metric that selects the best model.
        default_threshold: The model's confidence threshold, unless validation selects one.
    """

    network: ExportableNetwork
    input_size: int
    learning_rate: float
    beta1 = 0.9
    default_batch_size: int
    pretrained_prefixes: tuple[str, ...] = ()
    class_parameter_names: tuple[str, ...] = ()
    primary_metric: str
    default_threshold = 0.0

    def __init__(self, data: TrainingData, options: TaskOptions) -> None:
        self.data = data
        self.options = options
        self.device = torch.device("cpu")

    @property
    def sample_count(self) -> int:
        """The number of samples in an epoch."""
        return len(self.data.train_samples)

    @property
    def batch_size(self) -> int:
        """The number of samples per step."""
        return self.options.batch_size or self.default_batch_size

    @property
    def steps_per_epoch(self) -> float:
        """The number of steps in an epoch, with a fractional part."""
        return self.sample_count / self.batch_size

    @abstractmethod
    def load_sample(self, index: int, rng: np.random.Generator) -> SampleT:
        """Load and augment training sample `index`. It may run in any thread, and must draw only from `rng`."""

    @abstractmethod
    def collate(self, samples: Sequence[SampleT]) -> BatchT:
        """Combine `samples` into a batch on the CPU. It may run in any thread."""

    @abstractmethod
    def compute_loss(self, batch: BatchT) -> Tensor:
        """Move `batch` to `device`, and return its scalar loss. The trainer has enabled autocast."""

    @abstractmethod
    def draw_sample(self, sample: SampleT) -> ImageArray:
        """Render `sample` with its labels as an RGB image, for the report."""

    def validate(self, snapshot: NetworkSnapshot, metadata: ModelMetadata, max_images: int) -> ValidationResult:
        """Evaluate the weights in `snapshot` on at most `max_images` validation images."""
        metadata = replace(metadata, threshold=self.default_threshold)
        return evaluate_session(snapshot.create_session(), metadata, self.data, max_images)

    def build_metadata(self, name: str) -> ModelMetadata:
        """Return the metadata of the model `name`, without metrics."""
        return ModelMetadata(
            name=name,
            task=self.data.task,
            classes=self.data.classes,
            size=self.input_size,
            initial_weights=self.options.initial_weights.name,
            license=self.options.initial_weights.license,
            skeleton=self.data.skeleton,
            training_image_size=self.data.median_image_size,
        )

    def initialize_from_data(self) -> None:  # noqa: B027
        """Set any weights that have a closed-form solution. Not called if a checkpoint supplies the weights."""

    def calibrate(self) -> None:  # noqa: B027
        """Update any buffers that are derived from the weights, before a validation. This must not affect training."""

    def get_learning_rate_multiplier(self, parameter_name: str) -> float:
        """Return the factor on the learning rate of a parameter. Class rows always get the full rate."""
        if parameter_name.startswith(self.pretrained_prefixes) and parameter_name not in self.class_parameter_names:
            return _PRETRAINED_LEARNING_RATE_MULTIPLIER
        return 1.0

    def get_class_row_count(self, class_count: int) -> int:
        """Return the number of rows that `class_parameter_names` have in a model of `class_count` classes."""
        return class_count

    def move_to_device(self, device: torch.device) -> None:
        """Move the network, and all later batches, to `device`."""
        self.device = device
        self.network.to(device)


type AnyTrainingTask = TrainingTask[Any, Any]


def stack_to_tensor(arrays: Sequence[Array]) -> Tensor:
    """Stack arrays of one shape along a new first axis."""
    return torch.from_numpy(np.stack(arrays))
