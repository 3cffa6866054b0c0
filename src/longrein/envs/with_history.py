"""A vector env that stacks its most recent observations, for `env.history`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from longrein.core import tree
from longrein.core.history import History
from longrein.core.spaces import Spaces
from longrein.core.tree import Tree
from longrein.envs.vector import DeviceEnvs, EpisodeFacts, Outcome, Restored, VectorEnv, as_bytes, put_bytes


class WithHistory:
    """A `VectorEnv` whose observations are those of another, stacked by a `History`."""

    def __init__(self, envs: VectorEnv, history: History) -> None:
        self._envs, self._history = envs, history
        self._stack: Tree = None

    def spaces(self) -> Spaces:
        return self._history.stacked

    def offers_a_mask(self) -> bool:
        return self._envs.offers_a_mask()

    def episode_facts(self) -> EpisodeFacts:
        return self._envs.episode_facts()

    def reset(self, seeds: Sequence[int] | None = None) -> Tree:
        self._stack = self._history.first(self._envs.reset(seeds))
        return self._stack

    def step(self, actions: np.ndarray) -> Outcome:
        outcome = _stacked(self._history, self._stack, self._envs.step(actions))
        self._stack = outcome.next_observation if outcome.upcoming is None else outcome.upcoming
        return outcome

    def state(self) -> list[dict[str, Any]]:
        first, *others = self._envs.state()
        return [first | {"own": {"env": first["own"], "history": as_bytes(self._stack, slice(None))}}, *others]

    def restore(self, states: list[dict[str, Any]]) -> Restored:
        first, *others = states
        observation, lost, causes = self._envs.restore([first | {"own": first["own"]["env"]}, *others])
        saved = self.spaces().new_observations(len(lost))
        put_bytes(saved, slice(None), first["own"]["history"])
        self._stack = tree.where(lost, self._history.first(observation), saved)
        return Restored(self._stack, lost, causes)

    def on_device(self, device: torch.device) -> DeviceEnvs:
        return _OnDevice(self, self._envs.on_device(device), self._history)

    def close(self) -> None:
        self._envs.close()


class _OnDevice:
    def __init__(self, owner: WithHistory, envs: DeviceEnvs, history: History) -> None:
        self._owner, self._envs, self._history = owner, envs, history
        self.is_pure, self.draw, self.account = envs.is_pure, envs.draw, envs.account

    def step(self, observation: Tree, action: torch.Tensor, noise: Any) -> Outcome:
        return _stacked(self._history, observation, self._envs.step(self._history.newest(observation), action, noise))

    def note_position(self, observation: Tree, time: np.ndarray) -> None:
        self._owner._stack = observation
        self._envs.note_position(self._history.newest(observation), time)


def _stacked(history: History, stack: Tree, outcome: Outcome) -> Outcome:
    after, upcoming = history.pushed(stack, outcome.next_observation), outcome.upcoming
    if outcome.resetting is not None:
        after = tree.where(outcome.resetting, history.first(outcome.next_observation), after)
    if upcoming is not None:
        upcoming = tree.where(outcome.terminated | outcome.truncated, history.first(upcoming), after)
    return outcome._replace(next_observation=after, upcoming=upcoming)
