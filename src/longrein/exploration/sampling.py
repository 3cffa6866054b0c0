"""Explorations that keep no state: the policy as it is, or a random draw at each step."""

from abc import abstractmethod
from typing import Any

import numpy as np
from torch import Tensor

from longrein.core import schedules, tree
from longrein.core.component import Context
from longrein.core.experience import for_tensors
from longrein.core.ranges import Fraction, NonNegative, Scheduled, ScheduledFraction
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.exploration.base import Exploration
from longrein.networks.policy import Policy


class NoExploration(Exploration):
    """Takes the policy's deterministic action."""

    @for_tensors
    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        return policy.act(inputs)


class Random(Exploration):
    """Takes uniformly random actions throughout."""

    @for_tensors
    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        return self.uniform()

    def draw_noise(self, policy: Policy, steps: range) -> dict[str, Tree]:
        return {"uniform": np.concatenate([self.no_actions(0), *(self.uniform()[None] for _ in steps)])}

    def with_noise(self, policy: Policy, inputs: Tree, draws: dict[str, Tree]) -> Tensor:
        return draws["uniform"]


class Stochastic(Exploration):
    """Samples from the policy. An on-policy agent learns from the sample, and the env gets it clipped."""

    offers = (Trait.OWN_ACTIONS,)
    needs = (Trait.STOCHASTIC_POLICY,)

    @for_tensors
    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        return policy.sample(inputs, self.rng)

    def takes_tensors(self, policy: Policy) -> bool:
        return super().takes_tensors(policy) and policy.samples_tensors()

    def draw_noise(self, policy: Policy, steps: range) -> dict[str, Tree]:
        return {"noise": policy.draw(self.rng, len(steps), self.context.num_envs)}

    def with_noise(self, policy: Policy, inputs: Tree, draws: dict[str, Tree]) -> Tensor:
        return policy.sampled(inputs, draws["noise"])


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

    @for_tensors
    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        values = policy.infer(policy.values, inputs)
        temperature = self.context.clock.read(self.temperature)
        return (values + temperature * self.rng.gumbel(size=values.shape)).argmax(-1)

    def draw_noise(self, policy: Policy, steps: range) -> dict[str, Tree]:
        context = self.context
        noise = self.rng.gumbel(size=(len(steps), context.num_envs, context.spaces.actions.size))
        return {"noise": context.clock.read_at(self.temperature, steps)[:, None, None] * noise}

    def with_noise(self, policy: Policy, inputs: Tree, draws: dict[str, Tree]) -> Tensor:
        return (policy.values(inputs) + draws["noise"]).argmax(-1)

    def state(self) -> dict[str, float]:
        return {"temperature": self.context.clock.read(self.temperature)}


class _SometimesRandom(Exploration):
    """Takes a uniformly random action with a probability that a subclass gives, and else the deterministic one."""

    @abstractmethod
    def chance(self, step: int) -> float | np.ndarray:
        """The chance of a random action at this step of the run, for all envs or for each."""

    @for_tensors
    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        action, is_random = policy.act(inputs), self._draw_envs(self.context.clock.step)
        if np.count_nonzero(is_random):
            action[is_random] = self.uniform()[is_random]
        return action

    def draw_noise(self, policy: Policy, steps: range) -> dict[str, Tree]:
        is_random, uniform = np.zeros((len(steps), self.context.num_envs), bool), self.no_actions(len(steps))
        for index, step in enumerate(steps):
            is_random[index] = self._draw_envs(step)
            if np.count_nonzero(is_random[index]):
                uniform[index] = self.uniform()
        return {"is_random": is_random, "uniform": uniform}

    def with_noise(self, policy: Policy, inputs: Tree, draws: dict[str, Tree]) -> Tensor:
        return tree.where(draws["is_random"], draws["uniform"], policy(inputs))

    def _draw_envs(self, step: int) -> np.ndarray:
        return self.rng.random(self.context.num_envs) < self.chance(step)


class EpsilonGreedy(_SometimesRandom):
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

    def chance(self, step: int) -> float:
        return self.epsilon(step, self.context.clock.total)

    def state(self) -> dict[str, float]:
        return {"epsilon": self.context.clock.read(self.epsilon)}


class PerEnvEpsilon(_SometimesRandom):
    """Gives each env its own constant chance of a random action (Horgan et al., 2018).

    Args:
        base: The first env's chance.
        alpha: How fast the chance falls. Env i of N has `base ** (1 + alpha * i / (N - 1))`.

    Metrics:
        epsilon: The mean chance over the envs.
    """

    def __init__(self, context: Context, *, base: Fraction = 0.4, alpha: NonNegative = 7.0, **shared: Any) -> None:
        super().__init__(context, **shared)
        ladder = np.linspace(0, 1, context.num_envs // context.agents * context.world.size).repeat(context.agents)
        self.epsilons = base ** (1 + alpha * ladder.reshape(context.world.size, -1)[context.world.rank])

    def chance(self, step: int) -> np.ndarray:
        return self.epsilons

    def state(self) -> dict[str, float]:
        return {"epsilon": float(np.mean(self.context.world.gather(self.epsilons)))}
