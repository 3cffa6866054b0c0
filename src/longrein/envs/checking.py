"""Checks of what an env returns at every step: its form for each env, and its values for the whole batch."""

import itertools
import math
import operator
import re
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from longrein.core import tree
from longrein.core.actions import choices
from longrein.core.arrays import to_numpy
from longrein.core.spaces import Spaces
from longrein.core.tree import Tree
from longrein.errors import EnvError, NonFiniteEnvError, NonFiniteError

_FEW = 32  # Up to this many numbers, plain Python is faster than a NumPy call.


def put_checked(batch: Tree, row: int | slice, observation: Tree, layout: Tree, part: str = "observation") -> None:
    """Copy an observation into a batch, refusing one that NumPy would silently broadcast, round or wrap."""
    if type(batch) is not np.ndarray:
        keys = list(batch) if isinstance(batch, dict) else range(len(batch))
        for key in keys:
            try:
                inner = observation[key]
            except (LookupError, TypeError):
                raise EnvError(f"The env's {part} does not fit its space: it has no part {key!r}") from None
            put_checked(batch[key], row, inner, layout[key], f"{part}[{key!r}]")
        if isinstance(batch, tuple) and len(observation) != len(batch):
            raise EnvError(
                f"The env's {part} does not fit its space: it has {len(observation)} parts, not {len(batch)}"
            )
        return
    value = observation if type(observation) is np.ndarray else _array(observation)
    shape = batch.shape if isinstance(row, slice) else batch.shape[1:]
    if value.shape != shape:
        cause = f"it has shape {value.shape}, not {shape}"
    elif value.dtype is batch.dtype or (batch.dtype.kind == "f" and value.dtype.kind in "fiub"):
        batch[row] = value
        return
    elif value.dtype.kind not in "fiub":
        cause = f"it is {observation!r:.40}, and not made of numbers"
    else:
        with np.errstate(invalid="ignore"):
            batch[row] = value
        if (wrong := batch[row] != value).any():
            cause = f"{batch.dtype} cannot hold {value[wrong][0]}"
        else:
            return
    raise EnvError(f"The env's {part} does not fit {layout}: {cause}")


def number(value: Any, what: str) -> float:
    """Convert a number, or an array with one entry, to a float."""
    if isinstance(value, (float, Real)):  # The test for float is much faster than that for Real.
        return float(value)
    array = _array(value)
    if array.size != 1 or array.dtype.kind not in "fiub":
        raise EnvError(f"The env's {what} must be one number, but is {value!r:.40}")
    return float(array.item())


def call_step(step: Callable[[Any], Any], action: Any) -> tuple[Any, ...]:
    try:
        result = step(action)
    except ValueError as error:  # A wrapper may have failed to unpack the result first.
        if "values to unpack (expected 5" not in str(error):
            raise
        result = ()
    if not (isinstance(result, (tuple, list)) and len(result) == 5 and isinstance(result[4], dict)):
        raise EnvError(
            "The env's step() must return observation, reward, terminated, truncated and an info dict, as "
            "Gymnasium's do. Shimmy converts envs of the old Gym"
        )
    return result  # type: ignore[return-value]


def call_reset(reset: Callable[..., Any], **arguments: Any) -> tuple[Tree, dict[str, Any]]:
    try:
        result = reset(**arguments)
    except TypeError as error:
        if not re.search(r"reset\(\) got an unexpected keyword argument '(seed|options)'", str(error)):
            raise
        raise EnvError(
            f"The env's {error}. Write it as Gymnasium's are: def reset(self, *, seed=None, options=None)"
        ) from error
    if not (isinstance(result, (tuple, list)) and len(result) == 2 and isinstance(result[1], dict)):
        raise EnvError("The env's reset() must return an observation and an info dict, as Gymnasium's do")
    return result[0], result[1]


def located(error: EnvError, row: int | None, time: int) -> EnvError:
    where = f"at step {time} of an episode" if time else "at a reset"
    return EnvError(f"{error} ({where if row is None else f'env {row}, {where}'}).")


class _Range:
    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self._low, self._high, self._tensors = low, high, list[torch.Tensor]()
        self._lows, self._highs = (np.ravel(bound)[:_FEW].tolist() for bound in (low, high))

    def hold(self, batch: np.ndarray) -> bool:
        if batch.size > _FEW:
            return np.count_nonzero(self.within(batch)) == batch.size
        values, lows, highs = batch.ravel().tolist(), itertools.cycle(self._lows), itertools.cycle(self._highs)
        return all(map(operator.ge, values, lows)) and all(map(operator.le, values, highs))

    def within(self, batch: np.ndarray) -> np.ndarray:
        return (batch >= self._low) & (batch <= self._high)

    def holds_tensors(self, batch: torch.Tensor) -> torch.Tensor:
        self._tensors = self._tensors or [torch.tensor(bound).to(batch.device) for bound in (self._low, self._high)]
        low, high = self._tensors
        return ((batch >= low) & (batch <= high)).all()


class Inspector:
    """Checks batches of observations against their space. A float beyond its bounds only gives a warning."""

    def __init__(self, spaces: Spaces, warn_once: Callable[[str, str], None]) -> None:
        self._warn_once = warn_once
        self._names = tree.names(spaces.layout, "observation")
        self._spaces = tree.leaves(spaces.layout)
        self._ranges = list(map(_range, self._spaces))

    def __call__(self, observation: Tree, time: np.ndarray) -> None:
        """Check one batch. `time` holds each env's steps since its reset, for the message."""
        for index, leaf in enumerate(tree.leaves(observation)):
            if bounds := self._ranges[index]:
                if not bounds.hold(leaf):
                    self._complain(index, leaf, bounds.within(leaf), time)
            elif leaf.dtype.kind == "f":
                require_finite(leaf, self._names[index])

    def passes(self, observation: Tree) -> list[torch.Tensor]:
        """Check a batch of tensors on the device. Return flags that are all true if it has no fault."""
        pairs = zip(self._ranges, tree.leaves(observation), strict=True)
        return [bounds.holds_tensors(leaf) if bounds else leaf.sum().isfinite() for bounds, leaf in pairs]

    def _complain(self, index: int, leaf: np.ndarray, within: np.ndarray, time: np.ndarray) -> None:
        name, place = self._names[index], tuple(np.argwhere(~within)[0])
        require_finite(leaf, name)
        error = EnvError(f"The env's {name} lies outside {self._spaces[index]}: it holds {leaf[place]:g}")
        error = located(error, int(place[0]), int(time[place[0]]))
        if leaf.dtype.kind != "f":
            raise error
        self._warn_once(f"{error} It is used as it is.", f"bounds of {name}")
        self._ranges[index] = None


def require_finite(values: Tree, what: str) -> None:
    """Raise if any value is NaN or infinite. The first axis of `values` is the env."""
    if type(values) is np.ndarray and values.size <= _FEW and math.isfinite(sum(values.ravel().tolist())):
        return
    for leaf in tree.leaves(values):
        if leaf.dtype.kind == "f" and np.count_nonzero(np.isfinite(leaf)) < leaf.size:
            index = tuple(np.argwhere(~np.isfinite(leaf))[0])
            kind = NonFiniteError if what == "action" else NonFiniteEnvError
            raise kind(f"The {what} of env {index[0]} is not finite: it holds {leaf[index]}.")


def _array(value: Any) -> np.ndarray:
    try:
        return np.asarray(to_numpy(value))
    except ValueError:  # ragged
        return np.array(None)


def _range(space: Any) -> _Range | None:
    """Return a space's range, or None if its dtype allows nothing outside it. A float range excludes the infinities."""
    if not isinstance(space, Box):
        counts, start = choices(space)
        return _Range(start, start + counts - 1)
    if space.dtype == bool:
        return None
    limits: Any = np.finfo(space.dtype) if space.dtype.kind == "f" else np.iinfo(space.dtype)
    low, high = np.maximum(space.low, limits.min), np.minimum(space.high, limits.max)
    return None if (low == limits.min).all() and (high == limits.max).all() else _Range(low, high)
