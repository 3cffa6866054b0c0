"""95% confidence intervals over seeds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

_RESAMPLES = 4000


class Estimate(NamedTuple):
    """With a single seed nothing is known of the spread, and `low` and `high` are NaN."""

    value: Any
    low: Any
    high: Any


def mean(samples: np.ndarray) -> Estimate:
    """Over the first axis, with Student's t interval."""
    count, value = len(samples), samples.mean(0)
    half = stdtrit(count - 1, 0.975) * samples.std(0, ddof=1) / np.sqrt(count) if count > 1 else np.nan
    return Estimate(value, value - half, value + half)


def interquartile_mean(scores: Sequence[np.ndarray], rng: np.random.Generator) -> Estimate:
    """Of all runs' scores, given env by env, with a stratified bootstrap interval (Agarwal et al., 2021).

    Every env weighs the same, however many seeds it has. With few seeds the plain percentile bootstrap is too
    narrow, so each resample draws n - 1 of an env's n runs, and the percentiles are moved out from the normal
    quantiles to Student's.
    """
    value = float(_middle_half([env[None] for env in scores])[0])
    if min(map(len, scores)) < 2:
        return Estimate(value, np.nan, np.nan)
    resampled = _middle_half([rng.choice(env, (_RESAMPLES, len(env) - 1)) for env in scores])
    # Welch and Satterthwaite's degrees of freedom: one noisy env may carry nearly all of the variance.
    shares = np.array([env.var(ddof=1) / len(env) + 1e-30 for env in scores])
    freedom = shares.sum() ** 2 / (shares**2 / [len(env) - 1 for env in scores]).sum()
    tail = ndtr(stdtrit(freedom, 0.025))
    return Estimate(value, *np.quantile(resampled, [tail, 1 - tail]).tolist())


def _middle_half(scores: Sequence[np.ndarray]) -> np.ndarray:
    """For each row of `[rows, seeds]` arrays. A score that straddles a quartile counts in part."""
    values = np.concatenate(scores, 1)
    weights = np.concatenate([np.full(env.shape[1], 1 / (env.shape[1] * len(scores))) for env in scores])
    order = values.argsort(1)
    inside = np.diff(weights[order].cumsum(1).clip(0.25, 0.75), axis=1, prepend=0.25)
    return 2 * (np.take_along_axis(values, order, 1) * inside).sum(1)
