"""Saving the data in a simulator's objects, for one that has no `state_dict` and is too slow to replay."""

import enum
import inspect
from typing import Any

import numpy as np
import torch

_DATA = (type(None), bool, int, float, str, np.generic, np.ndarray, torch.Tensor)
_REFERENCE = "__object__"


class _SettingError(Exception):
    """A value is neither data nor one of the known objects, so it stays as the constructor made it."""


class ObjectGraph:
    """Saves and loads the state of all objects that can be reached from a newly made simulator.

    An attribute is saved if it holds data, or refers to one of these objects. A second simulator that was made in the
    same way can load that state.
    """

    def __init__(self, root: Any) -> None:
        self._objects: list[Any] = []
        self._numbers: dict[int, int] = {}
        waiting = [root]
        for value in waiting:  # The list grows during the loop.
            if type(value) in (list, tuple, dict):
                waiting += value.values() if isinstance(value, dict) else value
            elif _has_attributes(value) and id(value) not in self._numbers:
                self._numbers[id(value)] = len(self._objects)
                self._objects.append(value)
                waiting += vars(value).values()

    def state(self) -> list[dict[str, Any]]:
        states: list[dict[str, Any]] = [{} for _ in self._objects]
        for owner, state in zip(self._objects, states, strict=True):
            for name, value in vars(owner).items():
                try:
                    state[name] = self._saved(value)
                except _SettingError:
                    continue
        return states

    def load(self, states: list[dict[str, Any]]) -> None:
        for owner, state in zip(self._objects, states, strict=True):
            vars(owner).update({name: self._loaded(value) for name, value in state.items()})

    def _saved(self, value: Any) -> Any:
        if isinstance(value, _DATA) and not isinstance(value, enum.Enum):
            return value
        if type(value) in (list, tuple):
            return type(value)(map(self._saved, value))
        if type(value) is dict and all(isinstance(key, (str, int)) for key in value):
            return {key: self._saved(item) for key, item in value.items()}
        if id(value) in self._numbers:
            return {_REFERENCE: self._numbers[id(value)]}
        raise _SettingError

    def _loaded(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._loaded, value))
        if type(value) is dict and _REFERENCE in value:
            return self._objects[value[_REFERENCE]]
        return {key: self._loaded(item) for key, item in value.items()} if type(value) is dict else value


def _has_attributes(value: Any) -> bool:
    is_code = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
    return hasattr(value, "__dict__") and not (is_code or isinstance(value, (*_DATA, enum.Enum)))
