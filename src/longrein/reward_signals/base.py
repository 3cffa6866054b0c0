"""The interface of a reward signal, and the env's own reward."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from numpy.typing import ArrayLike
from torch import Tensor

from longrein.compiler.watching import refuse_in_a_trace
from longrein.core import schedules
from longrein.core.component import Component, Context
from longrein.core.experience import Batch, Column, Step, for_blocks, for_tensors
from longrein.core.ranges import Fraction, Positive, Scheduled
from longrein.core.traits import Trait
from longrein.errors import LongreinError


class RewardSignal(Component, ABC):
    """One of the rewards that an agent learns from.

    A subclass writes `reward`, and passes `**kwargs` on to this constructor. If the reward depends on the episode so
    far or on `info`, it also writes `record`.

    For each batch, Longrein calls `reward`, then the agent learns, and then it calls `update`. A signal with networks
    of its own trains them in `update`.

    Args:
        strength: The signal's weight in the sum that the agent maximises, as a number or a schedule. With a constant 0,
            the run is the same as without the signal.
        gamma: The discount of this signal's return.
        episodic: Whether its return ends with the episode. Otherwise it runs on into the next, which needs
            `buffer=rollout`.

    Attributes:
        ignores_goals: Set this on the class if what `record` returns stays valid when a step is given another goal.
            The signal then works with `buffer=hindsight`.

    Metrics:
        reward: The signal's mean reward on the batches.
        scaled_reward: That mean times the signal's weight.
        strength: The present strength, if it is not the constant that the config gives.
    """

    group = "reward_signal"
    fixed_options = ("key", "normalize", "dataset", "in_episode", "over_run", "hash_bits")
    needs: ClassVar[tuple[Trait, ...]] = (Trait.VALUE_HEADS,)
    ignores_goals: ClassVar[bool] = False
    transient: ClassVar[tuple[str, ...]] = ("normalizes_all", "on_new_weight", "_strength_schedule", "_first_strength")
    normalizes_all: bool | None = None  # whether all signals' rewards are normalised; None leaves that to others
    on_new_weight: Callable[[], None] | None = None

    def __init__(
        self, context: Context, *, strength: Scheduled = 1.0, gamma: Fraction = 0.99, episodic: bool = True
    ) -> None:
        super().__init__(context)
        self.strength, self.gamma, self.episodic = strength, gamma, episodic
        self._first_strength = strength

    @classmethod
    def option_needs(cls, options: Mapping[str, Any]) -> dict[str, Trait]:
        return {} if options["episodic"] else {"episodic": Trait.UNBROKEN_STREAM}

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        if not options["episodic"] and context.team:
            return [("with several agents, a return ends with its episode", {"episodic": True})]
        if not options["episodic"] and options["gamma"] == 1:
            return [("a return that never ends needs a gamma below 1", {"gamma": 0.99})]
        return []

    @classmethod
    def has_record(cls) -> bool:
        return cls.record is not RewardSignal.record

    @property
    def strength(self) -> float:
        """The present strength. You may assign a number or a schedule to it, which takes effect at once."""
        if self._strength_schedule is None:
            return vars(self)["strength"]
        refuse_in_a_trace("it reads a strength that follows a schedule")
        return self.context.clock.read_for_updates(self._strength_schedule)

    @strength.setter
    def strength(self, value: float | str) -> None:
        try:
            schedule = schedules.parse(value)
            if not all(0 <= corner < math.inf for corner in schedule.corners):
                raise ValueError("should be finite, and not negative")
        except (TypeError, ValueError) as error:
            raise LongreinError(f"The strength of {self.context.name} cannot be {value!r}: {error}.") from None
        # It is kept under its own name, so a checkpoint treats it like any other option.
        vars(self)["strength"] = schedule.corners[0] if schedule.constant else value
        self._strength_schedule = None if schedule.constant else schedule
        if self.on_new_weight:
            self.on_new_weight()

    def has_a_new_strength(self) -> bool:
        """Whether the strength follows a schedule, or has been changed since the signal was built."""
        return self.strength != self._first_strength

    def objective_weights(self) -> tuple[float, float]:
        """Return the signal's present weight in the objective, and its peak, which weights its value head's loss."""
        now = self.strength
        return now, now if self._strength_schedule is None else max(self._strength_schedule.corners)

    @abstractmethod
    def reward(self, batch: Batch) -> Tensor:
        """Write this to return the batch's rewards as a `[B, T]` tensor, not yet multiplied by the strength.

        It is called each time that steps are sampled, so with replay the same step is rewarded many times, and in no
        order. The values for padding are ignored.
        """

    def record(self, step: Step) -> ArrayLike | Tensor:
        """Write this to compute values as steps are collected, and return them with a row for each env.

        It is called once for each step of all envs, in order, after the hooks. An env begins a new episode where
        `step.time` is 0. The values are stored with the step, and `recorded` gives them back.
        """
        raise NotImplementedError

    def recorded(self, batch: Batch) -> Tensor:
        """Return what `record` gave for the batch's steps, as `[B, T, ...]`.

        Floats come as float32, integers as int64, and booleans as they are.
        """
        if not self.has_record():
            raise LongreinError(f"{type(self).__name__} calls recorded(batch), so it must define record(step).")
        return batch.columns[self.recorded_column]

    @for_blocks
    @for_tensors
    def observe(self, step: Step) -> None:
        """Write this to see each step once, in order, as it is stored."""

    def update(self, batch: Batch) -> None:
        """Write this to train the signal's own networks.

        It is called once for each batch, after the agent has learned from it.

        That is once for each rollout, or once for each gradient step with replay.
        """

    @property
    def recorded_column(self) -> str:
        """The name of the column that holds the recorded values."""
        return f"recorded/{self.context.name}"

    def added_columns(self) -> Mapping[str, Column]:
        return {self.recorded_column: Column(shape=None)} if self.has_record() else {}

    def label(self, batch: Batch) -> Tensor:
        """Return `reward(batch)`, and log its mean over the steps that are not padding."""
        reward = self.reward(batch)
        if not isinstance(reward, Tensor) or reward.shape != batch.mask.shape:
            found = f"the shape {list(reward.shape)}" if isinstance(reward, Tensor) else f"a {type(reward).__name__}"
            raise LongreinError(
                f"{type(self).__name__}.reward must return a tensor of shape [B, T], here {list(batch.mask.shape)}, "
                f"but it returned {found}."
            )
        if reward.dtype is not batch.reward.dtype:
            reward = reward.to(batch.reward.dtype)
        has_padding = batch.mask.shape[1] > 1 or self.context.team
        self.log(reward=(reward * batch.mask).sum() / batch.mask.sum() if has_padding else reward)
        return reward

    def metrics(self) -> dict[str, float]:
        metrics = super().metrics()
        if "reward" in metrics:
            metrics["scaled_reward"] = metrics["reward"] * self.objective_weights()[0]
        if self.has_a_new_strength():
            metrics["strength"] = self.strength
        return metrics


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
