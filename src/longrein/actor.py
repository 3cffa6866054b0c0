"""The path from observations to actions, which collection, evaluation, loaded policies and exports all share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from longrein.core.arrays import Array
from longrein.core.component import Context
from longrein.core.state import Stateful
from longrein.core.tree import Tree
from longrein.envs.checking import require_finite
from longrein.hooks import Hooks
from longrein.networks import Policy

Choose = Callable[[Tree], Array]  # from the policy's inputs to an action in agent form


class Decision(NamedTuple):
    action: Array  # in the env's scale, not clipped
    env_action: Array  # what the env is to receive
    carry: Tree  # for `Actor.remember`
    columns: dict[str, Array]  # what the policy adds to the step
    inputs: Tree  # what the policy was given


class Actor:
    """A policy with its memory and its action conversions. It keeps no state: the caller holds the memory's carry.

    It takes arrays or tensors, and returns actions of the kind that `choose` returns. The policy itself gives tensors
    on its device, and an exploration gives arrays.
    """

    def __init__(self, context: Context, policy: Policy) -> None:
        self.memory, self._tensors = policy.memory(context), context.tensors
        self._for_arrays, self._for_tensors = context.spaces.actions, context.spaces.actions.on(context.device)

    def act(self, carry: Tree, observation: Tree, choose: Choose) -> Decision:
        inputs, carry, columns = self.memory.recall(carry, self._tensors(observation))
        return Decision._make((*self.for_the_env(choose(inputs)), carry, columns, inputs))

    def remember(self, carry: Tree, env_action: Array, reward: Array) -> Tree:
        """Complete a decision's carry with the actions that the envs really received, and their rewards."""
        if carry is None:
            return None
        return self.memory.remember(carry, *self._tensors((self.for_the_agent(env_action), reward)))

    def forget(self, carry: Tree, ended: Array) -> Tree:
        return None if carry is None else self.memory.forget(carry, self._tensors(ended))

    def for_the_env(self, chosen: Array) -> tuple[Array, Array]:
        """Convert an action from agent form. Return it unclipped in the env's scale, and as the env receives it."""
        actions = self._for_tensors
        if isinstance(chosen, np.ndarray):  # Checking a tensor would wait for its device.
            require_finite(chosen, "action")
            actions = self._for_arrays
        action = actions.to_stored(chosen)
        return action, actions.to_env(action)

    def for_the_agent(self, env_action: Array) -> Array:
        return (self._for_arrays if isinstance(env_action, np.ndarray) else self._for_tensors).to_agent(env_action)


class Player(Stateful):
    """An actor that plays `count` envs apart from training. It keeps its carry, and takes raw observations."""

    transient = ("actor", "inputs")
    inputs: Tree = None  # what the policy was last given

    def __init__(self, context: Context, policy: Policy, hooks: Hooks, count: int) -> None:
        self._policy, self._hooks, self.actor = policy, hooks, Actor(context, policy)
        self.carry: Any = self.actor.memory.start(count)

    def act(self, observation: Tree, choose: Choose | None = None) -> np.ndarray:
        """Return an action for each env, by default the deterministic one. Call `record` after the envs step."""
        require_finite(observation, "observation")
        decision = self.actor.act(self.carry, self._hooks.observation(observation), choose or self._policy.act)
        self.carry, self.inputs = decision.carry, decision.inputs
        return decision.env_action

    def record(self, env_action: np.ndarray, reward: np.ndarray) -> None:
        self.carry = self.actor.remember(self.carry, env_action, reward)

    def reset(self, ended: np.ndarray) -> None:
        self.carry = self.actor.forget(self.carry, ended)
