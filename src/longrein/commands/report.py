"""`longrein report`: write the figures and tables for the runs under some directories."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from longrein.errors import ConfigError
from longrein.report import (
    aggregates,
    choices,
    curve_figure,
    curves,
    grouping,
    pages,
    paper,
    results,
    settings,
    studies,
)
from longrein.report.drawing import Look
from longrein.report.grouping import RETURN, Group
from longrein.report.results import Section
from longrein.status import survey
from longrein.store.ledger import Ledger


def main(options: Namespace) -> None:
    found, root = survey.find_all(options.directories)
    tuned = studies.find(options.directories, found)
    searched = {path for study in tuned.items() for path in studies.searched_runs(*study)}
    runs = grouping.load(survey.survey([run for run in found if run.path not in searched]))
    groups = grouping.group(runs, options.pool_code)
    studies.name_arms(tuned, groups)
    groups, baseline = choices.arrange(groups, options.label, options.baseline)
    objectives = [record.metric for record in tuned.values() if record.metric != RETURN]
    asked = list(dict.fromkeys(options.metric or objectives))
    labels = [*(name for _, name in options.label), *(group.label for group in groups)]
    metrics, look = asked or [RETURN], Look(options.size, list(dict.fromkeys(labels)))

    outputs: dict[str, bytes] = {}
    sections: list[Section | None] = [
        _curves(groups, asked, options, look, outputs),
        results.final_values(groups, metrics),
        results.against_baseline(groups, baseline, metrics) if baseline else None,
        results.other_measures(groups),
        *_across_envs(groups, baseline, options.reference, look, outputs),
    ]
    for number, study in enumerate(tuned.items(), 1):
        section, figure = studies.describe(f"study_{number}" if number > 1 else "study", *study, options.size)
        sections.append(section)
        outputs |= figure
    sections += [*settings.differing(groups), results.caveats(groups, root), results.left_out(runs, groups, root)]
    parts = list(filter(None, sections))
    outputs |= {f"{section.name}.csv": section.data.csv().encode() for section in parts if section.data}
    outputs["results.tex"] = paper.latex(groups, metrics).encode()
    outputs["results.md"] = pages.markdown(parts).encode()
    outputs["report.html"] = pages.page(parts, outputs, root.name).encode()
    out = (options.out or options.directories[0] / "report").expanduser()
    _write(out, outputs)
    print(f"{pages.terminal([*parts[1:], parts[0]])}\nWrote {', '.join(outputs)} to {out}")


def _curves(
    groups: Sequence[Group], metrics: Sequence[str], options: Namespace, look: Look, outputs: dict[str, bytes]
) -> Section:
    """Return the section of learning curves, and add its figure to `outputs`.

    Without `metrics`, it draws training returns if all runs are online and were evaluated at most once after step 0.
    """
    counted = [run for group in groups for run in group.counted]
    if not counted:
        return Section("curves", "Curves", "There are none, since no run has finished.", None)
    if not metrics:
        sparse = all((run.series(RETURN)[0] > 0).sum() < 2 for run in counted)
        online = all(run.status.summary.get("train_return") is not None for run in counted)
        metrics = ["episode/return" if sparse and online else RETURN]
    drawn, lacking = [], []
    for metric in metrics:
        each = [(group, curves.of(group, metric, options.x, options.smooth)) for group in groups if group.counted]
        if not any(curve for _, curve in each):
            known = sorted({key for row in counted[0].status.directory.rows() for key in row})
            raise ConfigError(f"No run has logged {metric}. The first has: {', '.join(known) or 'no rows'}.")
        drawn += [curve for _, curve in each if curve]
        if without := [f"{group.label} on {group.env}" for group, curve in each if not curve]:
            lacking.append(f"{metric} was not logged by: {'; '.join(without)}")
    figure, notes = curve_figure.draw(
        drawn, curve_figure.Manner(options.x, options.smooth, options.band, options.seeds), look
    )
    outputs |= figure
    about = " ".join(f"{note}." for note in [f"The mean of {' and '.join(metrics)} over seeds", *notes, *lacking])
    return Section("curves", "Curves", about, None, curves.table(drawn, options.x, options.smooth), "curves")


def _across_envs(
    groups: Sequence[Group], baseline: Sequence[Group], reference: Path | None, look: Look, outputs: dict[str, bytes]
) -> list[Section | None]:
    if len({group.env for group in groups if group.counted}) < (1 if reference else 2):
        return []
    ranges = choices.references(reference, groups) if reference else aggregates.observed_ranges(groups)
    source = f"the scores in {reference.name}" if reference else "the lowest and highest evaluation in this report"
    methods = aggregates.methods_of(groups, ranges)
    means = aggregates.interquartile_means(groups, methods, ranges, source)
    if not methods:
        return [means]
    profiles, figure = aggregates.profiles(methods, look)
    outputs |= figure
    return [means, aggregates.improvements(methods, baseline[0].label if baseline else None), profiles]


def _write(out: Path, outputs: dict[str, bytes]) -> None:
    """Replace any earlier report in `out`. Files that the user has added or edited are kept."""
    ledger = Ledger(out)
    ledger.write(outputs, "Move that away, or choose another directory with --out.")
    ledger.remove(set(ledger.names()) - set(outputs))
