"""The signal axis: each reward signal has a value head with its own discount and strength."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch import Tensor

# For each head: its signal's weight in the objective now, and its peak. The peak, such as a schedule's highest value,
# sets the weight of the head's loss, so that the head is trained before it matters.
Weights: TypeAlias = list[tuple[float, float]]

_LEAST_LOSS_WEIGHT = 0.01  # A signal that counts for nothing yet still has its head trained.
_FADED = 0.01  # `Heads.once` divides by the strengths, but by no less than this share of their peaks.


class Heads:
    """All that an agent knows of the reward signals.

    A tensor of values has one for each signal in its last axis, `[..., S]`.

    Where rewards are normalised, a head's value v stands for the return `offset + unit * v` of its signal. The weights
    with which values add up change with those units and with the strengths, so always use `combine` and `weigh`.

    Attributes:
        count: The number of reward signals, S.
        gamma: `[S]`: their discounts.
    """

    def __init__(
        self,
        gamma: Sequence[float] = (0.99,),
        strength: Sequence[float] = (1.0,),
        episodic: Sequence[bool] | None = None,
        device: torch.device | str = "cpu",
        names: Sequence[str] = ("extrinsic",),
        normalized: bool = False,
        peak: Sequence[float] | None = None,
        is_cost: Sequence[bool] | None = None,
    ) -> None:
        episodic = [True] * len(gamma) if episodic is None else episodic
        is_cost = [False] * len(gamma) if is_cost is None else is_cost
        self.count, self.names, self.normalized = len(gamma), tuple(names), normalized
        self.all_episodic, self.has_costs = all(episodic), any(is_cost)
        self.gamma = torch.tensor(gamma, dtype=torch.float32, device=device)
        self.episodic, self.is_cost = torch.tensor(episodic, device=device), torch.tensor(is_cost, device=device)
        self.zero = torch.zeros_like(self.gamma)
        self.offset, self.unit = torch.zeros_like(self.gamma), torch.ones_like(self.gamma)
        # A term such as SAC's entropy is multiplied by `once` and added to the heads, so that `combine` counts it once.
        self.strength, self.once = torch.zeros_like(self.gamma), torch.zeros_like(self.gamma)
        self._own_strength, self._peak, self._loss_weight = (torch.zeros_like(self.gamma) for _ in range(3))
        self._combined_offset, self.combined_unit = torch.zeros((), device=device), torch.ones((), device=device)
        self._numbers = torch.arange(self.count, device=device)
        self._rewards = [index for index in range(self.count) if not is_cost[index]]
        self.first_weights: Weights = list(zip(strength, strength if peak is None else peak, strict=True))
        self.reweigh(self.first_weights)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Heads":
        """Return these very heads, so that a copy of a network follows `rescale` and `reweigh` too."""
        return self

    @property
    def is_the_return(self) -> bool:
        """Whether there is only one head, and its value is the return itself, with no strength or normalisation."""
        return self.count == 1 and not self.normalized and self.weights[0][0] == 1

    def describe(self) -> dict[str, Any]:
        """Plain data from which `from_description` rebuilds these heads, as far as acting needs them."""
        tensors = {"gamma": self.gamma, "strength": self._own_strength, "episodic": self.episodic}
        tensors |= {"offset": self.offset, "unit": self.unit} if self.normalized else {}
        tensors |= {"is_cost": self.is_cost} if self.has_costs else {}
        return {name: tensor.tolist() for name, tensor in tensors.items()}

    @classmethod
    def from_description(cls, data: dict[str, Any]) -> "Heads":
        kinds: dict[str, Any] = {"normalized": "unit" in data, "is_cost": data.get("is_cost")}
        heads = cls(data["gamma"], data["strength"], data["episodic"], **kinds)
        heads.rescale_as(data)
        return heads

    @contextmanager
    def as_described(self, data: dict[str, Any]) -> Iterator[None]:
        """Use the strengths, offsets and units of a description for the duration of a block."""
        weights, before = self.weights, self.describe()
        self.set_to(data)
        try:
            yield
        finally:
            self.reweigh(weights)
            self.rescale_as(before)

    def set_to(self, data: dict[str, Any]) -> None:
        """Take the strengths, offsets and units of a description."""
        self.reweigh([(strength, strength) for strength in data["strength"]])
        self.rescale_as(data)

    def rescale_as(self, data: dict[str, Any]) -> None:
        """Take the offsets and units of a description, if it has them."""
        if "unit" in data:
            self.rescale(self.offset.new_tensor(data["offset"]), self.unit.new_tensor(data["unit"]))

    def rescale(self, offset: Tensor, unit: Tensor) -> None:
        """Set the normalisation, so that a value v stands for the return `offset + unit * v`. Both are `[S]`."""
        self.offset.copy_(offset)
        self.unit.copy_(unit)
        self._derive_normalized()

    def reweigh(self, weights: Weights) -> None:
        """Give the signals these weights. Every tensor changes in place, so compiled steps follow."""
        self.weights = weights
        strength, peak = self.gamma.new_tensor(weights).unbind(1)
        self._own_strength.copy_(strength)
        self._peak.copy_(peak)
        if self.normalized:
            self._derive_normalized()
            return
        self.strength.copy_(strength)
        self._loss_weight.copy_(torch.where(peak > 0, (peak / peak.max()).square(), _LEAST_LOSS_WEIGHT))
        # `once` goes to the first reward whose strength is at its peak. If there is none, the rewards share it.
        steady = [index for index in self._rewards if 0 < weights[index][0] == weights[index][1]]
        if steady:
            self.once.zero_()[steady[0]] = 1 / weights[steady[0]][0]
        else:
            strength, peak = strength * ~self.is_cost, peak * ~self.is_cost
            squares = strength.square().sum().maximum((_FADED * peak).square().sum())
            self.once.copy_(torch.where(squares > 0, strength / squares, 0))

    def combine(self, values: Tensor) -> Tensor:
        """Add up `[..., S]` values by the signals' strengths. This is the only place where strength is applied."""
        return values.squeeze(-1) * self.strength[0] if self.count == 1 else (values * self.strength).sum(-1)

    def without_costs(self, rewards: Tensor) -> Tensor:
        """Add up `[..., S]` rewards in the env's units by their strengths, leaving the costs out."""
        return (rewards * self._own_strength * ~self.is_cost).sum(-1)

    def as_returns(self, values: Tensor) -> Tensor:
        """Convert `[..., S]` values to the returns that they stand for, by undoing the normalisation."""
        return self.offset + self.unit * values if self.normalized else values

    def in_env_units(self, combined: Tensor) -> Tensor:
        """Convert a result of `combine` to the return that it stands for."""
        return torch.addcmul(self._combined_offset, combined, self.combined_unit) if self.normalized else combined

    def weigh(self, losses: Tensor) -> Tensor:
        """Each head's loss, `[..., S]`, weighted by how much an error of that head changes the combined value."""
        return losses if self.count == 1 else losses * self._loss_weight

    def per_action(self, values: Tensor) -> Tensor:
        """From `[B, actions * S]` to `[B, actions]`: each action's combined value."""
        return values * self.strength if self.count == 1 else self.combine(values.view(values.shape[0], -1, self.count))

    def at_action(self, values: Tensor, action: Tensor) -> Tensor:
        """From `[B, actions * S]` to `[B, S]`: every head's value of one action."""
        columns = action.unsqueeze(-1)
        return values.gather(1, columns if self.count == 1 else columns * self.count + self._numbers)

    def pessimistic(self, values: Tensor) -> Tensor:
        """From `[critics, B, S]` to `[B, S]`: the heads of the critic whose combined value is lowest.

        Each cost's head comes instead from the critic that expects the most of that cost.
        """
        return values.amin(0) if self.count == 1 else values.gather(0, self.pessimists(values).unsqueeze(0))[0]

    def pessimists(self, values: Tensor) -> Tensor:
        """Return the index of the critic from which `pessimistic` takes each head, as `[B, S]`."""
        if not self.has_costs:
            return self.combine(values).argmin(0).unsqueeze(-1).expand(-1, self.count)
        of_rewards = self.combine(values * ~self.is_cost).argmin(0).unsqueeze(-1)
        return torch.where(self.is_cost, values.argmin(0), of_rewards)  # A cost's head learns minus the cost.

    def _derive_normalized(self) -> None:
        """Recompute the weights for normalised values.

        The weights of the rewards are scaled to a vector of length 1. Costs are left out of that length, so that a
        change in a cost's price does not change the unit of the combined value.
        """
        parts, peaks, is_reward = self._own_strength * self.unit, self._peak * self.unit, ~self.is_cost
        self._combined_offset.copy_((self._own_strength * self.offset).sum())
        self.combined_unit.copy_(torch.linalg.vector_norm(parts * is_reward))
        # Until some reward has been seen, all signals with a positive strength get the same weight.
        parts = torch.where(self.combined_unit > 0, parts, (self._own_strength > 0).float())
        relative = torch.where(parts.max() > 0, parts / parts.max(), 0)
        length = torch.linalg.vector_norm(relative * is_reward)
        self.strength.copy_(torch.where(length > 0, relative / length, parts))
        self.once.copy_(self.strength * is_reward)
        peaks = torch.where(peaks.max() > 0, peaks / peaks.max(), 1.0)
        self._loss_weight.copy_(peaks.square().clamp(min=_LEAST_LOSS_WEIGHT))
