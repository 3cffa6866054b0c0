"""A compiled step, recorded once and replayed with a single launch."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from longrein.compiler import kernels

_REHEARSALS = 3


class CudaGraph:
    """`program` reads and writes `state` in place. Recording leaves that and the random state as they were,
    so a resumed run, which records again, takes the same steps as one that never stopped."""

    def __init__(self, program: Callable[..., Sequence[Tensor]], state: list[Tensor], examples: list[Tensor]) -> None:
        self._inputs, self._kernels = examples, kernels.best(torch.device("cuda"))
        self._kept = program, state  # The graph holds only addresses, also of constants that the step made.
        before, random_state = [tensor.clone() for tensor in state], torch.cuda.get_rng_state()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # Libraries set themselves up on first use, which cannot be recorded.
            for _ in range(_REHEARSALS):
                program(*examples)
        torch.cuda.current_stream().wait_stream(stream)
        self._graph = torch.cuda.CUDAGraph()
        with _without_collection(), torch.cuda.graph(self._graph, stream=stream):
            self._outputs = program(*examples)
        for tensor, saved in zip(state, before, strict=True):
            tensor.copy_(saved)
        torch.cuda.set_rng_state(random_state)

    def run(self, tensors: list[Tensor]) -> list[Tensor]:
        if tensors:
            self._kernels.copy(self._inputs, tensors)
        self._graph.replay()
        return [output.clone() for output in self._outputs]  # The next replay overwrites the originals.


@contextmanager
def _without_collection() -> Iterator[None]:
    """Freeing another graph in the middle of a recording would break it."""
    was_on = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
