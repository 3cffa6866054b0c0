"""Count-based exploration, within the episode and over the run (Tang et al., 2017; Henaff et al., 2023)."""

import itertools
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from longrein.core import ranges
from longrein.core.component import Context
from longrein.core.experience import Batch, Step
from longrein.core.ranges import Scheduled
from longrein.reward_signals.base import RewardSignal
from longrein.reward_signals.visits import EpisodeVisits, ObservationKeys, Visits

HashBits = Annotated[ranges.Count, Field(le=1024)]


class Count(RewardSignal):
    """Pays for reaching an observation that has been visited seldom. The bonus is at most 1, and is not scaled.

    It is the product of a factor for the visits in the present episode and one for those in the whole run.

    Args:
        in_episode: The factor for the n-th visit in an episode. `first_visit` is 1 for the first and 0 for the others,
            `inverse_sqrt` is 1 / sqrt(n), and `none` is always 1.
        over_run: Divide the bonus by the square root of the number of visits in the whole run, up to the moment when
            the step is learned from. The counts take about 100 bytes for each distinct observation.
        hash_bits: The number of random hyperplanes that divide the floats of an observation into cells, each of which
            counts as one observation. More bits give smaller cells. With null, only equal floats count as the same.
            Integers always count exactly.
    """

    ignores_goals = True
    options_about_the_env = ("in_episode", "over_run")  # They matter only where observations repeat.

    def __init__(
        self,
        context: Context,
        *,
        strength: Scheduled = 0.003,
        in_episode: Literal["first_visit", "inverse_sqrt", "none"] = "first_visit",
        over_run: bool = False,
        hash_bits: HashBits | None = 32,
        **shared: Any,
    ) -> None:
        super().__init__(context, strength=strength, **shared)
        self.in_episode, self.over_run = in_episode, over_run
        self.keys = ObservationKeys(context.spaces, hash_bits, self.rng)
        self.episode_visits, self.run_visits = EpisodeVisits(context.num_envs), Visits()

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        if options["in_episode"] == "none" and not options["over_run"]:
            return [("with in_episode=none and over_run=false it would count nothing", {"over_run": True})]
        return super().option_conflicts(options, context)

    def record(self, step: Step) -> np.ndarray:
        """Return each observation's key, and the number of its visit in the episode."""
        keys = self.keys(step.next_observation)
        if self.over_run:
            for key in itertools.chain(*self.context.world.gather(keys)):
                self.run_visits.add(key)
        visits = [1] * len(keys) if self.in_episode == "none" else self.episode_visits.add(keys, step.time)
        return np.array([keys, visits], np.int64).T

    def reward(self, batch: Batch) -> Tensor:
        keys, visits = self.recorded(batch).unbind(-1)
        bonus = (visits == 1).float() if self.in_episode == "first_visit" else visits.rsqrt()
        if not self.over_run:
            return bonus
        counts = [self.run_visits.counts[key] for key in keys.flatten().tolist()]
        return bonus * bonus.new_tensor(counts).view_as(bonus).rsqrt()
