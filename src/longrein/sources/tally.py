"""Per-episode statistics of the entries in the envs' infos."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from longrein.core.state import Stateful
from longrein.envs.infos import column, has_none_of

SUCCESS = "success"


class Tally(Stateful):
    """Reduces entries of the info over each episode's steps, each by its rule in `rules`.

    `sums` maps further names to the entries that are summed under them. Success is the last `is_success` or `success`,
    unless it has a rule. If an episode never has a key, its success or sum is 0, and under any other rule it is
    skipped.
    """

    transient = ("_rules", "_count", "keys", "_sums")

    def __init__(self, rules: Mapping[str, str], count: int, sums: Mapping[str, str] | None = None) -> None:
        self._count, self._sums = count, sums or {}
        self._rules = {SUCCESS: rules.get("is_success", "last"), **rules, **dict.fromkeys(self._sums, "sum")}
        self.keys = frozenset(["is_success", *self._rules, *self._sums.values()])
        # For each key seen so far, a `[2, envs]` array of its running value and the number of steps that had it.
        self.values: dict[str, np.ndarray] = {}

    def add(self, infos: Sequence[dict[str, Any]], real: np.ndarray | None = None) -> None:
        if has_none_of(self.keys, infos):
            return
        for key, rule in self._rules.items():
            if found := (key == SUCCESS and column(infos, "is_success")) or column(infos, self._sums.get(key, key)):
                rows, new = found if real is None else (part[real[found[0]]] for part in found)
                folded, counts = self.values.setdefault(key, np.zeros((2, self._count)))
                if rule in ("sum", "mean"):
                    new = folded[rows] + new
                elif rule == "max":
                    new = np.where(counts[rows] > 0, np.maximum(folded[rows], new), new)
                folded[rows] = new
                counts[rows] += 1

    def take(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the statistics of the episodes that have ended in these envs, and start their tallies afresh."""
        result = {key: np.zeros(len(rows)) for key, rule in self._rules.items() if key == SUCCESS or rule == "sum"}
        for key, values in self.values.items():
            folded, counts = values[:, rows]
            folded = folded / np.maximum(counts, 1) if self._rules[key] == "mean" else folded
            result[key] = folded if key in result else folded[counts > 0]
            values[:, rows] = 0
        return result

    def unseen(self) -> list[str]:
        """Return the keys that no info has had so far, and that are therefore not logged."""
        return [key for key in self._rules if key not in self.values]
