"""Adding runs to a sweep whose directory already holds some."""

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from longrein.assembly.stored import config_of
from longrein.config.overrides import key_of
from longrein.core.settings import Config
from longrein.errors import LongreinError
from longrein.launch.base import Job
from longrein.launch.planning import Planner
from longrein.runs import resuming
from longrein.status import survey
from longrein.store.config_values import flatten, in_effect
from longrein.store.directory import RunDirectory


def placed(planner: Planner, jobs: Sequence[Job]) -> list[Job]:
    """Give each job the directory of the run that it repeats or extends, or else one that is free.

    Runs that the command does not name are left alone.
    """
    runs = survey.runs_under(planner.root) if planner.root.is_dir() else []
    homes = _earlier_runs(jobs, runs)
    taken = {run.path for run in runs} | {job.directory.path for index, job in enumerate(jobs) if index not in homes}
    numbers, result = itertools.count(), []
    for index, job in enumerate(jobs):
        if index in homes:
            job = replace(job, directory=homes[index])
        elif job.directory.exists():
            job = _renumbered(planner, job, numbers, taken)
            taken.add(job.directory.path)
        result.append(job)
    return result


def _earlier_runs(jobs: Sequence[Job], runs: Sequence[RunDirectory]) -> dict[int, RunDirectory]:
    """Return the existing run that each job continues, by the job's index.

    Jobs are matched by their whole config, then by their config without `steps`, and then by their overrides. A job
    that matches only by its overrides is refused later, so that it does not run beside the old experiment.
    """
    stored = {}
    for run in runs:
        with suppress(LongreinError):
            if not run.record().get("forks"):
                stored[run.path] = _marks(config_of(run), run.record()["overrides"])
    wanted, homes = [_marks(job.config, job.overrides) for job in jobs], dict[int, RunDirectory]()
    for level in range(3):
        free = defaultdict(list)
        for path, marks in stored.items():
            free[marks[level]].append(path)
        for index, (job, marks) in enumerate(zip(jobs, wanted, strict=True)):
            if index not in homes and (paths := free[marks[level]]):
                paths.remove(path := job.directory.path if job.directory.path in paths else paths[0])
                homes[index] = RunDirectory(path)
                del stored[path]
    for index, job in enumerate(jobs):  # A corrected command reuses the directory of a run that failed to start.
        run = job.directory
        is_unmatched = index not in homes and run.path in stored and run.config()["seed"] == job.config["seed"]
        if is_unmatched and not run.has_begun() and survey.has_failed(run):
            homes[index] = run
    return homes


def _marks(config: Config, overrides: Sequence[str]) -> tuple[str, ...]:
    """Return the three keys by which `_earlier_runs` matches a job with a run."""
    fixed = {key: in_effect(key, value) for key, value in flatten(config).items() if not resuming.may_change(key)}
    typed = [item for item in overrides if not resuming.may_change(key_of(item)) and key_of(item) != "steps"]
    typed = sorted(item for item in typed if not key_of(item).startswith("hydra"))
    return *(json.dumps(each, sort_keys=True) for each in (fixed, fixed | {"steps": 0})), json.dumps(typed)


def _renumbered(planner: Planner, job: Job, numbers: "itertools.count[int]", taken: set[Path]) -> Job:
    """Move a job to the first number whose directory is free. If its directory has no number, it stays."""
    before = None
    while (moved := planner.numbered(job, next(numbers))).directory.path in taken:
        if moved.directory.path == before:
            return job
        before = moved.directory.path
    return moved
