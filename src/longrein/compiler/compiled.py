"""Pure steps, compiled.

A step is traced once for each layout of its arguments. The trace holds everything: forward passes,
`torch.autograd.grad`, the optimiser and the target networks. Inductor compiles it as one graph, so there
can be no graph break. `torch.compile` would also check, at every call, that no Python object that the step
read has changed, and on small networks that costs as much as the step. A pure step promises that instead.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from longrein.compiler import kernels


class CompiledStep:
    """Tensors that the step reaches through its owner, such as weights and schedules, are read and written
    in place at each call. Any other value is fixed at the first call."""

    def __init__(self, step: Callable[..., Any]) -> None:
        self._step = step
        self._programs: dict[tuple[Any, ...], Callable[[list[Tensor]], Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        tensors: list[Tensor] = []
        layout: list[Any] = []
        _flatten(arguments, tensors, layout)
        key = tuple(layout)
        if (program := self._programs.get(key)) is None:
            from longrein.compiler.inductor import compile_step  # Importing the compiler takes seconds.

            program = self._programs[key] = compile_step(self._step, arguments, tensors)
        return program(tensors)


def _flatten(values: Any, tensors: list[Tensor], layout: list[Any]) -> None:
    for value in values:
        if value is None:  # the commonest case that is not a tensor, and the dearest to find by `isinstance`
            layout.append(None)
        elif isinstance(value, Tensor):
            tensors.append(value.contiguous())
            layout.append(value.shape)
        elif isinstance(value, (tuple, list)):
            _flatten(value, tensors, layout)
        elif isinstance(value, dict):
            _flatten(value.values(), tensors, layout)
        else:
            layout.append(value)


def obstacle(device: torch.device) -> str | None:
    """Why nothing can be compiled here, if that is so. A real update is compiled, and checked."""
    try:
        trial = kernels.Trial(kernels.PUBLIC, device)
        found, expected = trial.run(CompiledStep(trial.step)), kernels.Trial(kernels.PUBLIC, device).run()
    except Exception as error:
        return f"{type(error).__name__}: {error}".strip().splitlines()[0]
    return None if torch.allclose(found, expected, atol=1e-4) else "a compiled update differs from the plain one"
