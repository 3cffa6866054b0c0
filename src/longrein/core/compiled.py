"""Pure steps, compiled.

A step is traced once for each layout of its arguments. The trace holds everything: forward passes,
`torch.autograd.grad`, the optimiser and the target networks. Inductor compiles it as one graph, so there
can be no graph break. `torch.compile` would also check, at every call, that no Python object that the step
read has changed, and on small networks that costs as much as the step. A pure step promises that instead.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree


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
        if key not in self._programs:
            self._programs[key] = _compile(self._step, arguments, tensors)
        return self._programs[key](tensors)


def _flatten(values: Any, tensors: list[Tensor], layout: list[Any]) -> None:
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value.contiguous())
            layout.append(value.shape)
        elif isinstance(value, (tuple, list)):
            _flatten(value, tensors, layout)
        elif isinstance(value, dict):
            _flatten(value.values(), tensors, layout)
        else:
            layout.append(value)


def _compile(step: Callable[..., Any], arguments: Any, examples: list[Tensor]) -> Callable[[list[Tensor]], Any]:
    from torch._inductor import compile as inductor
    from torch.fx.experimental.proxy_tensor import make_fx

    structures: list[Any] = []

    def flat_step(*tensors: Tensor) -> list[Tensor]:
        fresh = iter(tensors)
        results, structure = pytree.tree_flatten(step(*pytree.tree_map_only(Tensor, lambda _: next(fresh), arguments)))
        structures.append(structure)
        return results

    examples = [example.clone() for example in examples]
    graph = make_fx(flat_step, tracing_mode="fake", _allow_non_fake_inputs=True)(*examples)
    state = _lift_state(graph)
    with torch.no_grad():
        program = inductor(graph, state + examples, options={"cpp_wrapper": True, "size_asserts": False})
    rebuild = _builder(structures[0])
    return lambda tensors: rebuild(iter(program(*state, *tensors)))


def _lift_state(module: fx.GraphModule) -> list[Tensor]:
    """Turn the tensors that a trace captured into its first inputs, one for each block of memory. Weights
    that are views of an optimiser's flat tensor become views inside the graph."""
    graph = module.graph
    first = next(iter(graph.nodes))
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
    for node in graph.nodes:
        node.meta.clear()
    module.recompile()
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
