"""Learning curves: the mean over a group's seeds, with its 95% band."""

import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from longrein.report import intervals
from longrein.report.grouping import Group, Run, split
from longrein.tables import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart. The dashes say the same in grey.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", (0, (5, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (1.2, 1.2)))
_TITLES = {"eval/return": "Evaluation return", "episode/return": "Training return"}
_CROWD, _PER_PANEL, _MOST_PER_ENV, _MOST_POINTS = 6, 4, 24, 400
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "pdf.fonttype": 42,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "legend.handlelength": 2.8,
    "legend.labelspacing": 0.3,
}


@dataclass(frozen=True)
class Curve:
    group: Group
    steps: np.ndarray
    mean: intervals.Estimate
    seeds: int


def series(run: Run, metric: str) -> np.ndarray:
    """`[2, rows]`: steps and values."""
    rows = run.standing.directory.rows(containing=metric)
    return np.array([(row["step"], row[metric]) for row in rows if row.get(metric) is not None], float).reshape(-1, 2).T


def average(group: Group, runs: Sequence[np.ndarray]) -> Curve | None:
    """Over the steps that all runs span, so that every point is a mean of the same seeds."""
    if not (runs := [run for run in runs if run.size]):
        return None
    steps = np.unique(np.concatenate([run[0] for run in runs]))
    steps = steps[(steps >= max(run[0, 0] for run in runs)) & (steps <= min(run[0, -1] for run in runs))]
    if not len(steps):
        return None
    steps = steps[np.linspace(0, len(steps) - 1, min(len(steps), _MOST_POINTS)).round().astype(int)]
    return Curve(group, steps, intervals.mean(np.stack([np.interp(steps, *run) for run in runs])), len(runs))


def draw(curves: Sequence[Curve], metric: str) -> tuple[dict[str, bytes], list[str]]:
    """The figure by file format, and notes on it. An env with many groups gets several panels, each of which
    shows the other groups in grey."""
    panels: list[tuple[Sequence[Curve], Sequence[Curve]]] = []
    notes = []
    for on_env in split(curves, lambda curve: curve.group.env):
        if len(on_env) > _MOST_PER_ENV:
            notes.append(f"Of the {len(on_env)} groups on {on_env[0].group.env}, the best {_MOST_PER_ENV} are drawn.")
            on_env = sorted(on_env, key=lambda curve: -curve.group.returns.mean())[:_MOST_PER_ENV]
        size = _PER_PANEL if len(on_env) > _CROWD else _CROWD
        panels += [(on_env[start : start + size], on_env) for start in range(0, len(on_env), size)]
    labels = list(dict.fromkeys(curve.group.label for shown, _ in panels for curve in shown))
    columns = 2 if len(panels) == 4 else min(len(panels), 3 if len(panels) < 13 else 4)
    rows = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    heights = [3 + 0.17 * max(sum(_legend(c).count("\n") + 1 for c in shown) for shown, _ in row) for row in rows]
    with matplotlib.rc_context(_STYLE):
        figure = Figure((4.6 * columns, sum(heights)), dpi=150)
        for index, (shown, context) in enumerate(panels):
            row, column = divmod(index, columns)
            bottom = (sum(heights[row:]) - 2.45) / sum(heights)
            axes = figure.add_axes(((column + 0.16) / columns, bottom, 0.8 / columns, 2.1 / sum(heights)))
            _panel(axes, shown, context, labels, _TITLES.get(metric, metric))
        files = {kind: io.BytesIO() for kind in ("png", "pdf")}
        for kind, file in files.items():
            figure.savefig(file, format=kind, metadata={"Software": None} if kind == "png" else {"CreationDate": None})
    return {kind: file.getvalue() for kind, file in files.items()}, notes


def _panel(axes: Axes, shown: Sequence[Curve], context: Sequence[Curve], labels: list[str], quantity: str) -> None:
    for curve in context if len(context) > len(shown) else ():
        axes.plot(curve.steps, curve.mean.value, color="0.82", linewidth=0.7, zorder=0)
    lines = []
    for curve in shown:
        number = labels.index(curve.group.label)
        colour, dashes = _COLOURS[number % len(_COLOURS)], _DASHES[number % len(_DASHES)]
        marker = "o" if len(curve.steps) == 1 else None
        lines += axes.plot(curve.steps, curve.mean.value, color=colour, linestyle=dashes, linewidth=1.6, marker=marker)
        if marker:
            axes.vlines(curve.steps, curve.mean.low, curve.mean.high, color=colour, alpha=0.3, linewidth=5)
        axes.fill_between(curve.steps, curve.mean.low, curve.mean.high, color=colour, alpha=0.14, linewidth=0)
    # One scale for an env's panels. The band of two or three seeds can be so wide that it would flatten the curves.
    means = np.concatenate([curve.mean.value for curve in context])
    edges = np.concatenate([means, *(edge for curve in context for edge in curve.mean[1:])])
    room = 0.4 * np.ptp(means) or math.inf
    low, high = max(np.nanmin(edges), means.min() - room), min(np.nanmax(edges), means.max() + room)
    margin = 0.04 * (high - low) or 0.5
    offline = {curve.group.settings["dataset"] != "[]" for curve in shown}
    unit = "Steps" if len(offline) > 1 else "Gradient steps" if True in offline else "Environment steps"
    axes.set(xlabel=unit, ylabel=quantity, xlim=(0, None), ylim=(low - margin, high + margin))
    title = textwrap.fill(printable(shown[0].group.env), 56, max_lines=2)
    axes.set_title(title, fontsize=7.5 if len(title) > 40 else 10, pad=4)
    axes.xaxis.set(major_locator=MaxNLocator(6, steps=[1, 2, 5, 10]), major_formatter=EngFormatter(sep=""))
    axes.grid(color="0.93", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.legend(lines, map(_legend, shown), loc="upper left", bbox_to_anchor=(-0.14, -0.19))


def _legend(curve: Curve) -> str:
    seeds = f"({curve.seeds}\N{NO-BREAK SPACE}seed{'s' * (curve.seeds > 1)})"
    return textwrap.fill(f"{printable(curve.group.label)} {seeds}", 62, break_on_hyphens=False)
