"""Pure steps, compiled.

A step is traced once for each layout of its arguments. The trace holds everything: forward passes,
`torch.autograd.grad`, the optimiser and the target networks. Inductor compiles it as one graph, so there
can be no graph break. `torch.compile` would also check, at every call, that no Python object that the step
read has changed, and on small networks that costs as much as the step. Here only its own object is watched.
"""

import functools
import inspect
import logging
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from longrein.compiler import collectives, kernels
from longrein.compiler.watching import TRACING, Constants, PythonState, Structure, UntraceableError, names_in

log = logging.getLogger(__name__)

# A program takes a step's tensors, and the number of leading ones that are the same as in its last call.
Program = Callable[[list[Tensor], int], Any]


class CompiledStep:
    """A pure step that is compiled when it is first called.

    Tensors that a method reaches through its object, such as weights and schedules, are read and written in place at
    each call. If its networks are edited, it is traced again. It runs eagerly, and says why, if it cannot be traced,
    while a layer has hooks, and while a plain attribute that it reads differs from the constructor's. None of that
    depends on when the process began, so a resumed run takes the same path.
    """

    def __init__(self, step: Callable[..., Any], constants: Constants | None = None, learns: bool = True) -> None:
        self._step, self._constants = step if learns else torch.no_grad()(step), constants
        self._learns = learns
        self._owner = getattr(step, "__self__", SimpleNamespace())
        self._names = names_in(step) if inspect.ismethod(step) else ()
        self._structure: Structure | None = None
        self._programs: dict[tuple[Any, ...], Program] = {}
        self._holder: Any = None  # the function from `holding` that made the last call, with its program
        self._obstacle: str | None = None
        self._told: set[str] = set()

    def take_as_built(self) -> None:
        self._constants = Constants(self._owner, self._names)

    def __call__(self, *arguments: Any) -> Any:
        if TRACING.get():  # It is a part of a larger step.
            return self._step(*arguments)
        if cause := self._cause_to_run_eagerly():
            return self._eagerly(cause, arguments)
        tensors: list[Tensor] = []
        layout: list[Any] = []
        _flatten(arguments, tensors, layout)
        self._holder = None
        program = self._programs.get(key := tuple(layout)) or self._compiled(key, arguments, tensors)
        return program(tensors, 0) if program else self._eagerly(str(self._obstacle), arguments)

    def holding(self, *held: Any) -> Callable[..., Any]:
        """Return this step as a function of the arguments after `held`. See the module's function `holding`."""
        if TRACING.get() or self._cause_to_run_eagerly():
            return functools.partial(self, *held)
        first: list[Tensor] = []
        first_layout: list[Any] = []
        _flatten(held, first, first_layout)
        programs: dict[tuple[Any, ...], Program | None] = {}

        def call(*others: Any) -> Any:
            tensors: list[Tensor] = first.copy()
            layout: list[Any] = []
            _flatten(others, tensors, layout)
            if (key := tuple(layout)) not in programs:
                whole = (*first_layout, *layout)
                programs[key] = self._programs.get(whole) or self._compiled(whole, (*held, *others), tensors)
            if (program := programs[key]) is None:
                return self(*held, *others)
            unchanged, self._holder = len(first) if self._holder == (call, program) else 0, (call, program)
            return program(tensors, unchanged)

        return call

    def repeat(self, count: int) -> None:
        program = None if self._cause_to_run_eagerly() else self._programs.get(())
        for _ in range(count):
            if program:
                program([], 0)
            else:
                self()

    def _cause_to_run_eagerly(self) -> str | None:
        if self._structure is None or self._structure.has_changed():
            self._structure, self._programs = Structure(self._owner, self._names, self._learns), {}
            self._obstacle = "one of its layers has a hook" if self._structure.is_hooked() else None
        if self._constants and (name := self._constants.changed()):
            return f"{name} has changed, and only a tensor that is changed in place may"
        return self._obstacle

    def _compiled(self, key: tuple[Any, ...], arguments: tuple[Any, ...], tensors: list[Tensor]) -> Program | None:
        from longrein.compiler.inductor import compile_step  # Importing the compiler takes seconds.

        try:
            with collectives.paused():
                self._programs[key] = compile_step(self._purely, arguments, tensors)
        except UntraceableError as error:
            self._obstacle = str(error)
        return self._programs.get(key)

    def _purely(self, *arguments: Any) -> Any:
        before, token = PythonState(self._owner), TRACING.set(True)
        try:
            result = self._step(*arguments)
        finally:
            TRACING.reset(token)
            changed = before.undo()
        if changed:
            raise UntraceableError(f"it changes {changed}")
        return result

    def _eagerly(self, cause: str, arguments: tuple[Any, ...]) -> Any:
        if cause not in self._told:
            self._told.add(cause)
            name = f"{type(self._owner).__name__}.{getattr(self._step, '__name__', 'step')}"
            log.warning(f"compile=true, but {name} runs eagerly: {cause}.")
        return self._step(*arguments)


def holding(step: Callable[..., Any], *held: Any) -> Callable[..., Any]:
    """Return a pure step as a function of the arguments after `held`, for many calls in a row.

    Neither those arguments nor the step's networks may be edited between the calls. A compiled step then looks for
    edits only once, and copies the held tensors into its CUDA graph only once.
    """
    return step.holding(*held) if isinstance(step, CompiledStep) else functools.partial(step, *held)


def repeat(step: Callable[[], Any], count: int) -> None:
    """Call a pure step that takes no arguments `count` times in a row."""
    if isinstance(step, CompiledStep):
        return step.repeat(count)
    for _ in range(count):
        step()


def _flatten(values: Any, tensors: list[Tensor], layout: list[Any]) -> None:
    for value in values:
        if value is None or value is False:  # These are common, and slow to rule out by `isinstance`.
            layout.append(value)
        elif type(value) is Tensor or (not isinstance(value, tuple) and isinstance(value, Tensor)):
            tensors.append(value.contiguous())
            layout += value.shape, value.dtype
        elif isinstance(value, (tuple, list)):
            _flatten(value, tensors, layout)
        elif isinstance(value, dict):
            _flatten(value.values(), tensors, layout)
        else:
            layout.append(value)


def obstacle(device: torch.device) -> str | None:
    """Compile and check a small update, and return why that fails on this device, or None if it works."""
    try:
        from longrein.compiler.inductor import compile_step

        trial = kernels.Trial(kernels.PUBLIC, device)
        program = compile_step(trial.step, (trial.inputs,), [trial.inputs])
        found, expected = trial.run(lambda inputs: program([inputs], 0)), kernels.Trial(kernels.PUBLIC, device).run()
    except Exception as error:
        return f"{type(error).__name__}: {error}".strip().splitlines()[0]
    return None if torch.allclose(found, expected, atol=1e-4) else "a compiled update differs from the plain one"
