"""Who plays the other side of a game, in each episode of training."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from longrein.core import randomness
from longrein.core.component import Context
from longrein.core.groups import Roster, Status
from longrein.core.heads import Heads
from longrein.core.state import Stateful
from longrein.core.tree import Tree
from longrein.envs.multi_agent import MultiAgentEnv
from longrein.lineup import Lineup, Member

_ITSELF = -1


class Opponents(Stateful):
    """Draws an opponent and its side for each episode, and chooses its actions. Its steps are never learned from.

    Where the current policy is the opponent, the learners play both sides. `current` are their policies, and `fixed`
    are those of other runs, keyed by directory. All opponents' weights are saved, so a resumed run has the same ones.
    """

    transient = ("_context", "_recipe", "_sides", "_current", "_snapshots", "fixed")

    def __init__(
        self,
        context: Context,
        recipe: MultiAgentEnv,
        roster: Roster,
        current: Sequence[Member],
        fixed: Mapping[str, Sequence[Member]],
    ) -> None:
        assert roster.sides is not None
        self._context, self._recipe, self._sides = context, recipe, roster.sides
        self._current, self.fixed = current, fixed
        self.rng = randomness.stream(context.seed, "opponents")
        # The pool has one spare place. The next snapshot goes there once no running episode uses its old one.
        places = recipe.pool_size + 1 if recipe.opponent == "pool" else 0
        self._snapshots = [[*map(_frozen, current)] for _ in range(places)]
        kinds: dict[Any, list[Sequence[Member]]] = {"self": [], "pool": [], "random": [()]}
        others = kinds[recipe.opponent] if recipe.opponent in kinds else [fixed[str(recipe.opponent)]]
        self.lineups = [
            Lineup(roster, members, context.num_envs, randomness.stream(context.seed, f"opponents/{index}"))
            for index, members in enumerate([*self._snapshots, *others])
        ]
        self.weights = [[each.policy for each in members] for members in (*self._snapshots, *fixed.values())]
        self.heads = [[each.context.heads.describe() for each in members] for members in self._snapshots]
        self.taken = 1  # the number of snapshots so far, of which the first is the untrained policy
        self.playing, self.side = np.full(context.num_envs, _ITSELF), np.zeros(context.num_envs, int)

    def theirs(self) -> np.ndarray:
        """Return an `[envs, agents]` mask of the agents that an opponent plays."""
        return (self.playing != _ITSELF)[:, None] & (self.side[:, None] == self._sides)

    def begin(self, envs: np.ndarray) -> None:
        """Draw the opponents of the envs that begin an episode."""
        count = np.count_nonzero(envs)
        if not self.lineups:
            return
        self.side[envs], self.playing[envs] = self.rng.integers(2, size=count), 0
        if self._snapshots:
            numbers = self.rng.integers(max(self.taken - self._recipe.pool_size, 0), self.taken, count)
            is_latest = self.rng.random(count) < self._recipe.pool_latest
            self.playing[envs] = np.where(is_latest, _ITSELF, numbers % len(self._snapshots))

    def act(self, joint: Tree, acting: np.ndarray, actions: Mapping[str, np.ndarray]) -> None:
        self._take_a_snapshot_if_due()
        acting = acting & self.theirs()
        for index in np.unique(self.playing[acting.any(1)]):
            self.lineups[index].act(joint, acting & (self.playing == index)[:, None], actions)

    def record(self, status: Status) -> None:
        for index in np.unique(self.playing[self.playing != _ITSELF]):
            self.lineups[index].record(status)

    def forget(self, envs: np.ndarray) -> None:
        for lineup in self.lineups:
            lineup.forget(envs)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for place in range(len(self._snapshots)):
            self._apply_heads(place)

    def _take_a_snapshot_if_due(self) -> None:
        if not self._snapshots or self._context.clock.step // self._recipe.pool_every < self.taken:
            return
        if (place := self.taken % len(self._snapshots)) not in self.playing:
            for snapshot, current in zip(self._snapshots[place], self._current, strict=True):
                snapshot.policy.load_state_dict(copy.deepcopy(current.policy.state_dict()))
            self.heads[place] = [each.context.heads.describe() for each in self._current]
            self._apply_heads(place)
            self.taken += 1

    def _apply_heads(self, place: int) -> None:
        for snapshot, description in zip(self._snapshots[place], self.heads[place], strict=True):
            snapshot.context.heads.set_to(description)


def _frozen(member: Member) -> Member:
    """Return a copy of a policy with its own weights and its own `Heads`, so that training does not change it."""
    heads = Heads.__new__(Heads)
    vars(heads).update(copy.deepcopy(vars(member.context.heads)))
    policy = copy.deepcopy(member.policy, {id(member.context.heads): heads}).requires_grad_(False).eval()
    return member._replace(policy=policy, context=replace(member.context, heads=heads))
