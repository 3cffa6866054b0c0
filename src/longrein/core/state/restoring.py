"""Loading saved state back into an object. The `capturing` module explains the notes."""

import copy
from collections import defaultdict, deque
from typing import Any

import numpy as np
import torch
from torch import nn

from longrein.core.state import hidden, kinds, views
from longrein.core.state.blueprint import Blueprint, attributes, dotted
from longrein.core.state.kinds import Place
from longrein.core.state.strictly import MisfitError, entry, load_module, require_entries, require_like
from longrein.store import user_code
from longrein.store.migrations import NOTES


def restore(owner: Any, state: dict[str, Any]) -> None:
    require_like(state, {})
    _Restore(owner, state.get(NOTES, {})).state({name: saved for name, saved in state.items() if name != NOTES})


class _Restore:
    def __init__(self, owner: Any, notes: dict[str, Any]) -> None:
        self.owner, self.blueprint, self.notes = owner, Blueprint.of(owner), notes
        self.changes = notes.get("changes", {})
        self.done: dict[Place, Any] = {}
        self.blocks: dict[int, Any] = {}
        # Format 1 has no notes. Built-in classes then made nothing after their constructors, but a user's may have.
        self.unnoted = "changes" not in notes
        methods = owner.state_dict, owner.load_state_dict
        self.writes_its_own = not all(user_code.is_stock(method.__module__) for method in methods)
        self.lenient = self.unnoted and not user_code.is_stock(type(owner).__module__)

    def state(self, state: dict[str, Any]) -> None:
        owner, blueprint = self.owner, self.blueprint
        noted = {place[0]: note for place, note in self.changes.items() if len(place) == 1}
        noted |= {name: () for name in self.notes.get("later", ()) if name in state and name not in blueprint.names}
        gone = [name for name, note in noted.items() if note == ("gone",)]
        given = [name for name in blueprint.names if kinds.is_setting(blueprint.objects.get((name,)))]
        wanted = [name for name in [*blueprint.names, *noted] if name not in gone]
        wanted = [name for name in wanted if name in noted or name not in given]
        # A setting is missing from the state if it had not changed, or if its option was added to the class later.
        configured = {*blueprint.settings, *self.notes.get("configured", ())} - {*state, *gone}
        if not self.writes_its_own:
            required = [name for name in wanted if name not in configured]
            require_entries(state, required, optional=state if self.lenient else ())
        self._require_same_order()
        now = attributes(owner)
        for name, saved in state.items():
            with entry(name):
                if (name,) not in blueprint.objects and not (name in noted or self.unnoted or self.writes_its_own):
                    require_like(saved, None)
                setattr(owner, name, self._value(saved, (name,), now.get(name)))
        for name in configured & blueprint.settings.keys():
            setattr(owner, name, blueprint.settings[name])
        if not self.writes_its_own:
            for name in now.keys() - state.keys() - configured:  # The object gained these after the state was saved.
                if name in given and name not in gone:
                    setattr(owner, name, blueprint.objects[name,])
                else:
                    delattr(owner, name)
        for place, saved in self.notes.get("hidden", {}).items():
            with entry(dotted(place)):
                self._hidden(saved, place)

    def _require_same_order(self) -> None:
        """Require each optimiser's parameters to be in the saved order.

        The saved list may be longer, since a migration cannot tell buffers from parameters and lists both.
        """
        for name, before in self.notes.get("optimizers", {}).items():
            now, remaining = self.blueprint.optimizers.get(name, []), iter(before)
            if moved := next((weight for weight in now if weight not in remaining), None):
                raise MisfitError({name: f"was saved with other parameters, or in another order: see {moved}"})

    def _hidden(self, saved: Any, place: Place) -> None:
        parent, label = place
        if place in self.blueprint.slots:
            holder, name = self.blueprint.slots[place]
        else:  # an attribute that a network gained
            path, _, name = label.rpartition(".")
            holder = self.blueprint.objects[parent]
            holder = holder.get_submodule(path) if path else holder
        current = hidden.read(holder, name)
        if (value := self._value(saved, place, current)) is not current:
            setattr(holder, name, value)

    def _value(self, saved: Any, place: Place, current: Any) -> Any:
        born = self.blueprint.objects.get(place)
        match self._guess(saved, born, place) if self.unnoted else self.changes.get(place):
            case ("same", earlier):
                value = self.done[earlier]
            case ("method", name):
                value = getattr(self.owner, name)
            case ("moved", home):
                value = self._fill(self.blueprint.objects[home], saved, place, None)
            case ("resized",):
                value = self._fill(born, saved, place, None)
            case ("view", source, size, offset, strides):
                values = self._new(saved, place)
                if isinstance(source, int) and source not in self.blocks:
                    self.blocks[source] = views.blank(size, values)
                sharer = self.blocks[source] if isinstance(source, int) else self.blueprint.objects[source]
                value = views.view(sharer, offset, strides, values)
            case ("replaced",):
                require_like(saved, born)
                value = self._new(saved, place)
            case None if born is not None:
                value = self._fill(born, saved, place, self.blueprint.outlines[place])
            case _ if kinds.needs_constructor(current) and saved is not None and (born is None or self.writes_its_own):
                value = self._fill(current, saved, place, None)  # made on demand, or by the class's own loading
            case ("new", str(kind)):
                value = self._fill(kinds.DICTS[kind]() if kind in kinds.DICTS else copy.copy(born), saved, place, None)
            case _:
                value = self._new(saved, place)
        self.done[place] = value
        return value

    def _guess(self, saved: Any, born: Any, place: Place) -> tuple[Any, ...] | None:
        """Guess the note that a format 1 state lacks. What the constructor left empty may have become anything."""
        if not (isinstance(born, kinds.ARRAYS) or kinds.is_container(born)):
            return None
        was_empty = 0 in born.shape if isinstance(born, kinds.ARRAYS) else not self.blueprint.outlines[place]
        free = self.lenient or was_empty
        if isinstance(born, np.ndarray):
            is_scalar = not born.shape and isinstance(saved, np.generic)  # Arithmetic on a 0-d array gives a scalar.
            return ("new", None) if free or is_scalar else ("replaced",)
        if not free or (isinstance(born, torch.Tensor) and kinds.outline(saved) == kinds.outline(born)):
            return None
        same_kind = isinstance(saved, dict if isinstance(born, (dict, deque)) else type(born))
        return ("resized",) if same_kind and isinstance(born, (dict, list, deque, set)) else ("new", None)

    def _fill(self, target: Any, saved: Any, place: Place, outline: Any) -> Any:
        """Load `saved` into `target` in place, since others may refer to it. A container must match any `outline`."""
        if isinstance(target, nn.Module):
            load_module(target, saved)
        elif kinds.has_state(target):
            target.load_state_dict(saved)
        elif isinstance(target, kinds.ARRAYS):
            require_like(saved, target)
            views.fill(target, saved)
        elif isinstance(target, np.random.Generator):
            require_entries(saved, ["__generator__"], optional=["spawned"])
            if "spawned" in saved:
                target.spawn(max(saved["spawned"] - target.bit_generator.seed_seq.n_children_spawned, 0))  # type: ignore[attr-defined]
            target.bit_generator.state = saved["__generator__"]
        elif isinstance(target, set):
            target.clear()
            target.update(saved)
        elif isinstance(target, dict):
            require_entries(saved, saved if outline is None else outline)
            items = self._items(saved.items(), place, target)
            target.clear()
            for key, item in items.items():
                target[key] = item
        elif kinds.is_container(target):
            if isinstance(target, deque):
                require_entries(saved, ["__deque__", "maxlen"])
                saved = saved["__deque__"]
            if outline is not None and len(saved) != outline:
                raise MisfitError({"": f"has {len(saved)} items, not {outline}"})
            items = self._items(enumerate(saved), place, dict(enumerate(target)))
            if isinstance(target, tuple):
                return tuple(items.values()) if self.unnoted else target
            target.clear()
            target.extend(items.values())
        return target

    def _items(self, saved: Any, place: Place, current: dict) -> dict:
        items, on_demand = {}, isinstance(current, defaultdict) and current.default_factory
        for key, item in saved:
            with entry(key):
                items[key] = self._value(item, (*place, key), current[key] if on_demand else current.get(key))
        return items

    def _new(self, saved: Any, place: Place) -> Any:
        """Build a value from its saved state alone, with no object of the constructor's to load it into."""
        if isinstance(saved, torch.Tensor):
            context = getattr(self.owner, "context", self.blueprint.objects.get(place))
            on_gpu = place in self.notes.get("on_gpu", ())
            return saved.detach().to(getattr(context, "device", "cpu") if on_gpu else "cpu", copy=True)
        if isinstance(saved, tuple):
            return tuple(self._items(enumerate(saved), place, {}).values())
        if isinstance(saved, dict) and "__generator__" in saved:
            blank: Any = np.random.Generator(getattr(np.random, saved["__generator__"]["bit_generator"])())
        elif isinstance(saved, dict):
            blank = deque(maxlen=saved["maxlen"]) if "__deque__" in saved else {}
        elif isinstance(saved, list):
            blank = []
        else:
            return copy.deepcopy(saved)
        return self._fill(blank, saved, place, None)
