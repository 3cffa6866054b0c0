"""NovelD: A Simple yet Effective Exploration Criterion (Zhang et al., 2021)."""

from typing import Any

import numpy as np
from torch import Tensor

from longrein.core.component import Context
from longrein.core.experience import Step
from longrein.core.ranges import Count, Fraction, Scheduled
from longrein.core.tree import Tree
from longrein.reward_signals.count import HashBits
from longrein.reward_signals.learned import Moves
from longrein.reward_signals.rnd import RND
from longrein.reward_signals.visits import EpisodeVisits, ObservationKeys


class NovelD(RND):
    """Pays for a step to a more novel observation, on the first visit in an episode (Zhang et al., 2021).

    Novelty is the length of RND's error. The bonus is the next observation's novelty less `alpha` times this one's, and
    at least 0.

    Args:
        alpha: The share of the present observation's novelty that is taken off.
        hash_bits: The number of random hyperplanes that divide the floats of an observation into cells, to tell a first
            visit. With null, only equal floats count as the same. Integers always count exactly.
    """

    ignores_goals = True

    def __init__(
        self,
        context: Context,
        *,
        strength: Scheduled = 0.001,
        gamma: Fraction = 0.99,
        alpha: Fraction = 0.5,
        hash_bits: HashBits | None = 32,
        epochs: Count = 1,
        **shared: Any,
    ) -> None:
        super().__init__(context, strength=strength, gamma=gamma, epochs=epochs, **shared)
        self.alpha = alpha
        self.keys = ObservationKeys(context.spaces, hash_bits, self.rng)
        self.visits = EpisodeVisits(context.num_envs)

    def record(self, step: Step) -> np.ndarray:
        """Return whether each env visits its observation for the first time in the episode."""
        return np.equal(self.visits.add(self.keys(step.next_observation), step.time), 1)

    def bonus(self, moves: Moves) -> Tensor:
        gain = self._novelty(moves.next_observation) - self.alpha * self._novelty(moves.observation)
        return gain.relu() * moves.recorded

    def predictor_loss(self, moves: Moves) -> Tensor:
        return super().bonus(moves)

    def _novelty(self, observation: Tree) -> Tensor:
        return self.prediction_errors(observation).square().sum(-1).sqrt()
