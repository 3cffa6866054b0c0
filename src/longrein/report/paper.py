"""The final values as a LaTeX table: a row for each group, and a column for each env."""

from collections.abc import Sequence

from longrein.report import intervals
from longrein.report.grouping import Group, caveat_notes
from longrein.report.rounding import rounded
from longrein.tables import Table, latex_text


def latex(groups: Sequence[Group], metrics: Sequence[str]) -> str:
    envs, labels = (list(dict.fromkeys(getattr(group, name) for group in groups)) for name in ("env", "label"))
    parts = ["% Needs \\usepackage{booktabs}."]
    for metric in metrics:
        cells = {(group.label, group.env): _cell(group, metric) for group in groups}
        table = Table([metric, *envs], [[label, *(cells.get((label, env)) for env in envs)] for label in labels])
        parts += [table.latex(), r"\par\smallskip"]
    note = "Mean \N{PLUS-MINUS SIGN} half its 95% t interval (seeds)."
    note += f" \N{DAGGER} {caveats}." if (caveats := caveat_notes(groups)) else ""
    return "\n".join([*parts, rf"{{\footnotesize {latex_text(note)}}}"]) + "\n"


def _cell(group: Group, metric: str) -> str | None:
    if not len(values := group.finals(metric)):
        return None
    estimate, seeds = intervals.mean(values), len({run.seed for run in group.runs})
    mean, half = rounded(estimate.value, estimate.high - estimate.value)
    spread = f" \N{PLUS-MINUS SIGN} {half}" if half else ""
    count = f"{len(values)} of {seeds}" if len(values) < seeds else str(len(values))
    mark = "\N{DAGGER}" if caveat_notes([group]) else ""
    return f"{mean}{spread} ({count})".replace("-", "\N{MINUS SIGN}") + mark
