"""Stopping runs from outside. A file asks each to save itself, which works across machines."""

import time
from collections import defaultdict
from collections.abc import Sequence

from longrein.errors import LongreinError
from longrein.status import slurm_queue, survey
from longrein.store import files

_PATIENCE_SECONDS = 300


def cancel(standings: Sequence[survey.Standing]) -> None:
    """Returns once none of these runs is running or queued."""
    if any(each.state == "unknown" for each in standings):
        raise LongreinError("squeue does not answer, so nothing was cancelled. Try again later.")
    runs = [each.directory for each in standings if each.in_hand]
    for run in runs:
        files.write_text(run.cancel_file, "")
        if survey.job_of(run).kind == "local":  # Its launcher skips it.
            run.job_file.unlink(missing_ok=True)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while left := [each for each in survey.survey(runs) if each.in_hand]:
        if time.monotonic() > deadline:
            raise LongreinError(
                f"{len(left)} runs have not stopped yet. They will after their current turn or evaluation."
            )
        _end_idle_jobs(left)
        time.sleep(1)
    for run in runs:
        if survey.job_of(run).kind == "slurm":
            run.cancel_file.unlink(missing_ok=True)


def _end_idle_jobs(standings: Sequence[survey.Standing]) -> None:
    """Those in which none of these runs is still at work."""
    jobs = [(survey.job_of(each.directory), each.state) for each in standings]
    idle = {job for job, _ in jobs if job.kind == "slurm"} - {job for job, state in jobs if state == "running"}
    by_cluster = defaultdict(list)
    for job in idle:
        by_cluster[job.cluster].append(job.name)
    for cluster, names in by_cluster.items():
        slurm_queue.cancel(names, cluster)
