"""The base class of reward signals that train networks, with their training schedule and reward scaling."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from longrein.core import tree
from longrein.core.component import Context
from longrein.core.experience import Batch, Step
from longrein.core.minibatches import minibatches
from longrein.core.moments import ReturnScale
from longrein.core.ranges import Count
from longrein.core.tree import Tree
from longrein.networks import Encoder
from longrein.networks.encoder import flatten
from longrein.reward_signals.base import RewardSignal

_LARGEST = 20.0  # the cap on a scaled bonus, in multiples of its mean size
_MEMORY = 10_000  # labelled steps over which the scale is averaged


class Moves(NamedTuple):
    """A flat batch of N transitions, as a `LearnedSignal` gets them."""

    observation: Tree  # `[N, ...]`: what each action was chosen from, not normalised.
    action: Tensor  # `[N, ...]`: the actions, in agent form.
    next_observation: Tree  # `[N, ...]`: where each action led.
    recorded: Any = None  # `[N, ...]`: what the signal's `record` returned for each step, if it has one.


class LearnedSignal(RewardSignal):
    """A reward signal whose networks train on the schedule of the stock bonuses, and whose bonus is scaled like theirs.

    A subclass writes `bonus` and `learn`, and makes encoders with `new_encoder`. It may write `record` too.

    Args:
        lr: The learning rate of the signal's networks.
        hidden: The widths of their hidden layers.
        epochs: The number of passes over each batch of fresh trajectories.
        batch_size: The number of steps in a minibatch of those passes.
        update_every: With replay, the number of the agent's updates for each gradient step of the signal.
        scaling: `mean` divides the bonus by its mean size over about the last 10,000 steps, and caps it at 20. A
            typical step then earns `strength`. `returns` divides it by the standard deviation of its discounted return,
            as RND's paper does. With that or with `none`, the bonus fades as the networks learn.
        whiten_images: Standardise each pixel of an image, up to 5 standard deviations.

    Metrics:
        raw_reward: The mean bonus before it is scaled.
    """

    transient: ClassVar[tuple[str, ...]] = ("encoders", "_last_batch")

    def __init__(
        self,
        context: Context,
        *,
        epochs: Count = 4,
        batch_size: Count = 256,
        update_every: Count = 1,
        scaling: Literal["mean", "returns", "none"] = "mean",
        whiten_images: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(context, **shared)
        self.epochs, self.batch_size, self.update_every = epochs, batch_size, update_every
        self.scaling, self.whiten_images = scaling, whiten_images
        if scaling == "returns":
            self.returns = ReturnScale(context.num_envs, self.gamma)
        self.encoders: list[Encoder] = []
        self.mean = torch.zeros((), device=context.device)
        self.batches = self.steps = 0
        self._last_batch = self.mean, self.mean  # the last batch's mean bonus, and its mean size
        self.scaled_bonus = context.pure(self._scaled_bonus)

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        if context.team and options["scaling"] == "returns":
            return [("scaling=returns does not work with several agents", {"scaling": "mean"})]
        return super().option_conflicts(options, context)

    @abstractmethod
    def bonus(self, moves: Moves) -> Tensor:
        """Write this to return the bonus of each transition as `[N]`, on any scale. It runs inside a pure step."""

    @abstractmethod
    def learn(self, moves: Moves, share: Tensor) -> dict[str, Tensor]:
        """Write this to take one gradient step, and return the metrics to log as detached scalars.

        Weight each transition's loss by its `share`, and add them up. The shares are `[N]`, and are 0 for padding. With
        one process they sum to 1.
        """

    def new_encoder(self) -> Encoder:
        """Return a new encoder, whose observation statistics this class keeps up to date."""
        self.encoders.append(Encoder(self.context.spaces, normalize=True, whiten_images=self.whiten_images))
        return self.encoders[-1]

    def moves_of(self, step: Step) -> Moves:
        action = self.context.spaces.actions.to_agent(step.action)
        recorded = (step.columns[self.recorded_column],) if self.has_record() else ()
        return Moves(*self.context.tensors((step.observation, action, step.next_observation, *recorded)))

    def observe(self, step: Step) -> None:
        for encoder in self.encoders:
            encoder.accumulate(step.next_observation)
        if self.scaling == "returns":
            self._publish()
            with torch.no_grad():
                bonus = self.bonus(self.moves_of(step))
            self.returns.add(bonus.cpu().numpy(), step.done & self.episodic)

    def reward(self, batch: Batch) -> Tensor:
        self._publish()
        reward, self._last_batch = self.scaled_bonus(batch)
        return reward / self.returns.deviation if self.scaling == "returns" else reward

    def update(self, batch: Batch) -> None:
        self.log(raw_reward=self._last_batch[0])
        count = batch.mask.numel() * self.context.world.size
        self.batches, self.steps = self.batches + 1, self.steps + count
        self.mean.lerp_(self._last_batch[1], min(count / min(self.steps, _MEMORY), 1.0))

        moves = self._fields_of_moves(batch)
        if batch.fresh:
            flat = flatten(moves)
            for indices, share in minibatches(self, batch.mask, self.batch_size, self.epochs):
                self.logged.add(self.learn(Moves(*tree.take(flat, indices)), share))
        elif self.batches % self.update_every == 0:
            share = batch.mask[:, 0].float() if batch.weight is None else batch.weight
            self.logged.add(self.learn(Moves(*tree.take(moves, (slice(None), 0))), self.context.world.shares(share)))

    def _fields_of_moves(self, batch: Batch) -> tuple[Tree, ...]:
        recorded = (self.recorded(batch),) if self.has_record() else ()
        return batch.observation, batch.action, batch.next_observation, *recorded

    def _publish(self) -> None:
        for encoder in self.encoders:
            encoder.publish()

    def _scaled_bonus(self, batch: Batch) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        with torch.no_grad():
            bonus = self.bonus(Moves(*flatten(self._fields_of_moves(batch)))).view(batch.mask.shape).float()
            mean, size = (self.context.world.masked_mean(each, batch.mask) for each in (bonus, bonus.abs()))
            if self.scaling != "mean":
                return bonus, (mean, size)
            scale = torch.where(self.mean > 0, self.mean, size)  # The first batch is scaled by its own mean size.
            return (bonus / (scale + 1e-12)).clamp(max=_LARGEST), (mean, size)
