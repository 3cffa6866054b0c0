"""A limit on an episode's summed cost, held by a Lagrange multiplier.

As in Stooke et al. (2020), a controller with a proportional term moves the multiplier. Ours has no derivative term, and
works on a logarithmic scale and with a relative error, so that its gains do not depend on units.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from longrein.core.component import Context
from longrein.core.experience import Batch, Step
from longrein.core.ranges import Count, NonNegative, Real
from longrein.reward_signals.info import InfoReader

# The multiplier is `unit * _FINEST * expm1(level)`, and the controller moves the level. So above this share of its unit
# it changes by ratios. Steps of a fixed size would make a small multiplier oscillate.
_FINEST = 0.1
_HIGHEST_LEVEL = math.log(10_000 / _FINEST)  # so the multiplier is at most 10,000 times its unit
_CAUTIOUS_LEVEL = math.log1p(0.3 / _FINEST)  # where the multiplier starts if the first episodes break the limit
_KEPT = 0.7  # the share of the smoothed error that a round keeps
_MOST_ROUNDS = 4  # A measurement counts once for each round since the last one, up to this many.
_SPREAD_MEMORY = 50  # measurements over which the spread of the excess is averaged


class Cost(InfoReader):
    """Keeps the mean sum of an entry of the info over an episode at or below a limit.

    The agent pays for the cost at the price of a multiplier, which rises while training episodes are above the limit,
    and falls while they are below it. The sum is logged under the signal's name, as `episode/NAME` and `eval/NAME`.

    Args:
        limit: The highest mean cost of an episode. It applies to the plain sum, without a discount.
        strength: A factor on the multiplier. With a constant 0, the run is the same as without the signal.
        integral_gain: How fast the multiplier follows an excess that lasts.
        proportional_gain: How strongly it answers the recent excess, which damps oscillations.
        update_every: With replay, the number of the agent's updates between changes of the multiplier. With fresh
            trajectories, it changes with each batch.

    Metrics:
        multiplier: The multiplier. Times the strength, it is the price of a unit of cost in the env's rewards.
        limit: The limit. The signal's `reward` is minus the cost.
    """

    ignores_goals = True

    def __init__(
        self,
        context: Context,
        *,
        limit: Real | None = None,
        integral_gain: NonNegative = 0.05,
        proportional_gain: NonNegative = 0.5,
        update_every: Count = 250,
        **shared: Any,
    ) -> None:
        super().__init__(context, **shared)
        assert limit is not None
        self.limit, self.update_every = limit, update_every
        self.integral_gain, self.proportional_gain = integral_gain, proportional_gain
        self.multiplier, self.unit = 0.0, 0.0  # At a price of one unit, a typical cost cancels a typical reward.
        self.integral, self.smoothed_error, self.mean_square_excess = 0.0, 0.0, 0.0
        self.episodes, self.their_cost = 0, 0.0  # since the multiplier last changed
        self.batches, self.rounds = 0, 0  # A round is a fresh batch, or `update_every` replayed ones.
        self.cost_sizes, self.reward_sizes = np.zeros(2), np.zeros(2)  # sums of absolute values, and of squares

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        if options["limit"] is None:
            return [("it needs a limit on an episode's summed cost", {"limit": "NUMBER"})]
        if not options["integral_gain"] and not options["proportional_gain"]:
            return [("with both gains at 0, the multiplier would stay at 0", {"integral_gain": 0.05})]
        return super().option_conflicts(options, context)

    def objective_weights(self) -> tuple[float, float]:
        now, peak = super().objective_weights()
        return now * self.multiplier, peak * max(self.multiplier, self.unit)

    def record(self, step: Step) -> np.ndarray:
        costs = super().record(step)
        self.cost_sizes += _sizes(costs)
        return costs

    def reward(self, batch: Batch) -> Tensor:
        return -self.recorded(batch)

    def add_episodes(self, costs: np.ndarray) -> None:
        """Record the summed costs of training episodes that have ended."""
        self.episodes, self.their_cost = self.episodes + len(costs), self.their_cost + float(costs.sum())

    def is_due(self, batch: Batch) -> bool:
        """Count a batch, and return whether it begins a round."""
        self.batches += 1
        return batch.fresh or (self.batches - 1) % self.update_every == 0

    def adjust(self, rewards: Tensor) -> None:
        """Begin a round, and move the multiplier if episodes have ended since it last moved.

        `rewards` are what the signals that are not costs pay for a sample of steps, times their strengths.
        """
        self.reward_sizes += _sizes(rewards.double().cpu().numpy())
        self.rounds = min(self.rounds + 1, _MOST_ROUNDS)
        own = self.episodes, self.their_cost, self.reward_sizes, self.cost_sizes
        each = zip(*self.context.world.gather(own), strict=True)
        episodes, their_cost, reward_sizes, cost_sizes = (np.sum(values, 0) for values in each)
        if not episodes:
            return
        excess = float(their_cost / episodes) - self.limit
        if excess > 0 and not self.unit:
            self.integral = _CAUTIOUS_LEVEL
        self.mean_square_excess += (excess**2 - self.mean_square_excess) / _SPREAD_MEMORY
        error = excess / (max(abs(self.limit), math.sqrt(self.mean_square_excess)) or 1.0)
        self.integral = _clip(self.integral + self.integral_gain * self.rounds * error, 0, _HIGHEST_LEVEL)
        self.smoothed_error += (1 - _KEPT**self.rounds) * (_clip(error, -1, 1) - self.smoothed_error)
        level = _clip(self.integral + self.proportional_gain * self.smoothed_error, 0, _HIGHEST_LEVEL)
        self.unit = _typical(reward_sizes) / _typical(cost_sizes)
        self.multiplier = self.unit * _FINEST * math.expm1(level)
        self.episodes, self.their_cost, self.rounds = 0, 0.0, 0

    def start_from(self, state: Mapping[str, Any]) -> None:
        """Take over the multiplier from another run's saved state."""
        self.multiplier, self.unit, self.integral = state["multiplier"], state["unit"], state["integral"]
        if self.on_new_weight:
            self.on_new_weight()

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"multiplier": self.multiplier, "limit": self.limit}


def _sizes(values: np.ndarray) -> tuple[float, float]:
    return np.abs(values).sum(), np.square(values).sum()


def _typical(sizes: np.ndarray) -> float:
    """Return the mean absolute value, weighted by itself so that zeros do not count, or 1 if all values were 0."""
    absolute, squared = sizes.tolist()
    return squared / absolute if squared else 1.0


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
