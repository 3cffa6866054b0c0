"""Carrying saved state over to objects that were built with other settings."""

from typing import Any

import numpy as np
import torch

from longrein.core.state import kinds
from longrein.core.state.blueprint import dotted
from longrein.store.migrations import NOTES

_ABSENT = object()


class ConflictError(Exception):
    """The new settings would change a part of the state that has also changed during the run."""

    def __init__(self, place: tuple[Any, ...]) -> None:
        super().__init__(dotted(place))
        self.place = place


def rebased(saved: Any, old: Any, new: Any, place: tuple[Any, ...] = ()) -> Any:
    """Return the `saved` state, updated with whatever the new settings change in a freshly built object.

    `old` and `new` are the states of fresh objects that were built with the old and the new settings. So a value that a
    constructor derives from a setting follows that setting. If the run has changed such a value, the setting only said
    where it starts, and a `ConflictError` is raised.
    """
    if _is_same(old, new):
        return saved
    if all(isinstance(each, dict) for each in (saved, old, new)):
        parts = {
            key: rebased(saved.get(key, _ABSENT), old.get(key, _ABSENT), new.get(key, _ABSENT), (*place, key))
            for key in {**saved, **new}
            if key != NOTES
        }
        return {key: part for key, part in parts.items() if part is not _ABSENT} | _notes(saved, new)
    is_plain = all(each is _ABSENT or not isinstance(each, dict) for each in (old, new))
    if is_plain and _is_same(saved, old) and (_shape(old) == _shape(new)):
        return new
    raise ConflictError(place)


def _notes(saved: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The saved notes, in which an option counts as coming from the config if it does so in the new object."""
    if NOTES not in saved:
        return {}
    return {NOTES: saved[NOTES] | {"configured": new[NOTES]["configured"]}} if NOTES in new else {NOTES: saved[NOTES]}


def _shape(value: Any) -> Any:
    return kinds.outline(value) if isinstance(value, kinds.ARRAYS) else None


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_same(first[key], second[key]) for key in first)
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return len(first) == len(second) and all(map(_is_same, first, second))
    if isinstance(first, kinds.ARRAYS) and isinstance(second, kinds.ARRAYS):
        ours, theirs = (each.detach().numpy() if isinstance(each, torch.Tensor) else each for each in (first, second))
        return ours.shape == theirs.shape and np.asarray(ours).tobytes() == np.asarray(theirs).tobytes()
    return not any(isinstance(each, kinds.ARRAYS) for each in (first, second)) and bool(first == second)
