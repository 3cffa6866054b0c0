"""Successive halving (Jamieson and Talwalkar, 2016): all trials run to the first rung, and the best of them go on."""

from collections.abc import Iterator
from typing import Any

from longrein.errors import ConfigError
from longrein.store.study_record import StudyRecord, Trial
from longrein.tuning.settings import Settings


def plan(settings: Settings, trials: int, steps: int, every: int) -> dict[str, Any]:
    """Rungs lie where the metric is logged, `every` so many steps."""
    shares = [settings.reduction**-power for power in range(settings.rungs, 0, -1)]
    rungs = [max(round(steps * share / every), 1) * every for share in shares]
    if len({*rungs, steps}) <= len(rungs) or max(rungs, default=0) > steps:
        raise ConfigError(
            f"{settings.metric} is logged every {every:,} of {steps:,} steps, which is too seldom for "
            f"hydra.sweeper.rungs={settings.rungs}. Log it more often, or ask for fewer rungs."
        )
    return {"rungs": rungs, "quotas": [max(trials // settings.reduction ** (n + 1), 1) for n in range(len(rungs))]}


def verdicts(record: StudyRecord, unborn: int) -> Iterator[tuple[Trial, bool]]:
    """The paused trials whose fate no result to come can change, and whether each goes on. So the outcome does not
    depend on the order in which the results arrive, and nobody waits for a whole rung. The furthest come first."""
    for rung, quota in reversed(list(enumerate(record.halving["quotas"]))):
        to_come = unborn + sum(
            each.state in ("running", "paused") and len(each.values) <= rung for each in record.trials
        )
        for better, trial in enumerate(record.ranked(rung)):
            if trial.state == "paused" and len(trial.values) == rung + 1 and not quota - to_come <= better < quota:
                yield trial, better < quota
