"""Applying a batched env's wrappers to the final observations that it puts in the info on a same-step reset."""

import copy
import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorObservationWrapper

from longrein.core import tree
from longrein.core.arrays import to_numpy
from longrein.core.tree import Tree
from longrein.envs.checking import call_step
from longrein.errors import EnvError
from longrein.store import user_code

KEYS = ("final_obs", "final_observation")
_WATCHED_STEPS = 64  # After this many steps, observations are copied for comparison only when an episode ends.
_DATA = (np.ndarray, np.random.Generator, list, tuple, deque, dict)


def in_info(info: dict[str, Any]) -> Any:
    return next((info[key] for key in KEYS if info.get(key) is not None), None)


def has_holes(final: Any) -> bool:
    """Return whether `final` holds a separate entry per env (None where no episode ended), rather than one batch."""
    return isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object)


def transforms(layer: Any) -> bool:
    return isinstance(layer, VectorObservationWrapper)


def pass_through_wrappers(layers: Sequence[Any]) -> None:
    """Make each wrapper transform the final observations in the info too. `layers` go from the outside in.

    Wrappers commonly transform the observation that `step` returns, and pass the info on untouched.
    """
    if len(layers) < 2:
        return
    inner = None
    for layer in reversed(layers):
        inner = _Tap(layer, inner)
        layer.step = inner.step


def copy_what_members_return(env: Any) -> None:
    """Make the envs of a `SyncVectorEnv` return copies at an episode's end, since a reset may overwrite the arrays."""
    if isinstance(env, SyncVectorEnv):
        for member in env.envs:
            vars(member)["step"] = functools.partial(_step_with_copies, member.step)


def _step_with_copies(step: Callable[[Any], Any], action: Any) -> tuple[Any, ...]:
    result = call_step(step, action)
    return copy.deepcopy(result) if result[2] or result[3] else result


class _Tap:
    """Intercepts one layer's `step`, and compares its result with that of the layer inside it."""

    def __init__(self, layer: Any, inner: "_Tap | None") -> None:
        self._layer, self._step, self._inner = layer, layer.step, inner
        self._changes_observations, self._steps = False, 0
        self._transformed: Tree = None  # this step's final observations, after the layer's transformation
        self.observation: Tree = None
        self.finals: dict[int, Tree] = {}  # by env, for the episodes that this step ended
        if inner and transforms(layer):
            layer.observations = self._observations

    def step(self, actions: Any) -> tuple[Any, ...]:
        self._transformed, self._steps = None, self._steps + 1
        observation, reward, terminated, truncated, info = call_step(self._step, actions)
        ended = np.flatnonzero(np.logical_or(to_numpy(terminated), to_numpy(truncated))).tolist()
        final = in_info(info)
        self.finals = _by_row(final, ended)
        if inner := self._inner:
            self._changes_observations = self._changes_observations or not _same(observation, inner.observation)
            is_untouched = self.finals and _same(self.finals, inner.finals)
            if is_untouched and self._transformed is not None:
                self.finals = _by_row(self._transformed, ended)
                info = info | {key: self._transformed for key in KEYS if key in info}
            elif is_untouched and self._changes_observations:
                raise EnvError(
                    f"The wrapper {type(self._layer).__name__} changes observations, but not an episode's last one, in "
                    "info['final_obs']. Have it change that too, or make it a VectorObservationWrapper"
                )
        is_copied = self.finals or self._steps <= _WATCHED_STEPS  # The next wrapper may work in place.
        self.observation = tree.copy(observation) if is_copied else observation
        return observation, reward, terminated, truncated, info

    def _observations(self, observation: Tree) -> Tree:
        """Transform a batch. Final observations go through a copy of the wrapper, so its state sees each step once."""
        transform = type(self._layer).observations
        if self._inner and self._inner.finals and self._transformed is None:
            batch = tree.copy(self._inner.observation)
            for row, last in self._inner.finals.items():
                tree.put(batch, row, last)
            self._transformed = tree.copy(transform(_twin(self._layer), batch))
        return transform(self._layer, observation)


def _twin(wrapper: Any) -> Any:
    """Copy a wrapper with its data. The copy shares the env, and anything else that is not data, such as a network."""
    twin, shared = object.__new__(type(wrapper)), {id(wrapper.env): wrapper.env, id(wrapper): wrapper}
    for name, value in vars(wrapper).items():
        is_data = isinstance(value, _DATA) or hasattr(value, "clone") or user_code.defines(type(value))
        vars(twin)[name] = copy.deepcopy(value, shared) if is_data and not callable(value) else value
    return twin


def _by_row(final: Any, rows: list[int]) -> dict[int, Tree]:
    if final is None:
        return {}
    return {row: tree.copy(final[row] if has_holes(final) else tree.take(final, row)) for row in rows}


def _same(first: Tree, second: Tree) -> bool:
    if first is second:
        return True
    ours, theirs = tree.leaves(first), tree.leaves(second)
    return len(ours) == len(theirs) and all(map(np.array_equal, map(to_numpy, ours), map(to_numpy, theirs)))
