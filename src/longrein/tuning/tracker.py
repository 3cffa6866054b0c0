"""Tracking which of a study's runs need launching, and which have paused, finished or failed."""

import signal
import time
from collections.abc import Sequence
from pathlib import Path

from longrein.errors import Cancelled
from longrein.launch.base import Job
from longrein.launch.watching import SqueueTimeout
from longrein.status import cancelling, survey
from longrein.store import study_record

_SQUEUE_SECONDS = 10


class Tracker:
    """Follows runs to their next pause or their end. It learns about earlier launches from the runs' directories."""

    def __init__(self, root: Path, remote: bool) -> None:
        self._cancel_file, self._remote = root / study_record.CANCEL, remote
        self._goals: dict[Path, tuple[Job, int | None]] = {}  # each run's job, and the step at which it is to pause
        self._launched: set[Path] = set()
        self._due: dict[Path, Job] = {}
        self._missed: set[Path] = set()
        self._statuses: dict[Path, survey.RunStatus] = {}
        self._asked, self._timeout = time.monotonic(), SqueueTimeout()

    def send(self, jobs: Sequence[Job], pause: int | None = None) -> None:
        """Start tracking these jobs, which are to train until the step `pause`, or to their end if that is None."""
        for job in jobs:
            self._goals[job.directory.path] = job, pause
            self._statuses.pop(job.directory.path, None)
            self._launched.discard(job.directory.path)
            if survey.job_of(job.directory).kind == "local":  # A stale job file would make the run seem queued.
                job.directory.job_file.unlink(missing_ok=True)

    def due(self) -> list[Job]:
        """Return the jobs that the caller must now launch, and count them as launched."""
        due, self._due = list(self._due.values()), {}
        for job in due:
            job.directory.cancel_file.unlink(missing_ok=True)
            job.directory.pause_at(self._goals[job.directory.path][1])
            job.note_the_code()
            self._launched.add(job.directory.path)
        return due

    def look(self) -> None:
        """Update the states of the runs that are under way. Raise if the study has been cancelled."""
        if self._cancel_file.exists():
            raise Cancelled(signal.SIGTERM)
        for status in survey.survey([job.directory for job in self._worth_a_look()]):
            path = status.directory.path
            job, pause = self._goals[path]
            self._timeout.check([status])
            if status.is_active:
                self._missed.discard(path)
                if survey.job_of(job.directory).kind == "slurm":  # Unlike a local run, a job outlives the study.
                    self._launched.add(path)
            elif _has_arrived(status, pause):
                self._statuses[path] = status
            elif path not in self._launched:
                self._due[path] = job
            elif self._remote and status.state != "failed" and path not in self._missed:
                self._missed.add(path)  # A SLURM job passes through an ended state when it is requeued.
            elif status.state in ("interrupted", "not started"):
                self._stop(status)
            else:
                self._statuses[path] = status

    def until_all_arrive(self) -> list[Job] | None:
        """Return the jobs to launch now, or None once all have paused or ended. `Launcher.serve` calls it."""
        self.look()
        return None if self._statuses.keys() >= self._goals.keys() else self.due()

    def arrived(self, jobs: Sequence[Job]) -> list[survey.RunStatus] | None:
        """Return the jobs' states once each has finished, paused or failed, and None until then."""
        paths = [job.directory.path for job in jobs]
        return [self._statuses[path] for path in paths] if self._statuses.keys() >= set(paths) else None

    def _worth_a_look(self) -> list[Job]:
        """Return the jobs to poll now. SLURM is polled seldom, unless a run's files suggest that there is news."""
        jobs = [job for path, (job, _) in self._goals.items() if path not in self._statuses]
        if not self._remote or time.monotonic() - self._asked > _SQUEUE_SECONDS:
            self._asked = time.monotonic()
            return jobs
        return [
            job
            for job in jobs
            if job.directory.summary().get("status") in ("finished", "paused")
            or not (job.directory.path in self._launched or job.directory.is_live())
        ]

    def _stop(self, status: survey.RunStatus) -> None:
        if self._remote:
            cancelling.cancel(survey.survey([job.directory for job, _ in self._goals.values()]))
        raise Cancelled(signal.SIGTERM, f"{status.directory.path} was stopped. {status.error or ''}".strip())


def _has_arrived(status: survey.RunStatus, pause: int | None) -> bool:
    if status.state == "paused":
        return pause is not None and status.summary["steps"] >= pause
    return status.state == "finished"
