"""The `checkpoint.safetensors` format.

A tensor's key is "GROUP/NAME". The group "best" holds the weights of the best validation. Until the run has finished,
"last" holds the latest weights and "optimiser" the optimizer state. The file's metadata holds one JSON document.
Version 2 differs from version 1 only in the tensor names, which `tensor_names` translates.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from lookonce.errors import ModelError, UsageError
from lookonce.models.trained.metadata import CHECKPOINT_FILENAME, METADATA_KEY, ModelMetadata
from lookonce.system.filesystem import atomic_write_path, format_path
from lookonce.training.config import TrainingConfig
from lookonce.training.progress import TrainerState
from lookonce.training.tensor_names import upgrade_tensor_name

FORMAT_VERSION = 2

type StateDict = Mapping[str, Tensor]
type Shape = tuple[int, ...]


@dataclass(frozen=True)
class TrainingCheckpoint:
    """The content of a checkpoint file.

    Attributes:
        metadata: The metadata of the best model so far.
        config: The options of the run.
        state: The progress of the run.
        validation_names: The names of the validation samples.
        best_weights: The weights of the best model. Empty before the first validation.
        last_weights: The weights after the latest step. Empty once the run has finished.
        optimizer_state: The output of `ScheduledAdamW.get_state`. Empty once the run has finished.
    """

    metadata: ModelMetadata
    config: TrainingConfig
    state: TrainerState
    validation_names: tuple[str, ...]
    best_weights: StateDict
    last_weights: StateDict
    optimizer_state: StateDict

    @property
    def is_finished(self) -> bool:
        """Whether the run has finished, so that there is nothing to resume."""
        return not self.last_weights


def write_checkpoint(checkpoint: TrainingCheckpoint, directory: Path) -> None:
    """Atomically write the checkpoint file in the model directory `directory`."""
    groups = {"best": checkpoint.best_weights, "last": checkpoint.last_weights, "optimiser": checkpoint.optimizer_state}
    tensors = {
        f"{group_name}/{name}": tensor.cpu().contiguous()
        for group_name, group in groups.items()
        for name, tensor in group.items()
    }
    header = {
        "version": FORMAT_VERSION,
        "card": checkpoint.metadata.to_json(),
        "settings": checkpoint.config.to_dict(),
        "standing": checkpoint.state.to_dict(),
        "held_out": checkpoint.validation_names,
    }
    with atomic_write_path(directory / CHECKPOINT_FILENAME) as temp_path:
        temp_path.write_bytes(save(tensors, {METADATA_KEY: json.dumps(header)}))


def read_checkpoint(directory: Path) -> TrainingCheckpoint:
    """Read the checkpoint file in the model directory `directory`, in any format version up to the current one.

    Raises:
        ModelError: The file is missing, corrupt, or in a newer format.
    """
    path = directory / CHECKPOINT_FILENAME
    if not path.is_file():
        raise ModelError(f"{format_path(directory)} has no {CHECKPOINT_FILENAME}, so it cannot be trained further.")
    try:
        return _parse_checkpoint(path)
    except (SafetensorError, ValueError, KeyError, TypeError, UsageError) as error:
        raise ModelError(f"{format_path(path)} cannot be read ({error}).") from error


def load_network_weights(network: nn.Module, weights: StateDict) -> None:
    """Copy `weights` from a checkpoint into `network`.

    Raises:
        ModelError: A tensor is missing, is unknown to `network`, or has the wrong shape.
    """
    check_tensor_shapes(weights, get_tensor_shapes(network.state_dict()), "weights")
    network.load_state_dict(weights)


def get_tensor_shapes(tensors: StateDict) -> dict[str, Shape]:
    """Return the shape of every tensor, by name."""
    return {name: tensor.shape for name, tensor in tensors.items()}


def check_tensor_shapes(tensors: StateDict, expected_shapes: Mapping[str, Shape], description: str) -> None:
    """Check that a checkpoint's `tensors` have exactly the names and shapes of `expected_shapes`.

    Raises:
        ModelError: They differ. The message names the first differences, and calls the tensors `description`.
    """
    mismatches = [f"{name} is missing" for name in expected_shapes if name not in tensors]
    for name, tensor in tensors.items():
        if name not in expected_shapes:
            mismatches.append(f"{name} is unknown")
        elif tensor.shape != expected_shapes[name]:
            mismatches.append(f"{name} has shape {tuple(tensor.shape)} instead of {tuple(expected_shapes[name])}")
    if not mismatches:
        return
    max_listed = 3
    details = "; ".join(mismatches[:max_listed])
    if len(mismatches) > max_listed:
        details += f"; and {len(mismatches) - max_listed} more tensors differ"
    raise ModelError(f"The {description} in {CHECKPOINT_FILENAME} cannot be loaded into the network: {details}.")


def _parse_checkpoint(path: Path) -> TrainingCheckpoint:
    groups: dict[str, dict[str, Tensor]] = {"best": {}, "last": {}, "optimiser": {}}
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()[METADATA_KEY])
        version = header["version"]
        if version > FORMAT_VERSION:
            raise ValueError(f"it is in format version {version}, which needs a newer lookonce")
        metadata = ModelMetadata.from_json(header["card"])
        for key in list(file.keys()):
            group_name, _, name = key.partition("/")
            if group_name not in groups:
                raise ValueError(f"the tensor {key} is unknown")
            if version == 1:
                name = upgrade_tensor_name(name, metadata.task)
            # The clone releases the memory map, because a resumed run replaces the file.
            groups[group_name][name] = file.get_tensor(key).clone()
    return TrainingCheckpoint(
        metadata=metadata,
        config=TrainingConfig.from_dict(header["settings"]),
        state=TrainerState.from_dict(header["standing"]),
        validation_names=tuple(header["held_out"]),
        best_weights=groups["best"],
        last_weights=groups["last"],
        optimizer_state=groups["optimiser"],
    )
