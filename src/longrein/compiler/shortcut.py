"""Calling a compiled program without PyTorch's wrappers, which on a small network cost as much as it does."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch._inductor.output_code import CompiledFxGraph


class Shortcut:
    """Runs a compiled program with the least overhead.

    The first call goes through the wrappers, and is watched. If they handed the very same tensors in and out, they have
    nothing to do for this program, and later calls go straight to its kernel.
    """

    def __init__(self, program: Callable[..., Sequence[Tensor]], state: list[Tensor]) -> None:
        self._program, self._state = program, state
        self.run: Callable[[list[Tensor]], Sequence[Tensor]] = self._first

    def _first(self, tensors: list[Tensor]) -> Sequence[Tensor]:
        calls, state, inner = [], self._state, CompiledFxGraph.__call__

        def watched(graph: Any, inputs: list[Tensor]) -> Any:
            given = list(inputs)  # The kernel empties its list.
            outputs = inner(graph, inputs)
            calls.append((graph.current_callable, given, list(outputs)))
            return outputs

        CompiledFxGraph.__call__ = watched  # type: ignore[method-assign, assignment]
        try:
            results = self._program(*state, *tensors)
        finally:
            CompiledFxGraph.__call__ = inner  # type: ignore[method-assign]
        if len(calls) == 1 and _identical(calls[0][1], state + tensors) and _identical(calls[0][2], results):
            kernel = calls[0][0]
            self.run = lambda tensors: kernel(state + tensors)
        else:
            self.run = lambda tensors: self._program(*state, *tensors)
        return results


def _identical(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))
