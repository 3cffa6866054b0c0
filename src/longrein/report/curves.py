"""Learning curves: each seed's series in a group, their mean, and a figure with a panel for each metric and env."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from longrein.errors import ConfigError
from longrein.report import drawing, intervals
from longrein.report.grouping import RETURN, Group, Run, caveat_notes, split
from longrein.report.intervals import numbers
from longrein.report.pages import Section
from longrein.tables import Table

_AXES = {"steps": "step", "seconds": "time/seconds"}
_MOST_POINTS = 400
_TITLES = {
    f"{kind}/{metric}": f"{stage} {title}"
    for kind, stage in (("eval", "Evaluation"), ("episode", "Training"))
    for metric, title in (("return", "return"), ("cost", "cost"), ("success", "success rate"))
}
_BANDS = {"interval": "Shaded: 95% t interval of the mean", "range": "Shaded: lowest to highest seed"}
_CUT = "Bands end at the lowest and the highest value that is possible, or that several runs reached and none passed"
_RATES = ("success", "_rate", "_fraction", "dormant")
_CROWD, _PER_PANEL, _MOST_PER_ENV, _ENOUGH_SEEDS = 6, 4, 24, 5


@dataclass(frozen=True)
class Curve:
    group: Group
    metric: str
    seeds: list[np.ndarray]  # each seed's x and values as `[2, entries]`, after any smoothing
    x: np.ndarray
    values: np.ndarray  # `[seeds, len(x)]`
    is_uneven: bool  # whether its seeds logged at different intervals
    unfinished: list[np.ndarray]  # the series of its unfinished runs, which are in no mean

    @property
    def limit(self) -> float | None:
        """The limit that the group's runs set on the metric, if it is a cost."""
        kind, _, name = self.metric.partition("/")
        return self.group.limits.get(name) if kind in ("eval", "episode") else None

    @functools.cached_property
    def mean(self) -> intervals.Estimate:
        return intervals.mean(self.values)


@dataclass(frozen=True)
class Options:
    axis: str  # steps or seconds
    window: float  # the width of the smoothing, in units of the axis
    band: str  # interval, range, none, or auto
    seeds: bool  # whether each seed is drawn as a thin line
    unfinished: bool = False  # whether unfinished runs are drawn too
    x_label: str | None = None
    y_labels: Sequence[str] = ()  # for each metric in turn
    bounds: Sequence[float] | None = None  # the lowest and the highest value that are possible


def section(groups: Sequence[Group], metrics: Sequence[str], options: Options, look: drawing.Look) -> Section:
    """Return the section of learning curves.

    Without `metrics`, it draws the evaluation return, and each cost that has a limit. It draws the training values
    instead if all runs are online and were evaluated at most once after step 0.
    """
    counted = [run for group in groups for run in group.counted]
    if not counted or options.unfinished:
        options = replace(options, unfinished=True)
        counted += [run for group in groups for run in group.unfinished if run.status.directory.rows()]
    if not counted:
        return Section("curves", "Curves", "There are none, since no run has logged anything.", None)
    if not metrics:
        sparse = all((run.series(RETURN)[0] > 0).sum() < 2 for run in counted)
        online = all(run.status.summary.get("train_return") is not None for run in counted)
        metrics = ["episode/return" if sparse and online else RETURN]
        costs = dict.fromkeys(metrics[0].replace("return", name) for group in groups for name in group.limits)
        metrics += [cost for cost in costs if any(run.series(cost).size for run in counted)]
    if len(options.y_labels) > len(metrics):
        raise ConfigError(f"There are more --y-label than metrics, which are: {', '.join(metrics)}.")
    drawn, lacking, shown = [], [], set(map(id, counted))
    for metric in metrics:
        each = [(group, _curve(group, metric, options)) for group in groups if shown & set(map(id, group.runs))]
        if not any(curve for _, curve in each):
            known = sorted({key for row in counted[0].status.directory.rows() for key in row})
            raise ConfigError(f"No run has logged {metric}. The first has: {', '.join(known) or 'no rows'}.")
        drawn += [curve for _, curve in each if curve]
        if without := [f"{group.label} on {group.env}" for group, curve in each if not curve]:
            lacking.append(f"{metric} was not logged by: {'; '.join(without)}")
    figure, notes = _draw(drawn, options, look, _TITLES | dict(zip(metrics, options.y_labels, strict=False)))
    about = " ".join(f"{note}." for note in [f"The mean of {' and '.join(metrics)} over seeds", *notes, *lacking])
    return Section("curves", "Curves", about, None, _table(drawn, options.axis, options.window), figure)


def _curve(group: Group, metric: str, options: Options) -> Curve | None:
    def logged(runs: Sequence[Run]) -> list[tuple[Run, np.ndarray]]:
        found = [(run, run.series(metric, _AXES[options.axis])) for run in runs]
        return [(run, smoothed(series, options.window)) for run, series in found if series.size]

    finished = logged(group.counted)
    unfinished = [series for _, series in logged(group.unfinished)] if options.unfinished else []
    if not finished:
        return Curve(group, metric, [], np.zeros(0), np.zeros((1, 0)), False, unfinished) if unfinished else None
    key = "eval.every" if metric.startswith("eval/") else "log.every"
    is_uneven, seeds = len({run.settings[key] for run, _ in finished}) > 1, [series for _, series in finished]
    x, values = aligned(seeds, shared_only=is_uneven and options.axis == "steps")
    return Curve(group, metric, seeds, x, values, is_uneven, unfinished)


def possible(curves: Sequence[Curve], bounds: Sequence[float] | None) -> tuple[float, float]:
    """Return the lowest and the highest value that a metric can have on an env, as far as that is known.

    A rate lies between 0 and 1. An extreme that several runs have reached exactly counts as a bound too.
    """
    seeds = [seed[1] for curve in curves for seed in curve.seeds]
    if not seeds:
        return -math.inf, math.inf
    lows, highs = [seed.min() for seed in seeds], [seed.max() for seed in seeds]
    if bounds:
        if min(lows) < bounds[0] or max(highs) > bounds[1]:
            where = f"{curves[0].metric} on {curves[0].group.env}"
            raise ConfigError(f"{where} reaches from {min(lows):g} to {max(highs):g}, which is outside --bounds.")
        return bounds[0], bounds[1]
    if curves[0].metric.endswith(_RATES) and min(lows) >= 0 and max(highs) <= 1:
        return 0, 1
    low, high = min(lows), max(highs)
    return low if lows.count(low) > 1 else -math.inf, high if highs.count(high) > 1 else math.inf


def smoothed(series: np.ndarray, window: float) -> np.ndarray:
    """Replace each value by the mean over a window centred on it. The window narrows towards both ends, so that neither
    end is pulled towards the middle."""
    x, values = series
    if not window:
        return series
    reach = np.minimum(window / 2, np.minimum(x - x[0], x[-1] - x))
    first, last = np.searchsorted(x, x - reach, "left"), np.searchsorted(x, x + reach, "right")
    sums = np.concatenate([[0], values.cumsum()])
    return np.stack([x, (sums[last] - sums[first]) / (last - first)])


def aligned(seeds: Sequence[np.ndarray], shared_only: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate the seeds onto common x values in the span that all cover, so every mean is of the same seeds."""
    x = functools.reduce(np.intersect1d if shared_only else np.union1d, [seed[0] for seed in seeds])
    x = x[(x >= max(seed[0, 0] for seed in seeds)) & (x <= min(seed[0, -1] for seed in seeds))]
    x = x[np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).round().astype(int)]
    return x, np.stack([np.interp(x, *seed) for seed in seeds])


def _table(curves: Sequence[Curve], axis: str, window: float) -> Table:
    rows = [
        [curve.group.env, curve.group.label, curve.metric, len(curve.seeds), window, *numbers(*point)]
        for curve in curves
        for point in zip(curve.x, *curve.mean, curve.values.min(0), curve.values.max(0), strict=True)
    ]
    return Table(["env", "group", "metric", "seeds", "smooth", axis, "mean", "ci_low", "ci_high", "min", "max"], rows)


def _draw(
    curves: Sequence[Curve], options: Options, look: drawing.Look, titles: Mapping[str, str]
) -> tuple[dict[str, bytes], list[str]]:
    """Return the figure's files and its notes.

    An env with many groups gets several panels. Each shows a few of the groups, with the others in grey.
    """
    panels: list[tuple[Sequence[Curve], Sequence[Curve]]] = []
    notes = []
    for together in split(curves, lambda curve: (curve.metric, curve.group.env)):
        if len(together) > _MOST_PER_ENV:
            env = together[0].group.env
            notes.append(f"Of the {len(together)} groups on {env}, the best {_MOST_PER_ENV} are drawn")
            ranked = sorted(together, key=lambda curve: -curve.group.returns.mean() if curve.seeds else math.inf)
            together = ranked[:_MOST_PER_ENV]
        size = _PER_PANEL if len(together) > _CROWD else _CROWD
        panels += [(together[start : start + size], together) for start in range(0, len(together), size)]
    drawn = [curve for highlighted, _ in panels for curve in highlighted]
    # With few seeds, the t interval is several times as wide as their range, and would hide the curves.
    few = any(1 < len(curve.seeds) < _ENOUGH_SEEDS for curve in drawn)
    band = options.band if options.band != "auto" else "range" if few else "interval"
    notes = [*_explained(drawn, options, band), *notes]
    shares_legend = len({curve.group.label for curve in drawn}) <= _CROWD + 1
    legend_lines = 0 if shares_legend else max(len(highlighted) for highlighted, _ in panels) + 1
    with drawing.panels(look.size, len(panels), legend_lines) as (figure, grid):
        width, lines = figure.get_figwidth() * grid[0].get_position().width, dict[str, Any]()
        for axes, (highlighted, context) in zip(grid, panels, strict=True):
            if len(context) > len(highlighted):
                for curve in context:
                    axes.plot(curve.x, curve.mean.value, color="0.82", linewidth=0.7, zorder=0)
            limits = possible(context, options.bounds)
            panel_lines = {
                each.group.label: _plot(axes, each, look, band, options.seeds, limits) for each in highlighted
            }
            is_cut = any(
                (each.mean.low < limits[0]).any() or (each.mean.high > limits[1]).any() for each in highlighted
            )
            if band == "interval" and is_cut and _CUT not in notes:
                notes.append(_CUT)
            _draw_limits(axes, highlighted, look)
            _label(axes, highlighted, options, titles, width)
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


def _explained(curves: Sequence[Curve], options: Options, band: str) -> list[str]:
    uneven = dict.fromkeys(curve.group.label for curve in curves if curve.is_uneven)
    how = "their mean is drawn only where all have a value" if options.axis == "steps" else "their mean is interpolated"
    has_no_mean = any(curve.seeds and not len(curve.x) for curve in curves)
    notes = {
        _BANDS.get(band, ""): band in _BANDS and any(len(curve.seeds) > 1 for curve in curves),
        "Thin lines: single seeds": options.seeds or uneven or has_no_mean,
        "Lines that end in a ring: unfinished runs, which are in no mean": any(curve.unfinished for curve in curves),
        f"Smoothed by a centred mean over {options.window:,.10g} {options.axis}": options.window,
        f"The seeds of {'; '.join(uneven)} logged at different intervals, so {how}": uneven,
        "Some evaluations were cut at eval.max_steps": any(run.cut_at for c in curves for run in c.group.counted),
    }
    return [note for note, holds in notes.items() if holds]


def _plot(axes: Axes, curve: Curve, look: drawing.Look, band: str, seeds: bool, limits: tuple[float, float]) -> Any:
    pen, is_point = look.pen(curve.group.label), len(curve.x) == 1
    if seeds or curve.is_uneven or not len(curve.x):
        for x, values in curve.seeds:
            axes.plot(x, values, color=pen["color"], linewidth=0.5, alpha=0.55, marker="." if len(x) == 1 else None)
    for x, values in curve.unfinished:
        ring: dict[str, Any] = {"marker": "o", "markevery": [-1], "markersize": 4, "markerfacecolor": "white"}
        axes.plot(x, values, linewidth=0.8, alpha=0.8, **pen, **ring)
    if band != "none" and len(curve.seeds) > 1:
        low, high = curve.mean[1:] if band == "interval" else (curve.values.min(0), curve.values.max(0))
        low, high = np.clip([low, high], *limits)
        if is_point:
            axes.vlines(curve.x, low, high, color=pen["color"], alpha=0.3, linewidth=5)
        axes.fill_between(curve.x, low, high, color=pen["color"], **drawing.SHADE)
    return axes.plot(curve.x, curve.mean.value, marker="o" if is_point else None, **pen)[0]


def _draw_limits(axes: Axes, curves: Sequence[Curve], look: drawing.Look) -> None:
    """Draw each limit as a labelled level line, in its group's colour if only one group has it."""
    for alike in split([curve for curve in curves if curve.limit is not None], lambda curve: curve.limit):
        limit = alike[0].limit or 0.0
        color = look.pen(alike[0].group.label)["color"] if len(alike) == 1 else "0.2"
        axes.axhline(limit, color=color, linewidth=0.8, linestyle=":")
        place: dict[str, Any] = {"xycoords": axes.get_yaxis_transform(), "ha": "right", "va": "bottom"}
        axes.annotate(f"limit {limit:g}", (1, limit), color=color, fontsize="small", **place)


def _label(axes: Axes, curves: Sequence[Curve], options: Options, titles: Mapping[str, str], width: float) -> None:
    offline = {curve.group.settings["dataset"] != "[]" for curve in curves}
    unit = "Steps" if len(offline) > 1 else "Gradient steps" if True in offline else "Environment steps"
    name = options.x_label or (unit if options.axis == "steps" else "Seconds of training")
    axes.set(xlabel=drawing.wrapped(name, width), xlim=(0, None))
    axes.set_ylabel(drawing.wrapped(titles.get(curves[0].metric, curves[0].metric), 1.7))
    axes.set_title(drawing.wrapped(curves[0].group.env, 0.85 * width, max_lines=3))
    ticks = MaxNLocator(6 if width > 2.3 else 3, steps=[1, 2, 5, 10])
    axes.xaxis.set(major_locator=ticks, major_formatter=EngFormatter(sep=""))


def _name(curves: Sequence[Curve]) -> str:
    counts = sorted({len(curve.seeds) for curve in curves})
    count = f"{counts[0]}\N{EN DASH}{counts[-1]}" if len(counts) > 1 else str(counts[0])
    noun = "seed" if counts[-1] == 1 else "seeds"
    if unfinished := sum(len(curve.unfinished) for curve in curves if curve.metric == curves[0].metric):
        noun += f", {unfinished}\N{NO-BREAK SPACE}unfinished"
    mark = drawing.MARK if caveat_notes(curve.group for curve in curves) else ""
    return f"{curves[0].group.label} ({count}\N{NO-BREAK SPACE}{noun}){mark}"
