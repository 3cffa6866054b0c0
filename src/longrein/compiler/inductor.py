"""From a pure step to one program: trace it, hand the graph to Inductor, and on a GPU record a CUDA graph."""

import copy
import functools
import logging
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._inductor import standalone_compile
from torch._inductor.output_code import CompiledFxGraph
from torch._inductor.utils import fresh_cache
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from longrein.compiler import cache, collectives, self_check
from longrein.compiler.cuda_graph import checked_graph
from longrein.compiler.rewrites import REWRITES, separate
from longrein.compiler.watching import UntraceableError
from longrein.errors import LongreinError

log = logging.getLogger(__name__)

_FOR_THE_CPU = {
    "cpp_wrapper": True,
    "size_asserts": False,
    "cpp.enable_floating_point_contract_flag": "fast",
    "pattern_matcher": False,  # It would undo the rewrites.
}


def compile_step(step: Callable[..., Any], arguments: Any, examples: list[Tensor]) -> Callable[..., Any]:
    """Compile a step into a `Program`. `examples` is the flat list of the tensors among its `arguments`."""
    folder = cache.prepare()
    examples = [example.clone() for example in examples]
    graph, state, rebuild = trace(step, arguments, examples)
    on_gpu = any(tensor.is_cuda for tensor in state + examples)
    options: Any = {"deterministic": torch.are_deterministic_algorithms_enabled()} if on_gpu else _FOR_THE_CPU

    @torch.no_grad()
    def build() -> Any:
        inputs: list[Any] = [*state, *examples]
        settings = {"config_patches": options}
        return standalone_compile(copy.deepcopy(graph), inputs, dynamic_shapes="from_example_inputs", options=settings)

    try:
        compiled = build()
    except Exception:
        with fresh_cache():
            compiled = build()
        log.warning(f"The compile cache holds a damaged file, so a step was compiled without it. Delete {folder}.")
    if on_gpu and collectives.is_in(graph.graph):  # A recording made now would lack the exchange with the other ranks.
        run: Any = lambda tensors, unchanged: compiled(*state, *tensors)  # noqa: E731
    elif on_gpu:
        run = checked_graph(functools.partial(compiled, *state), state, examples)
    else:
        shortcut = Shortcut(compiled, state)

    def program(tensors: list[Tensor], unchanged: int = 0) -> Any:
        return rebuild(iter(run(tensors, unchanged) if on_gpu else shortcut.run(tensors)))

    if not self_check.agrees(program, functools.partial(_called, step, arguments), state, examples):
        if collectives.is_in(graph.graph):  # The other ranks may have passed, and this one must not go its own way.
            raise LongreinError("A compiled step gives other values than its eager form. Resume with compile=false.")
        raise UntraceableError("its compiled form gives other values")
    return program


def trace(
    step: Callable[..., Any], arguments: Any, examples: list[Tensor]
) -> tuple[fx.GraphModule, list[Tensor], Callable[[Any], Any]]:
    """Trace a step, and return its graph, its state tensors, and a function that nests the graph's flat results.

    The graph's inputs are the state and then `examples`. The tensors are fake during the trace, so a step that reads a
    value or mixes devices fails here.
    """
    structures: list[Any] = []

    def flat_step(*tensors: Tensor) -> list[Tensor]:
        with _Undone():
            nested = _called(step, arguments, list(tensors))
        results, structure = pytree.tree_flatten(nested)
        structures.append(structure)
        return [*map(separate, results)]  # A result that is a view would also be rebuilt in Python.

    try:
        graph = make_fx(flat_step, REWRITES, tracing_mode="fake", _allow_non_fake_inputs=True)(*examples)
    except UntraceableError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
        raise UntraceableError(f"it cannot be traced ({cause[:120]})") from error
    if any(
        isinstance(node.meta.get("val"), (torch.SymInt, torch.SymFloat, torch.SymBool)) for node in graph.graph.nodes
    ):
        raise UntraceableError("it reads the value of a tensor")
    state = _lift_state(graph)
    return fx.GraphModule({}, graph.graph), state, _builder(structures[0])  # a module without the captured tensors


def _called(step: Callable[..., Any], arguments: Any, tensors: list[Tensor]) -> Any:
    """Call the step with these tensors in place of those among its arguments."""
    fresh = iter(tensors)
    return step(*pytree.tree_map_only(Tensor, lambda _: next(fresh), arguments))


class _Undone(TorchDispatchMode):
    """Undoes writes to real tensors during a trace.

    Fake mode really runs simple arithmetic among captured tensors, such as `count.add_(one)`, and tracing must not
    change the state.
    """

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        target = args[0] if function._schema.is_mutable else None
        if not isinstance(target, Tensor) or is_fake(target):
            return function(*args, **kwargs or {})
        with _disable_current_modes():
            before = target.detach().clone()
        try:
            return function(*args, **kwargs or {})
        finally:
            with _disable_current_modes():
                target.data.copy_(before)


def _lift_state(module: fx.GraphModule) -> list[Tensor]:
    """Turn the tensors that a trace captured into its first inputs, one for each block of memory.

    Weights that are views of an optimiser's flat tensor become views inside the graph.
    """
    graph = module.graph
    with graph.inserting_before(next(iter(graph.nodes))):
        first = graph.placeholder("first")  # A step without arguments has no input to put the others before.
    blocks: dict[int, tuple[fx.Node, Tensor]] = {}
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(module, node.target).detach()
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in blocks:
            with graph.inserting_before(first):
                blocks[storage.data_ptr()] = graph.placeholder(f"state{len(blocks)}"), tensor.new_empty(0).set_(storage)
        start, aten = int(tensor.storage_offset()), torch.ops.aten
        with graph.inserting_before(node):
            view = blocks[storage.data_ptr()][0]
            if tensor.is_contiguous():
                view = graph.call_function(aten.slice.Tensor, (view, 0, start, start + tensor.numel()))
                view = graph.call_function(aten.view.default, (view, list(tensor.shape)))
            else:
                view = graph.call_function(aten.as_strided.default, (view, list(tensor.shape), tensor.stride(), start))
        node.replace_all_uses_with(view)
        graph.erase_node(node)
    graph.erase_node(first)
    for node in graph.nodes:
        node.meta.clear()
    return [tensor for _, tensor in blocks.values()]


def _builder(structure: Any) -> Callable[[Any], Any]:
    """A function that nests flat results as the step did, quicker than `tree_unflatten`."""
    if structure.is_leaf():
        return next
    parts = [_builder(child) for child in structure.children()]
    if structure.type is dict:
        return lambda results: {key: part(results) for key, part in zip(structure.context, parts, strict=True)}
    if structure.type in (tuple, list):
        return lambda results: structure.type([part(results) for part in parts])
    return lambda results: structure.context(*[part(results) for part in parts])  # a named tuple


class Shortcut:
    """Runs a compiled program with the least overhead.

    The first call goes through PyTorch's wrappers. If they pass the inputs and the outputs on unchanged, they do
    nothing for this program, and later calls go straight to its kernel.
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
            kernel = _unwrapped(calls[0][0])
            self.run = lambda tensors: kernel(state + tensors)
        else:
            self.run = lambda tensors: self._program(*state, *tensors)
        return results


def _unwrapped(kernel: Callable[[list[Tensor]], Any]) -> Callable[[list[Tensor]], Any]:
    """The kernel's C++ entry, without the Python around it that looks at each argument to see if it is a tensor."""
    cells, handles = [*(getattr(kernel, "__closure__", None) or ())], torch._C._aoti
    if len(cells) != 1 or "unsafe_alloc_void_ptrs_from_tensors" not in kernel.__code__.co_names:
        return kernel
    entry, wrap, unwrap = (
        cells[0].cell_contents,
        handles.unsafe_alloc_void_ptrs_from_tensors,
        handles.alloc_tensors_by_stealing_from_void_ptrs,
    )
    return lambda tensors: unwrap(entry(wrap(tensors)))


def _identical(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))
