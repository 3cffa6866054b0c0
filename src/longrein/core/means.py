"""Averages of logged values between two log entries."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longrein.core import world
from longrein.core.state import Stateful
from longrein.errors import NonFiniteError

_MOST_PENDING = 256


class Means(Stateful):
    """Running means of logged values.

    Tensors wait on their device and are read in bulk, so logging them does not stall a GPU. A tensor with several
    entries counts as their mean.

    If `guard` is given, a NaN or an infinite value raises an error, which names the metric with `guard` as its prefix.
    """

    transient = ("_pending", "_guard")

    def __init__(self, guard: str | None = None) -> None:
        self._guard = guard
        self._pending: list[Mapping[str, Any]] = []
        self.sums: dict[str, tuple[float, int]] = {}

    def add(self, values: Mapping[str, Any]) -> None:
        self._pending.append(values)
        if len(self._pending) >= _MOST_PENDING:
            self.settle()

    def extend(self, columns: Mapping[str, np.ndarray]) -> None:
        """Add an array of values under each name."""
        if self._pending:
            self.settle()
        for name, values in columns.items():
            if len(values):
                total, count = self.sums.get(name, (0.0, 0))
                self.sums[name] = (total + float(np.add.reduce(values)), count + len(values))

    def settle(self) -> None:
        """Add the pending values to the sums. They are added in order, so the time of the call changes no result."""
        items = [item for values in self._pending for item in values.items()]
        self._pending = []
        by_shape = defaultdict(list)
        for _, value in items:
            if isinstance(value, Tensor):
                by_shape[value.shape].append(value)
        means = {shape: iter(_means(tensors)) for shape, tensors in by_shape.items()}
        for name, value in items:
            number = next(means[value.shape]) if isinstance(value, Tensor) else float(value)
            if self._guard and not math.isfinite(number):
                raise NonFiniteError(
                    f"{self._guard}/{name} became {number}. Try a lower learning rate or smaller rewards. If your own "
                    "code computes it, check that too."
                )
            total, count = self.sums.get(name, (0.0, 0))
            self.sums[name] = (total + number, count + 1)

    def take(self) -> dict[str, float]:
        """Return the means since the last call, and start anew."""
        self.settle()
        sums, self.sums = self.sums, {}
        return {name: total / count for name, (total, count) in sums.items()}

    def pool(self) -> None:
        """Add up the sums and the counts of all the run's processes, for the next `take`."""
        self.settle()
        parts, self.sums = world.current().gather(self.sums), {}
        for name, (total, count) in (item for part in parts for item in part.items()):
            before = self.sums.get(name, (0.0, 0))
            self.sums[name] = before[0] + total, before[1] + count

    def state_dict(self) -> dict[str, Any]:
        self.settle()
        return super().state_dict()


def _means(tensors: list[Tensor]) -> list[float]:
    return torch.stack(tensors).detach().cpu().double().numpy().reshape(len(tensors), -1).mean(1).tolist()
