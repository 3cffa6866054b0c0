"""Prioritized Experience Replay (Schaul et al., 2016), the proportional variant."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from longrein.buffers.replay import Replay
from longrein.core import schedules
from longrein.core.component import Context
from longrein.core.experience import Batch
from longrein.core.ranges import NonNegative, Positive, ScheduledFraction
from longrein.core.state.strictly import put, require_entries
from longrein.core.traits import Trait
from longrein.errors import LongreinError, NonFiniteError

_MOST_UNANSWERED = 100  # A loop of the user's own may fetch some batches ahead.
_FAN_OUT = 32  # A level costs a few NumPy calls whatever its width, so a wide, shallow tree is fastest.


class Prioritized(Replay):
    """Samples in proportion to `(|TD error| + epsilon) ** alpha` (Schaul et al., 2016).

    A new step gets the largest priority so far. With memory, a sequence's priority is the mean of its steps'.

    Args:
        alpha: The exponent of the priorities. With 0, sampling is uniform.
        beta: The exponent of the importance weights, which are scaled so that a batch's largest is 1.
        epsilon: The amount that is added to each error, so that every step can be sampled.

    Metrics:
        beta: The present exponent of the importance weights.
        largest_priority: The largest priority so far, before the exponent.
    """

    offers = tuple(trait for trait in Replay.offers if trait is not Trait.TEAMS)
    needs = (Trait.TD_ERRORS,)
    transient = ("_unanswered",)
    _unanswered = 0  # batches that were handed out since TD errors last came back

    def __init__(
        self,
        context: Context,
        *,
        alpha: NonNegative = 0.6,
        beta: ScheduledFraction = "linear(0.4, 1.0)",
        epsilon: Positive = 1e-6,
        **replay: Any,
    ) -> None:
        super().__init__(context, **replay)
        self.alpha, self.beta, self.epsilon = alpha, schedules.parse(beta), epsilon
        self.tree = SumTree(self.storage.capacity)
        self.largest = 1.0  # before the exponent
        self.entered = 0  # Steps enter the tree in bulk, when it is next used.

    def batches(self) -> Iterator[Batch]:
        for batch in super().batches():
            self._unanswered += 1
            if self._unanswered > _MOST_UNANSWERED:
                raise LongreinError(
                    "buffer=prioritized gets no TD errors, so its priorities would stay equal. Pass each batch to "
                    "agent.update, or call buffer.reprioritize(batch, td_error), or use buffer=replay."
                )
            yield batch

    def sample(self) -> Batch:
        self._enter_new_steps()
        count, span = self.batch_size // self._span, self._span
        starts = slots = self.tree.find((np.arange(count) + self.rng.random(count)) / count)
        priorities = self.tree.weights[starts]
        if span > 1:  # The step that was drawn lies anywhere in its sequence.
            starts = self.storage.along(starts, -self.rng.integers(span, size=count))
            slots = self.storage.along(starts[:, None], np.arange(span)).ravel()
            priorities = self.tree.weights[slots].reshape(count, span).mean(1).repeat(span)
        least = priorities.min()
        if self.context.world.is_connected:  # A step's chance is its priority's share of its own process's total.
            total = self.tree.total()
            chances, largest = zip(*self.context.world.gather((least / total, self.largest)), strict=True)
            least, self.largest = min(chances) * total, max(largest)
        weight = ((least / priorities) ** self.context.clock.read(self.beta)).astype(np.float32)
        return self._batch_from(starts, weight=weight, slot=slots)

    def reprioritize(self, batch: Batch, td_error: Tensor | None) -> None:
        assert batch.slot is not None and td_error is not None
        self._unanswered = 0
        priorities = np.abs(td_error.detach().cpu().numpy(), dtype=np.float64) + self.epsilon
        if not math.isfinite(largest := float(priorities.max())):
            raise NonFiniteError(f"A TD error became {largest}. Try a lower learning rate or smaller rewards.")
        slots = batch.slot.cpu().numpy()
        own = self.batch_size if isinstance(self.demonstration_buffer, Prioritized) else len(slots)
        self._prioritize(slots[:own], priorities[:own])
        if isinstance(self.demonstration_buffer, Prioritized):
            self.demonstration_buffer._prioritize(slots[own:], priorities[own:])

    def metrics(self) -> dict[str, float]:
        beta = self.context.clock.read(self.beta)
        return super().metrics() | {"beta": beta, "largest_priority": self.largest}

    def _prioritize(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        self._enter_new_steps()
        self.largest = float(priorities.max(initial=self.largest))
        self.tree.set(slots, priorities**self.alpha)

    def _enter_new_steps(self) -> None:
        storage = self.storage
        if self.entered < storage.added:
            slots = np.arange(max(self.entered, storage.oldest), storage.added) % storage.capacity
            self.tree.set(slots, storage.is_real(slots) * self.largest**self.alpha)
            self.entered = storage.added


class SumTree:
    """A tree of sums, for sampling leaves in proportion to their weights.

    Each sum is recomputed from its children, so no rounding error builds up, and only the leaves need to be saved.
    """

    def __init__(self, capacity: int) -> None:
        self._levels = [np.zeros(-(-capacity // _FAN_OUT) * _FAN_OUT)]  # leaves first
        while len(self._levels[-1]) > _FAN_OUT:
            self._levels.append(np.zeros(-(-len(self._levels[-1]) // _FAN_OUT**2) * _FAN_OUT))
        self.weights = self._levels[0]

    def set(self, leaves: np.ndarray, weights: np.ndarray | float) -> None:
        self.weights[leaves] = weights
        nodes = leaves
        for children, level in zip(self._levels, self._levels[1:], strict=False):
            nodes = nodes // _FAN_OUT
            if len(nodes) > len(level):  # Summing the whole level is less work.
                nodes = np.arange(len(children) // _FAN_OUT)
            level[nodes] = np.add.reduce(children.reshape(-1, _FAN_OUT).take(nodes, 0), 1)

    def total(self) -> float:
        return self._levels[-1].sum()

    def find(self, quantiles: np.ndarray) -> np.ndarray:
        """The leaf at each quantile in [0, 1) of the total weight. It never has weight 0."""
        nodes, rows = np.zeros(len(quantiles), np.int64), np.arange(len(quantiles))
        rest = quantiles * self.total()
        for level in reversed(self._levels):
            weights = level.reshape(-1, _FAN_OUT).take(nodes, 0)
            ends = weights.cumsum(1)
            rest = np.minimum(rest, np.nextafter(ends[:, -1], 0))  # Rounding must not pass the last child.
            child = (ends > rest[:, None]).argmax(1)
            rest = np.maximum(rest - (ends[rows, child] - weights[rows, child]), 0)
            nodes = nodes * _FAN_OUT + child
        return nodes

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"weights": np.trim_zeros(self.weights, "b")}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        require_entries(state, ["weights"])
        self.weights[:] = 0
        put(self.weights[: len(state["weights"])], state["weights"], "weights")
        self.set(np.arange(len(self.weights)), self.weights)
