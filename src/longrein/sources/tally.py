"""What the envs' infos say of each episode."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from longrein.core.state import Stateful
from longrein.envs.infos import column

SUCCESS = "success"


class Tally(Stateful):
    """Folds each key of `rules` over an episode's own steps. Success is the last `is_success` or `success`, unless it
    has a rule. An episode in which a key never came counts as 0 for success and for a sum, and else not at all."""

    transient = ("_rules", "_count")

    def __init__(self, rules: Mapping[str, str], count: int) -> None:
        self._rules, self._count = {SUCCESS: rules.get("is_success", "last"), **rules}, count
        self.values: dict[str, np.ndarray] = {}  # for each key that has ever come: [2, envs], its fold and its count

    def add(self, infos: Sequence[dict[str, Any]], real: np.ndarray | None = None) -> None:
        if type(infos) is list and not any(infos):
            return
        for key, rule in self._rules.items():
            if found := (key == SUCCESS and column(infos, "is_success")) or column(infos, key):
                rows, new = found if real is None else (part[real[found[0]]] for part in found)
                folded, counts = self.values.setdefault(key, np.zeros((2, self._count)))
                if rule in ("sum", "mean"):
                    new = folded[rows] + new
                elif rule == "max":
                    new = np.where(counts[rows] > 0, np.maximum(folded[rows], new), new)
                folded[rows] = new
                counts[rows] += 1

    def take(self, row: int) -> dict[str, float]:
        """Of an episode that has ended."""
        result = {key: 0.0 for key, rule in self._rules.items() if key == SUCCESS or rule == "sum"}
        for key, values in self.values.items():
            folded, count = values[:, row].tolist()
            if count:
                result[key] = folded / count if self._rules[key] == "mean" else folded
            values[:, row] = 0
        return result

    def unseen(self) -> list[str]:
        """The keys that have never come, and so are not logged."""
        return [key for key in self._rules if key not in self.values]
