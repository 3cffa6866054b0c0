"""Noticing what a compiled step would miss: edits to what it works on, and effects in Python."""

import copy
import inspect
import operator
from collections import deque
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor, nn

from longrein.store import user_code

_OF_EVERY_MODULE = set(vars(nn.Module()))
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_REGISTRIES = ("_modules", "_parameters", "_buffers", *_HOOKS)
_IS_FREE = operator.attrgetter("requires_grad")
_SCALARS = (bool, int, float, str, np.generic)
TRACING = ContextVar("tracing", default=False)


class UntraceableError(Exception):
    """The step is not pure. The message says in what way."""


def refuse_in_a_trace(what: str) -> None:
    """For code whose effect a compiled program would lack."""
    if TRACING.get():
        raise UntraceableError(what)


class Structure:
    """A snapshot of an object's networks and optimisers, which notices changes to their layers, hooks and weights.

    With `learns`, it also notices when a weight is frozen or unfrozen.
    """

    def __init__(self, owner: Any, names: Iterable[str] | None = None, learns: bool = True) -> None:
        parts = {name: part for name, part in _named(owner, names).items() if _is_structural(part)}
        self.modules = _modules(owner, parts.values())
        self._read_parts, self._names, self._parts = vars(owner).get, [*parts], [*parts.values()]
        registries = [vars(module)[name] for module in self.modules for name in _REGISTRIES]
        self._empty = [registry for registry in registries if not registry]  # most, and quicker to check
        self._live = [registry for registry in registries if registry]
        self._live += [
            part.layout for part in parts.values() if hasattr(part, "param_groups") and hasattr(part, "layout")
        ]
        self._before = list(map(copy.copy, self._live))
        self._weights = [weight for module in self.modules for weight in module.parameters(recurse=False)]
        self._weights += [part for part in parts.values() if isinstance(part, nn.Parameter)]
        self._freezable = self._weights if learns else []
        self._places = [*map(Tensor.data_ptr, self._weights), *map(_IS_FREE, self._freezable)]

    def has_changed(self) -> bool:
        try:
            return (
                any(self._empty)
                or self._live != self._before
                or [*map(self._read_parts, self._names)] != self._parts
                or [*map(Tensor.data_ptr, self._weights), *map(_IS_FREE, self._freezable)] != self._places
            )
        except RuntimeError:  # A tensor was replaced, so the comparison was elementwise and has no truth value.
            return True

    def is_hooked(self) -> bool:
        return any(map(hook_count, self.modules))


class Constants:
    """A snapshot of the plain attributes that a trace would hold fixed, among `names` and in their networks."""

    def __init__(self, owner: Any, names: Iterable[str] | None = None) -> None:
        own = {} if isinstance(owner, nn.Module) else _named(owner, names)
        slots = [(owner, name) for name, value in own.items() if not _is_structural(value)]
        for module in _modules(owner, own.values()):
            if type(module).get_extra_state is nn.Module.get_extra_state:
                skipped = _OF_EVERY_MODULE.union(getattr(module, "transient", ()))
                slots += [(module, name) for name in vars(module) if name not in skipped]
        self._labels = [f"{type(holder).__name__}.{name}" for holder, name in slots]
        self._dicts, self._names = [vars(holder) for holder, _ in slots], [name for _, name in slots]
        self._values = list(map(dict.get, self._dicts, self._names))
        users = [index for index, (holder, _) in enumerate(slots) if user_code.defines(type(holder))]
        self._contents = {index: found for index in users if isinstance(found := _contents(self._values[index]), tuple)}

    def changed(self) -> str | None:
        """Return the name of an attribute that has changed since the snapshot, or None."""
        now = list(map(dict.get, self._dicts, self._names))
        if not all(map(operator.is_, now, self._values)):
            for label, value, before in zip(self._labels, now, self._values, strict=True):
                if value is not before and not (
                    isinstance(value, _SCALARS) and isinstance(before, _SCALARS) and value == before
                ):
                    return label
            self._values = now
        for index, before in self._contents.items():
            if _contents(now[index]) != before:
                return self._labels[index]
        return None


class PythonState:
    """The attributes of an object and of its networks, which a step must leave alone to be compiled."""

    def __init__(self, owner: Any) -> None:
        holders = {id(holder): holder for holder in (owner, *_modules(owner, vars(owner).values()))}
        self._before = [(holder, dict(vars(holder))) for holder in holders.values()]
        values = [(holder, name, value) for holder, own in self._before for name, value in own.items()]
        self._lists = [(*slot, list(slot[2])) for slot in values if isinstance(slot[2], list)]
        streams = [slot for slot in values if isinstance(slot[2], np.random.Generator)]
        self._streams = [(holder, name, rng, rng.bit_generator.state) for holder, name, rng in streams]

    def undo(self) -> str | None:
        """Put everything back, and name something that had changed."""
        changed = []
        for holder, before in self._before:
            now = vars(holder)
            changed += [(holder, name) for name in now if name not in before or now[name] is not before[name]]
            now.clear()
            now.update(before)
        for holder, name, items, saved in self._lists:
            if len(items) != len(saved):
                changed.append((holder, name))
            items[:] = saved
        for holder, name, rng, state in self._streams:
            if rng.bit_generator.state != state:
                changed.append((holder, name))
            rng.bit_generator.state = state
        return next((f"{type(holder).__name__}.{name}" for holder, name in changed), None)


def names_in(method: Any) -> set[str]:
    """Return the names that a method's code uses, following its calls to other methods of the same object."""
    classes, names = type(method.__self__).__mro__, {method.__name__}
    waiting = list(names)
    for name in waiting:  # The list grows during the loop.
        for found in (vars(cls)[name] for cls in classes if name in vars(cls)):
            if code := getattr(inspect.unwrap(getattr(found, "fget", found)), "__code__", None):
                new = set(_names(code)) - names
                names |= new
                waiting += new
    return names


def hook_count(module: nn.Module) -> int:
    """Count the hooks on a module, its layers and its weights."""
    on_weights = sum(len(weight._backward_hooks or ()) for weight in module.parameters())
    return on_weights + sum(len(vars(part)[name]) for part in module.modules() for name in _HOOKS)


def _contents(value: Any, depth: int = 3) -> Any:
    """What a container, an array or an object of the user's holds, as a tuple."""
    if isinstance(value, np.ndarray):
        return (value.tobytes(),)
    if isinstance(value, SimpleNamespace) or (user_code.defines(type(value)) and not hasattr(value, "state_dict")):
        value = getattr(value, "__dict__", value)
    if depth and isinstance(value, (dict, list, tuple, deque)):
        return tuple(_contents(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value))
    return repr(value) if isinstance(value, _SCALARS) else id(value)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _named(owner: Any, names: Iterable[str] | None) -> dict[str, Any]:
    return dict(vars(owner)) if names is None else {name: vars(owner)[name] for name in names if name in vars(owner)}


def _is_structural(value: Any) -> bool:
    return isinstance(value, (nn.Module, nn.Parameter)) or hasattr(value, "param_groups")


def _modules(owner: Any, values: Iterable[Any]) -> list[nn.Module]:
    roots = [value for value in (owner, *values) if isinstance(value, nn.Module)]
    return list({id(module): module for root in roots for module in root.modules()}.values())
