"""Formatting estimates: rounded text for readers, and plain floats for CSV files."""

import math

from longrein.report.intervals import Estimate


def numbers(*values: float) -> list[float | None]:
    return [None if math.isnan(value) else float(value) for value in values]


def rounded(*values: float) -> list[str | None]:
    """Format the values with the same number of decimals: enough for four digits of the largest, and at most three. If
    all are below 0.01, each gets three significant digits instead."""
    largest = max((abs(value) for value in values if not math.isnan(value)), default=0)
    decimals = max(3 - math.floor(math.log10(largest)), 0) if largest >= 1 else 3
    form = f"z.{decimals}f" if largest >= 0.01 or not largest else ".3g"
    return [None if math.isnan(value) else format(value, form) for value in values]


def with_interval(estimate: Estimate, *others: float) -> list[str | None]:
    """Format the estimate's value, its interval and the `others`, all rounded alike."""
    value, low, high, *rest = rounded(*estimate, *others)
    return [value, low and f"{low} to {high}", *rest]


def in_words(estimate: Estimate) -> str:
    value, interval = with_interval(estimate)
    return f"{value} (95% interval {interval})" if interval else f"{value}"
