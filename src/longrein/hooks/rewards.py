"""Hooks that change the reward that is stored. Logged returns stay the env's own."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from longrein.buffers import Buffer
from longrein.core.component import Context
from longrein.core.experience import Step
from longrein.core.ranges import Count, Real
from longrein.core.traits import Trait
from longrein.hooks.base import Hook


class RewardScale(Hook):
    """Multiplies the reward.

    Args:
        scale: The factor.
    """

    needs = (Trait.VALUE_HEADS,)
    changes_rewards = True

    def __init__(self, context: Context, *, scale: Real = 0.1) -> None:
        super().__init__(context)
        self.scale = scale

    def __call__(self, step: Step, buffer: Buffer) -> Mapping[str, Any]:
        return {"reward": step.reward * self.scale}


class RewardClip(Hook):
    """Clips the reward.

    Args:
        low: The lowest reward.
        high: The highest reward.
    """

    needs = (Trait.VALUE_HEADS,)
    changes_rewards = True

    def __init__(self, context: Context, *, low: Real = -1.0, high: Real = 1.0) -> None:
        super().__init__(context)
        self.low, self.high = low, high

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        low, high = options["low"], options["high"]
        return [("low must not exceed high", {"low": high, "high": low})] if low > high else []

    def __call__(self, step: Step, buffer: Buffer) -> Mapping[str, Any]:
        return {"reward": np.minimum(np.maximum(step.reward, self.low), self.high)}


class RewardBaseline(Hook):
    """Subtracts the mean reward per step of the last episodes that ended, in any env.

    Args:
        episodes: The number of those episodes.

    Metrics:
        baseline: The amount that is subtracted at present.
    """

    needs = (Trait.VALUE_HEADS,)
    changes_rewards = True

    def __init__(self, context: Context, *, episodes: Count = 100) -> None:
        super().__init__(context)
        self.sums = np.zeros(context.num_envs)
        self.recent: deque[tuple[float, int]] = deque(maxlen=episodes)
        self.baseline = 0.0

    def __call__(self, step: Step, buffer: Buffer) -> Mapping[str, Any]:
        reward = step.reward - self.baseline
        self.sums = self.sums * (step.time > 0) + step.reward
        ended = [(float(self.sums[env]), int(step.time[env]) + 1) for env in np.flatnonzero(step.env_done)]
        for episodes in [ended] if self.context.dataset_steps else self.context.world.gather(ended):
            self.recent.extend(episodes)
        if self.recent:
            totals, lengths = zip(*self.recent, strict=True)
            self.baseline = sum(totals) / sum(lengths)
        return {"reward": reward}

    def metrics(self) -> dict[str, float]:
        return {"baseline": self.baseline}
