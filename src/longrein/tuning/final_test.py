"""A study's final test. The best trial is partly luck, so it runs again on fresh seeds, beside the untuned preset."""

import logging
import os
import shlex
from collections.abc import Sequence

import numpy as np

from longrein.config.overrides import key_of
from longrein.errors import ConfigError, LongreinError
from longrein.launch import planning, sweep
from longrein.launch.base import Job, Launcher
from longrein.launch.planning import Planner
from longrein.report import intervals
from longrein.report.intervals import in_words
from longrein.status import survey
from longrein.store.directory import RunDirectory
from longrein.store.study_record import TESTS, StudyRecord, Trial
from longrein.tuning import population, result_files
from longrein.tuning.search import CodeCheck
from longrein.tuning.settings import Settings
from longrein.tuning.space import Space
from longrein.tuning.tracker import Tracker

log = logging.getLogger(__name__)


def conclude(planner: Planner, space: Space, settings: Settings, record: StudyRecord, launcher: Launcher) -> None:
    """Write the study's result files, test the winner on fresh seeds, and print the outcome."""
    root, winner = planner.root, record.winner
    if not winner:
        raise LongreinError(f"No trial has finished. `longrein status {shlex.quote(str(root))}` says why.")
    result_files.write_best(root, record, winner)
    write = result_files.write_schedule if record.is_a_population else result_files.write_preset
    command = write(planner, space, record, winner)
    seeds = range(max(space.seeds) + 1, max(space.seeds) + 1 + settings.test_seeds)
    arms = _plan(planner, space, winner, seeds) if seeds else {}
    if arms and record.is_a_population:
        arms["winner"] = population.replay(planner, space, record, launcher, seeds)
    record.tests = {name: [os.path.relpath(job.directory.path, root) for job in jobs] for name, jobs in arms.items()}
    record.write(root)
    tests = [job for jobs in arms.values() for job in jobs]
    if tests:
        print(f"Testing on the fresh seeds {seeds[0]} to {seeds[-1]}.", flush=True)
        sweep.freeze(tests, planner.composer.origin)
        tracker = Tracker(root, launcher.remote)
        tracker.send(tests)
        launcher.serve(root, tests, tracker.until_all_arrive)
        CodeCheck(root, record).require_same([job.directory for job in tests if job.directory.is_finished()])
    searched = [RunDirectory(root / name) for trial in record.trials for name in trial.runs]
    failed = sum(trial.state == "failed" for trial in record.trials)
    about = "; ".join([f"{winner.values[-1]:.5g}, in {root / winner.runs[0]}", *winner.notes])
    failures = f" ({failed} failed)" if failed else ""
    lines = [
        ("Best", f"{shlex.join(winner.overrides)} ({about})"),
        *(_compare(arms, record.metric) or [("", "The best of many trials is partly luck. Run it on new seeds.")]),
        ("Budget", f"{len(record.trials)} trials{failures}: {_spent(searched)}"),
    ]
    if tests:
        lines.append(("", f"and for the test, {_spent([job.directory for job in tests])}"))
    lines += [("Use", command), ("Report", shlex.join(["longrein", "report", str(root)]))]
    print("", *(f"  {name:<9}{line}" for name, line in lines), sep="\n")


def _plan(planner: Planner, space: Space, winner: Trial, seeds: range) -> dict[str, list[Job]]:
    """Plan the runs of the winner and the untuned preset. Both use the winner's agent and env, if those vary."""
    kept = [item for item in winner.overrides if key_of(item) in ("agent", "env", "env.id")]
    folder = f"{TESTS}/untuned_like_{winner.number}" if kept else f"{TESTS}/untuned"
    arms = {"winner": planner.jobs(space.runs(winner.overrides, seeds), folder=f"{TESTS}/trial_{winner.number}")}
    try:
        return arms | {"untuned": planner.jobs(space.runs(kept, seeds), folder=folder)}
    except ConfigError as error:
        log.warning(f"There is no untuned run to compare with. {planning.cause_of(error)}")
        return arms


def _compare(arms: dict[str, list[Job]], metric: str) -> list[tuple[str, str]]:
    lines, scores, has_caveats = [], [], False
    for name, jobs in arms.items():
        finished = [each for each in survey.survey([job.directory for job in jobs]) if each.state == "finished"]
        values = [each.directory.value_at(metric) for each in finished]
        scores.append(np.array([value for value in values if value is not None]))
        count = len(scores[-1])
        seeds = f"{count} of {len(jobs)}" if count < len(jobs) else str(count)
        seeds += " fresh seeds" if len(jobs) > 1 else " fresh seed"
        notes = "".join(f"; {note}" for note in sorted({note for each in finished for note in each.caveat_notes}))
        has_caveats |= bool(notes) or count < len(jobs)
        score = in_words(intervals.mean(scores[-1])) if count else "-"
        lines.append((name.title(), f"{metric} {score} on {seeds}{notes}"))
    if len(scores) == 2 and all(map(len, scores)):
        change = in_words(intervals.difference(*scores))
        lines.append(("Change", f"{change}, with these caveats" if has_caveats else change))
    return lines


def _spent(runs: Sequence[RunDirectory]) -> str:
    summaries = [run.summary() for run in runs]
    steps, seconds = (sum(summary.get(key, 0) for summary in summaries) for key in ("steps", "train_seconds"))
    for fork in (fork for run in runs if run.exists() for fork in run.record().get("forks", [])[-1:]):
        if not fork.get("continues"):  # What came before the fork is counted with its parent.
            steps, seconds = steps - fork["step"], seconds - fork["seconds"]
    return f"{len(runs)} runs, {steps:,} steps, {seconds / 60:,.1f} minutes of training"
