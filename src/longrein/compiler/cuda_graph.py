"""A compiled step, recorded once and replayed with a single launch."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from longrein.compiler import kernels
from longrein.compiler.self_check import undone

log = logging.getLogger(__name__)

Program = Callable[..., Sequence[Tensor]]
Runner = Callable[[list[Tensor], int], Sequence[Tensor]]  # It also takes how many of the first tensors are unchanged.

_REHEARSALS = 3


def checked_graph(program: Program, state: list[Tensor], examples: list[Tensor]) -> Runner:
    """Record `program`, which reads and writes `state` in place, as a CUDA graph.

    The recording is used only if a replay gives the same bits as the program, on two sets of inputs.
    Either way the state and the generators are as they were, so a resumed run, which records again, takes the same
    steps as one that never stopped.
    """

    def plain(tensors: list[Tensor], unchanged: int) -> Sequence[Tensor]:
        return program(*tensors)

    try:
        if len({tensor.device.type for tensor in state + examples}) > 1:  # A recording would freeze its value.
            raise ValueError("it reads a tensor that is on the CPU, which should be on context.device")
        expected = _effects(plain, state, examples)
        with undone(state, examples):
            graph = CudaGraph(program, [example.clone() for example in examples])
        if all(map(_same_bits, _effects(graph.run, state, examples), expected)):
            return graph.run
        cause = "its replay differs from the plain program"
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
    log.warning(f"A compiled step goes on without its CUDA graph, and so more slowly: {cause}.")
    return plain


class CudaGraph:
    def __init__(self, program: Program, inputs: list[Tensor]) -> None:
        self._inputs, self._kernels = inputs, kernels.best(torch.device("cuda"))
        self._kept = program  # This keeps the step's constants alive, since the graph holds only their addresses.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # Libraries set themselves up on first use, which cannot be recorded.
            for _ in range(_REHEARSALS):
                program(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        self._graph = torch.cuda.CUDAGraph()
        # The outer block puts the stream back even if ending the recording fails.
        with _without_collection(), torch.cuda.stream(stream), torch.cuda.graph(self._graph, stream=stream):
            self._outputs = program(*inputs)

    def run(self, tensors: list[Tensor], unchanged: int) -> list[Tensor]:
        if len(tensors) > unchanged:
            self._kernels.copy(self._inputs[unchanged:], tensors[unchanged:])
        self._graph.replay()
        if results := [*map(torch.empty_like, self._outputs)]:  # The next replay overwrites the originals.
            self._kernels.copy(results, self._outputs)
        return results


def _effects(run: Runner, state: list[Tensor], examples: list[Tensor]) -> list[Tensor]:
    """The results of two steps, and the state after them. The second has other inputs, which a replay must read."""
    with undone(state, examples):
        others = [example / 2 if example.is_floating_point() else example for example in examples]
        results = [result.clone() for inputs in (examples, others) for result in run([*map(torch.clone, inputs)], 0)]
        return results + [tensor.clone() for tensor in state]


def _same_bits(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=0, atol=0, equal_nan=True)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Pause garbage collection, since freeing another graph in the middle of a recording would break it."""
    was_on = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
