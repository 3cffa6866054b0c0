"""Comparing methods across envs by their normalised final returns (Agarwal et al., 2021)."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import chdtri

from longrein.report import drawing, intervals, reference_file
from longrein.report.grouping import RETURN, Group, Run, caveat_notes, split
from longrein.report.intervals import numbers
from longrein.report.pages import Section, estimate_tables
from longrein.tables import Table

Ranges = Mapping[str, tuple[float, float]]  # the returns that score 0 and 1 on each env
_MOST_PAIRED, _THRESHOLDS = 8, 201


@dataclass(frozen=True)
class Method:
    """The groups that share one label, and have a finished run on every env."""

    label: str
    groups: list[Group]
    scores: list[np.ndarray]  # the normalised final returns, one array for each env


def sections(
    groups: Sequence[Group], baseline: str | None, reference: Path | None, look: drawing.Look
) -> list[Section | None]:
    """Return the sections that compare groups across envs. They need several envs, or a file of reference scores."""
    if len({group.env for group in groups if group.counted}) < (1 if reference else 2):
        return []
    ranges = reference_file.ranges(reference, groups) if reference else _observed_ranges(groups)
    source = f"the scores in {reference.name}" if reference else "the lowest and highest evaluation in this report"
    if not (methods := _methods(groups, ranges)):
        return [Section("aggregate", "Across envs", "No group has a finished run on every env.", None)]
    means = _interquartile_means(groups, methods, ranges, source)
    return [means, _improvements(methods, baseline), _profiles(methods, look)]


def _observed_ranges(groups: Sequence[Group]) -> Ranges:
    """Return the lowest and the highest evaluation return on each env.

    If the evaluations differ by no more than their noise, scaling them from 0 to 1 would give meaningless scores. The
    range then has no width, and every run scores 0.
    """
    ranges = {}
    for on_env in split([group for group in groups if group.counted], lambda group: group.env):
        runs = [run for group in on_env for run in group.counted]
        values = np.concatenate([[run.final_return, *run.series(RETURN)[1]] for run in runs])
        ranges[on_env[0].env] = (values.max(), values.max()) if _is_noise(runs) else (values.min(), values.max())
    return ranges


def _methods(groups: Sequence[Group], ranges: Ranges) -> list[Method]:
    methods = []
    for alike in split([group for group in groups if group.counted], lambda group: group.label):
        if len(by_env := {group.env: group for group in alike}) == len(ranges):
            scores = [_normalized(by_env[env].returns, *ends) for env, ends in ranges.items()]
            methods.append(Method(alike[0].label, alike, scores))
    return methods


def _interquartile_means(groups: Sequence[Group], methods: Sequence[Method], ranges: Ranges, source: str) -> Section:
    """Tabulate each method's interquartile mean. `source` tells the reader where the ranges come from."""
    entries = []
    for method in methods:
        estimate = intervals.interquartile_mean(method.scores, np.random.default_rng(0))
        lead = [method.label, len(ranges), sum(map(len, method.scores))]
        entries.append((lead, estimate, caveat_notes(method.groups)))
    scales = "; ".join(f"{env} {low:.5g} to {high:.5g}" for env, (low, high) in ranges.items() if high > low)
    about = "The interquartile mean of normalised final returns, with a stratified bootstrap interval. "
    about += f"On each env, 0 and 1 are {source} ({scales or 'none'})."
    if flat := [env for env, (low, high) in ranges.items() if high <= low]:
        about += f" Every run scores 0 on {'; '.join(flat)}, where no evaluation stands out from the others' noise."
        about += " To score such an env, give --reference."
    compared = {method.label for method in methods}
    if lacking := dict.fromkeys(group.label for group in groups if group.label not in compared):
        about += f" Left out, for lack of a finished run on some env: {'; '.join(lacking)}."
    return Section("aggregate", "Across envs", about, *estimate_tables(["Group", "Envs", "Runs", "IQM"], entries))


def _improvements(methods: Sequence[Method], baseline: str | None) -> Section | None:
    """Tabulate each method's probability of improvement over the baseline, or, without one, of all pairs if few."""
    pairs = [(each, base) for base in methods if base.label == baseline for each in methods if each is not base]
    if baseline is None and len(methods) <= _MOST_PAIRED:
        pairs = list(itertools.combinations(methods, 2))
    entries = []
    for first, second in pairs:
        estimate = intervals.improvement(first.scores, second.scores)
        entries.append(([first.label, second.label], estimate, caveat_notes(first.groups + second.groups)))
    about = (
        "The chance that one run of a group ends on a higher return than one of the other, on an env picked at random."
    )
    tables = estimate_tables(["Group", "Over", "Probability"], entries)
    return Section("improvement", "Probability of a higher return", about, *tables) if pairs else None


def _profiles(methods: Sequence[Method], look: drawing.Look) -> Section:
    every = np.concatenate([env for method in methods for env in method.scores])
    low, high = min(every.min(), 0), max(every.max(), 1)
    thresholds = np.linspace(low - 0.02 * (high - low), high + 0.02 * (high - low), _THRESHOLDS)
    data, lines = [], {}
    with drawing.panels(look.size, 1) as (figure, (axes,)):
        for method in methods:
            shares = np.array([intervals.share_above(method.scores, each) for each in thresholds])
            data += [[method.label, *numbers(each, *share)] for each, share in zip(thresholds, shares, strict=True)]
            pen = look.pen(method.label)
            name = method.label + drawing.MARK if caveat_notes(method.groups) else method.label
            (lines[name],) = axes.step(thresholds, shares[:, 0], where="post", **pen)
            axes.fill_between(thresholds, shares[:, 1], shares[:, 2], step="post", color=pen["color"], **drawing.SHADE)
        axes.set(xlabel="Normalised return", ylabel="Share of runs above", ylim=(-0.02, 1.02))
        axes.margins(x=0)
        groups = [group for method in methods for group in method.groups]
        drawing.legend(figure, lines, drawing.footnote(["Shaded: 95% interval"], groups))
        files = drawing.rendered(figure, "profiles")
    about = "The share of a group's runs that end above each normalised return, with Wilson's interval."
    table = Table(["group", "score", "share", "ci_low", "ci_high"], data)
    return Section("profiles", "Performance profiles", about, None, table, files)


def _is_noise(runs: Sequence[Run]) -> bool:
    """Whether a chi-squared test finds the evaluations no further apart than their standard errors explain."""
    returns = np.concatenate([run.series(RETURN)[1] for run in runs])
    errors = [run.series("eval/return_std")[1] ** 2 / max(run.values["eval.episodes"] - 1, 1) for run in runs]
    if len(returns) < 2 or not (variances := np.concatenate(errors)).size:
        return False
    return bool(len(returns) * returns.var() <= variances.mean() * chdtri(len(returns) - 1, 0.01))


def _normalized(returns: np.ndarray, low: float, high: float) -> np.ndarray:
    return (returns - low) / (high - low) if high > low else np.zeros_like(returns)
