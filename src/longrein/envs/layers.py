"""An env and its wrappers as a list of layers, saved through the `state_dict` methods that they have."""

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
    """An env and its wrappers, outermost first, saved and loaded together.

    If the env has a `state_dict`, the state is `complete`: it also holds the plain attributes of wrappers without one,
    and the random generators of the env and the spaces.
    """

    def __init__(self, env: Any) -> None:
        self._layers = [env]
        while isinstance(self._layers[-1], (gymnasium.Wrapper, gymnasium.vector.VectorWrapper)):
            self._layers.append(self._layers[-1].env)
        _unshare_spaces(self._layers[-1])
        self._layers += getattr(self._layers[-1], "inner_layers", list)()  # of an adapter for another interface
        self.complete = _saves_itself(self._layers[-1])
        spaces = [getattr(layer, name, None) for layer in self._layers for name in _SPACES]
        self._spaces = list({id(space): space for space in spaces if isinstance(space, gymnasium.Space)}.values())

    def __iter__(self) -> Any:
        return iter(self._layers)

    def seed_spaces(self, seed: int) -> None:
        """Seed the spaces, since an env may sample from them and a seeded reset leaves them alone."""
        for number, space in enumerate(self._spaces):
            space.seed((seed + 1 + number) % 2**32)

    def state(self) -> dict[str, Any]:
        """Return a copy of the layers' state, which is empty if none has a `state_dict`."""
        state = {name: layer.state_dict() for name, layer in self._by_name().items() if _saves_itself(layer)}
        if self.complete:
            state["attributes"] = [
                {name: value for name, value in _attributes(layer).items() if _is_plain(value)}
                for layer in self._layers
            ]
            state["generators"] = [vars(part).get("_np_random") for part in self._generator_holders()]
        return copy.deepcopy(state)

    def load(self, state: dict[str, Any]) -> None:
        state = copy.deepcopy(state)
        if "attributes" in state:
            for layer, attributes in zip(self._layers, state["attributes"], strict=True):
                vars(layer).update(attributes)
            for part, generator in zip(self._generator_holders(), state["generators"], strict=True):
                if isinstance(current := vars(part).get("_np_random"), np.random.Generator) and generator:
                    current.bit_generator.state = generator.bit_generator.state
        for name, layer in self._by_name().items():
            if name in state:
                layer.load_state_dict(state[name])

    def unsaved_cause(self) -> str | None:
        """Say which attributes of the wrappers cannot be saved, being neither plain data nor settings, if any."""
        unsaved = [
            f"{type(layer).__name__}.{name}"
            for layer in self._layers
            if not user_code.is_stock(type(layer).__module__)
            for name, value in _attributes(layer).items()
            if not (_is_plain(value) or isinstance(value, _NO_STATE) or inspect.isroutine(value))
        ]
        return f"{', '.join(unsaved)} cannot be saved without a state_dict" if unsaved else None

    def checksums(self) -> dict[str, int]:
        """Return a checksum for each attribute of the user's layers that only a replay can restore."""
        return {
            name: value if type(value) is int else checksum(value, self._layers)
            for name, value in self.replayed_attributes().items()
        }

    def replayed_attributes(self) -> dict[str, Any]:
        if self.complete:
            return {}
        replayed = [layer for layer in self._layers if user_code.defines(type(layer)) and not _saves_itself(layer)]
        return {
            f"{type(layer).__name__}.{name}": value
            for layer in replayed
            for name, value in (shared_numbers(type(layer)) | vars(layer)).items()
            if name not in _OF_EVERY_WRAPPER
        }

    def _by_name(self) -> dict[str, Any]:
        return {f"{number} {type(layer).__name__}": layer for number, layer in enumerate(reversed(self._layers))}

    def _generator_holders(self) -> list[Any]:
        spaces = list(self._spaces)
        for space in spaces:  # The list grows during the loop.
            inner = getattr(space, "spaces", ())
            spaces += inner.values() if isinstance(inner, dict) else inner
        return [self._layers[-1], *spaces]


def _attributes(layer: Any) -> dict[str, Any]:
    """Return the attributes that must be saved for the layer, which are none if it saves itself."""
    return {} if _saves_itself(layer) else {k: v for k, v in vars(layer).items() if k not in _OF_EVERY_WRAPPER}


def _saves_itself(layer: Any) -> bool:
    """Return whether the layer itself has `state_dict` and `load_state_dict`, and not just through `__getattr__`."""
    return all(inspect.getattr_static(layer, name, None) for name in ("state_dict", "load_state_dict"))


def _unshare_spaces(env: Any) -> None:
    """Give the env copies of its spaces. One defined on a class or module would share its generator among instances."""
    for name in _SPACES:
        if isinstance(space := inspect.getattr_static(env, name, None), gymnasium.Space):
            holders = [name, *(other for other, value in vars(env).items() if value is space)]
            vars(env).update(dict.fromkeys(holders, copy.deepcopy(space)))


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, deque, dict):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, _PLAIN) and not (isinstance(value, np.ndarray) and value.dtype.hasobject)
