"""The kinds of value that a checkpoint tells apart."""

import functools
import inspect
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any, TypeAlias

import gymnasium
import numpy as np
import torch

from longrein.compiler.compiled import CompiledStep
from longrein.compiler.watching import hook_count
from longrein.core.schedules import Schedule
from longrein.core.spaces import Spaces

Place: TypeAlias = tuple[Any, ...]  # an attribute's name, then keys and indices

SCALARS = (type(None), bool, int, float, str, bytes, np.generic)
ARRAYS = (np.ndarray, torch.Tensor)
VALUE_SETTINGS: tuple[type, ...] = (PurePath, torch.device, torch.dtype, np.dtype)
_SETTINGS = (*VALUE_SETTINGS, Spaces, gymnasium.Space, type, functools.partial, np.ufunc, Schedule, CompiledStep)

# The dict subclasses that a resume can rebuild from their names.
DICTS: dict[str, Callable[[], dict]] = {"Counter": Counter, "OrderedDict": OrderedDict}
DICTS |= {f"defaultdict({of.__name__})": functools.partial(defaultdict, of) for of in (int, float, list, dict, set)}


def is_setting(value: Any) -> bool:
    """Return whether a value comes from the constructor, and so is not saved.

    That includes a reference to the whole experiment, which would otherwise be saved again within its parts.
    """
    return isinstance(value, _SETTINGS) or inspect.isroutine(value) or hasattr(type(value), "is_the_whole")


def has_state(value: Any) -> bool:
    return hasattr(value, "state_dict") and not is_setting(value)


def needs_constructor(value: Any) -> bool:
    """Return whether a value can only be loaded into an existing object, and not rebuilt from its saved state."""
    return has_state(value) or (isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf)


def is_container(value: Any) -> bool:
    return isinstance(value, dict) or type(value) in (list, tuple, deque, set)


def items(value: Any) -> Iterable[tuple[Any, Any]]:
    """Return a container's keys and items. A set has none, since its members, like a dict's keys, are plain values."""
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if type(value) in (list, tuple, deque) else ()


def outline(value: Any) -> Any:
    """Return the structure that must match for one value to be loaded into another."""
    if isinstance(value, ARRAYS):
        return tuple(value.shape), str(value.dtype)
    if isinstance(value, torch.nn.Module):
        tensors = [*value.named_parameters(), *value.named_buffers()]
        layers = [(name, type(part).__name__) for name, part in value.named_modules()]
        return layers, [(name, outline(tensor)) for name, tensor in tensors], hook_count(value)
    if isinstance(value, dict):
        return set(value)
    return len(value) if is_container(value) else None


def dict_name(value: dict) -> str:
    factory = getattr(value, "default_factory", None)
    return type(value).__name__ + (f"({getattr(factory, '__name__', '?')})" if factory else "")


def declared_transient(owner: Any) -> set[str]:
    return {name for base in type(owner).__mro__ for name in vars(base).get("transient", ())}
