"""What a policy remembers of each env's episode, as pure functions of a *carry*: a tree of tensors, a row for each env.

A step passes the carry through `recall`, which makes the policy's inputs, and then through `remember`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from longrein.core.component import Context
from longrein.core.experience import Column
from longrein.core.tree import Tree
from longrein.networks.recurrent import FEATURES, MEMORY, Recurrent


class Memory:
    """The base class of memories, which remembers nothing. Its carry is None, and the input is the observation."""

    reads_rewards = False  # whether the policy's actions depend on the rewards that `remember` is given

    def __init__(self, context: Context) -> None:
        self.context = context
        self.columns: dict[str, Column] = {}  # what `recall` adds to each step

    def start(self, count: int) -> Tree:
        """The carry of `count` envs at the start of an episode."""
        return None

    def recall(self, carry: Tree, observation: Tree) -> tuple[Tree, Tree, dict[str, Tensor]]:
        """Return the policy's inputs for each env's newest observation, the carry, and the values of `columns`."""
        return observation, carry, {}

    def remember(self, carry: Tree, action: Tensor, reward: Tensor) -> Tree:
        """Add the actions that the envs received, in agent form, and their rewards."""
        return carry

    def forget(self, carry: Tree, ended: Tensor) -> Tree:
        """Start anew in the envs where `ended` holds."""
        return carry

    def aimed_at(self, carry: Tree, returns: Tensor) -> Tree:
        """Set each env's target return, if the policy takes one."""
        return carry


class RecurrentMemory(Memory):
    """The memory of a `Recurrent` encoder. Between steps, the carry is laid out as that module describes."""

    def __init__(self, context: Context, encoder: Recurrent, run: Callable[[Any, Tree], Tensor]) -> None:
        super().__init__(context)
        self._encoder, self._run = encoder, run
        self.reads_rewards = "reward" in encoder.extras
        self.columns = {MEMORY: Column((encoder.memory_width,), torch.float32, goes_stale=True)}

    def start(self, count: int) -> Tensor:
        return self.columns[MEMORY].zeros(count, self.context.device)

    def recall(self, carry: Tensor, observation: Tree) -> tuple[Tree, Tensor, dict[str, Tensor]]:
        """Advance the cell, and put its features into the inputs, so that repeated calls of the policy are cheap."""
        inputs = self._encoder.with_memory(observation, carry)
        advanced = self._run(self._encoder.advance, inputs)
        return inputs | {FEATURES: advanced[:, : self._encoder.size]}, advanced, {MEMORY: carry}

    def remember(self, carry: Tensor, action: Tensor, reward: Tensor) -> Tensor:
        return self._encoder.left(carry, action, reward.float())

    def forget(self, carry: Tensor, ended: Tensor) -> Tensor:
        return carry.masked_fill(ended[:, None], 0)
