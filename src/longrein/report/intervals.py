"""95% confidence intervals over seeds, and how they are rounded and written."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

_RESAMPLES = 4000
_SHARES = np.linspace(0, 1, 10_001)


class Estimate(NamedTuple):
    """A value with its interval. A single seed says nothing of the spread, so `low` and `high` may be NaN."""

    value: Any
    low: Any
    high: Any


def mean(samples: np.ndarray) -> Estimate:
    """Return the mean over the first axis, with Student's t interval. Without samples, all three are NaN."""
    if not len(samples):
        return Estimate(np.nan, np.nan, np.nan)
    count, value = len(samples), samples.mean(0)
    half = stdtrit(count - 1, 0.975) * samples.std(0, ddof=1) / np.sqrt(count) if count > 1 else np.nan
    return Estimate(value, value - half, value + half)


def difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """Return the first mean minus the second, with Welch's interval."""
    value = mean(first).value - mean(second).value
    if min(len(first), len(second)) < 2:
        return Estimate(value, np.nan, np.nan)
    variance = sum(each.var(ddof=1) / len(each) for each in (first, second))
    half = stdtrit(_freedom([first, second]), 0.975) * np.sqrt(variance)
    return Estimate(value, value - half, value + half)


def improvement(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> Estimate:
    """Return the probability that a run of `first` beats a run of `second` on a random env (Agarwal et al., 2021).

    A tie counts half. The interval is Newcombe's (2006), since a bootstrap interval has no width when a few seeds all
    agree.
    """
    pairs = list(zip(first, second, strict=True))
    value = np.mean([(np.sign(ours[:, None] - theirs) + 1).mean() / 2 for ours, theirs in pairs])

    def variance(p: np.ndarray) -> np.ndarray:
        shape = (1 - p) / (2 - p) + p / (1 + p)
        each = [(1 + ((len(a) + len(b)) / 2 - 1) * shape) / (len(a) * len(b)) for a, b in pairs]
        return p * (1 - p) * np.sum(each, 0) / len(pairs) ** 2

    return _score_interval(float(value), variance)


def share_above(scores: Sequence[np.ndarray], threshold: float) -> Estimate:
    """Return the share of runs that score above `threshold`, with Wilson's interval. Every env weighs the same."""
    value = float(np.mean([(env > threshold).mean() for env in scores]))
    return _score_interval(value, lambda p: p * (1 - p) * sum(1 / len(env) for env in scores) / len(scores) ** 2)


def interquartile_mean(scores: Sequence[np.ndarray], rng: np.random.Generator) -> Estimate:
    """Return the interquartile mean of the scores, with a stratified bootstrap interval (Agarwal et al., 2021).

    `scores` has an array for each env. Every env weighs the same, however many seeds it has. With few seeds the plain
    percentile bootstrap is too narrow, so each resample draws n - 1 of an env's n runs, and the percentiles are moved
    out from the normal quantiles to Student's.
    """
    value = float(_middle_half([env[None] for env in scores])[0])
    if min(map(len, scores)) < 2:
        return Estimate(value, np.nan, np.nan)
    resampled = _middle_half([rng.choice(env, (_RESAMPLES, len(env) - 1)) for env in scores])
    tail = ndtr(stdtrit(_freedom(scores), 0.025))
    return Estimate(value, *np.quantile(resampled, [tail, 1 - tail]).tolist())


def numbers(*values: float) -> list[float | None]:
    """Return the values for a CSV file: unrounded, and with None for NaN."""
    return [None if math.isnan(value) else float(value) for value in values]


def rounded(*values: float) -> list[str | None]:
    """Format the values with the same number of decimals.

    That is enough for four digits of the largest value, and at most three. If all are below 0.01, each gets three
    significant digits instead.
    """
    largest = max((abs(value) for value in values if not math.isnan(value)), default=0)
    decimals = max(3 - math.floor(math.log10(largest)), 0) if largest >= 1 else 3
    form = f"z.{decimals}f" if largest >= 0.01 or not largest else ".3g"
    return [None if math.isnan(value) else format(value, form) for value in values]


def with_interval(estimate: Estimate, *others: float) -> list[str | None]:
    """Format the estimate's value, its interval and the `others`, all rounded alike.

    Seeds that agree exactly get no interval, since one without width would read as certainty.
    """
    value, low, high, *rest = rounded(*estimate, *others)
    return [value, f"{low} to {high}" if estimate.low < estimate.high else None, *rest]


def in_words(estimate: Estimate) -> str:
    value, interval = with_interval(estimate)
    return f"{value} (95% interval {interval})" if interval else f"{value}"


def _freedom(samples: Sequence[np.ndarray]) -> float:
    """Return the Welch-Satterthwaite degrees of freedom, since one noisy sample may carry nearly all the variance."""
    shares = np.array([each.var(ddof=1) / len(each) + 1e-30 for each in samples])
    return shares.sum() ** 2 / (shares**2 / [len(each) - 1 for each in samples]).sum()


def _score_interval(value: float, variance: Callable[[np.ndarray], np.ndarray]) -> Estimate:
    """Return the score interval: all true proportions for which a 5% z-test would not reject the observed one."""
    plausible = _SHARES[np.abs(_SHARES - value) <= ndtri(0.975) * np.sqrt(variance(_SHARES))]
    return Estimate(value, float(plausible.min(initial=value)), float(plausible.max(initial=value)))


def _middle_half(scores: Sequence[np.ndarray]) -> np.ndarray:
    """Return the interquartile mean of each row of `[rows, seeds]` arrays. A score across a quartile counts in part."""
    values = np.concatenate(scores, 1)
    weights = np.concatenate([np.full(env.shape[1], 1 / (env.shape[1] * len(scores))) for env in scores])
    order = values.argsort(1)
    inside = np.diff(weights[order].cumsum(1).clip(0.25, 0.75), axis=1, prepend=0.25)
    return 2 * (np.take_along_axis(values, order, 1) * inside).sum(1)
