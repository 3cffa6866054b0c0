"""The base class of launchers, which is also the default launcher, and the jobs that it takes."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from longrein.core.settings import Config
from longrein.errors import Cancelled, Interrupted, LongreinError
from longrein.runs import exactness, session
from longrein.runs.stop_signals import StopSignals
from longrein.store import files, locks
from longrein.store.directory import RunDirectory

log = logging.getLogger(__name__)

_LOCK = ".launch.lock"

PLANNED = "LONGREIN_PLANNED"  # tells `longrein resume` to launch only the runs that its standard input lists


@dataclass(frozen=True)
class Job:
    """A run whose config is final."""

    directory: RunDirectory
    config: Config
    overrides: list[str]
    hydra: dict[str, Any] | None = None

    def note_the_code(self) -> None:
        """Record digests of the user's code for a run that has not trained, to detect an edit while it is queued."""
        if not self.directory.summary().get("steps") and (code := exactness.code(self.config)):
            self.directory.update_record(code=code, changed_while_queued=[])

    @property
    def cpus(self) -> int:
        return (self.config["threads"] + self.config["env"].get("workers", 0)) * self.config["processes"]


@dataclass(kw_only=True)
class Launcher:
    """The default launcher, which trains the runs one after another in this process."""

    remote: ClassVar[bool] = False  # whether the runs are for other machines

    wait: bool = True

    def memory_per_run(self) -> float | None:
        """Return each run's memory limit in bytes, if a remote launcher sets one."""
        return None

    def describe(self, root: Path, jobs: Sequence[Job]) -> str:
        """Return the description of the launch that a dry run prints."""
        return "They would run one after another, in this process."

    def launch(self, root: Path, jobs: Sequence[Job]) -> None:
        with claim(root, [job.directory for job in jobs]):
            for number, job in enumerate(jobs, 1):
                if job.directory.cancel_file.exists():
                    continue
                log.info(f"\nRun {number} of {len(jobs)}" if len(jobs) > 1 else "")
                try:
                    session.run(job.directory, job.config)
                except Cancelled as cancellation:
                    log.info(str(cancellation))
                except Interrupted as interruption:
                    raise Interrupted(interruption.signal) from None
                except Exception as error:
                    cause = str(error) if isinstance(error, LongreinError) else f"{type(error).__name__}: {error}"
                    log.warning(f"Failed: {cause}")
                    if not job.directory.is_live():
                        job.directory.mark("failed", cause)

    def room(self, jobs: Sequence[Job], most: int) -> int:
        """Return how many sets of runs like `jobs` it takes to keep the launcher busy, up to `most`."""
        return 1

    def serve(self, root: Path, like: Sequence[Job], more: Callable[[], Sequence[Job] | None]) -> None:
        """Launch whatever `more` returns, until it returns None. `like` is a sample of runs for planning resources."""
        with StopSignals() as stop:
            while (jobs := more()) is not None:
                stop.raise_if_received()
                if jobs:
                    self.launch(root, jobs)
                else:
                    time.sleep(0.5)


@contextmanager
def claim(root: Path, runs: Sequence[RunDirectory]) -> Iterator[Callable[[Sequence[RunDirectory]], None]]:
    """Mark the runs as queued while the block lasts, and yield a function that marks further runs."""
    claimed: list[RunDirectory] = []

    def add(runs: Sequence[RunDirectory]) -> None:
        claimed.extend(runs)
        for run in runs:
            with files.writing(run.job_file):
                run.job_file.write_text(f"local {os.path.relpath(root / _LOCK, run.path)}", encoding="utf-8")

    with locks.held(root / _LOCK):
        add(runs)
        try:
            yield add
        finally:
            for run in claimed:
                run.cancel_file.unlink(missing_ok=True)
