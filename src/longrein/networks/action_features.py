"""Actions as the input of a network, and as the target of one."""

from torch import Tensor, nn

from longrein.core.spaces import Spaces
from longrein.networks.distributions import Bounds, Categorical
from longrein.networks.encoder import OneHot


class ActionFeatures(nn.Module):
    """Maps `[B, ...]` actions to `[B, size]`: one-hot if discrete, else clipped as the env received them."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        actions = spaces.actions
        self.size: int = actions.size
        self._continuous = actions.kind == "continuous"
        if self._continuous:
            self.bounds = Bounds(actions)
        else:
            self.one_hot, self.distribution = OneHot(actions.counts), Categorical(actions)

    def forward(self, action: Tensor) -> Tensor:
        return self.bounds.clip(action) if self._continuous else self.one_hot(action)

    def predicted(self, output: Tensor) -> Tensor:
        """The action that a network's `[B, size]` output stands for."""
        return self.bounds.squash(output) if self._continuous else self.distribution.mode(output)

    def loss(self, output: Tensor, action: Tensor) -> Tensor:
        """`[B]`: the squared error or the cross-entropy of that prediction."""
        if self._continuous:
            return (self.predicted(output) - self(action)).square().mean(-1)
        return -self.distribution.evaluate(output, action)[0]
