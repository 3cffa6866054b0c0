"""Starting and resuming a sweep: writing its runs' configs, launching the unfinished runs, and printing the outcome."""

import json
import logging
import os
import shlex
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from omegaconf import DictConfig
from tqdm import tqdm

from longrein import processes
from longrein.assembly.configs import amend, resolve
from longrein.assembly.stored import config_of
from longrein.config import hydra_settings
from longrein.config.compose import Composer
from longrein.config.overrides import is_for_launcher, key_of
from longrein.errors import ConfigError, Interrupted, LongreinError
from longrein.launch import choosing, growing, watching
from longrein.launch.base import PLANNED, Job, Launcher
from longrein.launch.planning import Planner
from longrein.runs import artifacts, console, hydra_job, resuming
from longrein.runs.uploading import wandb_section
from longrein.status import survey
from longrein.store import files, study_record
from longrein.store.directory import Origin, RunDirectory

log = logging.getLogger(__name__)


def start(composer: Composer, master: DictConfig, multirun: bool, dry_run: bool) -> None:
    """Plan, check and launch a sweep. Without `multirun`, launch the single run that the command line describes."""
    processes.refuse_ranks("a sweep")
    launcher = choosing.from_config(master)
    planner = Planner(composer, master, launcher)
    with console.notices():
        if not multirun:
            config = resolve(master, remote=launcher.remote, memory=launcher.memory_per_run())
            directory = RunDirectory(master.hydra.runtime.output_dir)
            jobs = [Job(directory, config, composer.overrides, hydra_settings.of_a_job(master))]
        else:
            jobs = planner.jobs(planner.grid())
        root = planner.root if multirun else jobs[0].directory.path
        if multirun and RunDirectory(root).exists():
            raise ConfigError(f"{root} holds a single run. Choose another directory for the sweep.")
        if (root / study_record.NAME).exists():
            raise ConfigError(f"{root} holds a study. Choose another directory.")
        if (root / choosing.RECORD).exists():
            files.read_json(root / choosing.RECORD)  # refuses one that is not ours
        if multirun:
            jobs = growing.placed(planner, jobs)
        if len(jobs) > 1:
            require_separate_wandb_runs(jobs)
        if dry_run:
            return preview(root, jobs, launcher)
        rehearsed = freeze(jobs, composer.origin)
        choosing.record(root, launcher)
        _launch(root, jobs, launcher, rehearsed)
        _conclude(root, jobs, launcher)


def resume(root: Path, overrides: Sequence[str]) -> None:
    """Launch the unfinished runs under `root` with the launcher that they last used, and with `overrides` applied."""
    processes.refuse_ranks("a sweep")
    root, runs = root.expanduser().resolve(), survey.find(root)
    if os.environ.pop(PLANNED, None):
        runs = [*map(RunDirectory, json.load(sys.stdin))]
    changes = [item for item in overrides if not is_for_launcher(item)]
    launcher = choosing.from_record(root, overrides)
    jobs = []
    for run in runs:
        config = config_of(RunDirectory.open(run.path))
        if changes:
            config = amend(config, changes, remote=launcher.remote, memory=launcher.memory_per_run())
            resuming.require_same_experiment(run, config)
        jobs.append(Job(run, config, []))
    with console.notices():
        rehearsed = freeze(jobs, Origin.here((), ())) if changes else set()
        if any(is_for_launcher(item) and key_of(item) != "launcher.wait" for item in overrides):
            choosing.record(root, launcher)
        _launch(root, jobs, launcher, rehearsed)
        _conclude(root, jobs, launcher)


def require_separate_wandb_runs(jobs: Sequence[Job]) -> None:
    """Raise if WANDB_RUN_ID would make all these runs log to the same wandb run."""
    if os.environ.get("WANDB_RUN_ID") and any(wandb_section(job.config) for job in jobs):
        raise ConfigError("WANDB_RUN_ID would put all these runs on one page of wandb. Unset it.")


def preview(root: Path, jobs: Sequence[Job], launcher: Launcher) -> None:
    """Print what a launch would do, or raise the error that it would raise."""
    existing = _checked(jobs)[0]
    print(f"{len(jobs)} checked runs, for {root}:" if len(jobs) > 1 else "One checked run:")
    due, fates = [], Counter[str]()
    for job in jobs:
        path, status = job.directory.path, existing.get(job.directory.path)
        if status and (status.is_active or job.directory.has_reached(job.config["steps"])):
            fate = f"{status.state} already"
        else:
            fate = "to go on" if status else "new"
            due.append(job)
        fates[fate] += 1
        name = path.relative_to(root) if root in path.parents else path
        print(f"  {name}  {shlex.join(job.overrides)}" + (f"  ({fate})" if existing else ""))
    if existing:
        print(f"{', '.join(f'{count} {fate}' for fate, count in fates.items())}. {len(due)} would be launched.")
    if due:
        print(launcher.describe(root, due))


def _checked(jobs: Sequence[Job]) -> tuple[dict[Path, survey.RunStatus], set[Path], list[Job]]:
    """Check that each job can use its directory. Raise if it holds a different run, or one that could not continue.

    Return the states of the runs that exist, the paths of those whose config changes, and the jobs that have passed
    `resuming.rehearse`.
    """
    statuses = survey.survey([job.directory for job in jobs if job.directory.exists()])
    existing = {each.directory.path: each for each in statuses}
    changed = set()
    for job in jobs:
        artifacts.require_room(job.directory, job.config)
        if status := existing.get(job.directory.path):
            if job.directory.has_begun() or status.is_active:
                resuming.require_same_experiment(job.directory, job.config)
            if config_of(job.directory) != job.config:
                changed.add(job.directory.path)
                if status.is_active:
                    raise ConfigError(f"{job.directory.path} is {status.state}. Stop it before changing its config.")
        else:
            job.directory.require_room()
            hydra_job.require_room(job.directory, job.hydra)
    due = [job for job in jobs if job.directory.path in changed or job.directory.path not in existing]
    unfinished = [job for job in due if not job.directory.has_reached(job.config["steps"])]
    if refusals := _rehearse(unfinished):
        kind = ConfigError if all(isinstance(error, ConfigError) for error in refusals.values()) else LongreinError
        raise kind(f"{_listed(refusals)}\nNothing was changed.")
    return existing, changed, unfinished


def freeze(jobs: Sequence[Job], origin: Origin) -> set[Path]:
    """Write each run's config into its directory. If any run is refused, nothing is written.

    Return the paths of the runs that have passed `resuming.rehearse`, which need not be checked again.
    """
    existing, changed, unfinished = _checked(jobs)
    for job, name in zip(jobs, survey.varying([job.overrides for job in jobs]), strict=True):
        run, status = job.directory, existing.get(job.directory.path)
        if status and run.path not in changed:
            continue
        with run.locked():
            if not status:
                run.create(job.config, replace(origin, overrides=job.overrides, name=name or None, hydra=job.hydra))
            elif not run.has_reached(job.config["steps"]):
                run.write_config(job.config)
                if status.state == "finished":
                    run.mark("interrupted")
                elif job.overrides and not run.has_begun():
                    run.update_record(overrides=job.overrides, name=name or None, hydra=job.hydra)
    return {job.directory.path for job in unfinished}


def _launch(root: Path, jobs: Sequence[Job], launcher: Launcher, rehearsed: Collection[Path]) -> None:
    """Launch the runs that are not finished, running or queued. With `launcher.wait`, wait for earlier launches too."""
    statuses = survey.survey([job.directory for job in jobs])
    if any(each.state == "unknown" for each in statuses):
        raise LongreinError("squeue does not answer, so some of these runs may still be queued. Try again later.")
    due = [job for job, each in zip(jobs, statuses, strict=True) if each.state != "finished" and not each.is_active]
    if refusals := _rehearse([job for job in due if job.directory.path not in rehearsed]):
        due = [job for job in due if job.directory.path not in refusals]
        if not due:
            raise LongreinError(_listed(refusals))
        log.warning(_listed(refusals))
    left_alone = f" ({survey.tally(statuses)})" if len(due) < len(jobs) else ""
    log.info(f"Launching {len(due)} of {len(jobs)} runs{left_alone} in {root}")
    for job in due:
        job.directory.cancel_file.unlink(missing_ok=True)
        job.directory.pause_at(None)
        job.note_the_code()
    try:
        if due:
            launcher.launch(root, due)
    except Interrupted as interruption:
        advice = f"Continue with: {_command('resume', root)}"
        raise Interrupted(interruption.signal, f"Every run is saved. {advice}") from None
    if launcher.wait and ((launcher.remote and due) or any(each.is_active for each in statuses)):
        watching.wait(jobs)


def _conclude(root: Path, jobs: Sequence[Job], launcher: Launcher) -> None:
    """Print the runs' states and the commands to use next. Raise if a run that was waited for did not finish."""
    statuses = survey.survey([job.directory for job in jobs])
    if launcher.wait:
        print(f"\n{survey.describe(root, statuses)}")
    if any(each.is_active for each in statuses):
        print(f"  Follow   {_command('status', root)}   (or watch, for live curves)")
        print(f"  Cancel   {_command('cancel', root)}")
    print(f"  Report   {_command('report', root)}")
    if any(wandb_section(job.config) for job in jobs):
        print(f"  Upload   {_command('upload', root)}   (sends whatever wandb lacks)")
    unfinished = [each for each in statuses if each.state not in ("finished", "paused") and not each.is_active]
    if unfinished and launcher.wait and all(each.state in ("interrupted", "not started") for each in unfinished):
        stopped = f"{len(unfinished)} of {len(jobs)} runs were stopped"
        raise LongreinError(f"{stopped}, and did not finish. Continue with: {_command('resume', root)}")
    if unfinished and launcher.wait:
        raise LongreinError(
            f"{len(unfinished)} of {len(jobs)} runs did not finish. Each one's train.log has its traceback. "
            f"To try them again: {_command('resume', root)}"
        )


def _rehearse(jobs: Sequence[Job]) -> dict[Path, LongreinError]:
    """Return the error of each run that cannot resume or start from its `init`. A launch would find out too late."""
    refusals = {}
    for job in tqdm(jobs, "Checking checkpoints", unit="run", leave=False, disable=None, delay=1):
        try:
            resuming.rehearse(job.directory, job.config)
        except LongreinError as error:
            refusals[job.directory.path] = error
    return refusals


def _listed(refusals: dict[Path, LongreinError]) -> str:
    first, *others = refusals.values()
    return f"{first}\n{len(others)} more of the runs are refused too." if others else str(first)


def _command(name: str, root: Path) -> str:
    return shlex.join(["longrein", name, str(root)])
