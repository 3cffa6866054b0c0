"""The reward that the env pays."""

from typing import Any

from torch import Tensor

from longrein.core.component import Context
from longrein.core.experience import Batch
from longrein.core.ranges import Positive
from longrein.reward_signals.base import RewardSignal


class Extrinsic(RewardSignal):
    """The stored reward, optionally clipped to `[-clip, clip]`. With `normalize`, the rewards of all the run's signals
    are normalised. Both options change what the agent learns from, never the stored rewards or the episode returns."""

    needs = ()

    def __init__(
        self, context: Context, *, clip: Positive | None = None, normalize: bool = False, **shared: Any
    ) -> None:
        super().__init__(context, **shared)
        self.clip, self.normalizes_all = clip, normalize

    def reward(self, batch: Batch) -> Tensor:
        return batch.reward if self.clip is None else batch.reward.clamp(-self.clip, self.clip)
