"""Real transitions in lockstep, from a batched env that spends a step on each reset."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from longrein.core import tree
from longrein.core.experience import Step
from longrein.core.state import Stateful
from longrein.core.tree import Tree

_LONGEST = 1024  # steps that a row may be ahead of the slowest
_UPCOMING = Step._fields.index("upcoming")


class Alignment(Stateful):
    """A row that is being reset falls one transition behind the others, whose transitions wait here in rings. One that
    ends an episode also waits for the observation that starts the next."""

    transient = ("_infos",)

    def __init__(self, count: int) -> None:
        self.rings: Tree = None  # a step's fields but its infos, as `[slots, rows, ...]`
        self.head, self.tails = 0, np.zeros(count, int)
        self.ending = np.zeros(count, bool)
        self.skipping = np.zeros(count, bool)  # The rest of these rows' episodes is left out.
        self.left_out = 0
        self._infos = np.full((4, count), None)

    @property
    def is_ready(self) -> bool:
        return bool((self.tails - self.ending > self.head).all())

    def add(self, step: Step, resetting: np.ndarray) -> None:
        arrays = step.arrays if step.memory is None else (*step.arrays, step.memory)
        if self.rings is None:
            self.rings = tree.apply(lambda leaf: np.zeros((len(self._infos), *leaf.shape), leaf.dtype), arrays)
        if self.tails.max() - self.head == len(self._infos):
            self._grow()
        size, begun = len(self._infos), np.flatnonzero(resetting & self.ending)
        tree.put(
            self.rings[_UPCOMING], ((self.tails[begun] - 1) % size, begun), tree.take(step.next_observation, begun)
        )
        self.skipping &= ~resetting | (self.tails - self.head >= _LONGEST)
        real = ~resetting & ~self.skipping
        self.left_out += int(np.count_nonzero(~resetting & self.skipping))
        rows = np.flatnonzero(real)
        places = self.tails[rows] % size, rows
        tree.put(self.rings, places, tree.take(arrays, rows))
        self._infos[places] = _Held(step.info)
        self.tails += real
        self.ending = real & step.done
        self.skipping |= resetting & (self.tails - self.head >= _LONGEST)

    def pop(self) -> Step:
        slot, self.head = self.head % len(self._infos), self.head + 1
        arrays = list(tree.apply(lambda ring: ring[slot].copy(), self.rings))
        arrays.insert(_UPCOMING + 1, _Gathered(self._infos[slot].copy()))
        return Step(*arrays)

    def clear(self) -> None:
        """Leave out all that waits."""
        self.left_out += int((self.tails - self.head).sum())
        self.tails[:], self.ending[:] = self.head, False

    def state_dict(self) -> dict[str, Any]:
        waiting = [
            (position % len(self._infos), row)
            for row, tail in enumerate(self.tails.tolist())
            for position in range(self.head, tail)
        ]
        return super().state_dict() | {
            "infos": {place: _plain(self._infos[place].infos[place[1]]) for place in waiting}
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({name: value for name, value in state.items() if name != "infos"})
        self._infos = np.full((len(self.rings[2]) if self.rings else 4, len(self.tails)), None)
        for place, info in state["infos"].items():
            self._infos[place] = _Held({place[1]: info})

    def _grow(self) -> None:
        """Each position is in the same slot as before, or in its copy."""
        self.rings, self._infos = tree.apply(lambda ring: np.concatenate([ring, ring]), (self.rings, self._infos))


class _Held:
    """Keeps NumPy from taking the infos for an array."""

    def __init__(self, infos: Any) -> None:
        self.infos = infos


class _Gathered(Sequence):
    """Each row's info from the step that it came with. Splitting them up costs time, so it is done on demand."""

    def __init__(self, held: np.ndarray) -> None:
        self._held = held

    def __len__(self) -> int:
        return len(self._held)

    def __getitem__(self, row: Any) -> Any:
        return [self[each] for each in range(len(self))[row]] if isinstance(row, slice) else self._held[row].infos[row]


def _plain(info: dict[str, Any]) -> dict[str, Any]:
    """What a checkpoint can hold of it."""
    kept = {
        key: value for key, value in info.items() if isinstance(value, (dict, int, float, str, np.generic, np.ndarray))
    }
    return {
        key: _plain(value) if isinstance(value, dict) else value
        for key, value in kept.items()
        if getattr(value, "dtype", None) != np.dtype(object)
    }
