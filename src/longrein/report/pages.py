"""A report's sections, and rendering them for the terminal, as Markdown, as one HTML page and as LaTeX."""

import base64
import html
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from longrein.report import intervals
from longrein.report.grouping import Group, caveat_notes
from longrein.report.intervals import Estimate, numbers, rounded, with_interval
from longrein.tables import Table, latex_text, markdown_text, printable

_MOST_LETTERS = 900
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100%; zoom: 0.75 }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: 0.25rem 1.2rem 0.25rem 0; border-bottom: 1px solid #ddd }
"""


@dataclass(frozen=True)
class Section:
    """One part of a report. `table` is for readers, and `data` has the unrounded values for `name`.csv."""

    name: str
    title: str
    about: str
    table: Table | None
    data: Table | None = None
    figure: Mapping[str, bytes] = field(default_factory=dict)  # the files `name`.png and `name`.pdf, if it has a figure


def estimate_tables(columns: Sequence[str], entries: Sequence[tuple[list, Estimate, str]]) -> tuple[Table, Table]:
    """Return a section's `table` and `data`.

    Each entry holds a row's leading cells, its estimate and its notes. `columns` names the leading cells and the
    estimate.
    """
    rows = [[*lead, *with_interval(estimate), notes] for lead, estimate, notes in entries]
    data = [[*lead, *numbers(*estimate), notes] for lead, estimate, notes in entries]
    table = Table([*columns, "95% interval", "Notes"], rows).trimmed()
    return table, Table([*map(str.lower, columns), "ci_low", "ci_high", "notes"], data)


def terminal(sections: Sequence[Section]) -> str:
    """Return the report as plain text, without the performance profiles or any long table of settings."""
    parts = []
    for section in sections:
        if section.name == "profiles":
            continue
        table = section.table and section.table.plain()
        is_long = section.name == "settings" and len(table or "") > _MOST_LETTERS
        about = f"{section.about} results.md has them all." if is_long else section.about
        parts.append(textwrap.fill(printable(f"{section.title}. {about}"), 110))
        if table and not is_long:
            parts.append(table)
    return "\n\n".join(parts)


def markdown(sections: Sequence[Section]) -> str:
    parts = []
    for section in sections:
        parts += [f"## {markdown_text(section.title)}", markdown_text(section.about)]
        if section.figure:
            parts.append(f"![{section.title}]({section.name}.png)")
        if section.table:
            parts.append(section.table.markdown())
    return "\n\n".join(parts) + "\n"


def page(sections: Sequence[Section], title: str) -> str:
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>{html.escape(title)}</title><style>{_STYLE}</style><h1>{html.escape(title)}</h1>",
    ]
    for section in sections:
        parts.append(f"<h2>{html.escape(section.title)}</h2><p>{html.escape(section.about)}</p>")
        if section.figure:
            png = base64.b64encode(section.figure[f"{section.name}.png"]).decode()
            parts.append(f'<img alt="{section.title}" src="data:image/png;base64,{png}">')
        if section.table:
            parts.append(f"<div>{section.table.html()}</div>")
    return "\n".join(parts) + "</html>\n"


def latex(groups: Sequence[Group], metrics: Sequence[str]) -> str:
    """Return the final values as LaTeX tables, with a row for each group and a column for each env."""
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
    estimate = intervals.mean(values)
    mean, half = rounded(estimate.value, estimate.high - estimate.value)
    spread = f" \N{PLUS-MINUS SIGN} {half}" if half else ""
    count = f"{len(values)} of {group.seeds}" if len(values) < group.seeds else str(len(values))
    mark = "\N{DAGGER}" if caveat_notes([group]) else ""
    return f"{mean}{spread} ({count})".replace("-", "\N{MINUS SIGN}") + mark
