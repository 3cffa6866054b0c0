"""Explorations that keep no state: the policy as it is, or a random draw at each step."""

from typing import Any

import numpy as np

from longrein.core import schedules
from longrein.core.component import Context
from longrein.core.ranges import Fraction, NonNegative, Scheduled, ScheduledFraction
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
    """Samples from the policy. An on-policy agent learns from the sample, and the env gets it clipped."""

    offers = (Trait.OWN_ACTIONS,)
    needs = (Trait.STOCHASTIC_POLICY,)

    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        return policy.sample(inputs, self.rng)


class SoftQ(Exploration):
    """Samples from the softmax of the action values (Boltzmann exploration).

    Args:
        temperature: The number by which the action values are divided, in the env's units.

    Metrics:
        temperature: The present temperature.
    """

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


class EpsilonGreedy(Exploration):
    """Sometimes takes a uniformly random action in place of the deterministic one.

    Args:
        epsilon: The chance of a random action.

    Metrics:
        epsilon: The present chance of a random action.
    """

    def __init__(
        self,
        context: Context,
        *,
        epsilon: ScheduledFraction = "linear(1.0, 0.05, fraction=0.1)",
        **shared: Any,
    ) -> None:
        super().__init__(context, **shared)
        self.epsilon = schedules.parse(epsilon)

    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        return _mix(self, policy.act(inputs), self.context.clock.read(self.epsilon))

    def state(self) -> dict[str, float]:
        return {"epsilon": self.context.clock.read(self.epsilon)}


class PerEnvEpsilon(Exploration):
    """Gives each env its own constant chance of a random action (Horgan et al., 2018).

    Args:
        base: The first env's chance.
        alpha: How fast the chance falls. Env i of N has `base ** (1 + alpha * i / (N - 1))`.

    Metrics:
        epsilon: The mean chance over the envs.
    """

    def __init__(self, context: Context, *, base: Fraction = 0.4, alpha: NonNegative = 7.0, **shared: Any) -> None:
        super().__init__(context, **shared)
        self.epsilons = base ** (1 + alpha * np.linspace(0, 1, context.num_envs))

    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        return _mix(self, policy.act(inputs), self.epsilons)

    def state(self) -> dict[str, float]:
        return {"epsilon": float(self.epsilons.mean())}


def _mix(exploration: Exploration, action: np.ndarray, epsilon: float | np.ndarray) -> np.ndarray:
    random = exploration.rng.random(len(action)) < epsilon
    if np.count_nonzero(random):
        action[random] = exploration.uniform()[random]
    return action
