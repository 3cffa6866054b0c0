"""Aligning the transitions of a batched env that spends a step on each reset, so that each step has one per env."""

from typing import Any, NamedTuple

import numpy as np

from longrein.core import arrays, tree
from longrein.core.experience import Step, StepBlock
from longrein.core.state import Stateful
from longrein.core.tree import Tree
from longrein.envs.infos import Found, Infos, column, joined

_LONGEST = 1024  # the most steps that an env may be ahead of the slowest
_NEXT, _TIME, _UPCOMING = map(Step._fields.index, ("next_observation", "time", "upcoming"))


class _Played(NamedTuple):
    step: Step
    positions: np.ndarray
    real: np.ndarray  # the envs that made a transition
    begun: np.ndarray  # the envs that gave a new episode's first observation, which their last transition needs


class Alignment(Stateful):
    """Holds transitions back until every env has one.

    An env that is being reset falls one transition behind the others, whose transitions wait here in rings. A
    transition that ends an episode also waits for the observation that starts the next.
    """

    transient = ("_infos", "_played", "_ready")

    missed_starts: np.ndarray | None = None  # the envs whose episode began with a step that was left out

    def __init__(self, count: int) -> None:
        self.rings: Tree = None  # a step's fields but its infos, as `[slots, envs, ...]`
        self.head, self.tails = 0, np.zeros(count, int)
        self.ending = np.zeros(count, bool)
        self.skipping = np.zeros(count, bool)  # The rest of these envs' episodes is left out.
        self.left_out = 0
        self._infos = np.full((4, count), None)
        self._played: list[_Played] = []  # not yet in the rings
        self._ready = 0  # the position before which every env's transitions are complete

    @property
    def is_ready(self) -> bool:
        return self._ready > self.head

    def add(self, step: Step, resetting: np.ndarray, done: np.ndarray) -> None:
        """Queue the transitions of one batched step. `take` later copies many steps into the rings at once."""
        real = ~resetting
        if len(self._infos) + len(self._played) >= _LONGEST:
            is_far_ahead = self.tails - self.head >= _LONGEST
            self.skipping = np.where(resetting, is_far_ahead, self.skipping)
            self.left_out += int(np.count_nonzero(real & self.skipping))
            real &= ~self.skipping
        self._played.append(_Played(step, self.tails, real, resetting & self.ending))
        self.tails, self.ending = self.tails + real, real & done
        self._ready = np.minimum.reduce(self.tails - self.ending)

    def advance(self) -> None:
        self.head += 1

    def take(self, count: int) -> Step:
        """Return the last `count` aligned steps that `advance` has passed."""
        if self._played:
            self._store(oldest=self.head - count)
        slots = np.arange(self.head - count, self.head) % len(self._infos)
        rows = tree.apply(lambda ring: ring[slots].reshape(-1, *ring.shape[2:]), self.rings)
        if self.missed_starts is not None:  # A part that keeps state for each episode must see that one has begun.
            rows[_TIME][np.flatnonzero(self.missed_starts)] = 0
            self.missed_starts = None
        if count > 1:
            return StepBlock.of(rows, len(self.tails))
        return Step._make([*rows, _Gathered(self._infos[slots[0]].copy())])

    def clear(self) -> None:
        """Discard all waiting transitions."""
        if len(positions := np.arange(self.head, self.tails.max())):
            starts = (self.rings[_TIME][positions % len(self._infos)] == 0) & (positions[:, None] < self.tails)
            self.missed_starts = starts.any(0) if self.missed_starts is None else starts.any(0) | self.missed_starts
        self.left_out += int((self.tails - self.head).sum())
        self.tails[:], self.ending[:], self._ready = self.head, False, self.head

    def state_dict(self) -> dict[str, Any]:
        waiting = [
            (position % len(self._infos), row)
            for row, tail in enumerate(self.tails.tolist())
            for position in range(self.head, tail)
        ]
        infos = {(slot, row): _plain(self._infos[slot, row].infos[row]) for slot, row in waiting}
        return super().state_dict() | {"infos": infos}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({name: value for name, value in state.items() if name != "infos"})
        self._infos = np.full((len(self.rings[2]) if self.rings else 4, len(self.tails)), None)
        self._ready = (self.tails - self.ending).min()
        for place, info in state["infos"].items():
            self._infos[place] = _Held({place[1]: info})

    def _store(self, oldest: int) -> None:
        (steps, *columns), width, self._played = zip(*self._played, strict=True), len(self.tails), []
        positions, real, begun = map(np.concatenate, columns)
        fields = tree.join([step.arrays for step in steps])
        if self.rings is None:
            self.rings = tree.apply(lambda leaf: arrays.zeros(leaf, (*self._infos.shape, *leaf.shape[1:])), fields)
        while self.tails.max() - oldest > len(self._infos):  # Doubling by repetition keeps each position's data.
            self.rings, self._infos = tree.join([(self.rings, self._infos)] * 2)
        rows, size = np.flatnonzero(real), len(self._infos)
        places = positions[rows] % size, rows % width
        tree.put(self.rings, places, tree.take(fields, rows))
        self._infos[places] = np.array([_Held(step.info) for step in steps])[rows // width]
        rows = np.flatnonzero(begun)
        tree.put(self.rings[_UPCOMING], ((positions[rows] - 1) % size, rows % width), tree.take(fields[_NEXT], rows))


class _Held:
    """Wraps a step's infos, so that NumPy stores them as one object and does not convert them to an array."""

    def __init__(self, infos: Any) -> None:
        self.infos = infos


class _Gathered(Infos):
    """The infos of an aligned step. Each env's is looked up on demand, in the step that its transition came from."""

    def __init__(self, held: np.ndarray) -> None:
        self._held = held

    def __len__(self) -> int:
        return len(self._held)

    def __getitem__(self, row: Any) -> Any:
        return [self[each] for each in range(len(self))[row]] if isinstance(row, slice) else self._held[row].infos[row]

    def column(self, key: str) -> Found | None:
        parts = []
        for held in dict.fromkeys(self._held):  # There are only as many as steps that the envs are apart.
            rows = np.flatnonzero(self._held == held)
            if isinstance(held.infos, dict):  # It was loaded from a checkpoint, and is of one env.
                found = column([held.infos[rows[0]]], key)
                parts.append(found and (rows, found[1]))
            elif found := column(held.infos, key):
                is_its = np.isin(found[0], rows)
                parts.append((found[0][is_its], found[1][is_its]))
        return joined(parts)


def _plain(info: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of an info that a checkpoint can hold."""
    kept = {
        key: value for key, value in info.items() if isinstance(value, (dict, int, float, str, np.generic, np.ndarray))
    }
    return {
        key: _plain(value) if isinstance(value, dict) else value
        for key, value in kept.items()
        if getattr(value, "dtype", None) != np.dtype(object)
    }
