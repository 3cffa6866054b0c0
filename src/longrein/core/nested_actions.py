"""Dict and Tuple actions, which agents, hooks and buffers see in a flat form."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from longrein.core import arrays, tree
from longrein.core.actions import ContinuousActions, DiscreteActions, MixedActions, choices
from longrein.core.tree import Tree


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
            low, high = (
                np.concatenate([getattr(box, end).ravel() for box in boxes], dtype=dtype) for end in ("low", "high")
            )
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
