"""Explorations that keep no state: the policy as it is, or a draw from a distribution."""

from typing import Any

import numpy as np

from longrein.core import schedules
from longrein.core.component import Context
from longrein.core.ranges import Scheduled
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.exploration.base import Exploration
from longrein.networks.policy import Policy


class NoExploration(Exploration):
    """Takes the policy's deterministic action."""

    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        return policy.act(inputs)


class Random(Exploration):
    """Takes uniformly random actions throughout."""

    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        return self.uniform()


class Stochastic(Exploration):
    """Samples from the policy's distribution."""

    offers = (Trait.OWN_ACTIONS,)
    needs = (Trait.STOCHASTIC_POLICY,)

    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        return policy.sample(inputs, self.rng)


class SoftQ(Exploration):
    """Samples from the softmax of the action values divided by `temperature` (Boltzmann exploration)."""

    action_kinds = ("discrete",)
    needs = (Trait.OFF_POLICY, Trait.ACTION_VALUES)

    def __init__(self, context: Context, *, temperature: Scheduled = 1.0, **shared: Any) -> None:
        super().__init__(context, **shared)
        self.temperature = schedules.parse(temperature)

    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        values = policy.infer(policy.values, inputs)
        temperature = self.context.clock.read(self.temperature)
        return (values + temperature * self.rng.gumbel(size=values.shape)).argmax(-1)

    def state(self) -> dict[str, float]:
        return {"temperature": self.context.clock.read(self.temperature)}
