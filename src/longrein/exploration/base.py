"""The interface of an exploration."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from longrein.core import tree
from longrein.core.arrays import Array
from longrein.core.component import Component, Context, plain_layer
from longrein.core.experience import Batch, for_tensors, is_for_tensors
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
            actions that differ from it. It is measured at every tenth step, or every tenth block of a `TensorEnv`.
    """

    group = "exploration"
    needs: ClassVar[tuple[Trait, ...]] = (Trait.OFF_POLICY,)
    transient: ClassVar[tuple[str, ...]] = ("_legal_now", "_is_inert", "actions_on_device", "acting")

    _legal_now: np.ndarray | None = None
    _is_inert: bool | None = None
    acting: np.ndarray | None = None  # with several agents, the rows whose actions are going to be used

    def __init__(self, context: Context, *, random_steps: Natural = 0) -> None:
        super().__init__(context)
        self.random_steps = random_steps
        self._calls = 0
        self.actions_on_device = context.spaces.actions.on(context.device)

    @classmethod
    def option_needs(cls, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"random_steps": Trait.OFF_POLICY} if options["random_steps"] else {}

    @abstractmethod
    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        """Write this to return a NumPy array with an action for each env, in agent form.

        `policy.act(inputs)` gives the deterministic ones.
        """

    @for_tensors
    def act(self, policy: Policy, inputs: Tree, deterministic: bool = False) -> np.ndarray:
        """Return an action for each env. With `deterministic`, there is no noise and no state changes."""
        if deterministic:
            return self.greedy(policy, inputs)
        if self.context.spaces.masked:
            self._legal_now = inputs[MASK].cpu().numpy()
        random_phase = self.context.clock.step < self.random_steps
        action = self.uniform() if random_phase else self.explore(policy, inputs)
        if self._calls % _MEASURE_EVERY == 0:
            self.measure(action, self._without_trace(policy, lambda: self.greedy(policy, inputs)))
        self._calls += 1
        return action

    @for_tensors
    def greedy(self, policy: Policy, inputs: Tree) -> np.ndarray:
        return policy.act(inputs)

    def uniform(self) -> np.ndarray:
        """Return a uniformly random legal action for each env."""
        return self.context.spaces.actions.uniform(self.rng, self.context.num_envs, self._legal_now)

    def takes_tensors(self, policy: Policy) -> bool:
        """Whether `draw` and `choose` together do what `act` does."""
        return all(map(is_for_tensors, (self.act, self.explore, self.greedy, self.reset, policy.act)))

    def draw(self, policy: Policy, steps: range) -> dict[str, Tree]:
        """Draw in advance what `act` would draw at these steps of the run, as `[steps, envs, ...]` arrays."""
        if not self.random_steps:
            return self.draw_noise(policy, steps)
        early = len(range(steps.start, min(self.random_steps, steps.stop), steps.step))
        uniform = self.no_actions(len(steps))
        for index in range(early):
            uniform[index] = self.uniform()
        noise = self.draw_noise(policy, steps[early:])
        if early:
            noise = tree.apply(lambda leaf: np.pad(leaf, [(early, 0)] + [(0, 0)] * (leaf.ndim - 1)), noise)
        is_early = np.repeat(np.arange(len(steps))[:, None] < early, self.context.num_envs, 1)
        return noise | {"is_early": is_early, "early_action": uniform}

    def choose(self, policy: Policy, inputs: Tree, draws: dict[str, Tree]) -> Tensor:
        """Return an action for each env from one step of the draws, as a part of a pure step."""
        action = self.with_noise(policy, inputs, draws)
        return tree.where(draws["is_early"], draws["early_action"], action) if "is_early" in draws else action

    def draw_noise(self, policy: Policy, steps: range) -> dict[str, Tree]:
        """Draw in advance the noise that `explore` would draw at these steps."""
        return {}

    def with_noise(self, policy: Policy, inputs: Tree, draws: dict[str, Tree]) -> Tensor:
        """Return the actions that `explore` would choose, given one step of the noise from `draw_noise`."""
        return policy(inputs)

    def no_actions(self, steps: int) -> np.ndarray:
        """Return zeros for the actions of all envs at `steps` steps, in agent form."""
        actions = self.context.spaces.actions
        if actions.kind in ("continuous", "mixed"):
            return np.zeros((steps, self.context.num_envs, math.prod(actions.shape)), np.float32)
        return np.zeros((steps, self.context.num_envs, *actions.shape), np.int64)

    def greedy_if_due(self, policy: Policy, inputs: Callable[[], Tree]) -> Tensor | None:
        """Count a step or a block of `choose`. If the noise is to be measured there, return the greedy action."""
        is_due = self._calls % _MEASURE_EVERY == 0
        greedy = self._without_trace(policy, lambda: policy(inputs())) if is_due else None
        self._calls += 1
        return greedy

    def layer(self, inputs: int, outputs: int, hidden: bool) -> nn.Module:
        """Build one layer of the policy. The agent is handed this method."""
        return plain_layer(inputs, outputs, hidden)

    @for_tensors
    def reset(self, ended: np.ndarray) -> None:
        """Called when the envs marked in `ended` have begun a new episode."""

    def update(self, policy: Policy, batch: Batch) -> None:
        """Called after the agent has learned from `batch`."""

    def state(self) -> dict[str, float]:
        """Return the current settings that are worth logging."""
        return {}

    def metrics(self) -> dict[str, float]:
        """Return `state` and the mean noise since the last call."""
        self._calls = 0
        metrics = self.state() | super().metrics()
        if "noise" in metrics and self.context.spaces.actions.kind == "continuous":
            metrics["noise"] = math.sqrt(metrics["noise"])
        return metrics

    def measure(self, action: Array, greedy: Array) -> None:
        """Log how far the chosen actions are from the greedy ones."""
        if self.acting is not None:
            if not self.acting.any():
                return
            action, greedy = action[self.acting], greedy[self.acting]
        actions = self.context.spaces.actions if isinstance(action, np.ndarray) else self.actions_on_device
        if actions.kind == "continuous":
            gaps = (actions.clip(action) - actions.clip(greedy)) ** 2
        else:
            gaps = (action != greedy)[:, : actions.count] if actions.kind == "mixed" else action != greedy
        self.log(noise=gaps.sum() / math.prod(gaps.shape))

    def _without_trace(self, policy: Policy, act: Callable[[], Array]) -> Array:
        """Call `act` without side effects, since how often that happens depends on the logging interval."""
        if not self._calls or self._is_inert is None:
            self._is_inert = not isinstance(policy, nn.Module) or modes.is_inert(policy)
        if self._is_inert:
            return act()
        gpus = [self.context.device] if self.context.device.type == "cuda" else []
        with torch.random.fork_rng(gpus), policy.evaluating():
            return act()
