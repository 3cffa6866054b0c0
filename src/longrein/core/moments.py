"""Running statistics."""

import numpy as np

from longrein.core.state import Stateful


class RunningMoments(Stateful):
    """The mean and variance of all rows seen so far, in float64 (Chan et al., 1979)."""

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        self.count = 0
        self.mean = np.zeros(shape)
        self._squares = np.zeros(shape)

    def add(self, rows: np.ndarray) -> None:
        if not self.count:  # Centred on 0, constant rows would leave a rounding error for a variance.
            self.mean = self.mean + rows[0]
        before = rows - self.mean
        self.count += len(rows)
        self.mean = self.mean + np.add.reduce(before) / self.count
        self._squares = self._squares + np.add.reduce(before * (rows - self.mean))

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self._squares, 0) / self.count if self.count else np.ones_like(self._squares)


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
