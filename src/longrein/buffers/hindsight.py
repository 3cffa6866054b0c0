"""Hindsight Experience Replay (Andrychowicz et al., 2017)."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from longrein.buffers.replay import Replay
from longrein.core import tree
from longrein.core.component import Context
from longrein.core.experience import Batch, Column, Step
from longrein.core.ranges import Natural
from longrein.core.spaces import ACHIEVED, DESIRED
from longrein.core.state import Stateful
from longrein.core.traits import Trait
from longrein.errors import LongreinError

_CONVINCING = 20  # the terminations to see before concluding that they cannot be inferred


class Hindsight(Replay):
    """Replay in which most samples get a goal that their episode achieved (Andrychowicz et al., 2017).

    Args:
        strategy: Where a new goal comes from: the sampled step or a later one (`future`), the episode's newest step
            (`final`), or any of its steps (`episode`).
        goals: The number of samples that get a new goal, for each that keeps its real one.
        info: The entries of a step's info that the env's `compute_reward` reads.
    """

    offers = (Trait.TRANSITIONS, Trait.LASTING_STORE, Trait.RELABELLED_GOALS)
    takes_several_agents = False
    needs = (Trait.RAW_OBSERVATIONS, Trait.RAW_REWARDS)
    transient = ("_env",)

    def __init__(
        self,
        context: Context,
        *,
        strategy: Literal["future", "final", "episode"] = "future",
        goals: Natural = 4,
        info: tuple[str, ...] = (),
        **replay: Any,
    ) -> None:
        super().__init__(context, **replay)
        self.strategy, self.goals, self._env = strategy, goals, context.goals(info)
        self.storage.allocate({f"info/{key}": Column(like.shape, like.dtype) for key, like in self._env.info.items()})
        # The positions of the first and the last step of each slot's episode. The last is -1 until the next begins.
        self.storage.allocate(dict.fromkeys(("episode_first", "episode_last"), Column((), np.int64)))
        self.endings = GoalEndings()  # used only if the env has no `compute_terminated`

    @property
    def infers_terminations(self) -> bool:
        return not self._env.tells_terminations

    @classmethod
    def option_conflicts(cls, options: Mapping[str, Any], context: Context) -> list[tuple[str, dict[str, Any]]]:
        context.goals(options["info"])
        return super().option_conflicts(options, context)

    def add(self, step: Step) -> None:
        storage, stride = self.storage, self.storage.stride
        if step.reward is not step.env_reward and not np.array_equal(step.reward, step.env_reward):
            raise LongreinError("A hook changes rewards, which buffer=hindsight cannot redo. Change compute_reward.")
        positions = storage.added + np.arange(len(step.reward))
        slots = positions % storage.capacity
        for key, values in self._env.read(step.info, len(slots)).items():
            storage.columns[f"info/{key}"][slots] = values
        for start in range(0, len(slots), stride):  # A dataset gives many steps of its one env at once.
            rows = slice(start, start + stride)
            ended = storage.done(slots[rows] - stride, "env_") if start == 0 else step.env_done[start - stride : start]
            self._index(positions[rows], (step.time[rows] == 0) | ended | (positions[rows] < stride))
        storage.add(step)

    def sample(self) -> Batch:
        storage, tensors = self.storage, self.context.tensors
        starts = self._uniform_slots()
        slots, mask = storage.windows(starts, self.n_step)
        relabelled = self.rng.random(len(starts)) * (self.goals + 1) >= 1
        real_goal = storage.part(DESIRED, slots)
        goal = real_goal.copy()
        goal[relabelled] = storage.part(ACHIEVED, self._goal_slots(starts[relabelled]))[:, None]
        reward, terminated = self._outcomes(slots, goal, real_goal, relabelled)

        if self.n_step > 1:  # A window that meets its new goal ends there, and its padding repeats that step.
            mask[:, 1:] &= ~np.logical_or.accumulate(terminated[:, :-1], 1)
            kept = np.arange(len(slots))[:, None], mask.cumsum(1) - 1
            slots, goal, reward, terminated = tree.take((slots, goal, reward, terminated), kept)
        batch = storage.batch(slots, mask)
        rows, goals = tensors(relabelled.reshape(-1, *[1] * (goal.ndim - 1))), tensors(goal)
        for shown in (batch.observation, batch.next_observation):
            own = self.context.spaces.without_mask(shown)
            own[DESIRED] = goals.where(rows, own[DESIRED])
        truncated = storage.columns["truncated"][slots] | (storage.columns["terminated"][slots] & ~terminated)
        return batch._replace(reward=tensors(reward), terminated=tensors(terminated), truncated=tensors(truncated))

    def _index(self, positions: np.ndarray, begins: np.ndarray) -> None:
        capacity, stride = self.storage.capacity, self.storage.stride
        firsts, lasts = self.storage.columns["episode_first"], self.storage.columns["episode_last"]
        before = positions - stride
        first = firsts[before % capacity]
        for row in np.flatnonzero(begins & (before >= 0)).tolist():
            held = np.arange(before[row], max(first[row] - 1, before[row] - capacity + stride), -stride)
            lasts[held % capacity] = before[row]
        firsts[positions % capacity], lasts[positions % capacity] = np.where(begins, positions, first), -1

    def _goal_slots(self, starts: np.ndarray) -> np.ndarray:
        """Draw for each start a stored step of its episode, whose achieved goal will be the new goal."""
        storage, stride = self.storage, self.storage.stride
        now = storage.oldest + (starts - storage.oldest) % storage.capacity
        last = storage.columns["episode_last"][starts]
        last = np.where(last < 0, storage.added - stride + starts % stride, last)
        oldest = np.maximum(storage.columns["episode_first"][starts], storage.oldest + starts % stride)
        first = {"future": now, "final": last, "episode": oldest}[self.strategy]
        return (first + self.rng.integers((last - first) // stride + 1) * stride) % storage.capacity

    def _outcomes(
        self, slots: np.ndarray, goal: np.ndarray, real_goal: np.ndarray, relabelled: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rewards and terminations under new goals, `[B, T]` each.

        A termination that the real goal does not explain, such as a crash, is kept.
        """
        columns, achieved = self.storage.columns, self.storage.part(ACHIEVED, slots)
        infos = self._infos(slots)
        stored, ended, changed = columns["reward"][slots], columns["terminated"][slots], relabelled[:, None]
        computed = self._env.rewards(achieved, goal, infos)
        differs = (computed != stored) & ~changed  # Only exact mismatches get the slower, tolerant check.
        if np.count_nonzero(differs):
            self._require_computed_rewards(slots[differs])
        if self.infers_terminations:
            self._learn_endings()
            if not len(self.endings.at_goals):
                return np.where(changed, computed, stored), ended
        crashed = ended.copy()
        if np.count_nonzero(ended):
            crashed[ended] = ~self._ends_at_goal(*_rows(ended, achieved, real_goal, infos))[:, 0]
        ended = np.where(changed, crashed | self._ends_at_goal(achieved, goal, infos), ended)
        return np.where(changed, computed, stored), ended

    def _ends_at_goal(self, *steps: Any) -> np.ndarray:
        return self.endings.ends(self._gaps(*steps)) if self.infers_terminations else self._env.terminations(*steps)

    def _gaps(self, achieved: np.ndarray, goal: np.ndarray, infos: Mapping[str, np.ndarray]) -> np.ndarray:
        best = self._env.rewards(achieved, achieved, infos)
        gaps = self._env.rewards(achieved, goal, infos) - best
        if np.count_nonzero(is_best := gaps == 0):
            reached, _, own = _rows(is_best, achieved, goal, infos)
            others = (np.broadcast_to(other, reached.shape).copy() for other in self.endings.far_apart)
            earned = np.concatenate([self._env.rewards(reached, other, own) for other in others], 1)
            gaps[is_best] = np.where((earned == best[is_best, None]).all(1), -np.inf, 0)
        return gaps

    def _real(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Return the achieved goals, real goals and infos of these steps, as windows of length 1."""
        windows = slots[:, None]
        achieved, goal = (self.storage.part(key, windows) for key in (ACHIEVED, DESIRED))
        return achieved, goal, self._infos(windows)

    def _infos(self, slots: np.ndarray) -> dict[str, np.ndarray]:
        return {key: self.storage.columns[f"info/{key}"][slots] for key in self._env.info}

    def _learn_endings(self) -> None:
        storage, endings = self.storage, self.endings
        if endings.seen < storage.added:
            slots = np.arange(max(endings.seen, storage.oldest), storage.added) % storage.capacity
            (achieved, goal, infos), columns = self._real(slots), storage.columns
            endings.add_goals(np.concatenate([achieved[:, 0], goal[:, 0]]))
            # Skip truncated steps, and steps so near the goal's edge that rounding has changed their reward.
            terminated, paid = columns["terminated"][slots], columns["reward"][slots]
            is_telling = terminated | ~columns["truncated"][slots]
            is_telling &= np.isclose(self._env.rewards(achieved, goal, infos)[:, 0], paid, atol=1e-4)
            endings.add(self._gaps(achieved, goal, infos)[is_telling, 0], terminated[is_telling])
            endings.seen = storage.added

    def _require_computed_rewards(self, slots: np.ndarray) -> None:
        """Raise if the env paid another reward than `compute_reward` gives, since relabelled steps rely on that."""
        (achieved, goal, infos), paid = self._real(slots), self.storage.columns["reward"][slots, None]
        # The observation may hold the next goal already, or rounding may have moved the step across the goal's edge.
        before = self.storage.part(DESIRED, slots[:, None], after=False)
        goals = [goal, before, *(goal + (achieved - goal) * share for share in (1e-5, -1e-5) if goal.dtype.kind == "f")]
        for candidate in goals:
            computed = self._env.rewards(achieved, candidate, infos)
            paid = np.where(np.isclose(computed, paid, rtol=1e-3, atol=1e-4), np.nan, paid)
            if np.isnan(paid).all():
                return
        row = int(np.isnan(paid).argmin())
        raise LongreinError(
            f"The env paid {paid[row, 0]:g} for a step for which its compute_reward gives {computed[row, 0]:g}, so "
            "buffer=hindsight cannot work out what a relabelled step earns. Have compute_reward give the whole reward, "
            "also in a wrapper that changes it. What it needs of a step's info, name in buffer.info."
        )


def _rows(chosen: np.ndarray, *arrays: Any) -> Any:
    """Return the chosen steps as windows of length 1."""
    return tree.apply(lambda array: array[chosen][:, None], arrays)


class GoalEndings(Stateful):
    """Infers when reaching a goal terminates an episode, for an env without `compute_terminated`.

    A step's *gap* is its reward minus what it would have earned at exactly its goal, so it is at most 0. A step that
    earns the same for any goal has a gap of minus infinity.

    A termination counts as reaching the goal if its gap is above that of every step that did not terminate. Any other
    counts as a crash, which a relabelled step keeps.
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
        """Return whether steps with these gaps terminate.

        The threshold lies midway between the gaps that have reached the goal so far and those that have not.
        """
        if not len(self.at_goals):
            return np.zeros(gaps.shape, bool)
        return gaps > (self.closest_going_on + self.at_goals[0]) / 2  # all of them, if no episode has a second step
