"""Cancelling runs and studies. The request to save and stop is a file, so it works across machines."""

import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from longrein.errors import LongreinError
from longrein.status import slurm_queue, survey
from longrein.store import files, locks, study_record
from longrein.store.directory import RunDirectory

_TIMEOUT_SECONDS = 300


def cancel(statuses: Sequence[survey.RunStatus]) -> None:
    """Ask these runs to stop, and wait until none is running or queued."""
    require_known(statuses)
    launches = {each.directory: survey.job_of(each.directory) for each in statuses if each.is_active}
    for run, launch in launches.items():
        files.write_text(run.cancel_file, "")
        if launch.kind == "local":  # The launcher skips a cancelled run, so it no longer counts as queued.
            run.job_file.unlink(missing_ok=True)
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while left := [each for each in survey.survey(list(launches)) if each.is_active]:
        if time.monotonic() > deadline:
            raise LongreinError(
                f"{len(left)} runs have not stopped yet. They will after their current turn or evaluation."
            )
        _end_idle_jobs(left)
        time.sleep(1 if any(launch.kind == "slurm" for launch in launches.values()) else 0.1)
    for run, launch in launches.items():
        # A local launcher that is still running may not have seen the file yet. It removes the file when it ends.
        if launch.kind != "local" or not locks.is_held(run.path / launch.name):
            run.cancel_file.unlink(missing_ok=True)


def cancel_with_studies(runs: Sequence[RunDirectory], roots: Sequence[Path]) -> None:
    """Stop these runs and the studies in `roots` with all their runs, and wait for the studies' processes to end."""
    for root in roots:
        files.write_text(root / study_record.CANCEL, "")
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        live = list(filter(study_record.is_live, roots))
        theirs = [each for root in roots for each in statuses_under(root)]  # A study may just have launched more.
        cancel([*survey.survey([run for run in runs if not set(roots) & set(run.path.parents)]), *theirs])
        if not live:
            break
        if time.monotonic() > deadline:
            raise LongreinError(f"The study in {live[0]} has not stopped yet. It will before it launches another run.")
        time.sleep(0.25)
    for root in roots:
        (root / study_record.CANCEL).unlink(missing_ok=True)


def statuses_under(root: Path) -> list[survey.RunStatus]:
    """Return the state of each run under `root`. A study that has only just begun has no runs yet."""
    return survey.survey(survey.find(root)) if any(root.rglob("run.json")) else []


def require_known(statuses: Sequence[survey.RunStatus]) -> None:
    if any(each.state == "unknown" for each in statuses):
        raise LongreinError("squeue does not answer, so nothing was cancelled. Try again later.")


def _end_idle_jobs(statuses: Sequence[survey.RunStatus]) -> None:
    """Cancel the SLURM jobs of these runs, except those in which one of them is still running."""
    jobs = [(survey.job_of(each.directory), each.state) for each in statuses]
    idle = {job for job, _ in jobs if job.kind == "slurm"} - {job for job, state in jobs if state == "running"}
    by_cluster = defaultdict(list)
    for job in idle:
        by_cluster[job.cluster].append(job.name)
    for cluster, names in by_cluster.items():
        slurm_queue.cancel(names, cluster)
