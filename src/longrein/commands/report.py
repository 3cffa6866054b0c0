"""`longrein report`: write the figures and tables for the runs under some directories."""

from argparse import Namespace

from longrein.errors import ConfigError
from longrein.report import aggregates, curves, grouping, labels, pages, results, studies, wording
from longrein.report.drawing import Look
from longrein.report.grouping import RETURN
from longrein.status import survey
from longrein.store.ledger import Ledger
from longrein.store.study_record import searched_runs
from longrein.tables import MATH


def main(options: Namespace) -> None:
    if options.math:
        _mark_the_math(options)
    found, root = survey.find_all(options.directories)
    tuned = studies.find(options.directories, found)
    searched = {path for study in tuned.items() for path in searched_runs(*study)}
    runs = grouping.load(survey.survey([run for run in found if run.path not in searched]))
    groups = labels.assign(grouping.group(runs, options.pool_code))
    studies.name_arms(tuned, groups)
    groups, baseline = labels.arrange(groups, options.label, options.baseline)
    wording.name_envs(groups, options.env_label)
    objectives = [record.metric for record in tuned.values() if record.metric != RETURN]
    asked = list(dict.fromkeys(options.metric or objectives))
    names = [*(name for _, name in options.label), *(group.label for group in groups)]
    metrics, look = asked or [RETURN], Look(options.size, list(dict.fromkeys(names)))

    style = options.x, options.smooth, options.band, options.seeds, options.unfinished
    candidates = [
        curves.section(groups, asked, curves.Options(*style, options.x_label, options.y_label, options.bounds), look),
        results.final_values(groups, metrics),
        results.against_baseline(groups, baseline, metrics) if baseline else None,
        results.limits(groups),
        results.other_measures(groups),
        *aggregates.sections(groups, baseline[0].label if baseline else None, options.reference, look),
    ]
    for number, study in enumerate(tuned.items(), 1):
        candidates.append(studies.describe(f"study_{number}" if number > 1 else "study", *study, options.size))
    candidates += results.differing_settings(groups)
    candidates += [results.caveats(groups, root), results.left_out(runs, groups, root)]
    sections = list(filter(None, candidates))
    shown = [section for section in sections if section.title]  # The others are only CSV files.

    outputs = {name: content for section in sections for name, content in section.figure.items()}
    outputs |= {f"{section.name}.csv": _plain(section.data.csv()).encode() for section in sections if section.data}
    outputs["results.tex"] = pages.latex(groups, metrics).encode()
    outputs["results.md"] = pages.markdown(shown).encode()
    outputs["report.html"] = _plain(pages.page(shown, root.name)).encode()
    out = (options.out or options.directories[0] / "report").expanduser()
    ledger = Ledger(out)  # It replaces an earlier report, and keeps the files that the user has added or edited.
    ledger.write(outputs, "Move that away, or choose another directory with --out.")
    ledger.remove(set(ledger.names()) - set(outputs))
    print(f"{_plain(pages.terminal([*shown[1:], shown[0]]))}\nWrote {', '.join(outputs)} to {out}")


def _mark_the_math(options: Namespace) -> None:
    """Only the names that the user has typed may hold formulas."""
    names = [*(name for _, name in [*options.label, *options.env_label]), options.x_label or "", *options.y_label]
    if not any("$" in name for name in names):
        raise ConfigError("--math has no effect, since no label has a formula between dollar signs.")
    if options.baseline in names:
        options.baseline = wording.with_math(options.baseline)
    for pair in [*options.label, *options.env_label]:
        pair[1] = wording.with_math(pair[1])
    options.x_label = options.x_label and wording.with_math(options.x_label)
    options.y_label = [*map(wording.with_math, options.y_label)]


def _plain(text: str) -> str:
    return text.replace(MATH, "$")
