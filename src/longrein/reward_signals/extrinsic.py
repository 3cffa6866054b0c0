"""The reward that the env pays."""

from typing import Any

from torch import Tensor

from longrein.core.component import Context
from longrein.core.experience import Batch, Step
from longrein.core.moments import ReturnScale
from longrein.core.ranges import Positive
from longrein.reward_signals.base import RewardSignal


class Extrinsic(RewardSignal):
    """The stored reward, optionally clipped to `[-clip, clip]` and then divided by the running standard
    deviation of its discounted return, up to 10. Both change what is learned from, never what is logged or stored.
    """

    needs = ()

    def __init__(
        self, context: Context, *, clip: Positive | None = None, normalize: bool = False, **shared: Any
    ) -> None:
        super().__init__(context, **shared)
        self.clip = clip
        self.scale = ReturnScale(context.num_envs, self.gamma) if normalize else None

    def observe(self, step: Step) -> None:
        if self.scale is not None:
            reward = step.reward if self.clip is None else step.reward.clip(-self.clip, self.clip)
            self.scale.add(reward, step.done)

    def reward(self, batch: Batch) -> Tensor:
        reward = batch.reward if self.clip is None else batch.reward.clamp(-self.clip, self.clip)
        return reward if self.scale is None else (reward / self.scale.deviation).clamp(-10, 10)
