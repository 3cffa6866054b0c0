"""Explorations that sometimes swap the deterministic action for a random one."""

from typing import Any

import numpy as np

from longrein.core import schedules
from longrein.core.component import Context
from longrein.core.ranges import Fraction, NonNegative, ScheduledFraction
from longrein.core.tree import Tree
from longrein.exploration.base import Exploration
from longrein.networks.policy import Policy


class EpsilonGreedy(Exploration):
    """Each env acts uniformly at random with probability `epsilon`."""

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
    """Env i of N keeps `epsilon = base ** (1 + alpha * i / (N - 1))` (Horgan et al., 2018)."""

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
