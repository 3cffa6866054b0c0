"""Sampling in proportion to weights, in time logarithmic in their number."""

import numpy as np

from longrein.core.state.strictly import put, require_entries

_FAN_OUT = 32  # A level costs a few NumPy calls whatever its width, so a wide, shallow tree is fastest.


class SumTree:
    """A binary tree of sums. Each is recomputed from its children, so no error builds up and only the leaves are
    state."""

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

    def find(self, quantiles: np.ndarray) -> np.ndarray:
        """The leaf at each quantile in [0, 1) of the total weight. It never has weight 0."""
        nodes, rows = np.zeros(len(quantiles), np.int64), np.arange(len(quantiles))
        rest = quantiles * self._levels[-1].sum()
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
