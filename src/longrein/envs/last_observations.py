"""The last observations of a batched env that resets in the same step, as its wrappers would show them."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv

from longrein.core import tree
from longrein.core.tree import Tree
from longrein.envs.checking import five_values, to_numpy
from longrein.errors import EnvError

KEYS = ("final_obs", "final_observation")


def in_info(info: dict[str, Any]) -> Any:
    return next((info[key] for key in KEYS if info.get(key) is not None), None)


def has_holes(final: Any) -> bool:
    """Whether it has an entry for each env, which is None where no episode ended, and is not one batch."""
    return isinstance(final, list) or getattr(final, "dtype", None) == np.dtype(object)


def pass_through_wrappers(layers: Sequence[Any]) -> None:
    """Have each wrapper's transformation of observations also reach those in the info. `layers` go from the outside in.

    Wrappers commonly transform what `step` returns, and hand the info on untouched.
    """
    inner = None
    for layer in reversed(layers if len(layers) > 1 else []):
        inner = _Tap(layer, inner)
        layer.step = inner.step


def copy_what_members_return(env: Any) -> None:
    """Gymnasium's `SyncVectorEnv` keeps a last observation as it is, and an env's reset may write to that array."""
    for member in env.envs if isinstance(env, SyncVectorEnv) else ():
        vars(member)["step"] = functools.partial(_step_with_copies, member.step)


def _step_with_copies(step: Callable[[Any], Any], action: Any) -> tuple[Any, ...]:
    result = five_values(step, action)
    return copy.deepcopy(result) if result[2] or result[3] else result


class _Tap:
    """Sees what one layer's `step` returns, and compares that with what the layer inside it returned."""

    def __init__(self, layer: Any, inner: "_Tap | None") -> None:
        self._layer, self._step, self._inner = layer, layer.step, inner
        self._changes_observations = False
        self.observation: Tree = None
        self.finals: dict[int, Tree] = {}  # by row, of the episodes that this step ended

    def step(self, actions: Any) -> tuple[Any, ...]:
        observation, reward, terminated, truncated, info = five_values(self._step, actions)
        ended = np.flatnonzero(np.logical_or(to_numpy(terminated), to_numpy(truncated))).tolist()
        final = in_info(info)
        self.finals = _by_row(final, ended)
        if inner := self._inner:
            self._changes_observations = self._changes_observations or not _same(observation, inner.observation)
            if self.finals and _same(self.finals, inner.finals):
                observation = _copy(observation)  # The wrapper may write its next result to the same array.
                final = self._transformed(final, inner)
                self.finals, info = _by_row(final, ended), info | {key: final for key in KEYS if key in info}
        self.observation = _copy(observation) if self.finals else observation  # The next wrapper may work in place.
        return observation, reward, terminated, truncated, info

    def _transformed(self, final: Any, inner: "_Tap") -> Any:
        if hasattr(type(self._layer), "observations"):  # Gymnasium's VectorObservationWrapper
            batch = _copy(inner.observation)
            for row, last in inner.finals.items():
                tree.put(batch, row, last)
            return _copy(self._layer.observations(batch))
        if self._changes_observations:
            raise EnvError(
                f"The wrapper {type(self._layer).__name__} changes observations, but not an episode's last one, in "
                "info['final_obs']. Have it change that too, or make it a VectorObservationWrapper"
            )
        return final


def _by_row(final: Any, rows: list[int]) -> dict[int, Tree]:
    if final is None:
        return {}
    return {row: _copy(final[row] if has_holes(final) else tree.take(final, row)) for row in rows}


def _copy(values: Tree) -> Tree:
    return tree.apply(lambda leaf: leaf.clone() if hasattr(leaf, "clone") else np.copy(leaf), values)


def _same(first: Tree, second: Tree) -> bool:
    if first is second:
        return True
    ours, theirs = tree.leaves(first), tree.leaves(second)
    return len(ours) == len(theirs) and all(map(np.array_equal, map(to_numpy, ours), map(to_numpy, theirs)))
