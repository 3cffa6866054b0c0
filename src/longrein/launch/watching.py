"""Waiting for runs that other processes train, and showing their progress."""

import time
from collections.abc import Sequence
from contextlib import closing

from longrein.errors import Interrupted, LongreinError
from longrein.launch.base import Job
from longrein.runs.console import Progress
from longrein.runs.stop_signals import StopSignals
from longrein.status import survey

_SILENCE_SECONDS = 900


class SqueueTimeout:
    """Raises an error once `squeue` has not answered for 15 minutes, which leaves the state of its runs unknown."""

    def __init__(self) -> None:
        self._heard = time.monotonic()

    def check(self, statuses: Sequence[survey.RunStatus]) -> None:
        if all(each.state != "unknown" for each in statuses):
            self._heard = time.monotonic()
        elif time.monotonic() - self._heard > _SILENCE_SECONDS:
            raise LongreinError("squeue has not answered for 15 minutes. The jobs may go on: see longrein status.")


class CombinedProgress(Progress):
    """The combined progress of many runs."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        done = self._done([job.directory.summary() for job in jobs])
        super().__init__(done, sum(job.config["steps"] for job in jobs))

    def refresh(self) -> list[survey.RunStatus]:
        statuses = survey.survey([job.directory for job in self._jobs])
        obstacles = dict.fromkeys(each.error for each in statuses if each.is_active and each.error)
        self.show(self._done([each.summary for each in statuses]), " ".join([survey.tally(statuses), *obstacles]))
        return statuses

    def _done(self, summaries: Sequence[dict]) -> int:
        pairs = zip(summaries, self._jobs, strict=True)
        return sum(min(summary.get("steps", 0), job.config["steps"]) for summary, job in pairs)


def wait(jobs: Sequence[Job]) -> None:
    """Wait until two polls in a row find no run running or queued. A SLURM job seems ended while it is requeued."""
    began, timeout, quiet = time.monotonic(), SqueueTimeout(), 0
    with StopSignals() as stop, closing(CombinedProgress(jobs)) as progress:
        while quiet < 2:
            due = time.monotonic() + min(1 + (time.monotonic() - began) / 30, 30)  # gentle on a shared controller
            while time.monotonic() < due:
                if stop.received:
                    raise Interrupted(stop.received, "The runs go on.")
                time.sleep(0.1)
            statuses = progress.refresh()
            quiet = 0 if any(each.is_active for each in statuses) else quiet + 1
            timeout.check(statuses)
