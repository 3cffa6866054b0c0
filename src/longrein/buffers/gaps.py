"""The storage of a group of agents, in which a slot is empty unless its agent has just completed a transition."""

from typing import Any

import numpy as np
from torch import Tensor

from longrein.buffers.storage import Storage
from longrein.core.component import Context
from longrein.core.experience import Batch, Column
from longrein.core.groups import GOES_ON, PRESENT
from longrein.errors import LongreinError


class GappedStorage(Storage):
    """Has a slot for each agent at each step of its env, so that teammates lie side by side.

    The slot is a *gap* if the agent was absent, was waiting for its turn, or was played by an opponent. Windows and
    sequences step over gaps, and no batch has one as a real step.
    """

    def __init__(self, context: Context, capacity: int) -> None:
        super().__init__(context, capacity)
        self.declare(dict.fromkeys((PRESENT, GOES_ON), Column((), bool)), self)
        self.returned.clear()

    def is_real(self, slots: Any) -> np.ndarray:
        return self.columns[PRESENT][slots]

    def has_steps(self) -> bool:
        return bool(self.columns[PRESENT].any())

    def draw(self, rng: np.random.Generator, count: int, team: int = 1) -> np.ndarray:
        """Draw the slots of `count` real steps.

        With a `team` size, draw `count` steps at which any agent of a team is present, and return all the team's slots.
        """
        present, teams = self.columns[PRESENT].reshape(-1, team), np.zeros(count, int)
        missing = np.arange(count)
        while len(missing):
            teams[missing] = rng.random(len(missing)) * (self.size // team)
            missing = missing[~present[teams[missing]].any(1)]
        return (teams[:, None] * team + np.arange(team)).ravel()

    def without_gaps(self, slots: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        real = mask & self.is_real(slots)
        order, counts = np.argsort(~real, 1, kind="stable"), real.sum(1, keepdims=True)
        time = np.arange(slots.shape[1])
        packed = np.take_along_axis(slots, np.take_along_axis(order, np.minimum(time, counts - 1), 1), 1)
        packed[counts[:, 0] == 0] = packed[counts.argmax(), 0]
        mask = time < counts
        # An episode that a resume could not restore is followed by the start of another.
        abandoned = packed[:, :-1][mask[:, 1:] & (self.columns["time"][packed[:, 1:]] == 0)]
        self.columns["truncated"][abandoned] |= ~self.columns["terminated"][abandoned]
        return packed, mask

    def batch(self, slots: Any, mask: Any, **extras: Any) -> Batch:
        if (mask & ~self.is_real(slots)).any():
            raise LongreinError(
                "The buffer has sampled a slot in which an agent took no step. With several agents, draw slots with "
                "storage.draw(rng, count)."
            )
        return super().batch(slots, mask, **extras)

    def read(self, name: str, slots: Any) -> Tensor:
        values = super().read(name, slots)
        if name == "follows":
            values[:, 1:] &= self._context.tensors(np.diff(self._order(slots)) > 0)
        return values

    def windows(self, starts: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        slots, mask = [starts], [self.is_real(starts)]
        for _ in range(length - 1):
            now, after = slots[-1], slots[-1].copy()
            may_go_on = mask[-1] & ~self.done(now)
            after[may_go_on] = self._neighbours(now[may_go_on], 1)
            mask.append((self._order(after) > self._order(now)) & (self.columns["time"][after] > 0))
            slots.append(np.where(mask[-1], after, now))
        return np.stack(slots, 1), np.stack(mask, 1)

    def along(self, slots: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the slots that lie `steps` transitions later for the same agents. Gaps do not count."""
        result = np.empty(np.broadcast_shapes(slots.shape, steps.shape), int)
        result[...] = slots
        for direction in (-1, 1):
            reached = slots
            for distance in range(1, int((steps * direction).max()) + 1):
                reached = self._neighbours(reached, direction)
                np.copyto(result, reached, where=steps * direction == distance)
        return result

    def stats(self) -> dict[str, float]:
        stats, count = super().stats(), int(np.count_nonzero(self.columns[PRESENT]))
        mean_reward = stats.pop("mean_reward", 0.0)
        return stats | {"size": count} | ({"mean_reward": mean_reward * (self.size / count)} if count else {})

    def _order(self, slots: np.ndarray) -> np.ndarray:
        """Return how many slots were written between the oldest and these. Newer slots have higher numbers."""
        return (slots - self.oldest) % self.capacity

    def _neighbours(self, slots: np.ndarray, direction: int) -> np.ndarray:
        """Return each agent's next real slot, or with `direction` -1 its previous one. This wraps around the ring."""
        found = self.in_time(slots, direction)
        while (is_gap := ~self.is_real(found)).any():
            found[is_gap] = self.in_time(found[is_gap], direction)
        return found

    def _close_abandoned(self, starting: Any) -> None:
        """Windows end where a new episode starts, so nothing needs to be marked."""
