"""A report's section on a study: a table of its trials, and a figure of their values against each searched key."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from longrein.report import drawing
from longrein.report.grouping import Group
from longrein.report.intervals import rounded
from longrein.report.pages import Section
from longrein.store import study_record
from longrein.store.config_values import text
from longrein.store.directory import RunDirectory
from longrein.store.study_record import StudyRecord
from longrein.tables import Table, brief


def find(roots: Sequence[Path], runs: Sequence[RunDirectory]) -> dict[Path, StudyRecord]:
    """Return the studies at or under the roots that hold any of these runs."""
    tops = {root.expanduser().resolve() for root in roots}
    folders = dict.fromkeys(folder for run in runs for folder in run.path.parents)
    inside = [folder for folder in folders if tops & {folder, *folder.parents}]
    return {folder: StudyRecord.read(folder) for folder in inside if (folder / study_record.NAME).exists()}


def searched_runs(root: Path, record: StudyRecord) -> set[Path]:
    """Return the study's runs that a report leaves out once a run on the fresh seeds has finished. These are the
    search's runs and the tests of earlier winners, which would flatter the result."""
    tested = {root / name for names in record.tests.values() for name in names}
    if not any(RunDirectory(path).is_finished() for path in tested):
        return set()
    earlier = {path.parent for path in (root / study_record.TESTS).rglob("run.json")} - tested
    return earlier | {root / name for trial in record.trials for name in trial.runs}


def name_arms(tuned: Mapping[Path, StudyRecord], groups: Sequence[Group]) -> None:
    """Label the groups on fresh seeds `winner` and `untuned`, unless a label would then repeat on an env."""
    arms = {root / run: name for root, record in tuned.items() for name, runs in record.tests.items() for run in runs}
    names = [arms.get(group.runs[0].status.directory.path, group.label) for group in groups]
    if len({(group.env, name) for group, name in zip(groups, names, strict=True)}) == len(groups):
        for group, name in zip(groups, names, strict=True):
            group.label = name


def describe(name: str, root: Path, record: StudyRecord, size: str) -> Section:
    keys, rungs = list(dict.fromkeys(key for trial in record.trials for key in trial.params)), record.halving["rungs"]
    stages = [*(f"at step {rung:,}" for rung in rungs), "at the end"]
    places = [trial.number for rung in reversed(range(len(stages))) for trial in record.ranked(rung)]
    order = dict.fromkeys([*places, *range(len(record.trials))])
    rows, data = [], []
    for trial in (record.trials[number] for number in order):
        params, missing = [trial.params.get(key) for key in keys], [None] * (len(stages) - len(trial.values))
        note = trial.error or "; ".join(trial.notes)
        cells = [brief(text(value)) for value in params]
        rows.append([trial.number, trial.state, *cells, *rounded(*trial.values), *missing, note])
        data.append([trial.number, trial.state, *params, *trial.values, *missing, note])
    about = f"{record.metric} in {root.name}, best first, as a mean over the seeds {text(record.seeds)}. These values "
    about += "chose the winner, so the best of them are partly luck: quote those of the fresh seeds."
    table = Table(["Trial", "State", *keys, *(stage.capitalize() for stage in stages), "Notes"], rows).trimmed()
    columns = ["trial", "state", *keys, *(f"step_{rung}" for rung in rungs), "final", "notes"]
    files = _figure(name, record, keys, stages, size) if record.ranked(0) and keys else {}
    return Section(name, "Trials", about, table, Table(columns, data), files)


def _figure(name: str, record: StudyRecord, keys: Sequence[str], stages: Sequence[str], size: str) -> dict[str, bytes]:
    lines: dict[str, Any] = {}
    with drawing.panels(size, len(keys)) as (figure, grid):
        for axes, key in zip(grid, keys, strict=True):
            places = _places(axes, record, key)
            for rung, stage in enumerate(stages):
                points = [
                    (places[each.number], each.values[rung]) for each in record.ranked(rung) if each.number in places
                ]
                colour = drawing.COLOURS[(len(stages) - 1 - rung) % len(drawing.COLOURS)]
                if points:
                    style: Any = {"marker": "o^sDv"[(len(stages) - 1 - rung) % 5], "color": colour, "alpha": 0.8}
                    (lines[stage],) = axes.plot(*zip(*points, strict=True), linestyle="", markersize=4, **style)
            if (winner := record.winner) and winner.number in places:
                ring: Any = {"markersize": 10, "markerfacecolor": "none", "markeredgecolor": "black"}
                (lines["winner"],) = axes.plot(places[winner.number], winner.values[-1], "o", **ring)
            axes.set(xlabel=drawing.wrapped(key, 2), ylabel=drawing.wrapped(record.metric, 1.7))
        failed = sum(trial.state == "failed" for trial in record.trials)
        drawing.legend(figure, lines, f"{failed} of {len(record.trials)} trials failed." if failed else "")
        return drawing.rendered(figure, name)


def _places(axes: Axes, record: StudyRecord, key: str) -> dict[int, float]:
    """Set up the x axis for `key`, and return each trial's position on it. Categorical choices are evenly spaced."""
    values = {trial.number: trial.params[key] for trial in record.trials if key in trial.params}
    is_numeric = all(type(value) in (int, float) for value in values.values())
    span = record.space.get(key, "interval")
    if is_numeric and ("interval" in span or "range" in span):
        if "log" in span:
            axes.set_xscale("log")
            axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
            if max(values.values()) < 30 * min(values.values()):
                axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        return values
    choices = sorted(set(values.values()), key=None if is_numeric else text)
    axes.set_xticks(range(len(choices)), [drawing.wrapped(text(choice), 0.9) for choice in choices])
    axes.set_xlim(-0.5, len(choices) - 0.5)
    return {number: choices.index(value) for number, value in values.items()}
