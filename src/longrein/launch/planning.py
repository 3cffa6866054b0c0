"""Expanding a sweep's command line into runs, and composing and checking the config of each."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig
from tqdm import tqdm

from longrein import agents, buffers, envs, exploration, hooks, networks, reward_signals
from longrein.assembly import env_check, schema
from longrein.assembly.configs import resolve
from longrein.assembly.problems import Refusal
from longrein.config import hydra_settings
from longrein.config.compose import Composer, plain
from longrein.config.hydra_internals import BasicSweeper
from longrein.config.overrides import count, is_for_launcher, key_of, require_few, tidy, written
from longrein.config.passwords import withheld
from longrein.config.variants import Variants, parsing_once
from longrein.core import settings
from longrein.errors import ConfigError
from longrein.launch.base import Job, Launcher
from longrein.status import survey
from longrein.store.directory import RunDirectory

_MOST_REFUSALS = 5
_NOTHING = "Nothing was launched."
_LITERAL = r"\s*(?:[-+.\d][\d._e+-]*|true|false|null)\s*"
_SEVERAL = rf"{_LITERAL}(?:,{_LITERAL})*|[a-z]+\(.*\)|[\[{{'\"].*"  # also range(...), choice(...) and Hydra's grammar


class Planner:
    """Makes the checked jobs of a sweep or a study. `master` is the config composed for the whole command."""

    def __init__(self, composer: Composer, master: DictConfig, launcher: Launcher) -> None:
        self.composer, self.master = composer, master
        self._machine = {"remote": launcher.remote, "memory": launcher.memory_per_run()}
        self._variants = Variants(composer, master)
        with composer.explained(), hydra_settings.published(master):
            self.root = Path(master.hydra.sweep.dir).expanduser().resolve()

    def parsed(self, *sections: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> list[Override]:
        """Parse the runs' overrides from `defaults`, the sweeper's `params`, `sections` and the command line.

        If several of these give a key, the last one wins.
        """
        params = {**(defaults or {}), **(plain(self.master.hydra.sweeper.get("params")) or {})}
        lines = [f"{key}={value if isinstance(value, str) else written(value)}" for key, value in params.items()]
        lines += [f"{key}={self._in_a_case(key, value)}" for section in sections for key, value in section.items()]
        with self.composer.explained():
            parsed = OverridesParser.create(self.composer.loader).parse_overrides(tidy(lines) + self.composer.overrides)
        last = {override.key_or_group: override for override in parsed}
        for key, override in last.items():
            if override.is_sweep_override() and key.startswith(("launcher", "hydra", "sweep")):
                raise ConfigError(f"{key} is the same for a whole sweep. If the commas are part of it, quote it.")
        of_runs = [override for override in last.values() if not override.is_hydra_override()]
        return sorted(of_runs, key=lambda override: override.key_or_group == "seed")  # A config's seeds stay together.

    def grid(self) -> list[list[str]]:
        """Return the overrides of each run: every combination of values, for each of the sweep's `cases`."""
        cases = plain(self.master.get("cases")) or [{}]
        if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
            raise ConfigError("cases must be a list of mappings, such as [{agent: td3, env: pendulum}].")
        with self.composer.explained():
            parsed = [self.parsed(case) for case in cases]
            require_few(sum(math.prod(map(count, overrides)) for overrides in parsed))
            runs = [run for overrides in parsed for run in BasicSweeper.split_arguments(overrides, None)[0]]
        runs = [[re.sub("=(True|False)$", lambda found: found[0].lower(), item) for item in run] for run in runs]
        return list({frozenset(run): run for run in runs}.values())

    def jobs(self, runs: Sequence[Sequence[str]], first: int = 0, folder: str = "") -> list[Job]:
        """Compose and check a job for each run. If any are refused, raise one error that covers them all."""
        if not runs:
            raise ConfigError("This sweep has no runs: one of its ranges is empty.")
        found: dict[int, Job | ConfigError] = {}
        tidied = _without_passwords({item for run in runs for item in run})
        numbered = {first + index: [each for item in run for each in tidied[item]] for index, run in enumerate(runs)}
        with env_check.remembering_spaces(), parsing_once():
            for number in tqdm(numbered, "Checking", unit="run", leave=False, disable=None, delay=1):
                found[number] = self._job_or_refusal(number, numbered[number], folder)
            for number, overrides in _without_idle_settings(numbered, found):
                found[number] = self._job_or_refusal(number, overrides, folder)
        refusals = dict[str, list[str]]()
        for name, each in zip(survey.varying(runs), found.values(), strict=True):
            if isinstance(each, ConfigError):
                refusals.setdefault(str(each), []).append(name)
        if refusals:
            raise ConfigError(_explain(refusals, len(runs)))
        jobs = [each for each in found.values() if isinstance(each, Job)]
        if len({job.directory.path for job in jobs}) < len(jobs):
            raise ConfigError("hydra.sweep.subdir gives two runs one directory. Put ${hydra.job.num} into it.")
        return jobs

    def numbered(self, job: Job, number: int) -> Job:
        """Return the job as it would be under another number, which may give it another directory."""
        directory, hydra = self._composed(number, job.overrides, "")[1:]
        return replace(job, directory=directory, hydra=hydra)

    def _job_or_refusal(self, number: int, overrides: list[str], folder: str) -> Job | ConfigError:
        try:
            return self._job(number, overrides, folder)
        except ConfigError as error:
            return error

    def _job(self, number: int, overrides: list[str], folder: str) -> Job:
        composed, directory, hydra = self._composed(number, overrides, folder)
        typed = [item for item in overrides if not is_for_launcher(item)]
        return Job(directory, resolve(composed, **self._machine), typed, hydra)

    def _composed(
        self, number: int, overrides: list[str], folder: str
    ) -> tuple[DictConfig, RunDirectory, dict[str, Any]]:
        with self.composer.explained():
            composed = self._variants.compose(overrides)
            composed.hydra.mode, composed.hydra.job.num, composed.hydra.job.id = RunMode.MULTIRUN, number, str(number)
            with hydra_settings.published(composed):
                directory = RunDirectory(self.root / folder / str(composed.hydra.sweep.subdir))
            hydra_settings.place(composed, directory.path)
            return composed, directory, hydra_settings.of_a_job(composed)

    def _in_a_case(self, key: str, value: Any) -> str:
        """Write a value from `cases` in Hydra's override grammar.

        Commas make a sweep if they separate numbers, a group's options or the values of a built-in key. In any other
        text, they are part of the value.
        """
        if not isinstance(value, str):
            return written(value)
        *parents, name = key_of(key).split(".")
        ours = name in _stock_keys() and not {"kwargs", "logger"} & set(parents)
        if ours or self.composer.loader.is_group(key_of(key)) or re.fullmatch(_SEVERAL, value):
            return value
        return written(value)


def cause_of(refusal: ConfigError) -> str:
    """Return the refusal's cause on one line, for a caller that goes on without those runs."""
    return " ".join(str(refusal).removesuffix(_NOTHING).split())


def _without_passwords(items: set[str]) -> dict[str, list[str]]:
    """Map each override to its form with a reference in place of any password.

    Each key's password is passed in one environment variable, so this raises if the runs give a key different ones.
    """
    references = {item: withheld(item) for item in items}
    if shared := [item for item, times in Counter(references.values()).items() if times > 1]:
        raise ConfigError(
            f"The runs give {key_of(shared[0])} different passwords. Put each into an environment variable, and "
            "write ${oc.env:NAME} in its place."
        )
    return {item: tidy([reference]) for item, reference in references.items()}


def _without_idle_settings(
    runs: Mapping[int, list[str]], found: Mapping[int, Job | ConfigError]
) -> Iterator[tuple[int, list[str]]]:
    """Yield new overrides for the runs that were refused only because a setting has no effect on them.

    In those runs the setting goes back to its default, provided that the sweep does not vary it and that it has an
    effect on some other run.
    """
    shared = set.intersection(*map(set, runs.values()))
    varied = {key_of(item) for run in runs.values() for item in run if item not in shared}
    idle = {
        number: [problem.fix[0] for problem in each.problems]
        for number, each in found.items()
        if isinstance(each, Refusal) and all(problem.is_idle for problem in each.problems)
    }
    times = Counter(key_of(fix) for fixes in idle.values() for fix in fixes)
    for number, fixes in idle.items():
        if all(key not in varied and times[key] < len(runs) for key in map(key_of, fixes)):
            yield number, [*(item for item in runs[number] if key_of(item) not in map(key_of, fixes)), *fixes]


@functools.cache
def _stock_keys() -> set[str]:
    packages = (agents, buffers, envs, exploration, hooks, networks, reward_signals)
    classes = [getattr(package, name) for package in packages for name in package.__all__]
    classes = [cls for cls in classes if hasattr(cls, "group")] + [settings.Top, *settings.SECTIONS.values()]
    return {"_target_", *(name for cls in classes for name in schema.options_of(cls))}


def _explain(refusals: Mapping[str, Iterable[str]], total: int) -> str:
    lines = []
    for message, names in itertools.islice(refusals.items(), _MOST_REFUSALS):
        first, *others = names
        if len(others) + 1 == total:
            which = "Every run"
        elif others:
            which = f"{first} and {len(others)} more"
        else:
            which = first
        lines.append(f"{which}: {message}")
    if len(refusals) > _MOST_REFUSALS:
        lines.append(f"There are {len(refusals) - _MOST_REFUSALS} more refusals.")
    return "\n".join([*lines, _NOTHING])
