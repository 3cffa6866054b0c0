"""Comparing a run's evaluations: which policy is the best, and whether progress has stopped."""

from collections.abc import Mapping
from typing import Any

from longrein.core.settings import Eval
from longrein.errors import ConfigError
from longrein.store.directory import excess

Plateau = tuple[float, int]  # the score at the last improvement, and the evaluations since


def score(settings: Eval, value: float) -> float:
    """Return a value of `eval.best_by` with a sign that makes higher better."""
    return value if settings["best_is"] == "highest" else -value


def require_still_to_come(metric: str, row: Mapping[str, Any], awaits_episodes: bool) -> None:
    """Raise unless a metric that has never been logged may come with the first episode's end or the first update."""
    group = metric.partition("/")[0]
    may_come = awaits_episodes if group == "episode" else row["updates"] == 0
    if group == "eval" or not may_come:
        logged = [key for key in row if "/" in key]
        known = ", ".join([key for key in logged if key.startswith(f"{group}/")] or logged)
        raise ConfigError(f"eval.best_by={metric} has not been logged. Start a run with one that is, such as {known}.")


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
