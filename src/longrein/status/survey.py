"""Finding runs, and working out and tabulating their states from their files, locks and SLURM."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from longrein.errors import ConfigError, LongreinError
from longrein.status import slurm_queue
from longrein.store import locks
from longrein.store.directory import RunDirectory, broken_limits, caveats_of
from longrein.tables import Table, brief

CUT = "evaluations cut at eval.max_steps"


class Launch(NamedTuple):
    kind: str  # slurm, local, or empty
    name: str  # the job's id, or the path of the launcher's lock
    cluster: str = ""


@dataclass(frozen=True)
class RunStatus:
    """A run's current state, with its summary and what it was started with.

    `state` is finished, running, queued, paused, interrupted, failed, died, not started or unreadable. It is unknown
    while SLURM does not answer.
    """

    directory: RunDirectory
    state: str
    summary: dict[str, Any]
    overrides: list[str]
    error: str | None = None
    code: dict[str, str] = field(default_factory=dict)  # digests of the user's modules
    device: str | None = None  # the name of the device that it last ran on
    at_defaults: list[str] = field(default_factory=list)  # the options of the user's components left at their defaults
    forks: list[dict[str, Any]] = field(default_factory=list)  # the forks that led to this run, oldest first

    @property
    def is_active(self) -> bool:
        """Whether the run is running or queued, or may be."""
        return self.state in ("running", "queued", "unknown")

    def is_stale(self) -> bool:
        """Whether any of the run's steps were trained with other code than there is now."""
        return any("+" in history for history in self.code.values()) or bool(self.directory.edits())

    @property
    def caveat_notes(self) -> list[str]:
        """The caveats to show wherever the run's result is shown."""
        holds = {
            CUT: self.summary.get("eval_unfinished"),
            "not bit-exact": self.summary.get("exact") is False,
            "ended early": self.summary.get("ended_because"),
        }
        return [*(note for note in holds if holds[note]), *caveats_of(self.summary), *broken_limits(self.summary)]


def find(root: Path) -> list[RunDirectory]:
    """Return the runs at or under `root`, with numbered directories in numeric order."""
    if not (root := root.expanduser()).is_dir():
        raise ConfigError(f"{root} is not a directory.")
    found = runs_under(root)
    if not found:
        raise ConfigError(f"There is no run in {root}: no directory there has a run.json.")
    return found


def runs_under(root: Path) -> list[RunDirectory]:
    return list(_walk(root))


def find_all(roots: Iterable[Path]) -> tuple[list[RunDirectory], Path]:
    """Return the runs under all the roots, each once, and their common parent directory."""
    found = {run.path: run for root in roots for run in find(root)}
    return list(found.values()), Path(os.path.commonpath([path.parent for path in found]))


def survey(directories: Sequence[RunDirectory]) -> list[RunStatus]:
    jobs = [job_of(directory) for directory in directories]
    pairs = list(zip(directories, jobs, strict=True))
    owners = {directory.job_file.stat().st_uid for directory, job in pairs if job.kind == "slurm"}
    queues = {name: slurm_queue.entries(owners, name) for name in {job.cluster for job in jobs if job.kind == "slurm"}}
    return [_status(directory, job, queues.get(job.cluster, {})) for directory, job in pairs]


def varying(overrides: Sequence[Iterable[str]]) -> list[str]:
    """Return each run's overrides as one string, without Hydra's, the launcher's and those that all runs share."""
    typed = [[item for item in items if not item.lstrip("+").startswith(("hydra", "launcher"))] for items in overrides]
    shared = set.intersection(*map(set, typed))
    return [" ".join(item for item in items if item not in shared) for items in typed]


def describe(root: Path, statuses: Sequence[RunStatus]) -> str:
    """Return the table of runs that `longrein status` prints."""
    rows = []
    measures = list(dict.fromkeys(name for each in statuses for name in each.summary.get("measures", ())))
    for status, overrides in zip(statuses, varying([each.overrides for each in statuses]), strict=True):
        summary, name = status.summary, os.path.relpath(status.directory.path, root.expanduser().resolve())
        progress = f"{summary['steps']:,}/{summary['total_steps']:,}" if "total_steps" in summary else None
        values = [summary.get(key) for key in ("train_return", "eval_return", *measures)]
        cells = [None if value is None else f"{value:.5g}" for value in values]
        edits = [f"{name} has changed since" for name in status.directory.edits()] if status.code else []
        forks = [
            f"forked from {os.path.normpath(Path(name, fork['parent']))} at step {fork['step']:,}"
            for fork in status.forks[-1:]
        ]
        note = "; ".join([status.error] if status.error else [*forks, *status.caveat_notes, *edits])
        rows.append([name, brief(overrides) or None, status.state, status.device, progress, *cells, note])
    if any(each.error for each in statuses):
        last_column = "Error"
    elif any(row[-1] for row in rows):
        last_column = "Note"
    else:
        last_column = ""
    header = ["Run", "Overrides", "State", "Device", "Steps", "Return", "Eval", *measures, last_column]
    advice = ""
    if stale := sum(bool(each.code and each.summary.get("steps")) and each.is_stale() for each in statuses):
        again = shlex.join(["longrein", "resume", str(root), "--stale"])
        advice = f"\nThe code of {stale} has changed. To run those again: {again}"
    return f"{Table(header, rows).plain()}\n{tally(statuses)}{advice}"


def tally(statuses: Sequence[RunStatus]) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(each.state for each in statuses).most_common())


def _walk(folder: Path) -> Iterator[RunDirectory]:
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if entry.is_dir() and not entry.name.startswith(".")]
    if (folder / "run.json").is_file():
        yield RunDirectory(folder)
        names = [name for name in names if name not in ("wandb", "tensorboard")]
    for name in sorted(names, key=lambda name: (len(name) if name.isdigit() else 1000, name)):
        child = folder / name
        if not child.is_symlink() or (child / "run.json").is_file():  # Other links may form a loop.
            yield from _walk(child)


def job_of(directory: RunDirectory) -> Launch:
    try:
        kind, _, name = directory.job_file.read_text(encoding="utf-8").partition(" ")
    except FileNotFoundError:
        return Launch("", "")
    return Launch(kind, *name.split()) if kind == "slurm" else Launch(kind, name)


def _status(directory: RunDirectory, job: Launch, queue: Mapping[str, slurm_queue.Entry] | None) -> RunStatus:
    live = directory.is_live()  # before the summary is read, or a run that ends in between would seem to have died
    try:
        summary, record = directory.summary(), directory.record()
    except LongreinError as error:
        return RunStatus(directory, "unreadable", {}, [], str(error))
    recorded = summary.get("status", "not started")
    entry = queue.get(job.name) if queue and job.kind == "slurm" else None
    launched = locks.is_held(directory.path / job.name) if job.kind == "local" else entry and entry.active
    settled = recorded == "failed" and has_failed(directory)
    cause = None
    if recorded == "finished" or (recorded == "paused" and not live):
        state = recorded
    elif live or (recorded == "running" and entry and entry.state == "RUNNING"):  # Locks may not show across nodes.
        state = "running"
    elif job.kind == "slurm" and queue is None and not settled:
        state, cause = "unknown", "(squeue does not answer)"
    elif launched and not settled:
        state, cause = "queued", entry and entry.obstacle and f"(SLURM holds it back: {entry.obstacle})"
    else:
        state, cause = "died" if recorded == "running" else recorded, summary.get("error")
        if not cause and entry:
            cause = f"SLURM job {job.name} ended as {entry.state}."
        elif state == "died":
            cause = "Its process exited without recording a cause."
    device = record.get("versions", {}).get("device")
    code, at_defaults = record.get("code", {}), record.get("at_defaults", [])
    return RunStatus(
        directory, state, summary, record["overrides"], cause, code, device, at_defaults, record.get("forks", [])
    )


def has_failed(directory: RunDirectory) -> bool:
    """Whether the run has failed since it was last launched."""
    if directory.summary().get("status") != "failed":
        return False
    try:
        return directory.summary_file.stat().st_mtime_ns >= directory.job_file.stat().st_mtime_ns
    except FileNotFoundError:
        return True
