"""A study's search loop: whenever the launcher has room, a new trial starts or a paused one goes on."""

import math
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from longrein.errors import ConfigError, LongreinError
from longrein.launch import planning, sweep
from longrein.launch.base import Job, Launcher
from longrein.launch.planning import Planner
from longrein.runs import resuming
from longrein.status.survey import RunStatus
from longrein.store.directory import RunDirectory, excess
from longrein.store.study_record import State, StudyRecord, Trial
from longrein.tables import brief, printable
from longrein.tuning import halving
from longrein.tuning.proposing import Proposer
from longrein.tuning.settings import Settings
from longrein.tuning.space import Space
from longrein.tuning.tracker import Tracker


class Search:
    """Runs a study's trials. Each decision is written to the record before it is acted on, so a kill loses none."""

    def __init__(
        self,
        planner: Planner,
        space: Space,
        settings: Settings,
        record: StudyRecord,
        proposer: Proposer,
        launcher: Launcher,
        jobs: dict[int, list[Job]],
    ) -> None:
        self._planner, self._space, self._settings, self._record = planner, space, settings, record
        self._proposer, self._launcher, self._tracker = proposer, launcher, Tracker(planner.root, launcher.remote)
        self._jobs, self._code = jobs, CodeCheck(planner.root, record)
        if jobs:
            sweep.freeze([job for each in jobs.values() for job in each], planner.composer.origin)
        record.write(planner.root)

    def run(self, sample: Sequence[Job]) -> None:
        like = [*sample] * self._settings.n_jobs
        self._at_once = self._launcher.room(sample, self._settings.n_jobs)
        for trial in self._record.trials:
            self._proposer.tell(trial)
        if self._record.drawing is not None:
            self._keep(self._proposer.recover(len(self._record.trials), self._record.drawing))
        for trial in self._running():
            if trial.runs:
                self._send(trial)
            else:
                self._begin(trial)
        self._launcher.serve(self._planner.root, like, self._more)

    def _more(self) -> list[Job] | None:
        self._tracker.look()
        for trial in self._running():
            if statuses := self._tracker.arrived(self._jobs[trial.number]):
                self._judge(trial, statuses)
        while self._advance():
            self._tracker.look()
        return self._tracker.due() if self._running() else None

    def _running(self) -> list[Trial]:
        return [trial for trial in self._record.trials if trial.state == "running"]

    def _advance(self) -> bool:
        """Prune, promote or start one trial, and return whether there was one."""
        trials, has_room = self._record.trials, len(self._running()) < self._at_once
        unstarted = max(self._proposer.most_trials - len(trials), 0)
        for trial, goes_on in halving.decisions(self._record, unstarted):
            if not goes_on or has_room:
                self._settle(trial, "running" if goes_on else "pruned")
                return True
        if unstarted and has_room:
            self._record.drawing = self._proposer.next_ticket()
            self._record.write(self._planner.root)
            self._keep(self._proposer.ask(len(trials)))
            self._begin(trials[-1])
        return bool(unstarted and has_room)

    def _keep(self, drawn: Trial | None) -> None:
        """Add the drawn trial, if any, to the record, and note that no draw is in progress."""
        if drawn:
            self._record.trials.append(drawn)
        self._record.drawing = None
        self._record.write(self._planner.root)

    def _begin(self, trial: Trial) -> None:
        try:
            self._jobs[trial.number] = plan_trial(self._planner, self._space, self._record, trial)
        except ConfigError as refusal:
            self._fail(trial, planning.cause_of(refusal))
        else:
            self._settle(trial, "running")

    def _send(self, trial: Trial) -> None:
        sweep.freeze(self._jobs[trial.number], self._planner.composer.origin)
        self._tracker.send(self._jobs[trial.number], self._goal(trial))

    def _goal(self, trial: Trial) -> int | None:
        return [*self._record.halving["rungs"], None][len(trial.values)]

    def _judge(self, trial: Trial, statuses: Sequence[RunStatus]) -> None:
        """Record a trial's result at its rung or its end, or mark it as failed."""
        for each in statuses:
            if each.state not in ("finished", "paused"):
                return self._fail(trial, f"{each.directory.path}: {each.error}")
        self._code.require_same([each.directory for each in statuses])
        goal, metric = self._goal(trial), self._record.metric
        values = [each.directory.value_at(metric, goal or math.inf) for each in statuses]
        if None in values:
            return self._lacks_metric(trial, statuses[values.index(None)].directory)
        trial.values.append(fmean(value for value in values if value is not None))
        if limits := statuses[0].summary.get("limits"):
            costs = {name: fmean(_cost(each.directory, name, goal or math.inf) for each in statuses) for name in limits}
            trial.excesses.append(excess(costs, limits))
        trial.notes = sorted({note for each in statuses for note in each.caveat_notes})
        self._settle(trial, "paused" if goal else "finished")
        where = f" at step {goal:,}" if goal else ""
        print(f"Trial {trial.number}: {trial.values[-1]:.5g}{where}  {brief(shlex.join(trial.overrides))}", flush=True)

    def _lacks_metric(self, trial: Trial, run: RunDirectory) -> None:
        cause = f"{run.path} has not logged {self._record.metric}."
        if any(each.values for each in self._record.trials):
            return self._fail(trial, cause)
        known = ", ".join(sorted({key for row in run.rows() for key in row}))
        again = "Start a new study" if self._settings.rungs else "Resume"
        raise ConfigError(f"{cause} {again} with hydra.sweeper.metric= one of: {known}.")

    def _fail(self, trial: Trial, cause: str) -> None:
        """Mark the trial as failed. If too many have failed, raise instead, so that a resume tries this trial again."""
        failures = 1 + sum(each.state == "failed" for each in self._record.trials)
        if failures > self._settings.max_failure_rate * self._proposer.most_trials:
            again = shlex.join(["longrein", "resume", str(self._planner.root)])
            raise LongreinError(
                f"Trial {trial.number} failed: {cause}\nTo try it again: {again}\n"
                "To go on without the trials that fail, add hydra.sweeper.max_failure_rate=1"
            )
        trial.error = cause
        self._settle(trial, "failed")
        print(f"Trial {trial.number} failed: {printable(cause)}", flush=True)

    def _settle(self, trial: Trial, state: State) -> None:
        """Record a trial's new state, and tell Optuna. If it is to run, hand its jobs to the tracker."""
        trial.state = state
        self._record.write(self._planner.root)
        self._proposer.tell(trial)
        if state == "running":
            self._send(trial)


class CodeCheck:
    """Checks that all of a study's runs ran the same user code, without which they could not be compared.

    Each of the user's modules must be as it was in the first run that used it and gave a result.
    """

    def __init__(self, root: Path, record: StudyRecord) -> None:
        self._first: dict[str, tuple[str, Path]] = {}
        for run in (RunDirectory(root / name) for trial in record.trials if trial.values for name in trial.runs):
            if run.exists():
                self._changed(run)

    def require_same(self, runs: Sequence[RunDirectory]) -> None:
        for run in runs:
            if name := self._changed(run):
                raise LongreinError(
                    f"{name} was edited between {self._first[name][1]} and {run.path}, so the study cannot compare "
                    f"them. Start a new study. Or undo the edit, delete the runs that were made with it, and resume."
                )

    def _changed(self, run: RunDirectory) -> str | None:
        """Note the run's modules, and return the name of one that was different before."""
        code = run.record().get("code", {})
        changed = [name for name in code if self._first.setdefault(name, (code[name], run.path))[0] != code[name]]
        return next(iter(changed), None)


def plan_recorded(planner: Planner, space: Space, record: StudyRecord) -> dict[int, list[Job]]:
    """Return the recorded trials' jobs by trial number. Raise if a run that has begun would be another experiment."""
    planned = {trial.number: plan_trial(planner, space, record, trial) for trial in record.trials if trial.runs}
    for job in (job for jobs in planned.values() for job in jobs if job.directory.has_begun()):
        if (steps := job.directory.config()["steps"]) != job.config["steps"]:
            raise ConfigError(f"This study's trials are compared at steps={steps}. For others, start a new one.")
        resuming.require_same_experiment(job.directory, job.config)
    return planned


def plan_trial(planner: Planner, space: Space, record: StudyRecord, trial: Trial) -> list[Job]:
    jobs = planner.jobs(space.runs(trial.overrides), trial.number * len(space.seeds))
    trial.runs = [os.path.relpath(job.directory.path, planner.root) for job in jobs]
    if any(set(trial.runs) & set(each.runs) for each in record.trials if each is not trial):
        raise LongreinError("hydra.sweep.subdir gives two trials one directory. Put ${hydra.job.num} into it.")
    return jobs


def _cost(run: RunDirectory, name: str, step: float) -> float:
    """A run's cost at a step: in its evaluation or else in training, and 0 if no episode has ended yet."""
    evaluated = run.value_at(f"eval/{name}", step)
    return (run.value_at(f"episode/{name}", step) or 0.0) if evaluated is None else evaluated
