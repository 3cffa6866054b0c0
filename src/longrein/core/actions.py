"""Actions in their three forms.

- *Agent form:* discrete actions counted from 0, or a flat float32 vector whose bounded entries span [-1, 1]. Mixed
  actions are one such vector, with the discrete entries first.
- *Stored form:* the env's own scale and shape, not clipped. Hooks and buffers see this one.
- *Env form:* the stored form, clipped and cast so that it lies inside the action space.

Every method takes any leading batch dimensions. `on(device)` gives a copy whose conversions take and return tensors.
"""

import copy
import math
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from longrein.core import arrays, tree
from longrein.core.arrays import Array
from longrein.core.tree import Tree

ActionKind: TypeAlias = Literal["discrete", "continuous", "multi-discrete", "mixed"]

HUGE = 1e30  # Envs often write "unbounded" as the largest float32.
_FLOAT, _WHOLE = np.dtype(np.float32), np.dtype(np.int64)


class DiscreteActions:
    """One discrete action (Discrete), or several at once (MultiDiscrete, MultiBinary)."""

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) -> None:
        self.kind: ActionKind = "discrete" if isinstance(space, spaces.Discrete) else "multi-discrete"
        self.shape: tuple[int, ...] = space.shape or ()
        self.dtype = np.dtype(space.dtype)
        self.counts, self._start = choices(space)
        self._is_shifted = bool(self._start.any())
        self.size = self.mask_size = int(self.counts.sum())
        self.first_columns = np.cumsum(self.counts) - self.counts.ravel()  # where each entry begins in a mask

    def on(self, device: torch.device) -> Self:
        return _with(self, _start=torch.tensor(self._start, device=device))

    def to_stored(self, action: Array) -> Array:
        return arrays.cast(action + self._start if self._is_shifted else action, self.dtype, copy=True)

    def to_env(self, stored: Array) -> Array:
        return stored

    def to_agent(self, stored: Array) -> Array:
        return arrays.cast(stored, _WHOLE) - self._start

    def uniform(self, rng: np.random.Generator, count: int, legal: np.ndarray | None = None) -> np.ndarray:
        if legal is None:
            return rng.integers(self.counts, size=(count, *self.shape))
        lots = np.split(np.where(legal, rng.random(legal.shape), -1), self.first_columns[1:], 1)
        return np.stack([part.argmax(1) for part in lots], 1).reshape(count, *self.shape)

    def are_legal(self, action: np.ndarray, legal: np.ndarray) -> Any:
        """Whether each of a batch of actions, in agent form, is allowed by its mask."""
        return np.take_along_axis(legal, action.reshape(len(action), -1) + self.first_columns, 1).all(1)


class ContinuousActions:
    """A Box of any shape and bounds. An entry with an infinite bound keeps the env's units."""

    kind: ActionKind = "continuous"
    mask_size = 0

    def __init__(self, space: spaces.Box) -> None:
        self._space = space
        self.shape = space.shape
        self.dtype = np.dtype(np.float64 if space.dtype == np.float64 else np.float32)
        self.size = int(np.prod(space.shape))
        low, high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
        has_low, has_high = low > -HUGE, high < HUGE
        self.bounded = has_low & has_high
        low, high = np.where(has_low, low, 0), np.where(has_high, high, 0)
        centre = np.select([self.bounded, has_low, has_high], [(low + high) / 2, low + 1, high - 1], 0)
        self.centre = centre.astype(self.dtype)
        self.scale = np.where(self.bounded & (high > low), (high - low) / 2, 1).astype(self.dtype)
        # The bounds in agent form.
        self.low = np.where(has_low, -1, -np.inf).astype(np.float32)
        self.high = np.where(has_high, 1, np.inf).astype(np.float32)

    def on(self, device: torch.device) -> Self:
        pairs = {"_scale_and_centre": (self.scale, self.centre), "_env_bounds": (self._space.low, self._space.high)}
        tensors = {name: [*torch.tensor(np.array(pair, self.dtype), device=device)] for name, pair in pairs.items()}
        return _with(self, _agent_bounds=[*torch.tensor(np.array([self.low, self.high]), device=device)], **tensors)

    def to_stored(self, action: Array) -> Array:
        scale, centre = self._scale_and_centre
        stored = action * scale + centre
        return stored if len(self.shape) == 1 else stored.reshape(*action.shape[:-1], *self.shape)

    def to_env(self, stored: Array) -> Array:
        return arrays.cast(arrays.clip(stored, *self._env_bounds), self._space.dtype)

    def to_agent(self, stored: Array) -> Array:
        if len(self.shape) != 1:
            stored = stored.reshape(*stored.shape[: stored.ndim - len(self.shape)], self.size)
        scale, centre = self._scale_and_centre
        return arrays.cast((stored - centre) / scale, _FLOAT)

    def clip(self, action: Array) -> Array:
        """Clip an action in agent form."""
        return arrays.clip(action, *self._agent_bounds)

    def uniform(self, rng: np.random.Generator, count: int, legal: None = None) -> np.ndarray:
        return rng.random((count, self.size), dtype=np.float32) * 2 - 1

    @cached_property
    def _scale_and_centre(self) -> list[np.ndarray]:
        return _terse(self.scale, self.centre)

    @cached_property
    def _agent_bounds(self) -> list[np.ndarray]:
        return _terse(self.low, self.high)

    @cached_property
    def _env_bounds(self) -> list[np.ndarray]:
        return _terse(self._space.low, self._space.high)


class MixedActions:
    """Discrete and continuous actions in one flat vector, with the discrete ones first."""

    kind: ActionKind = "mixed"

    def __init__(self, discrete: spaces.MultiDiscrete, continuous: spaces.Box) -> None:
        self.discrete, self.continuous = DiscreteActions(discrete), ContinuousActions(continuous)
        self.count = len(discrete.nvec)  # the number of discrete entries
        self.shape, self.dtype = (self.count + self.continuous.size,), self.continuous.dtype
        self.size = self.discrete.size + self.continuous.size
        self.mask_size, self.first_columns = self.discrete.mask_size, self.discrete.first_columns

    def on(self, device: torch.device) -> Self:
        return _with(self, discrete=self.discrete.on(device), continuous=self.continuous.on(device))

    def to_stored(self, action: Array) -> Array:
        return self._by_part("to_stored", action, self.dtype)

    def to_env(self, stored: Array) -> Array:
        return self._by_part("to_env", stored, self.dtype)

    def to_agent(self, stored: Array) -> Array:
        return self._by_part("to_agent", stored, _FLOAT)

    def uniform(self, rng: np.random.Generator, count: int, legal: np.ndarray | None = None) -> np.ndarray:
        parts = self.discrete.uniform(rng, count, legal), self.continuous.uniform(rng, count)
        return np.concatenate(parts, -1, dtype=np.float32)

    def are_legal(self, action: np.ndarray, legal: np.ndarray) -> np.ndarray:
        return self.discrete.are_legal(action[:, : self.count].astype(int), legal)

    def _by_part(self, method: str, action: Array, dtype: np.dtype) -> Array:
        discrete = getattr(self.discrete, method)(arrays.cast(action[..., : self.count], _WHOLE))
        continuous = getattr(self.continuous, method)(action[..., self.count :])
        return arrays.concatenate([arrays.cast(discrete, dtype), arrays.cast(continuous, dtype)], -1)


def choices(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """How many values each entry of a discrete space takes, and its first value."""
    if isinstance(space, spaces.Discrete):
        return np.array(space.n, np.int64), np.array(space.start, np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.astype(np.int64), space.start.astype(np.int64)
    return np.full(space.shape or (), 2, np.int64), np.zeros(space.shape or (), np.int64)


def _with(original: Any, **attributes: Any) -> Any:
    changed = copy.copy(original)
    vars(changed).update(attributes)
    return changed


def _terse(*constants: np.ndarray) -> list[np.ndarray]:
    """Reduce each array whose entries are all the same to one number, which NumPy broadcasts twice as fast."""
    return [np.array(array.flat[0]) if (array == array.flat[0]).all() else array for array in constants]


class NestedActions:
    """Converts Dict and Tuple actions to and from a flat form.

    That form has all discrete entries and then all continuous entries, each in the order of the sorted keys.
    """

    def __init__(self, layout: Tree) -> None:
        self.layout = layout
        leaves = tree.leaves(sorted_by_key(layout))
        self._order = sorted(range(len(leaves)), key=lambda index: isinstance(leaves[index], Box))
        self._leaves = leaves
        boxes = [leaf for leaf in leaves if isinstance(leaf, Box)]
        picks = [choices(leaf) for leaf in leaves if not isinstance(leaf, Box)]
        self.space: Any
        self.actions: Any
        if picks:
            counts, starts = (np.concatenate([pick[side].ravel() for pick in picks]) for side in (0, 1))
            alone = len(counts) == 1 and not boxes
            self.space = Discrete(counts[0], start=starts[0]) if alone else MultiDiscrete(counts, start=starts)
            self.actions = DiscreteActions(self.space)
        if boxes:
            dtype: Any = np.result_type(np.float32, *(box.dtype for box in boxes))
            low = np.concatenate([box.low.ravel() for box in boxes], dtype=dtype)
            high = np.concatenate([box.high.ravel() for box in boxes], dtype=dtype)
            continuous = Box(low, high, dtype=dtype)
            if picks:
                self.actions = MixedActions(self.space, continuous)
                low, high = np.append(starts, low).astype(dtype), np.append(starts + counts - 1, high).astype(dtype)
            else:
                self.actions = ContinuousActions(continuous)
            self.space = Box(low, high, dtype=dtype)

    def nest(self, flat: arrays.Array) -> Tree:
        """Turn `[B, ...]` flat actions into the env's Dict or Tuple."""
        rows, start, parts = flat.reshape(flat.shape[0], -1), 0, {}
        for index in self._order:
            leaf = self._leaves[index]
            part = rows[:, start : start + math.prod(leaf.shape)].reshape(-1, *leaf.shape)
            parts[index], start = arrays.cast(part, leaf.dtype), start + math.prod(leaf.shape)
        numbers = iter(range(len(parts)))
        nested = tree.apply(lambda _: parts[next(numbers)], sorted_by_key(self.layout))
        return tree.apply(lambda _, part: part, self.layout, nested)

    def flatten(self, nested: Tree) -> np.ndarray:
        parts = tree.leaves(tree.apply(lambda _, part: part.reshape(len(part), -1), sorted_by_key(self.layout), nested))
        flat = np.concatenate([parts[index] for index in self._order], 1)
        return flat.reshape(len(flat), *self.space.shape)


def sorted_by_key(layout: Tree) -> Tree:
    if isinstance(layout, dict):
        return {key: sorted_by_key(layout[key]) for key in sorted(layout)}
    return tuple(map(sorted_by_key, layout)) if isinstance(layout, tuple) else layout
