"""Checkpointing by default: an object's state is all its attributes that hold data."""

import copy
import functools
import inspect
from collections import defaultdict, deque
from pathlib import PurePath
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch

from longrein.compiler.compiled import CompiledStep
from longrein.core.schedules import Schedule
from longrein.core.spaces import Spaces
from longrein.errors import LongreinError

_DATA = (type(None), bool, int, float, str, bytes, np.ndarray, np.generic, torch.Tensor)
_SETTINGS: tuple[type, ...] = (Spaces, gymnasium.Space, PurePath, torch.device, torch.dtype, np.dtype)
_SETTINGS += (type, functools.partial, np.ufunc, Schedule, CompiledStep)


class Stateful:
    """Saves numbers, text, arrays, tensors, NumPy generators, anything with a `state_dict`, and lists,
    tuples, deques, sets and dicts of these. Functions, spaces and paths are settings, and are skipped.
    Any other attribute is an error, so nothing is left out unnoticed: name it in `transient` if the
    constructor rebuilds it, or if another part owns it."""

    transient: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        skipped = {name for base in type(self).__mro__ for name in getattr(base, "transient", ())}
        return {
            name: _capture(value, f"{type(self).__name__}.{name}")
            for name, value in vars(self).items()
            if name not in skipped and not _is_setting(value)
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state.items():
            setattr(self, name, _restore(getattr(self, name, None), saved))


def _is_setting(value: Any) -> bool:
    return isinstance(value, _SETTINGS) or inspect.isroutine(value)


def _capture(value: Any, where: str) -> Any:
    if isinstance(value, _DATA):
        return value
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if isinstance(value, np.random.Generator):
        return {"__generator__": value.bit_generator.state}
    if isinstance(value, dict):
        return {key: _capture(item, where) for key, item in value.items()}
    if type(value) in (list, tuple, deque, set):
        items = [_capture(item, where) for item in value]
        return {"__deque__": items, "maxlen": value.maxlen} if isinstance(value, deque) else type(value)(items)
    raise LongreinError(
        f"{where} holds a value of type {type(value).__name__}, which a checkpoint cannot store. Keep it as "
        "plain data, give it state_dict and load_state_dict, or name the attribute in the class's `transient`."
    )


def _restore(current: Any, saved: Any) -> Any:
    """The saved value. Where other objects may refer to the current one, it is filled in place."""
    if hasattr(current, "load_state_dict"):
        current.load_state_dict(saved)
    elif isinstance(current, np.random.Generator):
        current.bit_generator.state = saved["__generator__"]
    elif isinstance(current, torch.Tensor) and isinstance(saved, torch.Tensor):
        if current.shape != saved.shape or current.dtype != saved.dtype:
            return saved.to(current.device, copy=True)
        current.detach().copy_(saved)
    elif isinstance(current, dict) and isinstance(saved, dict):
        made_on_demand = isinstance(current, defaultdict) and current.default_factory
        items = {
            key: _restore(current[key] if made_on_demand else current.get(key), item) for key, item in saved.items()
        }
        current.clear()
        dict.update(current, items)
    elif isinstance(current, (list, tuple)) and type(saved) is type(current) and len(saved) == len(current):
        return type(current)(map(_restore, current, saved))
    else:
        return _rebuild(saved)
    return current


def _rebuild(saved: Any) -> Any:
    """A value of which the constructor made no likeness."""
    if isinstance(saved, (list, tuple)):
        return type(saved)(map(_rebuild, saved))
    if not isinstance(saved, dict):
        return copy.deepcopy(saved)
    if "__deque__" in saved:
        return deque(_rebuild(saved["__deque__"]), saved["maxlen"])
    if "__generator__" in saved:
        return _restore(np.random.Generator(getattr(np.random, saved["__generator__"]["bit_generator"])()), saved)
    return {key: _rebuild(item) for key, item in saved.items()}
