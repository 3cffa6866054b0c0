"""Measures of how well an agent's networks are learning."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from longrein.core import world
from longrein.core.heads import Heads
from longrein.networks.mlp import ACTIVATIONS

_DORMANT = 0.025
# The method `Tensor.tanh` is left out, since it squashes actions and is not a hidden unit's activation.
_ACTIVATIONS = {*ACTIVATIONS.values(), functional.relu, functional.leaky_relu, functional.mish, Tensor.relu}


def of_all_ranks(values: Tensor, target: Tensor, share: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """Join the values, targets and weights of all the run's processes, as arguments for `value_fit`."""
    if not (ranks := world.current()).is_connected:
        return values, target, share
    values, target = (torch.cat(ranks.stack(each).unbind(), -2) for each in (values, target))
    return values, target, None if share is None else ranks.stack(share).flatten() / ranks.size


@torch.no_grad()
def value_fit(values: Tensor, target: Tensor, share: Tensor | None, heads: Heads) -> dict[str, Tensor]:
    """The explained variance of the combined value, and each head's mean squared error.

    `values` is `[B, S]` or `[critics, B, S]`, `target` is `[B, S]`, and `share` weights the rows. Targets that do not
    vary leave nothing to explain, which counts as 0.
    """
    error = (target - values).view(-1, *target.shape)
    weight = torch.full_like(target[:, 0], 1 / len(target)) if share is None else share

    def variance(rows: Tensor) -> Tensor:
        rows = rows - rows[0]  # so that equal rows give exactly 0
        return (rows - rows @ weight).square() @ weight

    total, unexplained = variance(heads.combine(target)), variance(heads.combine(error.mean(0)))
    losses = weight @ error.square().mean(0)
    by_signal = {f"value_loss/{name}": loss for name, loss in zip(heads.names, losses, strict=False)}
    return {"explained_variance": torch.where(total > 0, 1 - unexplained / total, 0), **by_signal}


@torch.no_grad()
def dormant_share(forward: Callable[[], Any], shared: nn.Module) -> Tensor | float:
    """The share of dormant units among those that `forward` activates. Only the first call of `shared` counts.

    A unit is dormant if its mean absolute output is at most 2.5% of its layer's (Sokar et al., 2023).
    """
    activity = _Activity()
    with shared.register_forward_pre_hook(activity.enter), shared.register_forward_hook(activity.leave), activity:
        forward()
    dormant = [(units <= _DORMANT * units.mean(-1, keepdim=True)).flatten() for units in activity.layers]
    return torch.cat(dormant).float().mean() if dormant else 0.0


class _Activity(TorchFunctionMode):
    """Collects each unit's mean absolute output, for every activation function that is called."""

    def __init__(self) -> None:
        super().__init__()
        self.layers: list[Tensor] = []
        self._has_seen_shared = self._is_repeating = False

    def enter(self, *_: Any) -> None:
        self._is_repeating, self._has_seen_shared = self._has_seen_shared, True

    def leave(self, *_: Any) -> None:
        self._is_repeating = False

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        output = function(*arguments, **(options or {}))
        if function in _ACTIVATIONS and output.ndim > 1 and not self._is_repeating:
            # A convolution's units are its channels, and stacked critics come as [critics, B, units].
            self.layers.append(output.abs().mean((0, 2, 3) if output.ndim == 4 else -2))
        return output
