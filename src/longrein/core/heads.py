"""The signal axis: each reward signal has a value head with its own discount and strength."""

from collections.abc import Sequence

import torch
from torch import Tensor


class Heads:
    """All that an agent knows of the reward signals. Values carry the axis last: `[..., S]`."""

    def __init__(
        self,
        gamma: Sequence[float] = (0.99,),
        strength: Sequence[float] = (1.0,),
        episodic: Sequence[bool] | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        episodic = [True] * len(gamma) if episodic is None else episodic
        self.count = len(gamma)
        self.all_episodic = all(episodic)
        self.gamma = torch.tensor(gamma, dtype=torch.float32, device=device)
        self.strength = torch.tensor(strength, dtype=torch.float32, device=device)
        self.episodic = torch.tensor(episodic, device=device)
        self.zero = torch.zeros_like(self.gamma)
        # A term added to the heads in these shares counts exactly once in their combination.
        self.once = torch.tensor([1 / strength[0]] + [0.0] * (self.count - 1), device=device)
        self._numbers = torch.arange(self.count, device=device)
        self._plain = list(strength) == [1.0]

    def combine(self, values: Tensor) -> Tensor:
        """The strength-weighted sum over heads. This is the only place where strength is applied."""
        return values.squeeze(-1) if self._plain else (values * self.strength).sum(-1)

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
