"""From a sweep's command line to its runs, each composed and checked."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, open_dict
from tqdm import tqdm

from longrein.assembly.configs import resolve
from longrein.config.compose import Composer, plain
from longrein.config.overrides import key_of, tidy
from longrein.errors import ConfigError
from longrein.launch.base import Job, Launcher
from longrein.status import survey
from longrein.store.differences import text
from longrein.store.directory import RunDirectory

_MOST_REFUSALS = 5


class Planner:
    def __init__(self, composer: Composer, master: DictConfig, launcher: Launcher) -> None:
        self.composer, self.master = composer, master
        self._machine = {"remote": launcher.remote, "memory": launcher.memory_per_run()}
        with composer.explained():
            self.root = Path(master.hydra.sweep.dir).expanduser().resolve()

    def parsed(self, *sections: Mapping[str, Any] | None) -> list[Override]:
        """The sweeper's `params`, then `sections`, then the command line. For each key, the last one counts."""
        written = [item for section in (self.master.hydra.sweeper.get("params"), *sections) for item in _typed(section)]
        with self.composer.explained():
            parsed = OverridesParser.create(self.composer.loader).parse_overrides(written + self.composer.overrides)
        last = {override.key_or_group: override for override in parsed}
        for key, override in last.items():
            if override.is_sweep_override() and key.startswith(("launcher", "hydra", "sweep")):
                raise ConfigError(f"{key} is the same for a whole sweep. If the commas are part of it, quote it.")
        of_runs = [override for override in last.values() if not override.is_hydra_override()]
        return sorted(of_runs, key=lambda override: override.key_or_group == "seed")  # A config's seeds stay together.

    def grid(self) -> list[list[str]]:
        """Every combination, for each of the sweep's `cases`."""
        cases = plain(self.master.get("cases")) or [{}]
        if not isinstance(cases, list) or not all(isinstance(case, dict) for case in cases):
            raise ConfigError("cases must be a list of mappings, such as [{agent: td3, env: pendulum}].")
        with self.composer.explained():
            runs = [run for case in cases for run in BasicSweeper.split_arguments(self.parsed(case), None)[0]]
        runs = [[re.sub("=(True|False)$", lambda found: found[0].lower(), item) for item in run] for run in runs]
        return list({frozenset(run): run for run in runs}.values())

    def jobs(self, runs: Sequence[Sequence[str]], first: int = 0) -> list[Job]:
        """Raises with the refusals of all runs, if there are any."""
        if not runs:
            raise ConfigError("This sweep has no runs: one of its ranges is empty.")
        jobs, refusals = [], dict[str, list[str]]()
        named = list(zip(itertools.count(first), runs, survey.varying(runs), strict=False))
        for number, overrides, name in tqdm(named, "Checking", unit="run", leave=False, disable=None, delay=1):
            try:
                jobs.append(self._job(number, tidy(overrides)))
            except ConfigError as error:
                refusals.setdefault(str(error), []).append(name)
        if refusals:
            raise ConfigError(_explain(refusals, len(runs)))
        if len({job.directory.path for job in jobs}) < len(jobs):
            raise ConfigError("hydra.sweep.subdir gives two runs one directory. Put ${hydra.job.num} into it.")
        return jobs

    def _job(self, number: int, overrides: list[str]) -> Job:
        with self.composer.explained():
            composed = self.composer.loader.load_sweep_config(self.master, overrides)
            with open_dict(composed):
                composed.hydra.job.num = composed.hydra.job.id = number
            directory = RunDirectory(self.root / str(composed.hydra.sweep.subdir))
        typed = [item for item in overrides if not key_of(item).startswith("launcher")]
        return Job(directory, resolve(composed, **self._machine), typed)


def _typed(section: Mapping[str, Any] | None) -> list[str]:
    return tidy(f"{key}={text(value)}" for key, value in (plain(section) or {}).items())


def _explain(refusals: Mapping[str, Iterable[str]], total: int) -> str:
    lines = []
    for message, names in itertools.islice(refusals.items(), _MOST_REFUSALS):
        first, *others = names
        which = "Every run" if len(others) + 1 == total else first + f" and {len(others)} more" * bool(others)
        lines.append(f"{which}: {message}")
    if len(refusals) > _MOST_REFUSALS:
        lines.append(f"There are {len(refusals) - _MOST_REFUSALS} more refusals.")
    return "\n".join([*lines, "Nothing was launched."])
