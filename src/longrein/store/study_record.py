"""`study.json`: what a study searches, and what has become of each trial."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from longrein.store import files

NAME = "study.json"

State = Literal["running", "paused", "pruned", "finished", "failed"]


@dataclass
class Trial:
    """`values` has the mean over its seeds at each rung that it has reached, and last at the end."""

    number: int
    ticket: int  # its number in Optuna's storage, which other studies may share
    params: dict[str, Any]
    overrides: list[str]  # the params, as typed
    state: State = "running"
    values: list[float] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)  # relative to the study's directory
    error: str | None = None
    notes: list[str] = field(default_factory=list)  # reservations about its values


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

    @classmethod
    def read(cls, root: Path) -> "StudyRecord":
        content = files.read_json(root / NAME)
        del content["format_version"]
        content["trials"] = [Trial(**trial) for trial in content["trials"]]
        return cls(**content)

    def write(self, root: Path) -> None:
        files.write_text(root / NAME, files.to_json({"format_version": files.FORMAT_VERSION, **asdict(self)}, indent=1))

    def ranked(self, rung: int) -> list[Trial]:
        """Those that have reached it, best first. Of equals, the earlier one leads."""
        sign = -1 if self.direction == "maximize" else 1
        reached = [trial for trial in self.trials if len(trial.values) > rung]
        return sorted(reached, key=lambda trial: sign * trial.values[rung])

    @property
    def winner(self) -> Trial | None:
        return next(iter(self.ranked(len(self.halving["rungs"]))), None)
