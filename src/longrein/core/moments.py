"""Running statistics."""

import copy
from typing import Any

import numpy as np
import torch

from longrein.core import world
from longrein.core.arrays import Array, to_numpy
from longrein.core.state import Stateful


class RunningMoments(Stateful):
    """The mean and variance of all samples seen so far, in float64 (Chan et al., 1979).

    While it is given tensors, it keeps tensors on their device. It is always saved as arrays.
    """

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        self.count = 0
        self.mean: Array = np.zeros(shape)
        self._squares: Array = np.zeros(shape)

    def add(self, rows: Array) -> None:
        if isinstance(rows, torch.Tensor):
            rows = rows.double()
            if not isinstance(self.mean, torch.Tensor):
                self.mean, self._squares = (torch.tensor(each).to(rows.device) for each in (self.mean, self._squares))
        elif isinstance(self.mean, torch.Tensor):
            self._move_to_the_host()
        if not self.count:  # Starting from the first sample gives constant data a variance of exactly 0.
            self.mean = self.mean + rows[0]
        before = rows - self.mean
        self.count += len(rows)
        self.mean = self.mean + before.sum(0) / self.count
        self._squares = self._squares + (before * (rows - self.mean)).sum(0)

    def pooled(self) -> "RunningMoments":
        """Return the moments over all of the run's processes, each of which must have seen equally many samples."""
        if not (ranks := world.current()).is_connected:
            return self
        mean, squares = (torch.as_tensor(each).flatten() for each in (self.mean, self._squares))
        means, squares = ranks.stack(torch.stack([mean, squares])).unbind(1)
        mean = means[0] + (means - means[0]).mean(0)  # exact if the samples never vary
        squares = (squares + self.count * (means - mean).square()).sum(0)
        pooled, like = copy.copy(self), torch.as_tensor if isinstance(self.mean, torch.Tensor) else to_numpy
        pooled.count = self.count * ranks.size
        pooled.mean, pooled._squares = (like(each.view(self.mean.shape)) for each in (mean, squares))
        return pooled

    @property
    def variance(self) -> Array:
        return self._squares.clip(0) / self.count if self.count else np.ones_like(self._squares)

    def state_dict(self) -> dict[str, Any]:
        self._move_to_the_host()
        return super().state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._move_to_the_host()
        super().load_state_dict(state)

    def _move_to_the_host(self) -> None:
        self.mean, self._squares = to_numpy(self.mean), to_numpy(self._squares)


class ReturnScale(Stateful):
    """Tracks the standard deviation of the discounted return, which is accumulated separately for each env."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self.gamma = gamma
        self.returns = np.zeros(num_envs)
        self.moments = RunningMoments()

    def add(self, reward: np.ndarray, done: np.ndarray) -> None:
        """Add one or more consecutive steps, each with a reward for every env."""
        count = len(self.returns)
        for start in range(0, len(reward), count):
            self.returns = self.returns * self.gamma + reward[start : start + count]
            self.moments.add(self.returns)
            self.returns[done[start : start + count]] = 0

    @property
    def deviation(self) -> float:
        """The standard deviation of the returns, or 1 until they have varied."""
        return float(np.sqrt(self.moments.pooled().variance)) or 1.0
