"""Many envs stepped as one. An env that ends is reset within the same step."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np

from longrein.core import tree
from longrein.core.spaces import Spaces
from longrein.core.tree import Tree
from longrein.envs.replayable import ReplayableEnv, env_actions
from longrein.errors import LongreinError, NonFiniteError


class Outcome(NamedTuple):
    """Arrays with a row per env, which no env can write to afterwards."""

    next_observation: Tree  # an episode's true last observation, where one ended
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    info: list[dict[str, Any]]
    upcoming: Tree | None  # `next_observation` with the resets filled in; None if no episode ended


class VectorEnv(Protocol):
    def reset(self) -> Tree: ...

    def step(self, actions: np.ndarray) -> Outcome: ...

    def state(self) -> list[dict[str, Any]]: ...

    def restore(self, states: list[dict[str, Any]]) -> tuple[Tree, np.ndarray]:
        """The observations, and which envs could not be restored and began a new episode instead."""

    def close(self) -> None: ...


class LocalEnvs:
    """Envs in this process."""

    def __init__(self, make: Callable[[], gymnasium.Env], seeds: Sequence[int], reseed_every: int) -> None:
        self._envs = [ReplayableEnv(make(), seed, reseed_every) for seed in seeds]
        self._spaces = Spaces.of(self._envs[0].env)
        self._current: Tree = None

    def reset(self) -> Tree:
        self._current = self._spaces.new_observations(len(self._envs))
        for row, env in enumerate(self._envs):
            put_checked(self._current, row, env.start())
        return self._current

    def step(self, actions: np.ndarray) -> Outcome:
        count = len(self._envs)
        after, reward = self._spaces.new_observations(count), np.empty(count)
        terminated, truncated = np.zeros(count, bool), np.zeros(count, bool)
        infos, ended = [], []
        for row, action in enumerate(env_actions(self._spaces.action, actions)):
            observation, reward[row], is_over, is_cut, info = self._envs[row].step(action)
            tree.put(after, row, observation)  # copied at once: an env may reuse its array
            infos.append(info)
            if is_over or is_cut:
                terminated[row], truncated[row], infos[row] = is_over, is_cut, dict(info)
                ended.append(row)
        self._current = tree.apply(np.copy, after) if ended else after
        for row in ended:
            tree.put(self._current, row, self._envs[row].reset())
        return Outcome(after, reward, terminated, truncated, infos, self._current if ended else None)

    def state(self) -> list[dict[str, Any]]:
        return [env.state() | {"shown": _bytes(self._current, row)} for row, env in enumerate(self._envs)]

    def restore(self, states: list[dict[str, Any]]) -> tuple[Tree, np.ndarray]:
        self._current = self._spaces.new_observations(len(self._envs))
        lost = np.zeros(len(self._envs), bool)
        for row, (env, state) in enumerate(zip(self._envs, states, strict=True)):
            observation = env.replay(state)
            if observation is not None:
                tree.put(self._current, row, observation)
            if observation is None or not np.array_equal(_bytes(self._current, row), state["shown"]):
                lost[row] = True
                tree.put(self._current, row, env.start())
        return self._current, lost

    def close(self) -> None:
        for env in self._envs:
            env.env.close()


def put_checked(batch: Tree, row: int, observation: Tree) -> None:
    """Copy an observation into a batch, refusing one that NumPy would silently broadcast or round."""

    def put(leaf: np.ndarray, value: Any) -> None:
        if np.shape(value) != leaf.shape[1:]:
            raise ValueError(f"it has shape {np.shape(value)}, not {leaf.shape[1:]}")
        leaf[row] = value
        if leaf.dtype.kind != "f" and not np.array_equal(leaf[row], value):
            raise ValueError(f"{leaf.dtype} cannot hold its values")

    try:
        tree.apply(put, batch, observation)
    except (ValueError, LookupError, TypeError) as error:
        raise LongreinError(f"The env's observation does not fit its observation_space: {error}.") from error


def require_finite(values: Tree, what: str) -> None:
    """`values` has a row per env."""
    for leaf in tree.leaves(values):
        if leaf.dtype.kind == "f" and np.count_nonzero(np.isfinite(leaf)) < leaf.size:
            index = tuple(np.argwhere(~np.isfinite(leaf))[0])
            raise NonFiniteError(f"The {what} of env {index[0]} is not finite: it holds {leaf[index]}.")


def _bytes(batch: Tree, row: int) -> np.ndarray:
    return np.frombuffer(b"".join(leaf[row].tobytes() for leaf in tree.leaves(batch)), np.uint8).copy()
