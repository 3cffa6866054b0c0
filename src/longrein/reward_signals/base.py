"""The interface of a reward signal, the env's own reward, and the set of signals that a run uses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from longrein.core.component import Component, Context
from longrein.core.experience import Batch, Step, for_blocks
from longrein.core.heads import Heads
from longrein.core.ranges import Fraction, NonNegative, Positive
from longrein.core.state import Stateful
from longrein.core.traits import Trait
from longrein.reward_signals.normalization import RewardNormalizer


class RewardSignal(Component, ABC):
    """One of the rewards that an agent learns from.

    A subclass writes `reward`, and passes `**kwargs` on to this constructor.

    For each batch, Longrein calls `reward`, then the agent learns, and then it calls `update`. A signal with networks
    of its own trains them in `update`.

    Args:
        strength: The signal's weight in the sum that the agent maximises. With 0, the run is the same as without the
            signal.
        gamma: The discount of this signal's return.
        episodic: Whether its return ends with the episode. Otherwise it runs on into the next, which needs
            `buffer=rollout`.

    Metrics:
        reward: The signal's mean reward on the batches.
        scaled_reward: That mean times the strength.
    """

    group = "reward_signal"
    needs: ClassVar[tuple[Trait, ...]] = (Trait.VALUE_HEADS,)
    transient: ClassVar[tuple[str, ...]] = ("normalizes_all",)
    normalizes_all: bool | None = None  # whether all signals' rewards are normalised; None leaves that to others

    def __init__(
        self, context: Context, *, strength: NonNegative = 1.0, gamma: Fraction = 0.99, episodic: bool = True
    ) -> None:
        super().__init__(context)
        self.strength, self.gamma, self.episodic = strength, gamma, episodic

    @classmethod
    def option_needs(cls, options: Mapping[str, Any]) -> dict[str, Trait]:
        return {} if options["episodic"] else {"episodic": Trait.UNBROKEN_STREAM}

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        if not options["episodic"] and options["gamma"] == 1:
            return [("a return that never ends needs a gamma below 1", {"gamma": 0.99})]
        return []

    @abstractmethod
    def reward(self, batch: Batch) -> Tensor:
        """Write this to return the batch's rewards as a `[B, T]` tensor, not yet multiplied by the strength.

        It is called each time that steps are sampled, so with replay the same step is rewarded many times, and in no
        order. The values for padding are ignored.
        """

    @for_blocks
    def observe(self, step: Step) -> None:
        """Write this to see each step once, in order, as it is stored."""

    def update(self, batch: Batch) -> None:
        """Write this to train the signal's own networks.

        It is called once for each batch, after the agent has learned from it.

        That is once for each rollout, or once for each gradient step with replay.
        """

    def label(self, batch: Batch) -> Tensor:
        """Return `reward(batch)`, and log its mean over the steps that are not padding."""
        reward = self.reward(batch)
        has_padding = batch.mask.shape[1] > 1
        self.log(reward=(reward * batch.mask).sum() / batch.mask.sum() if has_padding else reward)
        return reward

    def metrics(self) -> dict[str, float]:
        metrics = super().metrics()
        return metrics | {"scaled_reward": metrics["reward"] * self.strength} if "reward" in metrics else metrics


class Signals(Stateful):
    """A run's reward signals, in the order of the signal axis. They see observations without the action mask.

    The extrinsic signal decides whether all rewards are normalised. If there is none, `normalize` does.
    """

    transient = ("_masked", "_heads")

    normalizer: RewardNormalizer | None = None

    def __init__(self, signals: Mapping[str, RewardSignal], masked: bool = False, normalize: bool = False) -> None:
        self.by_name, self._masked = dict(signals), masked
        settings = [(each.gamma, each.strength, each.episodic, each.context.device) for each in signals.values()]
        gamma, strength, episodic, devices = zip(*settings, strict=True)
        stated = [each.normalizes_all for each in signals.values() if each.normalizes_all is not None]
        normalize = stated[0] if stated else normalize
        self._heads = Heads(gamma, strength, episodic, devices[0], list(signals), normalize)
        if normalize:
            self.normalizer = RewardNormalizer(self._heads)

    def heads(self) -> Heads:
        """Return the description of the value heads, which an agent's context must hold."""
        return self._heads

    def label(self, batch: Batch) -> Batch:
        """Return the batch with its `signals` filled in, using the signals' current networks."""
        seen = batch.without_masks() if self._masked else batch
        each = [signal.label(seen) for signal in self.by_name.values()]
        rewards = each[0].unsqueeze(-1) if len(each) == 1 else torch.stack(each, -1)
        return batch._replace(signals=self.normalizer(rewards, batch) if self.normalizer else rewards)

    def observe(self, step: Step) -> None:
        for signal in self.by_name.values():
            signal.observe(step.without_masks() if self._masked else step)

    def update(self, batch: Batch) -> None:
        for signal in self.by_name.values():
            signal.update(batch.without_masks() if self._masked else batch)


class Extrinsic(RewardSignal):
    """The env's own reward. Its options change what the agent learns from, and never what is logged or stored.

    Args:
        clip: Clip the reward to plus and minus this.
        normalize: Normalise the rewards of all the run's signals.
    """

    needs = ()

    def __init__(
        self, context: Context, *, clip: Positive | None = None, normalize: bool = False, **shared: Any
    ) -> None:
        super().__init__(context, **shared)
        self.clip, self.normalizes_all = clip, normalize

    def reward(self, batch: Batch) -> Tensor:
        return batch.reward if self.clip is None else batch.reward.clamp(-self.clip, self.clip)
