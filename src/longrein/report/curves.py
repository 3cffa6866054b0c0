"""The data of learning curves: each seed's series in a group, and their mean."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from longrein.report import intervals
from longrein.report.grouping import Group
from longrein.report.rounding import numbers
from longrein.tables import Table

AXES = {"steps": "step", "seconds": "time/seconds"}
_MOST_POINTS = 400


@dataclass(frozen=True)
class Curve:
    group: Group
    metric: str
    seeds: list[np.ndarray]  # each seed's x and values as `[2, entries]`, after any smoothing
    x: np.ndarray
    values: np.ndarray  # `[seeds, len(x)]`
    is_uneven: bool  # whether its seeds logged at different intervals

    @functools.cached_property
    def mean(self) -> intervals.Estimate:
        return intervals.mean(self.values)


def of(group: Group, metric: str, axis: str = "steps", window: float = 0) -> Curve | None:
    logged = [(run, series) for run in group.counted if (series := run.series(metric, AXES[axis])).size]
    if not logged:
        return None
    key = "eval.every" if metric.startswith("eval/") else "log.every"
    is_uneven = len({run.settings[key] for run, _ in logged}) > 1
    seeds = [smoothed(series, window) for _, series in logged]
    return Curve(group, metric, seeds, *aligned(seeds, shared_only=is_uneven and axis == "steps"), is_uneven)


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


def table(curves: Sequence[Curve], axis: str, window: float) -> Table:
    rows = [
        [curve.group.env, curve.group.label, curve.metric, len(curve.seeds), window, *numbers(*point)]
        for curve in curves
        for point in zip(curve.x, *curve.mean, curve.values.min(0), curve.values.max(0), strict=True)
    ]
    return Table(["env", "group", "metric", "seeds", "smooth", axis, "mean", "ci_low", "ci_high", "min", "max"], rows)
