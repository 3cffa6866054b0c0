"""Noise added to continuous actions. It is measured in half-ranges of the action: on Box(-2, 2), a
`sigma` of 0.1 is 0.2 in the env's units."""

import math
from typing import Any

import numpy as np

from longrein.core import schedules
from longrein.core.component import Context
from longrein.core.ranges import Fraction, NonNegative, Positive, Scheduled
from longrein.core.tree import Tree
from longrein.exploration.base import Exploration
from longrein.networks.policy import Policy


class Gaussian(Exploration):
    """Independent normal noise."""

    action_kinds = ("continuous",)

    def __init__(self, context: Context, *, sigma: Scheduled = 0.1, **shared: Any) -> None:
        super().__init__(context, **shared)
        self.sigma = schedules.parse(sigma)

    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        action = policy.act(inputs)
        noise = self.rng.standard_normal(action.shape, dtype=np.float32)
        return self.context.spaces.actions.clip(action + self.context.clock.read(self.sigma) * noise)

    def state(self) -> dict[str, float]:
        return {"sigma": self.context.clock.read(self.sigma)}


class OrnsteinUhlenbeck(Exploration):
    """Noise that is correlated in time, times `scale`. Each env's process restarts with its episode."""

    action_kinds = ("continuous",)

    def __init__(
        self,
        context: Context,
        *,
        sigma: NonNegative = 0.2,
        theta: Fraction = 0.15,
        dt: Positive = 1.0,
        scale: Scheduled = 1.0,
        **shared: Any,
    ) -> None:
        super().__init__(context, **shared)
        self.decay, self.spread = 1 - theta * dt, sigma * math.sqrt(dt)
        self.scale = schedules.parse(scale)
        self.process = np.zeros((context.num_envs, context.spaces.actions.size), np.float32)

    @classmethod
    def option_conflicts(cls, options: Any, context: Context) -> list[tuple[str, dict[str, Any]]]:
        return [("theta * dt must not exceed 1", {"dt": 1.0})] if options["theta"] * options["dt"] > 1 else []

    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        kick = self.rng.standard_normal(self.process.shape, dtype=np.float32)
        self.process = self.decay * self.process + self.spread * kick
        noise = self.context.clock.read(self.scale) * self.process
        return self.context.spaces.actions.clip(policy.act(inputs) + noise)

    def reset(self, ended: np.ndarray) -> None:
        self.process[ended] = 0

    def state(self) -> dict[str, float]:
        return {"scale": self.context.clock.read(self.scale)}
