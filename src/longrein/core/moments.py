"""Running statistics."""

from typing import Any

import numpy as np
import torch

from longrein.core.arrays import Array, to_numpy
from longrein.core.state import Stateful


class RunningMoments(Stateful):
    """The mean and variance of all rows seen so far, in float64 (Chan et al., 1979).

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
        if not self.count:  # Centred on 0, constant rows would leave a rounding error for a variance.
            self.mean = self.mean + rows[0]
        before = rows - self.mean
        self.count += len(rows)
        self.mean = self.mean + before.sum(0) / self.count
        self._squares = self._squares + (before * (rows - self.mean)).sum(0)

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
    """The spread of a discounted return that runs along each env separately."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self.gamma = gamma
        self.returns = np.zeros(num_envs)
        self.moments = RunningMoments()

    def add(self, reward: np.ndarray, done: np.ndarray) -> None:
        """Take steps in time order, a row per env and step."""
        count = len(self.returns)
        for start in range(0, len(reward), count):
            self.returns = self.returns * self.gamma + reward[start : start + count]
            self.moments.add(self.returns)
            self.returns[done[start : start + count]] = 0

    @property
    def deviation(self) -> float:
        """The standard deviation of the returns, or 1 until they have varied."""
        return float(np.sqrt(self.moments.variance)) or 1.0
