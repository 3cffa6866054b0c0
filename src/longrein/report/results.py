"""A report's numbers, as tables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from longrein.report import intervals
from longrein.report.grouping import Group, Run, split
from longrein.tables import Table


@dataclass(frozen=True)
class Section:
    """A table for readers. `data` is the same for programs, unrounded, and goes into `name`.csv."""

    name: str
    title: str
    about: str
    table: Table | None
    data: Table | None = None


def final_returns(groups: Sequence[Group]) -> Section:
    shown, data = [], []
    for group in groups:
        returns, seeds = group.returns, len({run.seed for run in group.runs})
        estimate = intervals.mean(returns) if len(returns) else intervals.Estimate(*[math.nan] * 3)
        median = float(np.median(returns)) if len(returns) else math.nan
        steps = max((run.standing.summary["steps"] for run in group.counted), default=None)
        count = str(seeds) if len(returns) == seeds else f"{len(returns)} of {seeds}"
        middle, *rounded = _rounded(median, *estimate)
        shown.append([group.env, group.label, steps and f"{steps:,}", count, *_with_interval(rounded), middle])
        data.append([group.env, group.label, steps, len(returns), seeds - len(returns), *_numbers(*estimate, median)])
    about = "The final policy's evaluation return over the seeds that finished, with Student's t interval of the mean."
    return Section(
        "results",
        "Final returns",
        about,
        Table(["Env", "Group", "Steps", "Seeds", "Mean", "95% interval", "Median"], shown),
        Table(["env", "group", "steps", "seeds", "unfinished", "mean", "ci_low", "ci_high", "median"], data),
    )


def other_measures(groups: Sequence[Group]) -> Section | None:
    """Success, the keys of `env.info`, and the envs of `eval.envs`."""
    shown, data = [], []
    for group in groups:
        summaries = [run.standing.summary for run in group.counted]
        for name in dict.fromkeys(name for summary in summaries for name in summary.get("measures", ())):
            values = np.array([summary[name] for summary in summaries if summary.get(name) is not None])
            if len(values):
                estimate = intervals.mean(values)
                shown.append([group.env, group.label, name, len(values), *_with_interval(_rounded(*estimate))])
                data.append([group.env, group.label, name, len(values), *_numbers(*estimate)])
    about = "The last value of each, as a mean over the seeds that logged it, with Student's t interval."
    tables = (
        Table(["Env", "Group", "Measure", "Seeds", "Mean", "95% interval"], shown),
        Table(["env", "group", "measure", "seeds", "mean", "ci_low", "ci_high"], data),
    )
    return Section("measures", "Other measures", about, *tables) if shown else None


def across_envs(groups: Sequence[Group], ranges: Mapping[str, tuple[float, float]]) -> Section | None:
    """`ranges` holds the returns that score 0 and 1 on each env."""
    if len(ranges) < 2:
        return None
    shown, data, lacking = [], [], []
    for method in split(groups, lambda group: group.label):
        scores = [_normalized(group.returns, *ranges[group.env]) for group in method if len(group.returns)]
        if len(scores) < len(ranges):
            lacking.append(method[0].label)
            continue
        estimate, runs = intervals.interquartile_mean(scores, np.random.default_rng(0)), sum(map(len, scores))
        shown.append([method[0].label, len(scores), runs, *_with_interval(_rounded(*estimate))])
        data.append([method[0].label, len(scores), runs, *_numbers(*estimate)])
    if not shown:
        return Section("aggregate", "Across envs", "No group has a finished run on every env.", None)
    scales = "; ".join(f"{env} {low:.5g} to {high:.5g}" for env, (low, high) in ranges.items())
    about = (
        "The interquartile mean of normalised final returns, with a stratified bootstrap interval. "
        f"On each env, 0 and 1 are the lowest and highest evaluation in this report ({scales})."
    )
    about += f" Left out, for lack of a finished run on some env: {'; '.join(lacking)}." * bool(lacking)
    return Section(
        "aggregate",
        "Across envs",
        about,
        Table(["Group", "Envs", "Runs", "IQM", "95% interval"], shown),
        Table(["group", "envs", "runs", "iqm", "ci_low", "ci_high"], data),
    )


def left_out(runs: Sequence[Run], groups: Sequence[Group], root: Path) -> Section:
    """Its data lists every run."""
    names = {id(run): (group.env, group.label) for group in groups for run in group.runs}
    shown, data = [], []
    for run in runs:
        standing, (env, label) = run.standing, names.get(id(run), (None, None))
        path, summary = _name(run, root), standing.summary
        cause = standing.error or (run.repeats and f"It repeats {_name(run.repeats, root)}.")
        cause = cause or ("It has no return." if standing.state == "finished" and not run.counts else None)
        final = summary["eval_return"] if standing.state == "finished" else None
        results = [summary.get("steps"), final, summary.get("train_seconds"), summary.get("exact")]
        data.append([path, env, label, run.seed, standing.state, run.counts, *results, cause])
        if not run.counts:
            shown.append([path, env, label, run.seed, standing.state, cause])
    header = ["run", "env", "group", "seed", "state", "counted", "steps", "eval_return", "seconds", "exact", "cause"]
    about = f"{len(shown)} of {len(runs)} runs are in no figure above. If the weaker seeds failed, the means flatter."
    return Section(
        "runs",
        "Runs left out",
        about if shown else f"None: all {len(runs)} runs finished.",
        Table(["Run", "Env", "Group", "Seed", "State", "Cause"], shown) if shown else None,
        Table(header, data),
    )


def caveats(groups: Sequence[Group], root: Path) -> Section | None:
    """What the counted runs differ in that no config shows."""
    counted = [(group, run) for group in groups for run in group.counted]
    versions: dict[str, dict[str, int]] = {}
    for _, run in counted:
        for file, digest in run.standing.code.items():
            known = versions.setdefault(file, {})
            known.setdefault(digest, len(known) + 1)
    shown = []
    for group, run in counted:
        code = [(file, versions[file][digest], len(versions[file])) for file, digest in run.standing.code.items()]
        notes = [f"Ran version {number} of {count} of {file}." for file, number, count in code if count > 1]
        notes += [f"Not exact since {cause}." for cause in run.standing.summary.get("inexact_because", ())]
        if cause := run.standing.summary.get("ended_because"):
            notes.append(f"Ended at step {run.standing.summary['steps']:,}: {cause}.")
        if run.standing.summary["eval_return"] is None:
            notes.append("It had no evaluation, so its return is that of its last training episodes.")
        if notes:
            shown.append([_name(run, root), group.env, group.label, run.seed, " ".join(notes)])
    about = "These runs count above, with a reservation."
    return (
        Section("caveats", "Caveats", about, Table(["Run", "Env", "Group", "Seed", "Note"], shown)) if shown else None
    )


def _name(run: Run, root: Path) -> str:
    return str(run.standing.directory.path.relative_to(root))


def _normalized(returns: np.ndarray, low: float, high: float) -> np.ndarray:
    return (returns - low) / (high - low) if high > low else np.ones_like(returns)


def _numbers(*values: float) -> list[float | None]:
    return [None if math.isnan(value) else float(value) for value in values]


def _rounded(*values: float) -> list[str | None]:
    """To the same number of decimals: four digits of the largest, and at most three."""
    largest = max((abs(value) for value in values if not math.isnan(value)), default=0)
    decimals = max(3 - math.floor(math.log10(largest)), 0) if largest >= 1 else 3
    form = f"z.{decimals}f" if largest >= 0.01 or not largest else ".3g"
    return [None if math.isnan(value) else format(value, form) for value in values]


def _with_interval(rounded: Sequence[str | None]) -> list[str | None]:
    value, low, high = rounded
    return [value, low and f"{low} to {high}"]
