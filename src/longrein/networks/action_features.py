"""Actions as the input of a network, and as the target of one."""

import torch
from torch import Tensor, nn

from longrein.core.spaces import Spaces
from longrein.networks.distributions import Bounds, Categorical
from longrein.networks.encoder import OneHot


class ActionFeatures(nn.Module):
    """Maps `[B, ...]` actions in agent form to `[B, size]` floats: one-hot if discrete, and otherwise clipped as the
    env received them.

    Attributes:
        size: The number of features.
    """

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        actions = spaces.actions
        self.size: int = actions.size
        self._kind, mixed = actions.kind, actions.kind == "mixed"
        if mixed:
            self._count, self._sizes = actions.count, [actions.discrete.size, actions.continuous.size]
        if actions.kind != "continuous":
            discrete = actions.discrete if mixed else actions
            self.one_hot, self.distribution = OneHot(discrete.counts), Categorical(discrete)
        if mixed or actions.kind == "continuous":
            self.bounds = Bounds(actions.continuous if mixed else actions)

    def forward(self, action: Tensor) -> Tensor:
        if self._kind == "mixed":
            return torch.cat([self.one_hot(action[:, : self._count]), self.bounds.clip(action[:, self._count :])], -1)
        return self.bounds.clip(action) if self._kind == "continuous" else self.one_hot(action)

    def predicted(self, output: Tensor) -> Tensor:
        """The action that a network's `[B, size]` output stands for."""
        if self._kind == "mixed":
            logits, rest = output.split(self._sizes, -1)
            return torch.cat([self.distribution.mode(logits).float(), self.bounds.squash(rest)], -1)
        return self.bounds.squash(output) if self._kind == "continuous" else self.distribution.mode(output)

    def loss(self, output: Tensor, action: Tensor) -> Tensor:
        """The squared error or the cross-entropy of a predicted action, `[B]`. For mixed actions it is their sum."""
        if self._kind == "mixed":
            logits, rest = output.split(self._sizes, -1)
            chosen = action[:, : self._count].long()
            return self._squared_error(rest, action[:, self._count :]) - self.distribution.evaluate(logits, chosen)[0]
        if self._kind == "continuous":
            return self._squared_error(output, action)
        return -self.distribution.evaluate(output, action)[0]

    def _squared_error(self, output: Tensor, action: Tensor) -> Tensor:
        return (self.bounds.squash(output) - self.bounds.clip(action)).square().mean(-1)
