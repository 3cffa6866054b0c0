"""The signal axis: each reward signal has a value head with its own discount and strength."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_LEAST_LOSS_WEIGHT = 0.01  # A signal that has paid nothing yet still has its head trained towards 0.


class Heads:
    """All that an agent knows of the reward signals.

    A tensor of values has one for each signal in its last axis, `[..., S]`.

    Where rewards are normalised, a head's value v stands for the return `offset + unit * v` of its signal. The weights
    with which values add up then change during a run, so always use `combine` and `weigh`.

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
    ) -> None:
        episodic = [True] * len(gamma) if episodic is None else episodic
        self.count, self.names, self.normalized = len(gamma), tuple(names), normalized
        self.all_episodic = all(episodic)
        self.gamma = torch.tensor(gamma, dtype=torch.float32, device=device)
        self.strength = torch.tensor(strength, dtype=torch.float32, device=device)
        self.episodic = torch.tensor(episodic, device=device)
        self.zero = torch.zeros_like(self.gamma)
        # A term added to the heads in these shares counts exactly once in their combination.
        self.once = torch.tensor([1 / strength[0]] + [0.0] * (self.count - 1), device=device)
        self.offset, self.unit = torch.zeros_like(self.gamma), torch.ones_like(self.gamma)
        self._own_strength = self.strength.clone()
        self._loss_weight = (self.strength / self.strength.max()).square()
        self._combined_offset, self.combined_unit = torch.zeros((), device=device), torch.ones((), device=device)
        self._numbers = torch.arange(self.count, device=device)
        self._plain = list(strength) == [1.0] or (normalized and self.count == 1)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Heads":
        """A copy of a network must follow `rescale` too."""
        return self

    @property
    def is_the_return(self) -> bool:
        """Whether there is one head, whose value is the objective as it stands."""
        return self._plain and not self.normalized

    def describe(self) -> dict[str, Any]:
        """Plain data from which `from_description` rebuilds these heads."""
        tensors = {"gamma": self.gamma, "strength": self._own_strength, "episodic": self.episodic}
        tensors |= {"offset": self.offset, "unit": self.unit} if self.normalized else {}
        return {name: tensor.tolist() for name, tensor in tensors.items()}

    @classmethod
    def from_description(cls, data: dict[str, Any]) -> "Heads":
        heads = cls(data["gamma"], data["strength"], data["episodic"], normalized="unit" in data)
        heads.rescale_as(data)
        return heads

    def rescale_as(self, data: dict[str, Any]) -> None:
        """Take the offsets and units of a description, if it has them."""
        if "unit" in data:
            self.rescale(self.offset.new_tensor(data["offset"]), self.unit.new_tensor(data["unit"]))

    def rescale(self, offset: Tensor, unit: Tensor) -> None:
        """From now on, values are counted from `offset` in multiples of `unit`. Both are `[S]`."""
        parts = self._own_strength * unit
        self._combined_offset.copy_((self._own_strength * offset).sum())
        self.combined_unit.copy_(torch.linalg.vector_norm(parts))
        parts = torch.where(self.combined_unit > 0, parts, 1.0)  # Until anything is paid, all count alike.
        relative = parts / parts.max()
        self.offset.copy_(offset)
        self.unit.copy_(unit)
        self.strength.copy_(relative / torch.linalg.vector_norm(relative))
        self.once.copy_(self.strength)
        self._loss_weight.copy_(relative.square().clamp(min=_LEAST_LOSS_WEIGHT))

    def combine(self, values: Tensor) -> Tensor:
        """Add up `[..., S]` values by the signals' strengths. This is the only place where strength is applied."""
        return values.squeeze(-1) if self._plain else (values * self.strength).sum(-1)

    def as_returns(self, values: Tensor) -> Tensor:
        """The return of its own signal that each head's value stands for, `[..., S]`."""
        return self.offset + self.unit * values if self.normalized else values

    def in_env_units(self, combined: Tensor) -> Tensor:
        """The return that a result of `combine` stands for."""
        return torch.addcmul(self._combined_offset, combined, self.combined_unit) if self.normalized else combined

    def weigh(self, losses: Tensor) -> Tensor:
        """Each head's loss, `[..., S]`, weighted by how much an error of that head changes the combined value."""
        return losses if self.count == 1 else losses * self._loss_weight

    def per_action(self, values: Tensor) -> Tensor:
        """From `[B, actions * S]` to `[B, actions]`: each action's combined value."""
        return values if self._plain else self.combine(values.view(values.shape[0], -1, self.count))

    def at_action(self, values: Tensor, action: Tensor) -> Tensor:
        """From `[B, actions * S]` to `[B, S]`: every head's value of one action."""
        columns = action.unsqueeze(-1)
        return values.gather(1, columns if self.count == 1 else columns * self.count + self._numbers)

    def pessimistic(self, values: Tensor) -> Tensor:
        """From `[critics, B, S]` to `[B, S]`: every head of the critic whose combined value is lowest."""
        if self.count == 1:
            return values.amin(0)
        lowest = self.combine(values).argmin(0)
        return values.gather(0, lowest[None, :, None].expand(1, -1, self.count))[0]
