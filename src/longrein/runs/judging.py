"""Comparing a run's evaluations: which policy is the best, and whether progress has stopped."""

from collections.abc import Mapping
from typing import Any

from longrein.core.settings import Eval
from longrein.errors import ConfigError
from longrein.store.directory import excess

Plateau = tuple[float, int]  # the score at the last improvement, and the evaluations since


def score(settings: Eval, row: Mapping[str, Any]) -> float | None:
    """Return a log entry's value of `eval.best_by`, with a sign that makes higher better. None if it lacks that."""
    metric = settings["best_by"]
    if row.get(metric) is not None:
        return row[metric] if settings["best_is"] == "highest" else -row[metric]
    if metric.startswith("eval/"):
        known = ", ".join(key for key in row if key.startswith("eval/"))
        raise ConfigError(f"eval.best_by={metric}, but the evaluation has only {known}. Start a run with one of those.")
    return None


def beats(candidate: Mapping[str, Any], best: Mapping[str, Any] | None, limits: Mapping[str, float]) -> bool:
    """Whether a policy is at least as good as the best. A lower excess over the cost limits counts before the score."""

    def rank(policy: Mapping[str, Any]) -> tuple[float, float]:
        return -excess(policy.get("costs", {}), limits), policy.get("score", policy["eval_return"])

    return best is None or rank(candidate) >= rank(best)


def updated_plateau(settings: Eval, plateau: Plateau | None, latest: float) -> Plateau:
    """Return the plateau after one more evaluation."""
    if plateau is None or latest > plateau[0] + settings["min_change"]:
        return latest, 0
    return plateau[0], plateau[1] + 1
