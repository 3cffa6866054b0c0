"""A report's section on a study: a table of its trials, and a figure of their values against each searched key."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, StrMethodFormatter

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
    return {folder: StudyRecord.read(folder) for folder in inside if study_record.is_study(folder)}


def name_arms(tuned: Mapping[Path, StudyRecord], groups: Sequence[Group]) -> None:
    """Label the groups on fresh seeds `winner` and `untuned`, unless a label would then repeat on an env."""
    arms = {root / run: name for root, record in tuned.items() for name, runs in record.tests.items() for run in runs}
    names = [arms.get(group.runs[0].status.directory.path, group.label) for group in groups]
    if len({(group.env, name) for group, name in zip(groups, names, strict=True)}) == len(groups):
        for group, name in zip(groups, names, strict=True):
            group.label = name


def describe(name: str, root: Path, record: StudyRecord, size: str) -> Section:
    if record.is_a_population:
        return _population(name, root, record, size)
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


def _population(name: str, root: Path, record: StudyRecord, size: str) -> Section:
    """Tabulate the winner's schedule, and draw every trial's settings over the steps that it trained for."""
    keys, ends = [key.lstrip("+") for key in record.space], [0, *record.halving["rungs"]]
    ends.append(RunDirectory(root / record.trials[0].runs[0]).config()["steps"])
    stages = record.lineage(record.winner) if record.winner else []
    rows = [[each.first_step, each.number, *each.params.values()] for each in stages]
    shown = [[f"{row[0]:,}", *(brief(text(value)) for value in row[1:])] for row in rows]
    about = f"The settings of the winner in {root.name}, chosen by {record.metric} among {len(record.trials)} trials."
    lines: dict[str, Any] = {}
    with drawing.panels(size, len(keys)) as (figure, grid):
        for axes, key in zip(grid, record.space, strict=True):
            places = _places(axes.yaxis, record, key)
            for trial in record.trials:
                span = trial.first_step, ends[len(trial.values)]
                (lines["other trials"],) = axes.plot(span, [places[trial.number]] * 2, color="0.75", linewidth=1)
            if stages:
                steps, heights = [each.first_step for each in stages], [places[each.number] for each in stages]
                (lines["winner"],) = axes.step(
                    [*steps, ends[-1]], heights + heights[-1:], where="post", color=drawing.COLOURS[0]
                )
            axes.set(xlabel="Steps", ylabel=drawing.wrapped(key, 1.7))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        drawing.legend(figure, lines, "")
        files = drawing.rendered(figure, name)
    tables = Table(["From step", "Trial", *keys], shown), Table(["from_step", "trial", *keys], rows)
    return Section(name, "Schedule", about, *tables, files)


def _figure(name: str, record: StudyRecord, keys: Sequence[str], stages: Sequence[str], size: str) -> dict[str, bytes]:
    lines: dict[str, Any] = {}
    with drawing.panels(size, len(keys)) as (figure, grid):
        for axes, key in zip(grid, keys, strict=True):
            places = _places(axes.xaxis, record, key)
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


def _places(axis: Any, record: StudyRecord, key: str) -> dict[int, float]:
    """Set up an axis for `key`, and return each trial's position on it. Categorical choices are evenly spaced."""
    values = {trial.number: trial.params[key] for trial in record.trials if key in trial.params}
    is_numeric = all(type(value) in (int, float) for value in values.values())
    span = record.space.get(key, "interval")
    if is_numeric and ("interval" in span or "range" in span):
        if "log" in span:
            axis.axes.set(**{f"{axis.axis_name}scale": "log"})
            axis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
            if max(values.values()) < 30 * min(values.values()):
                axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        return values
    choices = sorted(set(values.values()), key=None if is_numeric else text)
    axis.set_ticks(range(len(choices)), [drawing.wrapped(text(choice), 0.9) for choice in choices])
    axis.axes.set(**{f"{axis.axis_name}lim": (-0.5, len(choices) - 0.5)})
    return {number: choices.index(value) for number, value in values.items()}
