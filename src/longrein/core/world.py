"""The processes that share one run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from longrein.compiler import collectives
from longrein.core import randomness

Value = TypeVar("Value")


@dataclass(frozen=True)
class World:
    """Combines values over the processes of a run, which are called ranks. With one process, nothing is exchanged.

    Every rank must call the same methods in the same order. Those that take tensors may be part of a pure step.

    Attributes:
        rank: This process's number, from 0.
        size: The number of processes.
    """

    rank: int = 0
    size: int = 1
    is_connected: bool = False  # It is false with one process, and when one rank's share is built just to inspect it.

    def sum(self, values: Tensor) -> Tensor:
        """Return the sum of a tensor over the ranks. No gradient flows through it."""
        return collectives.total(values) if self.is_connected else values

    def mean(self, values: Tensor) -> Tensor:
        """Return the mean of a tensor over the ranks. No gradient flows through it."""
        return collectives.total(values) / self.size if self.is_connected else values

    def any(self, flag: bool) -> bool:
        """Return whether a flag holds in any rank."""
        return bool(collectives.total(torch.tensor(int(flag)))) if self.is_connected else flag

    def gather(self, value: Value) -> list[Value]:
        """Return each rank's value, in the order of the ranks. It may be anything that can be pickled."""
        if not self.is_connected:
            return [value]
        values: list[Any] = [None] * self.size
        with collectives.exchanging():
            distributed.all_gather_object(values, value)
        return values

    def shares(self, mask: Tensor) -> Tensor:
        """Return each sample's weight in this rank's loss, so that the samples of all ranks count alike.

        It is 0 where `mask` is false. With one process, the weights sum to 1.
        """
        return mask / self.mean(mask.sum())

    def masked_mean(self, values: Tensor, mask: Tensor) -> Tensor:
        """Return the mean of all ranks' values where their masks hold."""
        return self.sum((values * mask).sum()) / self.sum(mask.sum())

    def stack(self, values: Tensor) -> Tensor:
        """Return each rank's tensor, along a new first axis."""
        if not self.is_connected:
            return values.unsqueeze(0)
        rows = values.new_zeros(self.size, *values.shape)
        rows[self.rank] = values
        return collectives.total(rows)

    def first(self, value: Value) -> Value:
        """Return the value of rank 0."""
        return self.gather(None if self.rank else value)[0]  # type: ignore[return-value]

    def own_seed(self, seed: int) -> int:
        """Derive this rank's seed from the run's. That of rank 0 is the run's own."""
        return randomness.seeds(seed, f"rank {self.rank}", 1)[0] if self.rank else seed


ALONE = World()
_CURRENT: ContextVar[World] = ContextVar("world", default=ALONE)


def current() -> World:
    """The world of the run that is under way, for functions and layers that have no context."""
    return _CURRENT.get()


@contextmanager
def entered(world: World) -> Iterator[None]:
    token = _CURRENT.set(world)
    try:
        yield
    finally:
        _CURRENT.reset(token)
