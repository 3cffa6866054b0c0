"""Saving an env through the `state_dict` methods that it, or a wrapper of it, has."""

import copy
import inspect
from collections import deque
from typing import Any

import gymnasium
import numpy as np

from longrein.envs.checksums import checksum, shared_numbers
from longrein.store import user_code

_PLAIN = (type(None), bool, int, float, str, np.generic, np.ndarray, np.random.Generator)
_NO_STATE = (gymnasium.Space, gymnasium.envs.registration.EnvSpec, np.dtype, type)
_SPACES = ("action_space", "observation_space", "single_action_space", "single_observation_space")
_OF_EVERY_WRAPPER = ("env", "_metadata", "_cached_spec", "_saved_kwargs")


class Layers:
    """An env and its wrappers, the outermost first. If the env itself can be saved, then all is: a wrapper without
    the methods has its plain attributes saved, and each layer its generator and those of its spaces."""

    def __init__(self, env: Any) -> None:
        self._layers = [env]
        while isinstance(self._layers[-1], (gymnasium.Wrapper, gymnasium.vector.VectorWrapper)):
            self._layers.append(self._layers[-1].env)
        _own_its_spaces(self._layers[-1])
        self.complete = _saves_itself(self._layers[-1])
        self._spaces = list({id(space): space for layer in self._layers for space in _spaces_of(layer)}.values())

    def __iter__(self) -> Any:
        return iter(self._layers)

    def seed_spaces(self, seed: int) -> None:
        """An env may draw from its spaces, which a seeded reset leaves alone."""
        for number, space in enumerate(self._spaces):
            space.seed((seed + 1 + number) % 2**32)

    def state(self) -> dict[str, Any]:
        """Empty if no layer has the methods."""
        state = {
            f"{n} {type(layer).__name__}": layer.state_dict() for n, layer in self._numbered() if _saves_itself(layer)
        }
        if self.complete:
            state["attributes"] = [self._attributes(layer)[0] for layer in self._layers]
            state["generators"] = [vars(part).get("_np_random") for part in self._drawers()]
        return copy.deepcopy(state)

    def load(self, state: dict[str, Any]) -> None:
        state = copy.deepcopy(state)
        if "attributes" in state:
            for layer, attributes in zip(self._layers, state["attributes"], strict=True):
                vars(layer).update(attributes)
            for part, generator in zip(self._drawers(), state["generators"], strict=True):
                if isinstance(own := vars(part).get("_np_random"), np.random.Generator) and generator:
                    own.bit_generator.state = generator.bit_generator.state
        for number, layer in self._numbered():
            if (name := f"{number} {type(layer).__name__}") in state:
                layer.load_state_dict(state[name])

    def unsaved(self) -> list[str]:
        """The wrappers' attributes that are neither plain data nor settings."""
        return [f"{type(layer).__name__}.{name}" for layer in self._layers for name in self._attributes(layer)[1]]

    def checksums(self) -> dict[str, int]:
        """A number for each attribute of the user's own layers that only a replay can restore."""
        own = [layer for layer in self._layers if user_code.defines(type(layer)) and not _saves_itself(layer)]
        return {
            f"{type(layer).__name__}.{name}": value if type(value) is int else checksum(value, self._layers)
            for layer in ([] if self.complete else own)
            for name, value in (shared_numbers(type(layer)) | vars(layer)).items()
            if name not in _OF_EVERY_WRAPPER
        }

    def _numbered(self) -> Any:
        return enumerate(reversed(self._layers))

    def _drawers(self) -> list[Any]:
        spaces = list(self._spaces)
        for space in spaces:  # which grows
            inner = getattr(space, "spaces", ())
            spaces += inner.values() if isinstance(inner, dict) else inner
        return [self._layers[-1], *spaces]

    def _attributes(self, layer: Any) -> tuple[dict[str, Any], list[str]]:
        if _saves_itself(layer):
            return {}, []
        own = {name: value for name, value in vars(layer).items() if name not in _OF_EVERY_WRAPPER}
        plain = {name: value for name, value in own.items() if _is_plain(value)}
        ours = type(layer).__module__.startswith("longrein.")
        settings = [
            name for name, value in own.items() if ours or isinstance(value, _NO_STATE) or inspect.isroutine(value)
        ]
        return plain, [name for name in own if name not in plain and name not in settings]


def _saves_itself(layer: Any) -> bool:
    """Not through a wrapper's `__getattr__`."""
    return all(inspect.getattr_static(layer, name, None) for name in ("state_dict", "load_state_dict"))


def _own_its_spaces(env: Any) -> None:
    """A space that belongs to the class or the module would draw for all instances at once."""
    for name in _SPACES:
        if isinstance(space := inspect.getattr_static(env, name, None), gymnasium.Space):
            holders = [name, *(other for other, value in vars(env).items() if value is space)]
            vars(env).update(dict.fromkeys(holders, copy.deepcopy(space)))


def _spaces_of(layer: Any) -> list[gymnasium.Space]:
    return [space for name in _SPACES if isinstance(space := getattr(layer, name, None), gymnasium.Space)]


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, deque, dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, _PLAIN) and not (isinstance(value, np.ndarray) and value.dtype.hasobject)
