"""Sums over the processes of a run, which a pure step may take whether or not it is compiled."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import torch
from torch import Tensor, distributed

from longrein.compiler.watching import TRACING


class Link:
    """The state of this process's connection to the others."""

    is_paused: ClassVar[bool] = False
    failure: ClassVar[Exception | None] = None  # the last exchange's error, whose type a compiled program would hide


@contextmanager
def exchanging() -> Iterator[None]:
    """Note a failure of the exchange in the block, which means that another process has died or hangs."""
    try:
        yield
    except RuntimeError as error:
        Link.failure = error
        raise


@contextmanager
def paused() -> Iterator[None]:
    """Within the block, sums are taken as if every process had this one's values.

    A step is run several times to check it when it is compiled. How often depends on each process's data, so real
    exchanges would not match up.
    """
    Link.is_paused = True
    try:
        yield
    finally:
        Link.is_paused = False


def total(values: Tensor) -> Tensor:
    """Return the sum of a tensor over all processes. It has the same bits in each, and no gradient."""
    return torch.ops.longrein.total(values.detach()) if TRACING.get() else _total(values.detach())


def is_in(graph: torch.fx.Graph) -> bool:
    return any(node.target is torch.ops.longrein.total.default for node in graph.nodes)


def _total(values: Tensor) -> Tensor:
    if Link.is_paused:
        return values.contiguous() * distributed.get_world_size()
    with exchanging():
        if distributed.get_world_size() == 2 and values.is_cpu and values.numel():
            return _swapped(values.contiguous()).add_(values)
        result = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(result)
    return result


def _swapped(values: Tensor) -> Tensor:
    """Return the other process's tensor. Between two processes, this takes half the time of Gloo's all-reduce."""
    theirs, other = torch.empty_like(values), 1 - distributed.get_rank()
    for work in distributed.irecv(theirs, other), distributed.isend(values, other):
        work.wait()  # type: ignore[union-attr]
    return theirs


torch.library.define("longrein::total", "(Tensor values) -> Tensor")
torch.library.impl("longrein::total", "default", _total)
torch.library.register_fake("longrein::total", lambda values: values.new_empty(values.shape))
