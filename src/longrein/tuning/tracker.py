"""Which of a study's runs are due for a launch, and which have got where they were sent."""

import signal
import time
from collections.abc import Sequence
from pathlib import Path

from longrein.errors import Cancelled
from longrein.launch.base import Job
from longrein.launch.watching import Patience
from longrein.status import cancelling, survey
from longrein.store import study_record

_SQUEUE_SECONDS = 10


class Tracker:
    """All that it knows of an earlier submitter's runs is in their directories."""

    def __init__(self, root: Path, remote: bool) -> None:
        self._cancel_file, self._remote = root / study_record.CANCEL, remote
        self._goals: dict[Path, tuple[Job, int | None]] = {}  # the step at which each is to pause
        self._launched: set[Path] = set()
        self._due: dict[Path, Job] = {}
        self._missed: set[Path] = set()
        self._standings: dict[Path, survey.Standing] = {}
        self._asked, self._patience = time.monotonic(), Patience()

    def send(self, jobs: Sequence[Job], pause: int | None = None) -> None:
        for job in jobs:
            self._goals[job.directory.path] = job, pause
            self._standings.pop(job.directory.path, None)
            self._launched.discard(job.directory.path)
            if survey.job_of(job.directory).kind == "local":  # It would seem to wait for us.
                job.directory.job_file.unlink(missing_ok=True)

    def due(self) -> list[Job]:
        """Those that the caller must now launch."""
        due, self._due = list(self._due.values()), {}
        for job in due:
            job.directory.cancel_file.unlink(missing_ok=True)
            job.directory.pause_at(self._goals[job.directory.path][1])
            self._launched.add(job.directory.path)
        return due

    def look(self) -> None:
        """Look at the runs that are under way. Raises if the study has been cancelled."""
        if self._cancel_file.exists():
            raise Cancelled(signal.SIGTERM)
        for standing in survey.survey([job.directory for job in self._worth_a_look()]):
            path = standing.directory.path
            job, pause = self._goals[path]
            self._patience.note([standing])
            if standing.in_hand:
                self._missed.discard(path)
                if survey.job_of(job.directory).kind == "slurm":  # A local run ends with its submitter. A job does not.
                    self._launched.add(path)
            elif _has_arrived(standing, pause):
                self._standings[path] = standing
            elif path not in self._launched:
                self._due[path] = job
            elif self._remote and standing.state != "failed" and path not in self._missed:
                self._missed.add(path)  # A SLURM job passes through an ended state when it is requeued.
            elif standing.state in ("interrupted", "not started"):
                self._stop(standing)
            else:
                self._standings[path] = standing

    def until_all_arrive(self) -> list[Job] | None:
        """For `Launcher.serve`."""
        self.look()
        return None if self._standings.keys() >= self._goals.keys() else self.due()

    def arrived(self, jobs: Sequence[Job]) -> list[survey.Standing] | None:
        """Once each of them has finished, paused or failed."""
        paths = [job.directory.path for job in jobs]
        return [self._standings[path] for path in paths] if self._standings.keys() >= set(paths) else None

    def _worth_a_look(self) -> list[Job]:
        """SLURM is asked seldom, unless a run's own files say that there is news."""
        jobs = [job for path, (job, _) in self._goals.items() if path not in self._standings]
        if not self._remote or time.monotonic() - self._asked > _SQUEUE_SECONDS:
            self._asked = time.monotonic()
            return jobs
        return [
            job
            for job in jobs
            if job.directory.summary().get("status") in ("finished", "paused")
            or not (job.directory.path in self._launched or job.directory.is_live())
        ]

    def _stop(self, standing: survey.Standing) -> None:
        if self._remote:
            cancelling.cancel(survey.survey([job.directory for job, _ in self._goals.values()]))
        raise Cancelled(signal.SIGTERM, f"{standing.directory.path} was stopped. {standing.error or ''}".strip())


def _has_arrived(standing: survey.Standing, pause: int | None) -> bool:
    if standing.state == "paused":
        return pause is not None and standing.summary["steps"] >= pause
    return standing.state == "finished"
