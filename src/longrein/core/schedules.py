"""Values that change over a run, written as text: `linear(1.0, 0.05, fraction=0.1)`."""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass(frozen=True)
class Schedule:
    """A value for each step of a run of `total` steps."""

    curve: Callable[[int, int], float]
    corners: tuple[float, ...]  # the value never leaves the range of these
    follows_total: bool = False

    def __call__(self, step: int, total: int) -> float:
        return self.curve(step, total)

    @property
    def constant(self) -> bool:
        return len(set(self.corners)) == 1


def parse(text: float | str | Schedule) -> Schedule:
    """Make a schedule from a number, or from a call of one of the schedules below with literal arguments."""
    if isinstance(text, Schedule):
        return text
    try:
        return constant(float(text))
    except ValueError:
        pass
    try:
        match ast.parse(str(text).strip(), mode="eval").body:
            case ast.Call(ast.Name(name), args, keywords) if name in _SCHEDULES:
                named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
                return _SCHEDULES[name](*map(ast.literal_eval, args), **named)
        cause = "the schedules are " + ", ".join(_SCHEDULES)
    except SyntaxError:
        cause = "it cannot be parsed"
    except (TypeError, ValueError) as error:
        cause = str(error)
    raise ValueError(f"should be a number or a schedule such as linear(1.0, 0.1, fraction=0.5): {cause}")


def constant(value: float) -> Schedule:
    return Schedule(lambda step, total: float(value), (float(value),))


def linear(start: float, end: float, fraction: float | None = None, steps: int | None = None) -> Schedule:
    return polynomial(start, end, 1, fraction, steps)


def polynomial(
    start: float, end: float, power: float = 2, fraction: float | None = None, steps: int | None = None
) -> Schedule:
    if power <= 0:
        raise ValueError("power must be positive")
    return _ramp(lambda done: end + (start - end) * (1 - done) ** power, start, end, fraction, steps)


def exponential(start: float, end: float, fraction: float | None = None, steps: int | None = None) -> Schedule:
    if min(start, end) <= 0:
        raise ValueError("an exponential schedule needs a positive start and end")
    return _ramp(lambda done: start * (end / start) ** done, start, end, fraction, steps)


def cosine(start: float, end: float, fraction: float | None = None, steps: int | None = None) -> Schedule:
    return _ramp(lambda done: end + (start - end) * (1 + math.cos(math.pi * done)) / 2, start, end, fraction, steps)


def piecewise(*points: tuple[int, float]) -> Schedule:
    """Straight lines between `(step, value)` points, flat before the first and after the last."""
    steps, values = [float(step) for step, _ in points], [float(value) for _, value in points]
    if not points or any(later <= earlier for earlier, later in pairwise(steps)):
        raise ValueError("piecewise takes (step, value) points with increasing steps")
    return Schedule(lambda step, total: float(np.interp(step, steps, values)), tuple(values))


def _ramp(
    shape: Callable[[float], float], start: float, end: float, fraction: float | None, steps: int | None
) -> Schedule:
    """From `start` to `end` over a `fraction` of the run (all of it by default) or over `steps`."""
    if fraction is not None and steps is not None:
        raise ValueError("give fraction or steps, not both")
    share = 1.0 if fraction is None else fraction
    if not 0 < share <= 1 or (steps is not None and steps <= 0):
        raise ValueError("fraction must lie in (0, 1], and steps must be positive")

    def curve(step: int, total: int) -> float:
        return float(shape(min(step / (steps or share * total), 1.0)))

    return Schedule(curve, (float(start), float(end)), follows_total=steps is None and start != end)


_SCHEDULES: dict[str, Callable[..., Schedule]] = {
    schedule.__name__: schedule for schedule in (constant, linear, piecewise, polynomial, exponential, cosine)
}
