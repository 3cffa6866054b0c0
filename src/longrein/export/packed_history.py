"""The stack of `env.history` as one tensor, which the caller of an exported model hands back at each step."""

import math

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from longrein.core import tree
from longrein.core.history import History
from longrein.core.spaces import Spaces
from longrein.core.tree import Tree


class PackedHistory:
    """Packs a stack of observations into one tensor, and unpacks it.

    Each env's row holds the stacked parts, flattened, and then a 1. A row of zeros stands for the start of an episode.
    """

    def __init__(self, history: History, inputs: Spaces) -> None:
        self._history, self._layout = history, inputs.layout
        self._is_stacked = history.stacked_parts(inputs.layout)
        self._spaces = self._stacked_leaves(inputs.layout)
        widest = np.result_type(np.float32, *(space.dtype for space in self._spaces if isinstance(space, Box)))
        self._dtype = getattr(torch, widest.name)

    def packed(self, stack: Tree) -> Tensor:
        parts = [leaf.flatten(1).to(self._dtype) for leaf in self._stacked_leaves(stack)]
        return torch.cat([*parts, torch.ones_like(parts[0][:, :1])], 1)

    def pushed(self, packed: Tensor, observation: Tree) -> Tree:
        """The stack that ends with this observation."""
        *parts, has_begun = packed.split([*(math.prod(space.shape) for space in self._spaces), 1], 1)
        first, remaining = self._history.first(observation), iter(parts)

        def before(is_stacked: bool, leaf: Tensor) -> Tensor:
            if not is_stacked:
                return leaf
            return tree.where(has_begun > 0, next(remaining).reshape(-1, *leaf.shape[1:]), leaf.to(self._dtype)).to(
                leaf.dtype
            )

        return self._history.pushed(tree.apply(before, self._is_stacked, first), observation)

    def _stacked_leaves(self, values: Tree) -> list:
        ordered = tree.leaves(tree.apply(lambda _, leaf: leaf, self._layout, values))
        return [leaf for leaf, is_stacked in zip(ordered, tree.leaves(self._is_stacked), strict=True) if is_stacked]
