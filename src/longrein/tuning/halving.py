"""Successive halving (Jamieson and Talwalkar, 2016): all trials run to the first rung, and the best of them go on."""

from collections.abc import Iterator
from typing import Any

from longrein.errors import ConfigError
from longrein.store.study_record import StudyRecord, Trial
from longrein.tuning.settings import Settings


def plan(settings: Settings, trials: int, steps: int, every: int) -> dict[str, Any]:
    """Return the step of each rung, and how many trials go on from it. Rungs are multiples of the interval `every`."""
    shares = [settings.reduction**-power for power in range(settings.rungs, 0, -1)]
    rungs = [max(round(steps * share / every), 1) * every for share in shares]
    if len({*rungs, steps}) <= len(rungs) or max(rungs, default=0) > steps:
        raise ConfigError(
            f"{settings.metric} is logged every {every:,} of {steps:,} steps, which is too seldom for "
            f"hydra.sweeper.rungs={settings.rungs}. Log it more often, or ask for fewer rungs."
        )
    return {"rungs": rungs, "quotas": [max(trials // settings.reduction ** (n + 1), 1) for n in range(len(rungs))]}


def verdicts(record: StudyRecord, unstarted: int) -> Iterator[tuple[Trial, bool]]:
    """Yield each paused trial whose fate no future result can change, and whether it goes on, highest rung first.

    So the outcome does not depend on the order in which results arrive, and no trial has to wait for a whole rung.
    `unstarted` is the number of trials that are still to be drawn.
    """
    for rung, quota in reversed(list(enumerate(record.halving["quotas"]))):
        to_come = unstarted + sum(
            each.state in ("running", "paused") and len(each.values) <= rung for each in record.trials
        )
        for better, trial in enumerate(record.ranked(rung)):
            if trial.state == "paused" and len(trial.values) == rung + 1 and not quota - to_come <= better < quota:
                yield trial, better < quota
