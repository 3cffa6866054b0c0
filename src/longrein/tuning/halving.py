"""Successive halving (Jamieson and Talwalkar, 2016): all trials run to the first rung, and the best of them go on."""

from collections.abc import Iterator
from typing import Any

from longrein.config.overrides import key_of
from longrein.errors import ConfigError
from longrein.store.study_record import StudyRecord, Trial
from longrein.tuning.settings import Settings
from longrein.tuning.space import Space


def plan(settings: Settings, space: Space, trials: int, config: dict[str, Any]) -> dict[str, Any]:
    """Return the step of each rung, and how many trials go on from it. Rungs are multiples of the logging interval.

    The end of each generation of a population is a rung too, but has no quota.
    """
    steps, every = config["steps"], _interval(settings, space, config)
    shares = [settings.reduction**-power for power in range(settings.rungs, 0, -1)]
    if settings.generations:
        shares = [number / settings.generations for number in range(1, settings.generations)]
    rungs = [max(round(steps * share / every), 1) * every for share in shares]
    key, count = ("generations", settings.generations) if settings.generations else ("rungs", settings.rungs)
    if len({*rungs, steps}) <= len(rungs) or max(rungs, default=0) > steps:
        raise ConfigError(
            f"{settings.metric} is logged every {every:,} of {steps:,} steps, which is too seldom for "
            f"hydra.sweeper.{key}={count}. Log it more often, or ask for fewer {key}."
        )
    return {"rungs": rungs, "quotas": [max(trials // settings.reduction ** (n + 1), 1) for n in range(settings.rungs)]}


def decisions(record: StudyRecord, unstarted: int) -> Iterator[tuple[Trial, bool]]:
    """Yield each paused trial whose outcome no future result can change, and whether it goes on, highest rung first.

    The decisions thus do not depend on the order in which results arrive, and a trial need not wait for a whole rung.
    `unstarted` is the number of trials that are still to be drawn.
    """
    for rung, quota in reversed(list(enumerate(record.halving["quotas"]))):
        under_way = [each for each in record.trials if each.state in ("running", "paused")]
        to_come = unstarted + sum(len(each.values) <= rung for each in under_way)
        for better, trial in enumerate(record.ranked(rung)):
            if trial.state == "paused" and len(trial.values) == rung + 1 and not quota - to_come <= better < quota:
                yield trial, better < quota


def _interval(settings: Settings, space: Space, config: dict) -> int:
    """Return the number of steps between logged values of the metric.

    If it would be logged only at the end but is needed at the rungs, an override that logs it is added to `space`.
    """
    parts = settings.generations or settings.reduction**settings.rungs
    section = "eval" if settings.metric.startswith("eval/") else "log"
    key, every = f"{section}.every", config[section]["every"]
    if section == "eval" and not config["eval"]["episodes"]:
        raise ConfigError(f"The study compares {settings.metric}, so eval.episodes must be at least 1.")
    if parts > 1 and (varying := {"steps", key} & set(map(key_of, space.typed))):
        raise ConfigError(f"This study compares trials at the same steps, so it cannot search {varying.pop()}.")
    presets = {"agent", "env", "tuned"} & set(space.typed)
    if parts > 1 and presets and not {"steps", key} <= set(map(key_of, space.fixed)):
        raise ConfigError(f"Each {presets.pop()} has a preset of its own, so for this study, give steps and {key}.")
    if config["eval"]["stop_at"] is not None and not config["eval"]["every"]:
        raise ConfigError("With eval.every=0 nothing is evaluated before the end, so eval.stop_at would stop no trial.")
    if parts > 1 and not every and key not in map(key_of, space.fixed):
        every = -(-config["steps"] // parts)
        space.for_the_search.append(f"{key}={every}")
    return every or config["steps"]
