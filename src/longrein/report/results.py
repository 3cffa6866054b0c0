"""A report's tables of final values, baseline differences, differing settings, left-out runs and caveats."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from longrein.report import intervals
from longrein.report.grouping import CODE, RETURN, Group, Run, caveat_notes, code_versions, split
from longrein.report.intervals import numbers, with_interval
from longrein.report.pages import Section, estimate_tables
from longrein.store.directory import final_costs
from longrein.tables import Table, brief

_ABSENT = "-"


def final_values(groups: Sequence[Group], metrics: Sequence[str]) -> Section:
    rows, data = [], []
    for metric, group in itertools.product(metrics, groups):
        values, seeds, notes = group.finals(metric), group.seeds, caveat_notes([group])
        estimate = intervals.mean(values)
        median = float(np.median(values)) if len(values) else math.nan
        steps = max((run.status.summary["steps"] for run in group.counted), default=None)
        count = str(seeds) if len(values) == seeds else f"{len(values)} of {seeds}"
        name = metric if list(metrics) != [RETURN] else ""
        rows.append(
            [group.env, group.label, name, steps and f"{steps:,}", count, *with_interval(estimate, median), notes]
        )
        figures = [steps, len(values), seeds - len(group.counted), *numbers(*estimate, median)]
        data.append([group.env, group.label, *figures, metric, notes])
    subject = "The final policy's evaluation return" if list(metrics) == [RETURN] else "Each metric's last value"
    header = ["env", "group", "steps", "seeds", "unfinished", "mean", "ci_low", "ci_high", "median", "metric", "notes"]
    return Section(
        "results",
        "Final returns" if list(metrics) == [RETURN] else "Final values",
        f"{subject} over the seeds that finished, with Student's t interval of the mean.",
        Table(["Env", "Group", "Metric", "Steps", "Seeds", "Mean", "95% interval", "Median", "Notes"], rows).trimmed(),
        Table(header, data),
    )


def against_baseline(groups: Sequence[Group], baseline: Sequence[Group], metrics: Sequence[str]) -> Section:
    rows, data = [], []
    for metric, base, group in itertools.product(metrics, baseline, groups):
        if group.env == base.env and group is not base:
            estimate = intervals.difference(group.finals(metric), base.finals(metric))
            name, notes = metric if list(metrics) != [RETURN] else "", caveat_notes([group, base])
            rows.append([group.env, group.label, name, *with_interval(estimate), notes])
            data.append([group.env, group.label, base.label, metric, *numbers(*estimate), notes])
    about = f"Each group's mean less that of {baseline[0].label}, with Welch's interval. "
    about += "Each interval holds by itself: among many comparisons, some will exclude 0 by chance."
    if lacking := dict.fromkeys(group.env for group in groups if group.env not in {base.env for base in baseline}):
        about += f" The baseline did not run on {'; '.join(lacking)}."
    return Section(
        "differences",
        "Against the baseline",
        about,
        Table(["Env", "Group", "Metric", "Difference", "95% interval", "Notes"], rows).trimmed() if rows else None,
        Table(["env", "group", "baseline", "metric", "difference", "ci_low", "ci_high", "notes"], data),
    )


def limits(groups: Sequence[Group]) -> Section | None:
    """Tabulate each limited cost against its limit."""
    rows, data = [], []
    for group in groups:
        finals = [final_costs(run.status.summary) for run in group.counted]
        for name, limit in group.limits.items():
            if len(costs := np.array([each[name] for each in finals if name in each])):
                estimate, kept = intervals.mean(costs), int((costs <= limit).sum())
                lead = [group.env, group.label, name]
                rows.append([*lead, f"{limit:g}", *with_interval(estimate), f"{kept} of {len(costs)}"])
                data.append([*lead, *numbers(limit, *estimate), kept, len(costs)])
    about = "The final policy's summed cost in an episode, as a mean over the seeds with Student's t interval."
    table = Table(["Env", "Group", "Cost", "Limit", "Mean", "95% interval", "Seeds within it"], rows)
    header = ["env", "group", "cost", "limit", "mean", "ci_low", "ci_high", "seeds_within", "seeds"]
    return Section("limits", "Limits", about, table, Table(header, data)) if rows else None


def other_measures(groups: Sequence[Group]) -> Section | None:
    """Tabulate the final values of success, the keys of `env.info`, and the envs of `eval.envs`."""
    entries = []
    for group in groups:
        summaries = [run.status.summary for run in group.counted]
        for name in dict.fromkeys(name for summary in summaries for name in summary.get("measures", ())):
            values = np.array([summary[name] for summary in summaries if summary.get(name) is not None])
            if len(values):
                lead = [group.env, group.label, name, len(values)]
                entries.append((lead, intervals.mean(values), caveat_notes([group])))
    about = "The last value of each, as a mean over the seeds that logged it, with Student's t interval."
    tables = estimate_tables(["Env", "Group", "Measure", "Seeds", "Mean"], entries)
    return Section("measures", "Other measures", about, *tables) if entries else None


def left_out(runs: Sequence[Run], groups: Sequence[Group], root: Path) -> Section:
    """Tabulate the runs that the results leave out, and why. The section's `data` lists every run."""
    names = {id(run): (group.env, group.label) for group in groups for run in group.runs}
    rows, data = [], []
    for run in runs:
        status, (env, label) = run.status, names.get(id(run), (None, None))
        path, summary = _name(run, root), status.summary
        cause = status.error or (run.repeats and f"It repeats {_name(run.repeats, root)}.")
        cause = cause or ("It has no return." if status.state == "finished" and not run.counts else None)
        final = summary["eval_return"] if status.state == "finished" else None
        results = [summary.get("steps"), final, summary.get("train_seconds"), summary.get("exact")]
        notes = "; ".join(run.caveat_notes) if status.state == "finished" else None
        data.append([path, env, label, run.seed, status.state, run.counts, *results, cause, notes])
        if not run.counts:
            rows.append([path, env, label, run.seed, status.state, cause])
    header = ["run", "env", "group", "seed", "state", "counted", "steps", "eval_return", "seconds", "exact"]
    header += ["cause", "notes"]
    about = (
        f"{len(rows)} of {len(runs)} runs are in no figure above. If the weaker seeds failed, the means are too high."
    )
    return Section(
        "runs",
        "Runs left out",
        about if rows else f"None: all {len(runs)} runs finished.",
        Table(["Run", "Env", "Group", "Seed", "State", "Cause"], rows) if rows else None,
        Table(header, data),
    )


def caveats(groups: Sequence[Group], root: Path) -> Section | None:
    """Tabulate the counted runs that have a caveat which no config shows, such as an early end or pooled code."""
    counted = [(group, run) for group in groups for run in group.counted]
    rows = []
    for (group, run), versions in zip(counted, code_versions([run for _, run in counted]), strict=True):
        notes = [f"Ran version {version} of {key.removeprefix(CODE)}." for key, version in versions.items()]
        notes = notes if run.is_pooled else []
        notes += [f"Not exact since {cause}." for cause in run.status.summary.get("inexact_because", ())]
        if run.cut_at:
            notes.append(f"Episodes were cut at eval.max_steps in {len(run.cut_at)} of its evaluations.")
        if cause := run.status.summary.get("ended_because"):
            notes.append(f"Ended at step {run.status.summary['steps']:,}: {cause}.")
        if run.status.summary["eval_return"] is None:
            notes.append("It had no evaluation, so its return is that of its last training episodes.")
        if notes:
            rows.append([_name(run, root), group.env, group.label, run.seed, " ".join(notes)])
    about = "These runs count above, with a caveat."
    return Section("caveats", "Caveats", about, Table(["Run", "Env", "Group", "Seed", "Note"], rows)) if rows else None


def differing_settings(groups: Sequence[Group]) -> list[Section]:
    """Return a table of differing settings for each env. The CSV data also has those that differ only between envs."""
    sections = []
    for on_env in split(groups, lambda group: group.env):
        if keys := _differing_keys(on_env):
            grid = [["Key", *(group.label for group in on_env)]]
            grid += [[key, *(brief(_setting(group, key), 6) for group in on_env)] for key in keys]
            if len(on_env) > max(len(keys), 4):
                grid = [list(line) for line in zip(["Group", *grid[0][1:]], *grid[1:], strict=True)]
            about = f"The groups differ in {len(keys)} of their config's values."
            sections.append(Section("settings", f"Settings on {on_env[0].env}", about, Table(grid[0], grid[1:])))
    keys = _differing_keys(groups)
    rows = [[group.env, group.label, key, _setting(group, key)] for group in groups for key in keys]
    data = Table(["env", "group", "key", "value"], [row for row in rows if row[-1] != _ABSENT])
    return [*sections, Section("settings", "", "", None, data)] if keys else []


def _differing_keys(groups: Sequence[Group]) -> list[str]:
    keys = dict.fromkeys(key for group in groups for key in group.runs[0].settings if not key.startswith("logger."))
    varying = [key for key in keys if len({_setting(group, key) for group in groups}) > 1]
    return [key for key in varying if key.removesuffix("._target_") not in {*varying} - {key}]


def _setting(group: Group, key: str) -> str:
    """Return the key's values in the group, joined by slashes. Its runs may differ in settings such as the device."""
    return " / ".join(sorted({run.settings.get(key, _ABSENT) for run in group.runs}))


def _name(run: Run, root: Path) -> str:
    return str(run.status.directory.path.relative_to(root))
