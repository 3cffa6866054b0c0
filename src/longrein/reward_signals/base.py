"""The interface of a reward signal, and the set of signals that a run uses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from longrein.core.component import Component, Context
from longrein.core.experience import Batch, Step
from longrein.core.heads import Heads
from longrein.core.ranges import Fraction, NonNegative
from longrein.core.state import Stateful
from longrein.core.traits import Trait


class RewardSignal(Component, ABC):
    """A subclass writes `reward`. With `episodic` false, its return runs on into the next episode."""

    group = "reward_signal"
    needs: ClassVar[tuple[Trait, ...]] = (Trait.VALUE_HEADS,)

    def __init__(
        self, context: Context, *, strength: NonNegative = 1.0, gamma: Fraction = 0.99, episodic: bool = True
    ) -> None:
        super().__init__(context)
        self.strength, self.gamma, self.episodic = strength, gamma, episodic

    @classmethod
    def option_needs(cls, options: Mapping[str, Any]) -> dict[str, Trait]:
        return {} if options.get("episodic", True) else {"episodic": Trait.UNBROKEN_STREAM}

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        if not options.get("episodic", True) and options.get("gamma") == 1:
            return [("a return that never ends needs a gamma below 1", {"gamma": 0.99})]
        return []

    @abstractmethod
    def reward(self, batch: Batch) -> Tensor:
        """`[B, T]`, without gradients, and not yet multiplied by the strength."""

    def observe(self, step: Step) -> None:
        """See each step as it is stored."""

    def update(self, batch: Batch) -> None:
        """The agent has just learned from `batch`."""

    def label(self, batch: Batch) -> Tensor:
        """`reward`, whose mean over the batch's real steps is logged."""
        reward = self.reward(batch)
        has_padding = batch.mask.shape[1] > 1
        self.log(reward=(reward * batch.mask).sum() / batch.mask.sum() if has_padding else reward)
        return reward

    def metrics(self) -> dict[str, float]:
        metrics = super().metrics()
        return metrics | {"scaled_reward": metrics["reward"] * self.strength} if "reward" in metrics else metrics


class Signals(Stateful):
    """A run's reward signals, in the order of the signal axis. They see observations without the action mask."""

    transient = ("_masked",)

    def __init__(self, signals: Mapping[str, RewardSignal], masked: bool = False) -> None:
        self.by_name, self._masked = dict(signals), masked

    def heads(self, device: torch.device) -> Heads:
        settings = [(signal.gamma, signal.strength, signal.episodic) for signal in self.by_name.values()]
        gamma, strength, episodic = zip(*settings, strict=True)
        return Heads(gamma, strength, episodic, device)

    def label(self, batch: Batch) -> Batch:
        """The batch with its `signals` filled in, by the signals' networks as they are now."""
        seen = batch.without_masks() if self._masked else batch
        rewards = [signal.label(seen) for signal in self.by_name.values()]
        return batch._replace(signals=rewards[0].unsqueeze(-1) if len(rewards) == 1 else torch.stack(rewards, -1))

    def observe(self, step: Step) -> None:
        for signal in self.by_name.values():
            signal.observe(step.without_masks() if self._masked else step)

    def update(self, batch: Batch) -> None:
        for signal in self.by_name.values():
            signal.update(batch.without_masks() if self._masked else batch)
