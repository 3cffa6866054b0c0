"""Prioritized Experience Replay (Schaul et al., 2016), the proportional variant."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from longrein.buffers._sum_tree import SumTree
from longrein.buffers.replay import Replay
from longrein.core import schedules
from longrein.core.component import Context
from longrein.core.experience import Batch
from longrein.core.ranges import NonNegative, Positive, ScheduledFraction
from longrein.core.traits import Trait
from longrein.errors import LongreinError, NonFiniteError

_MOST_UNANSWERED = 100  # A loop of the user's own may fetch some batches ahead.


class Prioritized(Replay):
    """Samples in proportion to `(|TD error| + epsilon) ** alpha`. A new step gets the largest priority
    so far. Importance weights, with exponent `beta`, are scaled so that a batch's largest is 1. With memory, a
    sequence's priority is the mean of its steps'."""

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
        weight = ((priorities.min() / priorities) ** self.context.clock.read(self.beta)).astype(np.float32)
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
        return super().metrics() | {
            "beta": self.context.clock.read(self.beta),
            "largest_priority": self.largest,
        }

    def _prioritize(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        self._enter_new_steps()
        self.largest = float(priorities.max(initial=self.largest))
        self.tree.set(slots, priorities**self.alpha)

    def _enter_new_steps(self) -> None:
        storage = self.storage
        if self.entered < storage.added:
            positions = np.arange(max(self.entered, storage.oldest), storage.added)
            self.tree.set(positions % storage.capacity, self.largest**self.alpha)
            self.entered = storage.added
