"""The style, panel layout, legend and rendering that all of a report's figures share."""

import io
import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from longrein.report.grouping import Group, caveat_notes
from longrein.tables import MATH, printable

MARK = " \N{DAGGER}"  # after the name of a group with caveats
SHADE: dict[str, Any] = {"alpha": 0.14, "linewidth": 0}

# Okabe and Ito's colours, which colour-blind readers can tell apart. The dashes tell lines apart in greyscale.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", (0, (5, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (1.2, 1.2)))
_STYLE: dict[Any, Any] = {
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": "medium",
    "grid.color": "0.93",
    "legend.frameon": False,
    "legend.fontsize": "small",
    "legend.title_fontsize": "small",
    "legend.handlelength": 2.8,
    "legend.labelspacing": 0.3,
}


class _Size(NamedTuple):
    inches: float | None  # the whole figure's width, where that is fixed
    columns: int
    points: float


_SIZES = {"screen": _Size(None, 3, 10), "page": _Size(6.75, 3, 8), "column": _Size(3.25, 1, 8)}


@dataclass(frozen=True)
class Look:
    """The size of a report's figures, and the groups' labels, whose order fixes each group's colour and dashes."""

    size: str
    labels: Sequence[str]

    def pen(self, label: str) -> dict[str, Any]:
        number = self.labels.index(label)
        return {"color": COLOURS[number % len(COLOURS)], "linestyle": _DASHES[number % len(_DASHES)]}


@contextmanager
def panels(size: str, count: int, legend_lines: int = 0) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yield a figure and its `count` panels. Each panel has room for a legend of `legend_lines` lines."""
    inches, most, points = _SIZES[size]
    columns = min(2 if count == 4 or (inches and legend_lines) else count, most, count)
    rows, width = math.ceil(count / columns), (inches or 4.6 * columns) / columns
    with matplotlib.rc_context(_STYLE | {"font.size": points, "lines.linewidth": points / 6}):
        height = min(max(0.62 * width, 1.7), 2.9) + legend_lines * points / 60
        figure = Figure((width * columns, height * rows), dpi=300 if inches else 150, layout="constrained")
        yield figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def wrapped(text: str, inches: float, **options: Any) -> str:
    """Wrap the text to fit a width of `inches` in small type, and escape it. A formula is never broken."""
    letters, parts = int(inches * 150 / matplotlib.rcParams["font.size"]), printable(text).split(MATH)
    formulas = parts[1::2]  # While the text is wrapped, a word of about its width stands in for each.
    stand_ins = [MATH * max(len(re.sub(r"\\[a-zA-Z]+", "x", each).replace(" ", "")) // 2, 1) for each in formulas]
    parts[1::2] = stand_ins
    text = "".join(parts)
    if len(text) > letters and " " not in text:  # A metric's name is best broken after a slash.
        text = textwrap.fill(text.replace("/", "/ "), letters, break_on_hyphens=False, **options).replace("/ ", "/")
    else:
        text = textwrap.fill(text, letters, break_on_hyphens=False, **options)
    text = text.replace("$", r"\$")
    for formula, stand_in in zip(formulas, stand_ins, strict=True):
        text = f"${formula}$".join(re.split("\n?".join(stand_in), text, maxsplit=1))
    return text


def footnote(notes: Sequence[str], groups: Sequence[Group]) -> str:
    if caveats := caveat_notes(groups):
        notes = [*notes, f"{MARK.strip()} {caveats}"]
    return " ".join(f"{note}." for note in notes)


def legend(figure: Figure, lines: Mapping[str, Any], note: str) -> None:
    """Add a legend below all the panels, and make the figure taller to fit it."""
    width = figure.get_figwidth()
    # The legend gets fewer columns, and then shorter lines, until it is measured to fit.
    wide = [(columns, 1.0) for columns in range(min(len(lines), 6), 0, -1)]
    for columns, share in [*wide, (1, 0.85), (1, 0.7), (1, 0.55)]:
        figure.legends.clear()
        names, title = [wrapped(name, share * (width - 0.6)) for name in lines], wrapped(note, share * (width - 0.2))
        drawn = figure.legend(lines.values(), names, loc="outside lower center", ncols=columns, title=title or None)
        if drawn.get_window_extent().width <= 0.98 * width * figure.dpi:
            break
    drawn.get_title().set_color("0.35")
    figure.set_figheight(figure.get_figheight() + drawn.get_window_extent().height / figure.dpi)


def rendered(figure: Figure, name: str) -> dict[str, bytes]:
    files = {kind: io.BytesIO() for kind in ("png", "pdf")}
    for kind, file in files.items():
        figure.savefig(file, format=kind, metadata={"Software": None} if kind == "png" else {"CreationDate": None})
    return {f"{name}.{kind}": file.getvalue() for kind, file in files.items()}
