"""Capturing an object's state for a checkpoint.

Under `NOTES`, the state has a note for each place whose value is not just the constructor's object with new contents:

    ("new", kind)            made later; `kind` names a special dict
    ("replaced",)            an array made later, of the shape of the constructor's
    ("resized",)             the constructor's container, with other keys or another length
    ("moved", home)          the object that the constructor put at another place
    ("same", place)          the very object that is at an earlier place
    ("view", source, ...)    shares memory with the constructor's array at a place, or with other new ones
    ("method", name)         one of the object's own methods
    ("gone",)                a deleted attribute
"""

import functools
from collections import defaultdict, deque
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from longrein.core.state import hidden, kinds, views
from longrein.core.state.blueprint import Blueprint, attributes, dotted, optimizer_orders
from longrein.core.state.kinds import Place
from longrein.errors import LongreinError
from longrein.store import user_code
from longrein.store.migrations import NOTES


def capture(owner: Any) -> dict[str, Any]:
    return _Capture(owner).state()


class _Capture:
    def __init__(self, owner: Any) -> None:
        self.owner, self.blueprint = owner, Blueprint.of(owner)
        self.homes = {id(value): place for place, value in reversed(self.blueprint.objects.items())}
        self.changes: dict[Place, tuple[Any, ...]] = {}
        self.seen: dict[int, Place] = {}
        self.new_arrays: dict[Place, Any] = {}
        self.by_home: dict[Place, Any] = {}  # arrays and what needs a constructor, by the place to load them into
        self.makes_its_own = not user_code.is_stock(owner.load_state_dict.__module__)

    def state(self) -> dict[str, Any]:
        blueprint, now = self.blueprint, attributes(self.owner)
        configured = [name for name, value in now.items() if blueprint.comes_from_the_config(name, value)]
        state = {
            name: self._attribute(name, value)
            for name, value in now.items()
            if name not in configured and not self._is_given(name, value)
        }
        self.changes |= {(name,): ("gone",) for name in blueprint.names if name not in now}
        orders, inside = optimizer_orders(self.by_home), self._hidden()
        for name, order in blueprint.optimizers.items():
            if orders.get(name, order) != order:
                raise self._refusal((name,), "holds other parameters than in the constructor", "Build it there")
        self._link_views()
        notes = {
            "changes": self.changes,
            "hidden": inside,
            "optimizers": blueprint.optimizers,
            "later": blueprint.later,
            "configured": configured,
            "on_gpu": [place for place, array in self.new_arrays.items() if getattr(array, "is_cuda", False)],
        }
        return state | {NOTES: notes}

    def _is_given(self, name: str, value: Any) -> bool:
        """Return whether an attribute is a setting that a resume will have without it being saved."""
        if not kinds.is_setting(value):
            return False
        born = self.blueprint.objects.get((name,))
        derived = isinstance(getattr(type(self.owner), name, None), functools.cached_property)
        return derived or born is value or (type(born) is type(value) and born == value)

    def _attribute(self, name: str, value: Any) -> Any:
        saved, place = self._value(value, (name,)), (name,)
        is_scalar = isinstance(value, kinds.SCALARS)
        if place not in self.blueprint.objects and not (is_scalar and name in self.blueprint.names):
            self.changes.setdefault(place, ("new", None))
        return saved

    def _hidden(self) -> dict[Place, Any]:
        slots, before, inside = self.blueprint.find_slots(), self.blueprint.fingerprints, {}
        for place, now in self.blueprint.take_fingerprints(slots).items():
            if place in before and now == before[place]:
                continue
            # Class attributes are shared by all runs of a process, so one that cannot be saved is no error.
            with suppress(LongreinError) if place[0] == () else nullcontext():
                if place in before or place[0] in self.blueprint.objects:
                    inside[place] = self._value(hidden.read(*slots[place]), place)
        return inside

    def _value(self, value: Any, place: Place, made_on_demand: bool = False) -> Any:
        born = self.blueprint.objects.get(place)
        if isinstance(value, kinds.SCALARS):
            if born is not None:
                self.changes[place] = ("new", None)
            return value
        if born is not value and type(value) is not tuple and id(value) in self.seen:
            self.changes[place] = ("same", self.seen[id(value)])
            return None
        self.seen.setdefault(id(value), place)
        home = place if born is value else self.homes.get(id(value))
        if (
            home is not None
            and isinstance(value, kinds.ARRAYS)
            and kinds.outline(value) != self.blueprint.outlines[home]
        ):
            home = None
        if home not in (None, place):
            self.changes[place] = ("moved", home)

        if kinds.needs_constructor(value):
            return self._constructed(value, place, home, made_on_demand)
        if kinds.is_setting(value):
            if home is None:
                self._method(value, place)
            return None
        if home is None:
            self._made_later(value, place, born)
        if isinstance(value, kinds.ARRAYS):
            self.by_home[home or place] = value
            return value
        if isinstance(value, np.random.Generator):
            spawned = getattr(value.bit_generator.seed_seq, "n_children_spawned", 0)
            if spawned and home is None:
                raise self._refusal(
                    place, "has spawned generators, and was made after the constructor", "Make it there"
                )
            return {"__generator__": value.bit_generator.state} | ({"spawned": spawned} if spawned else {})
        if kinds.is_container(value):
            if home == place and kinds.outline(value) != self.blueprint.outlines[place]:
                self.changes[place] = ("resized",)
            return self._container(value, place, home is not None and isinstance(value, defaultdict))
        cause = f"holds a value of type {type(value).__name__}, which a checkpoint cannot store"
        raise self._refusal(place, cause, "Keep it as plain data, give it state_dict and load_state_dict")

    def _container(self, value: Any, place: Place, makes_items: bool) -> Any:
        saved = {key: self._value(item, (*place, key), makes_items) for key, item in kinds.items(value)}
        if isinstance(value, deque):
            return {"__deque__": list(saved.values()), "maxlen": value.maxlen}
        if isinstance(value, dict):
            return saved
        return set(value) if isinstance(value, set) else type(value)(saved.values())

    def _constructed(self, value: Any, place: Place, home: Place | None, made_on_demand: bool) -> Any:
        """Capture a value that needs a constructor. A later replacement is allowed if it is built like the original."""
        objects = self.blueprint.objects
        if home is None and type(objects.get(place)) is type(value):
            home = place
        fits = home is not None and kinds.outline(value) == self.blueprint.outlines[home]
        if not (fits and self.by_home.setdefault(home or place, value) is value):
            if not (made_on_demand or self.makes_its_own):
                cause = f"is a {type(value).__name__} that was {'changed' if home else 'made'} after the constructor"
                raise self._refusal(place, f"{cause}, so a resume would lack it", "Build it there")
            self.changes[place] = ("new", None)
        return value.state_dict() if kinds.has_state(value) else value

    def _method(self, value: Any, place: Place) -> None:
        name = getattr(value, "__name__", "")
        if not (hasattr(type(self.owner), name) and getattr(self.owner, name) == value):
            cause = f"holds a {type(value).__name__} from after the constructor, which a checkpoint cannot store"
            raise self._refusal(place, cause, "Keep the choice as plain data")
        self.changes[place] = ("method", name)

    def _made_later(self, value: Any, place: Place, born: Any) -> None:
        special = kinds.dict_name(value) if isinstance(value, dict) and type(value) is not dict else None
        odd_array = isinstance(value, np.ndarray) and type(value) is not np.ndarray
        if odd_array or (special and special not in kinds.DICTS and type(value) is not type(born)):
            cause = f"is a {type(value).__name__} that was made after the constructor, so a resume would lack it"
            raise self._refusal(place, cause, "Keep it as plain data")
        if isinstance(value, kinds.ARRAYS):
            self.new_arrays[place] = value
        if (
            isinstance(value, kinds.ARRAYS)
            and born is not None
            and kinds.outline(value) == self.blueprint.outlines[place]
        ):
            self.changes[place] = ("replaced",)
        elif born is not None or special:
            self.changes[place] = ("new", special)

    def _link_views(self) -> None:
        if not self.new_arrays:
            return
        born = {place: value for place, value in self.blueprint.objects.items() if isinstance(value, kinds.ARRAYS)}
        sharers = defaultdict(list)
        for is_new, arrays in ((False, born), (True, self.new_arrays)):
            for place, array in arrays.items():
                sharers[views.block(array)[0]].append((place, array, is_new))
        for number, group in enumerate(sharers.values()):
            first_place, first, first_is_new = group[0]
            size = views.block(first)[1]
            if len(group) < 2 or not size:
                continue
            for place, array, is_new in group:
                if is_new and isinstance(array, np.ndarray) != isinstance(first, np.ndarray):
                    cause = f"shares its memory with {dotted(first_place)}, across NumPy and PyTorch"
                    raise self._refusal(place, cause, "Copy it, or make it in the constructor")
                if is_new:
                    source = number if first_is_new else first_place
                    self.changes[place] = ("view", source, size, *views.position(array))

    def _refusal(self, place: Place, cause: str, fix: str) -> LongreinError:
        where = f"{type(self.owner).__name__}.{dotted(place)}"
        return LongreinError(f"{where} {cause}. {fix}, or name the attribute in its class's `transient`.")
