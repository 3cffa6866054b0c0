"""Reading runs for a report, and sorting them into groups that differ only in their seed."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from longrein.errors import LongreinError
from longrein.status.survey import CUT, RunStatus
from longrein.store import migrations
from longrein.store.config_values import flatten, in_effect, text

CHOICES = ("agent", "network", "exploration", "buffer", "reward_signal", "hook")
_INCIDENTAL = (
    *("device.", "threads.", "processes.", "processes_timeout.", "compile.", "deterministic."),
    *("env.workers.", "env.exclusive.", "env.info.", "eval.every.", "eval.at_start.", "eval.video_every."),
    *("log.", "logger.", "checkpoint."),
)
RETURN, CODE = "eval/return", "code."

Item = TypeVar("Item")


@dataclass
class Run:
    """A run as a report sees it. It `counts` in the results if it finished, has a return, and repeats no other run."""

    status: RunStatus
    settings: dict[str, str]  # the config by dotted key, without the seed
    seed: int | None
    values: dict[str, Any] = field(default_factory=dict)  # the same keys, with their values not turned into text
    repeats: "Run | None" = None  # a run with the same config and seed, which is counted in its place
    is_pooled: bool = False  # whether `--pool-code` has hidden that its code differs from another run's

    @property
    def first_step(self) -> int:
        """The step at which the run was forked, or 0. Forks that replay a study's schedule are ignored."""
        return max((fork["step"] for fork in self.status.forks if not fork.get("continues")), default=0)

    @property
    def counts(self) -> bool:
        return self.status.state == "finished" and self.repeats is None and self.final_return is not None

    @property
    def final_return(self) -> float | None:
        """The final evaluation return or, if the run had no evaluation, the return of its last training episodes."""
        summary = self.status.summary
        return summary.get("train_return") if summary.get("eval_return") is None else summary["eval_return"]

    def series(self, metric: str, against: str = "step") -> np.ndarray:
        """Return a `[2, entries]` array of `against` and `metric`, from the log entries that have both."""
        rows = self.status.directory.rows(containing=json.dumps(metric, ensure_ascii=False))
        rows = [row for row in rows if row.get(metric) is not None and against in row]
        inherited = sum(row["step"] <= self.first_step for row in rows)
        rows = rows[max(inherited - 1, 0) :]  # A fork's curve leaves its parent's at the last point that they share.
        return np.array([(row[against], row[metric]) for row in rows], float).reshape(-1, 2).T

    def final(self, metric: str) -> float | None:
        return self.final_return if metric == RETURN else self.status.directory.value_at(metric)

    @cached_property
    def cut_at(self) -> list[int]:
        """The steps at which an evaluation had episodes that never ended."""
        rows = self.status.directory.rows(containing='unfinished"')
        return [
            row["step"] for row in rows if any(key.startswith("eval/") and key.endswith("/unfinished") for key in row)
        ]

    @property
    def caveat_notes(self) -> list[str]:
        summary = self.status.summary
        notes = {
            CUT: summary["steps"] in self.cut_at,
            "training return, not evaluated": summary["eval_return"] is None,
            "code differs between runs": self.is_pooled,
        }
        return [*self.status.caveat_notes, *(note for note, holds in notes.items() if holds)]


@dataclass
class Group:
    runs: list[Run]
    env: str = ""
    label: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    first_name: str = ""  # its env's name before `--env-label`

    @property
    def unfinished(self) -> list[Run]:
        return [run for run in self.runs if run.status.state != "finished" and run.repeats is None]

    @property
    def counted(self) -> list[Run]:
        return [run for run in self.runs if run.counts]

    @property
    def seeds(self) -> int:
        """The number of seeds, whether or not their runs have finished."""
        return len({run.seed for run in self.runs})

    @property
    def returns(self) -> np.ndarray:
        return np.array([run.final_return for run in self.counted], float)

    @property
    def limits(self) -> dict[str, float]:
        """The limit of each `cost` signal, by its name."""
        return self.counted[0].status.summary.get("limits", {}) if self.counted else {}

    def finals(self, metric: str) -> np.ndarray:
        """Return the metric's last value in each counted run that logged it."""
        return np.array([value for run in self.counted if (value := run.final(metric)) is not None], float)

    @cached_property
    def typed(self) -> list[str]:
        return [item.partition("=")[0].lstrip("+~") for run in self.runs for item in run.status.overrides]


def load(statuses: Sequence[RunStatus]) -> list[Run]:
    """Read the runs' configs, and fill in the options that older runs lack and newer ones have.

    No class that a config names is imported, since the run may be a stranger's.
    """
    configs = [_config(status) for status in statuses]
    sections = [
        (key, section, status.at_defaults)
        for status, config in zip(statuses, configs, strict=True)
        for key, section in migrations.components(config)
    ]
    for alike in split(sections, lambda each: (each[0], str(each[1]["_target_"]))):
        known = {name for _, section, _ in alike for name in section}
        added = {name: values[name] for key, values, keys in alike for name in values if f"{key}.{name}" in keys}
        # A user's subclass has also gained the options of its stock base.
        added |= {name: old for name, old in migrations.stock_options_added(alike[0][0]).items() if name in known}
        for _, section, _ in alike:
            section |= {name: old for name, old in added.items() if name not in section}
    old_ways = {
        (config["env"].get("images") == "by_shape", config.get("network", {}).get("actor_inputs") == "all")
        for config in configs
        if "env" in config
    }
    if len(old_ways) > 1:
        from longrein.assembly.stored import with_todays_defaults  # It imports PyTorch.

        for status, config in zip(statuses, configs, strict=True):
            with suppress(LongreinError, LookupError, TypeError):
                with_todays_defaults(status.directory, config)
    return list(map(_run, statuses, configs))


def _config(status: RunStatus) -> dict[str, Any]:
    try:
        return status.directory.config()
    except (LongreinError, TypeError):
        return {}


def _run(status: RunStatus, config: dict[str, Any]) -> Run:
    try:
        choices = config.pop("groups") | {name: list(config[name]) for name in ("reward_signal", "hook")}
        seed, values = config.pop("seed"), {name: choices[name] for name in CHOICES} | flatten(config)
    except (LookupError, TypeError, AttributeError):
        cause = status.error if status.state == "unreadable" else "Its config.yaml is missing or damaged."
        return Run(RunStatus(status.directory, "unreadable", {}, [], cause), {}, None)
    settings = {key: text(in_effect(key, value)) for key, value in values.items()}
    typed = dict(item.lstrip("+").partition("=")[::2] for item in status.overrides if "${seed}" in item)
    for key, template in (typed | choices.get("from_seed", {})).items():
        if key in settings:
            settings[key] = _for_any_seed(settings[key], template.strip("'\""), seed)
    if status.forks:  # Forks with the same config but different histories belong to different groups.
        pasts = [f"{fork['step']}({','.join(fork['before'])})".removesuffix("()") for fork in status.forks]
        settings["forked_at"] = values["forked_at"] = ",".join(pasts)
    return Run(status, settings, seed, values)


def _for_any_seed(value: str, template: str, seed: int) -> str:
    """Put `${seed}` back into a value, so that it is the same for all seeds. A path keeps its absolute prefix."""
    filled = template.replace("${seed}", str(seed))
    return value.removesuffix(filled) + template if value.endswith(filled) else template


def group(runs: Iterable[Run], pool_code: bool) -> list[Group]:
    """Sort the runs into groups that differ only in their seed.

    Runs of different code go into different groups, unless `pool_code` is set. Settings that should not change a
    result, such as the device, split a group only if its seeds repeat.
    """
    readable, groups = [run for run in runs if run.settings], []
    for run, versions in zip(readable, code_versions(readable), strict=True):
        if pool_code:
            run.is_pooled = bool(versions)
        else:
            run.settings |= versions
    for alike in split(readable, lambda run: _essentials(run.settings)):
        distinct = len({run.seed for run in alike}) == len(alike)
        parts = [alike] if distinct else split(alike, lambda run: frozenset(run.settings.items()))
        for part in parts:
            for same_seed in split(sorted(part, key=lambda run: not run.counts), lambda run: run.seed):
                for run in same_seed[1:]:
                    run.repeats = same_seed[0]
            settings = part[0].settings if len(parts) > 1 else dict(_essentials(part[0].settings))
            groups.append(Group(part, settings=settings))
    return groups


def code_versions(runs: Sequence[Run]) -> list[dict[str, str]]:
    """Return each run's version of every file that differs between these runs, under the key `code.FILE`.

    A run that has not begun takes the versions of the last run with the same config. A run of format 1 recorded none,
    so beside runs that did, its version is `unknown`.
    """
    codes = [{name: re.sub(r"(\w{6})\w*", r"\1", each) for name, each in run.status.code.items()} for run in runs]
    for alike in split(range(len(runs)), lambda index: _essentials(runs[index].settings)):
        known = [codes[index] for index in alike if codes[index]]
        for index in alike:
            if known and not codes[index]:
                is_waiting = not runs[index].status.summary.get("steps")
                codes[index] = known[-1] if is_waiting else dict.fromkeys(known[0], "unknown")
    versions = defaultdict(set)
    for name, version in itertools.chain.from_iterable(code.items() for code in codes):
        versions[name].add(version)
    return [{CODE + name: version for name, version in code.items() if len(versions[name]) > 1} for code in codes]


def caveat_notes(groups: Iterable[Group]) -> str:
    """Return, as one string, the caveats to show beside a number that rests on these groups."""
    return "; ".join(sorted({note for each in groups for run in each.counted for note in run.caveat_notes}))


def split(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Group the items by `key`, in the order in which the keys first appear."""
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return list(parts.values())


def varying_keys(mappings: Sequence[Mapping[str, str]]) -> list[str]:
    """Return the keys whose values differ between the mappings, or that some of them lack."""
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return [key for key in keys if len({mapping.get(key) for mapping in mappings}) > 1]


def _essentials(settings: dict[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(item for item in settings.items() if not f"{item[0]}.".startswith(_INCIDENTAL)))
