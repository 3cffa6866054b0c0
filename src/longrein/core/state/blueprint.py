"""The blueprint: a record of what an object's constructor made, which is what a resume starts from."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from longrein.core.state import hidden, kinds
from longrein.core.state.kinds import Place

BLUEPRINT = "__blueprint__"


class Blueprint:
    """A record of the objects that a constructor made, by their place in the owner.

    `visible` holds the attributes and their contents, except scalars. `slots` says where the hidden state behind them
    is, and `objects` holds the values of both.
    """

    def __init__(self, owner: Any, serial: int = -1, options: Mapping[str, Any] | None = None) -> None:
        self.serial, self._owner, self._class = serial, id(owner), type(owner)
        self.names: list[str] = list(attributes(owner))
        before = vars(owner).get(BLUEPRINT)
        # These were set after the constructor, so a saved policy's copy of the object will lack them.
        at_first = set(before.names) - set(before.later) if before else self.names
        self.later: list[str] = [name for name in self.names if name not in at_first]
        # The keywords that the constructor was called with, and the attributes that are named after them.
        self.options: Mapping[str, Any] = options or (before.options if before else {})
        self.settings = {
            name: value
            for name, value in attributes(owner).items()
            if name.lstrip("_") in self.options and not kinds.needs_constructor(value)
        }
        self.objects: dict[Place, Any] = {}
        self.outlines: dict[Place, Any] = {}
        for name, value in attributes(owner).items():
            self._note((name,), value, ())
        self.visible = dict(self.objects)
        self.optimizers = optimizer_orders(self.visible)
        self.slots = self.find_slots()
        for place, slot in self.slots.items():
            self._note(place, hidden.read(*slot), ())
        self.fingerprints = self.take_fingerprints(self.slots)

    @staticmethod
    def of(owner: Any) -> "Blueprint":
        """Return an object's blueprint. A copy, or an object still in its constructor, gets one of its current form."""
        blueprint = vars(owner).get(BLUEPRINT)
        return blueprint if blueprint and blueprint._owner == id(owner) else Blueprint(owner)

    def comes_from_the_config(self, name: str, value: Any) -> bool:
        """Whether an attribute still holds the scalar that the constructor was given for it."""
        if name not in self.settings or not isinstance(value, kinds.SCALARS):
            return False
        earlier = self.settings[name], self.options[name.lstrip("_")]
        return all(type(each) is type(value) and each == value for each in earlier)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def find_slots(self) -> dict[Place, tuple[Any, str]]:
        found = {((), label): (holder, name) for label, holder, name in hidden.class_slots(self._class)}
        waiting, seen = list(self.visible.items()), {self._owner}
        for place, value in waiting:  # The list grows during the loop.
            if id(value) not in seen and not isinstance(value, kinds.SCALARS):
                seen.add(id(value))
                waiting += [((*place, key), item) for key, item in kinds.items(value)]
                for label, holder, name in hidden.slots(value):
                    found[place, label] = holder, name
                    waiting.append(((place, label), hidden.read(holder, name)))
        return found

    def take_fingerprints(self, slots: Mapping[Place, tuple[Any, str]]) -> dict[Place, Any]:
        modules = [part for value in self.visible.values() if isinstance(value, nn.Module) for part in value.modules()]
        known = {self._owner, *map(id, [*self.visible.values(), *modules])}
        return {place: hidden.fingerprint(hidden.read(*slot), known) for place, slot in slots.items()}

    def _note(self, place: Place, value: Any, within: tuple[int, ...]) -> None:
        if isinstance(value, kinds.SCALARS) or id(value) in within:
            return
        self.objects[place], self.outlines[place] = value, kinds.outline(value)
        for key, item in _tensors(value) if isinstance(value, nn.Module) else kinds.items(value):
            self._note((*place, key), item, (*within, id(value)))


def attributes(owner: Any) -> dict[str, Any]:
    state = object.__getstate__(owner)
    found = vars(owner) | (state[1] if isinstance(state, tuple) else {})  # state[1] holds the `__slots__`.
    skipped = {BLUEPRINT, *kinds.declared_transient(owner)}
    return {name: value for name, value in found.items() if name not in skipped}


def optimizer_orders(objects: Mapping[Place, Any]) -> dict[str, list[str]]:
    """Return the names of each optimiser's parameters in order, since its state identifies them only by position."""
    names: dict[int, str] = {}
    for place, value in objects.items():
        for key, tensor in _tensors(value) if isinstance(value, nn.Module) else [(None, value)]:
            names.setdefault(id(tensor), dotted(place if key is None else (*place, key)))
    return {
        dotted(place): [names.get(id(weight), "?") for group in value.param_groups for weight in group["params"]]
        for place, value in objects.items()
        if kinds.has_state(value) and hasattr(value, "param_groups")
    }


def dotted(place: Iterable[Any]) -> str:
    return ".".join(filter(None, (dotted(key) if isinstance(key, tuple) else str(key) for key in place)))


def _tensors(module: nn.Module) -> list[tuple[str, torch.Tensor]]:
    return [*module.named_parameters(), *module.named_buffers()]
