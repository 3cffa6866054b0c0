"""Whether reaching a goal ends an episode, worked out from real steps, for an env without `compute_terminated`."""

import numpy as np

from longrein.core.state import Stateful
from longrein.errors import LongreinError

_CONVINCING = 20  # terminations


class GoalEndings(Stateful):
    """A step's *gap* is its reward less what it would have earned had it achieved its goal exactly, so at most 0.

    The goal explains the terminations whose gap is above that of every step after which the episode went on. Any other
    is a crash, which a relabelled step keeps. A step that earns the same for any goal has a gap of minus infinity.
    """

    def __init__(self) -> None:
        self.seen = 0  # the position in the storage up to which steps have been taken into account
        self.closest_going_on = -np.inf
        self.at_goals = np.zeros(0)  # the gaps of the terminations that the goal explains, in order
        self.terminations = self.terminations_off_goal = 0
        self.far_apart = np.zeros(0)  # two goals that were seen, of which a step achieves at most one

    def add_goals(self, goals: np.ndarray) -> None:
        goals = np.concatenate([self.far_apart, goals]) if len(self.far_apart) else goals
        flat = goals.reshape(len(goals), -1)
        along = flat @ np.arange(1.0, 1 + flat.shape[1])  # Equal weights would not tell one-hot goals apart.
        self.far_apart = goals[[along.argmin(), along.argmax()]]

    def add(self, gaps: np.ndarray, terminated: np.ndarray) -> None:
        self.closest_going_on = float(gaps[~terminated].max(initial=self.closest_going_on))
        candidates = np.union1d(self.at_goals, gaps[terminated])
        self.at_goals = candidates[candidates > self.closest_going_on]
        self.terminations += int(terminated.sum())
        self.terminations_off_goal += int((gaps[terminated] < 0).sum())
        if self.terminations >= _CONVINCING and not self.terminations_off_goal and not len(self.at_goals):
            raise LongreinError(
                "The env ends episodes only at its goal, but not whenever it is reached, so buffer=hindsight cannot "
                "work out where a relabelled one ends. Give the env compute_terminated(achieved, desired, info)."
            )

    def ends(self, gaps: np.ndarray) -> np.ndarray:
        """Whether steps with these gaps end their episodes. Between the two kinds seen so far, the nearer counts."""
        if not len(self.at_goals):
            return np.zeros(gaps.shape, bool)
        return gaps > (self.closest_going_on + self.at_goals[0]) / 2  # all of them, if no episode has a second step
