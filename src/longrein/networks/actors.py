"""Policies that several agents share."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from longrein.core.component import Context
from longrein.core.tree import Tree
from longrein.networks.distributions import Bounds, Categorical, Gaussian, Mixed, distribution_of
from longrein.networks.network import Network
from longrein.networks.policy import Policy


class StochasticActor(Policy):
    """A categorical or Gaussian policy, or both. Gaussian samples are clipped only on their way to the env."""

    head: nn.Module
    distribution: Categorical | Gaussian | Mixed

    def __init__(
        self, context: Context, hidden: Sequence[int], activation: str, normalize: bool, log_std: float = 0.0
    ) -> None:
        network = Network.of(context)
        super().__init__(network.encoder(normalize))
        actions = context.spaces.actions
        self.head = network.actor(self.encoder.size, hidden, actions.size, activation, context.layer, gain=0.01)
        self.distribution = distribution_of(actions, log_std)
        self.to(context.device)

    def forward(self, observation: Tree) -> Tensor:
        return self.distribution.mode(self._output(self.encoder(observation), observation))

    def sample(self, inputs: Tree, rng: np.random.Generator) -> np.ndarray:
        return self.distribution.sample(self.infer(self._described, inputs), rng)

    def _described(self, observation: Tree) -> Tensor:
        return self.distribution.describe(self._output(self.encoder(observation), observation))

    def evaluate(self, features: Tensor, action: Tensor, observation: Tree) -> tuple[Tensor, Tensor]:
        """The log-probability of `action` and the entropy, `[B]` each. The observation has the mask, if any."""
        return self.distribution.evaluate(self._output(features, observation), action)

    def _output(self, features: Tensor, observation: Tree) -> Tensor:
        return self.encoder.restrict(self.head(features), observation)


class DeterministicActor(Policy):
    """A continuous action, squashed into its bounds."""

    head: nn.Module
    bounds: Bounds

    def __init__(self, context: Context, hidden: Sequence[int], activation: str, normalize: bool) -> None:
        network = Network.of(context)
        super().__init__(network.encoder(normalize))
        self.head = network.actor(self.encoder.size, hidden, context.spaces.actions.size, activation, context.layer)
        self.bounds = Bounds(context.spaces.actions)
        self.to(context.device)

    def forward(self, observation: Tree) -> Tensor:
        return self.bounds.squash(self.head(self.encoder(observation)))
