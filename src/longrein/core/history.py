"""Stacking the last observations of an episode, for `env.history`."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete, Tuple

from longrein.core import arrays, tree
from longrein.core.actions import choices
from longrein.core.arrays import Array
from longrein.core.spaces import ACHIEVED, DESIRED, MASK, OWN, Spaces, Stacking, layout_of
from longrein.core.tree import Tree
from longrein.core.views import PRIVILEGED
from longrein.errors import ConfigError

_NOT_STACKED = (*PRIVILEGED, ACHIEVED, DESIRED, MASK)  # keys of a Dict observation


class History:
    """Converts between an env's observations and stacks of the last `length` of them, with the oldest first.

    Images are stacked along a new first axis. Any other part is flattened, and its copies are set end to end.
    Privileged parts, goals and action masks are not stacked.

    The methods take batches of arrays or of tensors. Of a Dict observation they may be given only some parts.

    Attributes:
        single: The spaces of one observation.
        stacked: The spaces of a stack.
    """

    def __init__(self, single: Spaces, length: int) -> None:
        self.single, self.length, plain = single, length, single.plain
        whole: Any = plain.observation
        if isinstance(whole, Dict):
            if set(whole) <= set(_NOT_STACKED):
                raise ConfigError(f"env.history would have no effect, since it does not stack {', '.join(whole)}.")
            space: Any = Dict(
                [(key, part if key in _NOT_STACKED else self._stack(part)) for key, part in whole.items()]
            )
        else:
            space = self._stack(whole)
        self.stacked = plain.showing(space, single.masked)
        self.stacked.frame_stack, self.stacked.stacking = length, Stacking(length, whole, single.frame_stack)
        self._shapes = tree.apply(lambda one, stack: [one.shape, stack.shape], plain.layout, layout_of(space))
        if single.masked:
            self._shapes = {OWN: self._shapes, MASK: [(), ()]}

    @classmethod
    def of(cls, stacked: Spaces) -> "History | None":
        """Return the `History` that produced these stacked spaces, or None if they are not stacked."""
        if stacked.stacking is None:
            return None
        length, observation, frame_stack = stacked.stacking
        single = stacked.showing(observation, stacked.masked)
        single.frame_stack = frame_stack
        return cls(single, length)

    def first(self, observation: Tree) -> Tree:
        """The stack at an episode's start, which repeats its first observation."""
        return self._each(
            lambda one, stack, leaf: arrays.concatenate([self._frame(stack, leaf)] * self.length, 1), observation
        )

    def pushed(self, stack: Tree, observation: Tree) -> Tree:
        """The stack with this observation in place of its oldest."""

        def push(one: tuple[int, ...], shape: tuple[int, ...], leaf: Array, old: Array) -> Array:
            return arrays.concatenate([old[:, shape[0] // self.length :], self._frame(shape, leaf)], 1)

        return self._each(push, observation, stack)

    def newest(self, stack: Tree) -> Tree:
        return self._each(lambda one, shape, leaf: leaf[:, -(shape[0] // self.length) :].reshape(-1, *one), stack)

    def along(self, observations: Tree) -> Tree:
        """The stack at each step of one episode."""
        count = len(tree.leaves(observations)[0])
        steps = np.maximum(np.arange(count)[:, None] + np.arange(1 - self.length, 1), 0)
        return self._each(lambda one, stack, leaf: leaf[steps].reshape(count, *stack), observations)

    def stacked_parts(self, observation: Tree) -> Tree:
        """A tree like the observation that says of each part whether it is stacked."""
        return tree.apply(lambda _, shapes: shapes[0] != shapes[1], observation, self._shapes)

    def _each(self, convert: Any, leading: Tree, *others: Tree) -> Tree:
        """Map `convert` over the stacked parts, and keep the other parts of `leading` as they are.

        It is called with the shape of one observation, the shape of a stack, and then the leaves.
        """

        def part(leaf: Array, shapes: list[tuple[int, ...]], *rest: Array) -> Array:
            return leaf if shapes[0] == shapes[1] else convert(*shapes, leaf, *rest)

        return tree.apply(part, leading, self._shapes, *others)

    def _frame(self, stack: tuple[int, ...], leaf: Array) -> Array:
        return leaf.reshape(-1, stack[0] // self.length, *stack[1:])

    def _stack(self, space: Any) -> Any:
        if isinstance(space, Dict):
            return Dict([(key, self._stack(part)) for key, part in space.items()])
        if isinstance(space, Tuple):
            return Tuple([self._stack(part) for part in space])
        if isinstance(space, MultiBinary):
            return MultiBinary(self.length * math.prod(space.shape))
        if not isinstance(space, Box):
            counts, start = (np.tile(each.ravel(), self.length) for each in choices(space))
            return MultiDiscrete(counts, space.dtype, start=start)
        low, high = (np.stack([bound] * self.length) for bound in (space.low, space.high))
        if (image := self.single.image(space)) is None:
            return Box(low.ravel(), high.ravel(), dtype=space.dtype)
        stack = Box(low, high, dtype=space.dtype)
        reading = self.single.image(stack)
        if reading is None or [axis - 1 for axis in reading.axes[1:]] != list(image.axes):
            raise ConfigError(
                f"env.history cannot stack an image of shape {space.shape}. Give it one axis of channels, or leave out "
                "the wrapper that stacks it already."
            )
        return stack
