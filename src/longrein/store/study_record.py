"""`study.json`: what a study searches, and what has become of each trial."""

import math
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from longrein.store import files, locks, migrations
from longrein.store.directory import RunDirectory

NAME = "study.json"
LOCK = ".study.lock"  # held by the submitter, which is the process that chooses and launches the trials
CANCEL = ".study.cancel"  # asks the submitter to stop
TESTS = "test"  # the folder of the runs on fresh seeds

State = Literal["running", "paused", "pruned", "finished", "failed"]


@dataclass
class Trial:
    """One trial of a study. `values` holds the mean over its seeds at each rung reached, and finally at the end."""

    number: int
    ticket: int  # its number in Optuna's storage, which other studies may share, or -1 for a fork
    params: dict[str, Any]
    overrides: list[str]  # the params, as typed
    state: State = "running"
    values: list[float] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)  # relative to the study's directory
    error: str | None = None
    notes: list[str] = field(default_factory=list)  # caveats about its values
    excesses: list[float] = field(default_factory=list)  # beside each value: how far its costs are above their limits
    parent: int | None = None  # in population-based training, the trial that this one was forked from
    first_step: int = 0  # the step of that fork


@dataclass
class StudyRecord:
    command: dict[str, Any]  # what `longrein resume` repeats
    metric: str
    direction: str
    seeds: list[int]
    space: dict[str, str]  # each searched key's range, as typed
    halving: dict[str, Any]  # `rungs` in steps, and the `quotas` of trials that go on from each
    trials: list[Trial] = field(default_factory=list)
    tests: dict[str, list[str]] = field(default_factory=dict)  # the runs on fresh seeds: `winner` and `untuned`
    written: dict[str, str] = field(default_factory=dict)  # the SHA-256 of each result file, as the study wrote it
    study_name: str | None = None  # its name in Optuna's storage
    drawing: int | None = None  # the ticket of a trial that is being drawn, and is not yet among `trials`
    default_steps: int | None = None  # for a study that began while `sweep=tune` set `steps`
    # Overrides that restore the defaults under which the study began, keyed by the options that a trial chose.
    earlier_defaults: dict[str, list[str]] = field(default_factory=dict)
    generation: int = 0  # in population-based training, how often the worst trials have been replaced

    @classmethod
    def read(cls, root: Path) -> "StudyRecord":
        content = files.read_json(root / NAME)
        if content.pop("format_version") < 3:
            content["command"]["overrides"] = migrations.upgrade_study_overrides(content["command"]["overrides"])
        content["trials"] = [Trial(**trial) for trial in content["trials"]]
        return cls(**content)

    def write(self, root: Path) -> None:
        files.write_text(root / NAME, files.to_json({"format_version": files.FORMAT_VERSION, **asdict(self)}, indent=1))

    def ranked(self, rung: int) -> list[Trial]:
        """Return the trials that have reached the rung, best first. The earlier trial wins a tie.

        Trials are ranked by how far their costs exceed the limits, and then by the metric. A trial that had no limits
        comes after any that had.
        """
        sign = -1 if self.direction == "maximize" else 1
        reached = [trial for trial in self.trials if len(trial.values) > rung]
        return sorted(
            reached, key=lambda trial: (trial.excesses[rung] if trial.excesses else math.inf, sign * trial.values[rung])
        )

    @property
    def is_a_population(self) -> bool:
        return bool(self.halving["rungs"]) and not self.halving["quotas"]

    def lineage(self, trial: Trial) -> list[Trial]:
        """Return the trials that a trial descends from, oldest first, and then the trial."""
        return [trial] if trial.parent is None else [*self.lineage(self.trials[trial.parent]), trial]

    @property
    def winner(self) -> Trial | None:
        return next(iter(self.ranked(len(self.halving["rungs"]))), None)


def is_study(folder: Path) -> bool:
    """Whether the folder has a study's record, and not just someone else's file of that name."""
    try:
        return b'"format_version"' in (folder / NAME).read_bytes()
    except OSError:
        return False


def is_live(root: Path) -> bool:
    """Whether the study's submitter is running."""
    return locks.is_held(root / LOCK)


def find(root: Path) -> list[Path]:
    """The studies at or under `root`."""
    found = []
    for folder, children, names in os.walk(root):
        children[:] = sorted(name for name in children if not name.startswith("."))
        if NAME in names and is_study(Path(folder)):
            found.append(Path(folder))
    return found


def owner(path: Path) -> Path | None:
    """Return the study that `path` belongs to, as one of its runs or a folder of them."""
    for root in filter(is_study, path.parents):
        runs = [root / name for trial in StudyRecord.read(root).trials for name in trial.runs]
        if path.is_relative_to(root / TESTS) or any(run.is_relative_to(path) for run in runs):
            return root
    return None


def searched_runs(root: Path, record: StudyRecord) -> set[Path]:
    """Return the study's runs that a report leaves out once a run on the fresh seeds has finished.

    These are the search's runs and the tests of earlier winners, which would bias the result.
    """
    tested = {root / name for names in record.tests.values() for name in names}
    if not any(RunDirectory(path).is_finished() for path in tested):
        return set()
    earlier = {path.parent for path in (root / TESTS).rglob("run.json")} - tested
    return earlier | {root / name for trial in record.trials for name in trial.runs}
