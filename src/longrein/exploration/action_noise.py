"""Explorations that add noise to continuous actions.

Noise is measured in half-ranges of the action: on Box(-2, 2), a `sigma` of 0.1 is 0.2 in the env's units.
"""

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Annotated, Any, cast

import numpy as np
from pydantic import Field
from torch import Tensor

from longrein.core import schedules
from longrein.core.component import Context
from longrein.core.experience import for_tensors
from longrein.core.ranges import Count, Fraction, NonNegative, Positive, Scheduled
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.exploration.base import Exploration
from longrein.networks.policy import Policy


class Gaussian(Exploration):
    """Adds independent normal noise to each action.

    Args:
        sigma: The noise's standard deviation, in half-ranges of the action.

    Metrics:
        sigma: The present standard deviation.
    """

    action_kinds = ("continuous",)

    def __init__(self, context: Context, *, sigma: Scheduled = 0.1, **shared: Any) -> None:
        super().__init__(context, **shared)
        self.sigma = schedules.parse(sigma)

    @for_tensors
    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        action = policy.act(inputs)
        noise = self.rng.standard_normal(action.shape, dtype=np.float32)
        return self.context.spaces.actions.clip(action + self.context.clock.read(self.sigma) * noise)

    def draw_noise(self, policy: Policy, steps: range) -> dict[str, Tree]:
        context = self.context
        noise = self.rng.standard_normal((len(steps), context.num_envs, context.spaces.actions.size), dtype=np.float32)
        return {"noise": context.clock.read_at(self.sigma, steps).astype(np.float32)[:, None, None] * noise}

    def with_noise(self, policy: Policy, inputs: Tree, draws: dict[str, Tree]) -> Tensor:
        return self.actions_on_device.clip(policy(inputs) + draws["noise"])

    def state(self) -> dict[str, float]:
        return {"sigma": self.context.clock.read(self.sigma)}


class OrnsteinUhlenbeck(Exploration):
    """Adds noise that is correlated in time. Each env's process restarts with its episode.

    Args:
        sigma: The size of the process's random steps, in half-ranges of the action.
        theta: The rate at which the process returns to 0.
        dt: The process's time step.
        scale: A factor on the noise, with which it can be faded out.

    Metrics:
        scale: The present factor on the noise.
    """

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


class Pink(Exploration):
    """Adds coloured noise, which is correlated at every time scale (Eberhard et al., 2023).

    Args:
        exponent: The noise's power falls with the frequency to this power. 0 is white noise, 1 pink and 2 red.
        sigma: The noise's standard deviation, in half-ranges of the action. With null, the noise takes the place of a
            stochastic policy's own.
        length: The number of steps of noise that an env draws at once. It is best about an episode's length.

    Metrics:
        sigma: The present standard deviation, unless it is the policy's own.
    """

    action_kinds = ("continuous",)

    def __init__(
        self,
        context: Context,
        *,
        exponent: Annotated[NonNegative, Field(le=8)] = 1.0,
        sigma: Scheduled | None = 0.3,
        length: Annotated[Count, Field(ge=2, le=100_000)] = 1000,
        **shared: Any,
    ) -> None:
        super().__init__(context, **shared)
        self.exponent, self.sigma = exponent, None if sigma is None else schedules.parse(sigma)
        self.signal = np.zeros((context.num_envs, length, context.spaces.actions.size), np.float32)
        self.used = np.full(context.num_envs, length)

    @classmethod
    def option_needs(cls, options: Mapping[str, Any]) -> Mapping[str, Any]:
        own = {"sigma": Trait.STOCHASTIC_POLICY} if options["sigma"] is None else {}
        return {**super().option_needs(options), **own}

    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        noise = self._next()
        if self.sigma is None:
            return policy.sample(inputs, cast(Any, SimpleNamespace(standard_normal=lambda *_, **__: noise)))
        return self.context.spaces.actions.clip(policy.act(inputs) + self.context.clock.read(self.sigma) * noise)

    def reset(self, ended: np.ndarray) -> None:
        self.used[ended] = self.signal.shape[1]

    def state(self) -> dict[str, float]:
        return {} if self.sigma is None else {"sigma": self.context.clock.read(self.sigma)}

    def _next(self) -> np.ndarray:
        """Return the next step of each env's noise, which is white noise filtered and scaled to a variance of 1."""
        count, length, size = self.signal.shape
        if (due := self.used == length).any():
            gain = np.maximum(np.abs(np.fft.fftfreq(length)), 1 / length) ** (-self.exponent / 2)
            white = np.fft.fft(self.rng.standard_normal((np.count_nonzero(due), length, size)), axis=1)
            self.signal[due] = np.fft.ifft(white * (gain / np.sqrt(np.mean(gain**2)))[:, None], axis=1).real
            self.used[due] = 0
        self.used += 1
        return self.signal[np.arange(count), self.used - 1]
