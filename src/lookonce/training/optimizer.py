"""AdamW with per-parameter learning rates, a warmup and decay schedule, and state that is stored by name."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from lookonce.training.checkpoint import check_tensor_shapes

_WEIGHT_DECAY = 0.02
_BETA2 = 0.99
_MAX_GRADIENT_NORM = 5.0
#: The warmup lasts for this fraction of the run, and for at least this many steps.
_WARMUP_FRACTION = 0.02
_MIN_WARMUP_STEPS = 20
_INITIAL_WARMUP_FACTOR = 0.01
#: The learning rate decays linearly over this final fraction of the run, to this factor of its peak.
_DECAY_FRACTION = 0.7
_FINAL_DECAY_FACTOR = 0.005


class ScheduledAdamW:
    """Optimizes the trainable parameters of a network. Biases and normalization weights get no weight decay.

    Args:
        network: The network, on its final device and in its final memory format.
        learning_rate: The peak learning rate.
        beta1: The decay rate of the mean gradient.
        get_multiplier: Returns the factor on `learning_rate` for a parameter name.
    """

    def __init__(
        self, network: nn.Module, learning_rate: float, beta1: float, get_multiplier: Callable[[str], float]
    ) -> None:
        self._parameters = {name: value for name, value in network.named_parameters() if value.requires_grad}
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, parameter in self._parameters.items():
            weight_decay = _WEIGHT_DECAY if parameter.ndim > 1 else 0.0
            groups.setdefault((get_multiplier(name), weight_decay), []).append(parameter)
        parameter_groups = [
            {"params": parameters, "peak_lr": multiplier * learning_rate, "weight_decay": weight_decay}
            for (multiplier, weight_decay), parameters in groups.items()
        ]
        self._optimizer = torch.optim.AdamW(parameter_groups, betas=(beta1, _BETA2), fused=True)

    def zero_grad(self) -> None:
        """Discard the gradients."""
        self._optimizer.zero_grad()

    def clip_gradients(self) -> float:
        """Clip the total gradient norm, and return its value before clipping."""
        return torch.nn.utils.clip_grad_norm_(self._parameters.values(), _MAX_GRADIENT_NORM, foreach=True).item()

    def update_parameters(self, step: int, completed_fraction: float) -> None:
        """Apply the gradients with the learning rate of `step`, which starts at `completed_fraction` of the run."""
        warmup_factor = min(
            1.0,
            max(completed_fraction / _WARMUP_FRACTION, _INITIAL_WARMUP_FACTOR),
            (step + 1) / _MIN_WARMUP_STEPS,
        )
        decay_factor = min(1.0, (1 - completed_fraction) / _DECAY_FRACTION + _FINAL_DECAY_FACTOR)
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_lr"] * warmup_factor * decay_factor
        self._optimizer.step()

    def get_state(self) -> dict[str, Tensor]:
        """Return the state as "PARAMETER/step", "PARAMETER/exp_avg" and "PARAMETER/exp_avg_sq"."""
        return {
            f"{name}/{key}": tensor
            for name, parameter in self._parameters.items()
            for key, tensor in self._optimizer.state.get(parameter, {}).items()
        }

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """Restore the output of `get_state`.

        A parameter has all three tensors, or none if it has never received a gradient.

        Raises:
            ModelError: A tensor is missing, has the wrong shape, or belongs to no trainable parameter.
        """
        stored_names = {path.partition("/")[0] for path in state}
        restored = {name: parameter for name, parameter in self._parameters.items() if name in stored_names}
        expected_shapes = {}
        for name, parameter in restored.items():
            expected_shapes[f"{name}/step"] = torch.Size()
            expected_shapes[f"{name}/exp_avg"] = parameter.shape
            expected_shapes[f"{name}/exp_avg_sq"] = parameter.shape
        check_tensor_shapes(state, expected_shapes, "optimizer state")
        for name, parameter in restored.items():
            # The fused kernel needs both moments in the memory format of their parameter.
            self._optimizer.state[parameter] = {
                "step": state[f"{name}/step"].to(parameter.device),
                "exp_avg": torch.empty_like(parameter).copy_(state[f"{name}/exp_avg"]),
                "exp_avg_sq": torch.empty_like(parameter).copy_(state[f"{name}/exp_avg_sq"]),
            }
