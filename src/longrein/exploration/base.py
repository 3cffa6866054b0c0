"""The interface of an exploration."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from longrein.core.component import Component, Context, plain_layer
from longrein.core.experience import Batch
from longrein.core.ranges import Natural
from longrein.core.spaces import MASK
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.networks import modes
from longrein.networks.policy import Policy

_MEASURE_EVERY = 10


class Exploration(Component, ABC):
    """Chooses the actions of training. A subclass writes `explore`, and passes `**kwargs` on to this constructor.

    Args:
        random_steps: The number of uniformly random steps with which the run begins. It needs an off-policy agent.

    Metrics:
        noise: The root mean square distance from the deterministic action in half-ranges, or the share of discrete
            actions that differ from it. It is measured at every tenth step.
    """

    group = "exploration"
    needs: ClassVar[tuple[Trait, ...]] = (Trait.OFF_POLICY,)
    transient: ClassVar[tuple[str, ...]] = ("_legal_now", "_is_inert")

    _legal_now: np.ndarray | None = None
    _is_inert: bool | None = None

    def __init__(self, context: Context, *, random_steps: Natural = 0) -> None:
        super().__init__(context)
        self.random_steps = random_steps
        self._calls = 0

    @classmethod
    def option_needs(cls, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"random_steps": Trait.OFF_POLICY} if options["random_steps"] else {}

    @abstractmethod
    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        """Write this to return a NumPy array with an action for each env, in agent form.

        `policy.act(inputs)` gives the deterministic ones.
        """

    def act(self, policy: Policy, inputs: Tree, deterministic: bool = False) -> np.ndarray:
        """Return an action for each env. With `deterministic`, there is no noise and no state changes."""
        if deterministic:
            return self.greedy(policy, inputs)
        if self.context.spaces.masked:
            self._legal_now = inputs[MASK].cpu().numpy()
        random_phase = self.context.clock.step < self.random_steps
        action = self.uniform() if random_phase else self.explore(policy, inputs)
        if self._calls % _MEASURE_EVERY == 0:
            self._measure(action, self._greedy_without_trace(policy, inputs))
        self._calls += 1
        return action

    def greedy(self, policy: Policy, inputs: Tree) -> np.ndarray:
        return policy.act(inputs)

    def uniform(self) -> np.ndarray:
        """Return a uniformly random legal action for each env."""
        return self.context.spaces.actions.uniform(self.rng, self.context.num_envs, self._legal_now)

    def layer(self, inputs: int, outputs: int, hidden: bool) -> nn.Module:
        """Build one layer of the policy. The agent is handed this method."""
        return plain_layer(inputs, outputs, hidden)

    def reset(self, ended: np.ndarray) -> None:
        """Called when the envs marked in `ended` have begun a new episode."""

    def update(self, policy: Policy, batch: Batch) -> None:
        """Called after the agent has learned from `batch`."""

    def state(self) -> dict[str, float]:
        """Return the current settings that are worth logging."""
        return {}

    def metrics(self) -> dict[str, float]:
        """Return `state` and the noise applied since the last call, measured at every tenth step. The noise is the RMS
        distance from the deterministic action in half-ranges, or the share of discrete actions that differ from it."""
        self._calls = 0
        metrics = self.state() | super().metrics()
        if "noise" in metrics and self.context.spaces.actions.kind == "continuous":
            metrics["noise"] = math.sqrt(metrics["noise"])
        return metrics

    def _greedy_without_trace(self, policy: Policy, inputs: Tree) -> np.ndarray:
        """Return the greedy action without side effects, since how often this runs depends on the logging interval."""
        if not self._calls or self._is_inert is None:
            self._is_inert = not isinstance(policy, nn.Module) or modes.is_inert(policy)
        if self._is_inert:
            return self.greedy(policy, inputs)
        gpus = [self.context.device] if self.context.device.type == "cuda" else []
        with torch.random.fork_rng(gpus), policy.evaluating():
            return self.greedy(policy, inputs)

    def _measure(self, action: np.ndarray, greedy: np.ndarray) -> None:
        actions = self.context.spaces.actions
        if actions.kind == "continuous":
            squares = np.square(actions.clip(action) - actions.clip(greedy))
            self.log(noise=np.add.reduce(squares, None) / squares.size)
        else:
            differs = (action != greedy)[:, : actions.count] if actions.kind == "mixed" else action != greedy
            self.log(noise=np.count_nonzero(differs) / differs.size)
