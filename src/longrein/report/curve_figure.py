"""The figure of learning curves: a panel for each metric and env."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from longrein.report import drawing
from longrein.report.curves import Curve
from longrein.report.grouping import caveat_notes, split

_TITLES = {"eval/return": "Evaluation return", "episode/return": "Training return"}
_BANDS = {"interval": "Shaded: 95% t interval of the mean", "range": "Shaded: lowest to highest seed"}
_CROWD, _PER_PANEL, _MOST_PER_ENV, _ENOUGH_SEEDS = 6, 4, 24, 5


@dataclass(frozen=True)
class Manner:
    axis: str
    window: float
    band: str  # interval, range, none, or auto
    seeds: bool


def draw(curves: Sequence[Curve], manner: Manner, look: drawing.Look) -> tuple[dict[str, bytes], list[str]]:
    """Return the figure's files and its notes.

    An env with many groups gets several panels. Each shows a few of the groups, with the others in grey.
    """
    panels: list[tuple[Sequence[Curve], Sequence[Curve]]] = []
    notes = []
    for together in split(curves, lambda curve: (curve.metric, curve.group.env)):
        if len(together) > _MOST_PER_ENV:
            notes.append(
                f"Of the {len(together)} groups on {together[0].group.env}, the best {_MOST_PER_ENV} are drawn"
            )
            together = sorted(together, key=lambda curve: -curve.group.returns.mean())[:_MOST_PER_ENV]
        size = _PER_PANEL if len(together) > _CROWD else _CROWD
        panels += [(together[start : start + size], together) for start in range(0, len(together), size)]
    drawn = [curve for highlighted, _ in panels for curve in highlighted]
    # With few seeds, the t interval is several times as wide as their range, and would hide the curves.
    few = any(1 < len(curve.seeds) < _ENOUGH_SEEDS for curve in drawn)
    band = manner.band if manner.band != "auto" else "range" if few else "interval"
    notes = [*_explained(drawn, manner, band), *notes]
    shares_legend = len({curve.group.label for curve in drawn}) <= _CROWD + 1
    legend_lines = 0 if shares_legend else max(len(highlighted) for highlighted, _ in panels) + 1
    with drawing.panels(look.size, len(panels), legend_lines) as (figure, grid):
        width, lines = figure.get_figwidth() * grid[0].get_position().width, dict[str, Any]()
        for axes, (highlighted, context) in zip(grid, panels, strict=True):
            if len(context) > len(highlighted):
                for curve in context:
                    axes.plot(curve.x, curve.mean.value, color="0.82", linewidth=0.7, zorder=0)
            panel_lines = {curve.group.label: _plot(axes, curve, look, band, manner.seeds) for curve in highlighted}
            _label(axes, highlighted, manner.axis, width)
            if shares_legend:
                lines |= panel_lines
            else:
                names = [drawing.wrapped(_name([curve]), width - 0.3) for curve in highlighted]
                axes.legend(panel_lines.values(), names, loc="upper left", bbox_to_anchor=(-0.1, -0.24))
        for siblings in split(range(len(grid)), lambda index: id(panels[index][1])):  # One scale for an env's panels.
            lows, highs = zip(*(grid[index].get_ylim() for index in siblings), strict=True)
            for index in siblings:
                grid[index].set_ylim(min(lows), max(highs))
        order = sorted(lines, key=look.labels.index)
        named = {_name([curve for curve in drawn if curve.group.label == label]): lines[label] for label in order}
        drawing.legend(figure, named, drawing.footnote(notes, [curve.group for curve in drawn]))
        return drawing.rendered(figure, "curves"), notes


def _explained(curves: Sequence[Curve], manner: Manner, band: str) -> list[str]:
    uneven = dict.fromkeys(curve.group.label for curve in curves if curve.is_uneven)
    how = "their mean is drawn only where all have a value" if manner.axis == "steps" else "their mean is interpolated"
    notes = {
        _BANDS.get(band, ""): band in _BANDS and any(len(curve.seeds) > 1 for curve in curves),
        "Thin lines: single seeds": manner.seeds or uneven or any(not len(curve.x) for curve in curves),
        f"Smoothed by a centred mean over {manner.window:,.10g} {manner.axis}": manner.window,
        f"The seeds of {'; '.join(uneven)} logged at different intervals, so {how}": uneven,
        "Some evaluations were cut at eval.max_steps": any(run.cut_at for c in curves for run in c.group.counted),
    }
    return [note for note, holds in notes.items() if holds]


def _plot(axes: Axes, curve: Curve, look: drawing.Look, band: str, seeds: bool) -> Any:
    pen, is_point = look.pen(curve.group.label), len(curve.x) == 1
    if seeds or curve.is_uneven or not len(curve.x):
        for x, values in curve.seeds:
            axes.plot(x, values, color=pen["color"], linewidth=0.5, alpha=0.55, marker="." if len(x) == 1 else None)
    if band != "none" and len(curve.seeds) > 1:
        low, high = curve.mean[1:] if band == "interval" else (curve.values.min(0), curve.values.max(0))
        if is_point:
            axes.vlines(curve.x, low, high, color=pen["color"], alpha=0.3, linewidth=5)
        axes.fill_between(curve.x, low, high, color=pen["color"], **drawing.SHADE)
    return axes.plot(curve.x, curve.mean.value, marker="o" if is_point else None, **pen)[0]


def _label(axes: Axes, curves: Sequence[Curve], axis: str, width: float) -> None:
    offline = {curve.group.settings["dataset"] != "[]" for curve in curves}
    unit = "Steps" if len(offline) > 1 else "Gradient steps" if True in offline else "Environment steps"
    axes.set(xlabel=unit if axis == "steps" else "Seconds of training", xlim=(0, None))
    axes.set_ylabel(drawing.wrapped(_TITLES.get(curves[0].metric, curves[0].metric), 1.7))
    axes.set_title(drawing.wrapped(curves[0].group.env, 0.85 * width, max_lines=3))
    ticks = MaxNLocator(6 if width > 2.3 else 3, steps=[1, 2, 5, 10])
    axes.xaxis.set(major_locator=ticks, major_formatter=EngFormatter(sep=""))


def _name(curves: Sequence[Curve]) -> str:
    counts = sorted({len(curve.seeds) for curve in curves})
    count = f"{counts[0]}\N{EN DASH}{counts[-1]}" if len(counts) > 1 else str(counts[0])
    noun = "seeds" if counts[-1] > 1 else "seed"
    mark = drawing.MARK if caveat_notes(curve.group for curve in curves) else ""
    return f"{curves[0].group.label} ({count}\N{NO-BREAK SPACE}{noun}){mark}"
