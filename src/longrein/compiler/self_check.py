"""Comparing a step that has just been compiled with its eager form, on the inputs that it first met."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

Step = Callable[[list[Tensor]], Any]
_TOLERANCE = 1e-2  # of a result's size, or of the change in a tensor of the state
_ROUNDING = 1e-6  # relative; about what a long float32 sum loses
_SHAKES, _MARGIN = 3, 30


def agrees(compiled: Step, eager: Step, state: list[Tensor], examples: list[Tensor]) -> bool:
    """Whether two calls of each give the same results and leave the same state, which is then put back.

    Rounding differs between the two, and so do the random numbers of dropout. Some steps magnify that: Adam's first
    step has the same size however small the gradient. So where they differ, the eager step is run again on slightly
    perturbed numbers with other seeds. A difference counts only if it is far larger than those that this causes.
    """
    expected, found = (_effects(step, state, examples, seed=0) for step in (eager, compiled))
    if [each.shape for each in found] != [each.shape for each in expected]:
        return False
    before = [torch.zeros_like(each) for each in expected[: len(expected) - len(state)]] + [*map(_numbers, state)]
    allowed = [
        _TOLERANCE * _distance(value, start) + _ROUNDING * value.norm().item()
        for value, start in zip(expected, before, strict=True)
    ]
    differences = list(map(_distance, found, expected))
    for seed in range(1, _SHAKES + 2):
        if all(difference <= limit for difference, limit in zip(differences, allowed, strict=True)):
            return True
        if seed <= _SHAKES:
            spreads = map(_distance, _effects(eager, state, examples, seed, shaken=True), expected)
            allowed = [max(limit, _MARGIN * spread) for limit, spread in zip(allowed, spreads, strict=True)]
    return False


@contextmanager
def undone(state: list[Tensor], examples: list[Tensor]) -> Iterator[None]:
    """Leave the state and the random generators as they were before the block."""
    before = [tensor.clone() for tensor in state]
    gpus: list[Any] = list({tensor.device for tensor in state + examples if tensor.is_cuda})
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        for tensor, saved in zip(state, before, strict=True):
            tensor.copy_(saved)


def _effects(step: Step, state: list[Tensor], examples: list[Tensor], seed: int, shaken: bool = False) -> list[Tensor]:
    """The results of two calls, and then the state."""
    with undone(state, examples):
        torch.manual_seed(seed)
        inputs = [example.clone() for example in examples]
        for tensor in filter(torch.is_floating_point, [*state, *inputs] if shaken else []):
            tensor.detach().mul_(1 + _ROUNDING * torch.randn_like(tensor))
        results = [_numbers(each) for _ in range(2) for each in pytree.tree_leaves(step([*map(torch.clone, inputs)]))]
        return [*results, *map(_numbers, state)]


def _numbers(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.float64, copy=True).nan_to_num(0, 1e30, -1e30)


def _distance(first: Tensor, second: Tensor) -> float:
    return (first - second).norm().item()
